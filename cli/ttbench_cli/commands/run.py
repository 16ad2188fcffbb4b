"""Commands about users' own code: running it, and the files that go to and from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import InvalidInput, NotFound
from ttbench_cli import options
from ttbench_cli.options import AsJson, JobId
from ttbench_cli.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from ttbench.models.files import Artifact

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    context: typer.Context,
    argv: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    device: options.Device = None,
    chips: options.Chips = None,
    name: options.Name = None,
    label: options.Label = None,
    setup: options.Setup = None,
    with_: options.With = None,
    env: options.Env = None,
    lower: options.Lower = None,
    higher: options.Higher = None,
    timeout: options.Timeout = None,
    runtime: options.Runtime = None,
    priority: options.Priority = None,
    each: options.Each = False,
    detach: options.Detach = False,
    as_json: AsJson = False,
) -> None:
    """Send this folder, run a command in it on a device, and exit as the command did."""
    from ttbench import Client
    from ttbench_cli import following, sources
    from ttbench_cli.service import connect, devices_to_start
    from ttbench_cli.supervisor import interrupt_on_sigterm

    flags = sources.read_flags(Path(), sources.given_flags(context.params))
    command = sources.read_command(argv, flags, each=each)
    sources.describe(command.checkout)
    if "dirty" in command.checkout.labels:
        complain("there are uncommitted changes, so this run joins no line of history")
    interrupt_on_sigterm()
    with Client() if detach else connect(start_devices=devices_to_start(command.target)) as client:
        body = command.send(client)
        if not detach:
            raise typer.Exit(following.submit_and_follow(client, body, as_json=as_json))
        job = client.submit(body, retry=True)
    for warning in job.warnings:
        complain(f"warning: {warning}")
    complain(f"queued: `ttbench show {job.id} --wait` follows it")
    if as_json:
        print_json(job)
    else:
        say(str(job.id))


@app.command()
def artifacts(
    job_id: JobId,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="By default ttbench-out/JOB."),
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Fetch nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fetch the files that a job's commands left in $TTBENCH_OUT."""
    from ttbench.models.files import OUT_FOLDER
    from ttbench_cli.service import connect

    folder = output or Path(OUT_FOLDER, str(job_id))
    with connect() as client:
        job, found = client.job(job_id), client.artifacts(job_id)
        if not (found or job.ended):
            raise NotFound(f"job {job_id} is {job.state}, and has left nothing yet")
        cases = job.progress.total // (len(job.children) or 1)
        paths = [_place(each, job_id, has_cases=cases > 1) for each in found]
        for artifact, path in [] if only_list else zip(found, paths, strict=True):
            client.download(artifact, folder / path)
    if as_json:
        print_json(found)
        return
    rows = (
        (path if only_list else folder / path, f"{each.bytes:,}")
        for each, path in zip(found, paths, strict=True)
    )
    print_table(("file", "bytes"), rows, f"Job {job_id} left no files, or they have expired.")


def _place(artifact: "Artifact", job_id: int, *, has_cases: bool) -> Path:
    job = f"job-{artifact.job_id}" if artifact.job_id != job_id else ""
    path = Path(job, f"case-{artifact.case}" if has_cases else "", artifact.path)
    if path.anchor or ".." in path.parts:  # on Windows, a backslash or a drive could lead out
        raise InvalidInput(f"{artifact.path!r} cannot be a file's name here")
    return path


@app.command()
def files(
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete all but what your schedules run.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say how much your uploads and artifacts take of your quota."""
    from rich.filesize import decimal

    from ttbench_cli.service import connect

    with connect() as client:
        if delete:
            client.delete_files()
        usage = client.file_usage()
    if as_json:
        print_json(usage)
        return
    quota = f"a quota of {decimal(usage.quota_bytes)}" if usage.quota_bytes else "no quota"
    stored = f"{decimal(usage.stored_bytes)} stored in all, with {quota}"
    say(f"Your files take {decimal(usage.file_bytes)}. You have {stored}.")
