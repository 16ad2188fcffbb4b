"""Commands about users' own code: running it, and the files that go to and from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ttbench.errors import InvalidInput, NotFound
from ttbench_cli.options import AsJson, JobId, Label, With, parse_pairs
from ttbench_cli.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from ttbench.command.checkout import Checkout
    from ttbench.models.files import Artifact
    from ttbench_cli.sources import RunFlags

app = typer.Typer()

_SHOWN_UNTRACKED = 10


def _many(metavar: str, about: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{about} May be repeated.")


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    argv: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    device: Annotated[str | None, typer.Option(help="A device's name or SPEC.")] = None,
    name: Annotated[
        str | None, typer.Option(help="Runs of one name share their metrics' history.")
    ] = None,
    label: Label = None,
    setup: Annotated[list[str] | None, _many("CMD", "Build with this shell command first.")] = None,
    with_: With = None,
    env: Annotated[list[str] | None, _many("KEY=VALUE", "Set a variable for it.")] = None,
    lower: Annotated[list[str] | None, _many("NAME", "This metric is better lower.")] = None,
    higher: Annotated[list[str] | None, _many("NAME", "This metric is better higher.")] = None,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for the build, and again for the command.")
    ] = None,
    runtime: Annotated[str | None, typer.Option(help="One of the worker's ttnn builds.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    each: Annotated[bool, typer.Option("--each", help="Run on every matching device.")] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id, and leave it to run.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Send this folder, run a command in it on a device, and exit as the command did."""
    from ttbench import Client
    from ttbench.command.checkout import read_checkout
    from ttbench.models.jobs import JobRequest
    from ttbench.validation import validate
    from ttbench_cli import following, sources
    from ttbench_cli.service import connect, devices_to_start
    from ttbench_cli.supervisor import interrupt_on_sigterm

    if argv[0].endswith(".whl"):
        raise InvalidInput(f"its pattern matches several wheels, such as {argv[0]}", field="--with")
    given: dict[str, object] = {
        "device": device,
        "runtime": runtime,
        "name": name,
        "timeout": timeout,
    }
    given |= {"priority": priority, "label": parse_pairs(label), "env": parse_pairs(env, "--env")}
    given |= {"setup": setup, "with": with_, "lower": lower, "higher": higher}
    flags = sources.read_flags(Path(), {k: v for k, v in given.items() if v is not None})
    requirements, checkout = sources.read_requirements(flags.with_), read_checkout(Path())
    body = _job(argv, flags, checkout, each=each)
    target = validate(JobRequest, body).target
    _describe(checkout)
    interrupt_on_sigterm()
    with Client() if detach else connect(start_devices=devices_to_start(target)) as client:
        with sources.upload_bar() as progress:
            files = client.upload(checkout.files, progress)
        sent = sources.send_requirements(client, requirements)
        body["source"] = {"files": files, "setup": flags.setup, "requirements": sent}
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


def _job(argv: list[str], flags: "RunFlags", checkout: "Checkout", *, each: bool) -> dict[str, Any]:
    from ttbench.command.kind import default_name

    name = flags.name or default_name(argv, flags.env, checkout.project)
    case = {"name": name, "argv": argv} | flags.model_dump(include={"env", "lower", "higher"})
    target = {"device": flags.device, "runtime": flags.runtime, "each": each}
    limits = {"priority": flags.priority, "timeout_s": flags.timeout}
    return {
        "kind": "command",
        "cases": [{key: value for key, value in case.items() if value}],
        "target": {key: value for key, value in target.items() if value},
        "labels": checkout.labels | flags.label,
        **{key: value for key, value in limits.items() if value is not None},
    }


def _describe(checkout: "Checkout") -> None:
    if untracked := checkout.untracked:
        more = len(untracked) - _SHOWN_UNTRACKED
        shown = ", ".join(untracked[:_SHOWN_UNTRACKED]) + (f" and {more:,} more" * (more > 0))
        complain(f"git does not track these, and they are sent too: {shown}")
    if "dirty" in checkout.labels:
        complain("there are uncommitted changes, so this run joins no line of history")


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
        bool, typer.Option("--delete", help="Delete all your uploads and artifacts.")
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
