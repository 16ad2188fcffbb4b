"""Commands about jobs."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ttbench.errors import Forbidden, NotFound
from ttbench_cli.options import AsJson, Chips, Format, JobId, Label, With, parse_pairs
from ttbench_cli.terminal import complain, print_json, say

if TYPE_CHECKING:
    from ttbench import Client
    from ttbench.models.jobs import Job

app = typer.Typer()

File = Annotated[
    str,
    typer.Argument(metavar="FILE", help="A job or a Spatter suite: a file, a suite's name, or -."),
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the job, and print its results.")]


@app.command()
def submit(
    file: File,
    wait: Wait = False,
    device: Annotated[str | None, typer.Option(help="A device's name or SPEC.")] = None,
    chips: Chips = None,
    runtime: Annotated[str | None, typer.Option(help="One of the worker's ttnn builds.")] = None,
    each: Annotated[bool, typer.Option("--each", help="Run on every matching device.")] = False,
    label: Label = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for each case.")] = None,
    with_: With = None,
    as_json: AsJson = False,
) -> None:
    """Queue a job, and print its id. With --wait, exit with 1 unless it succeeds."""
    from ttbench import Client
    from ttbench.spatter.suites import read_suite
    from ttbench.submission.body import amend
    from ttbench_cli.sources import read_requirements, send_requirements

    suite, labels, requirements = (
        read_suite(file),
        parse_pairs(label),
        read_requirements(with_ or []),
    )
    with Client() as client:
        body = amend(
            suite,
            target={"device": device, "chips": chips, "runtime": runtime, "each": each or None},
            labels=labels,
            priority=priority,
            timeout_s=timeout,
            source={"requirements": send_requirements(client, requirements) or None},
        )
        if isinstance(body, dict) and body.get("kind") == "experiment":
            body = _amend_sides(body)
        announce(client, client.submit(body), wait=wait, as_json=as_json)


@app.command()
def rerun(job_id: JobId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Queue a job again, with the same cases, files and labels, and print its id."""
    from ttbench import Client

    with Client() as client:
        announce(client, client.rerun(job_id), wait=wait, as_json=as_json)


@app.command()
def check(file: File, as_json: AsJson = False) -> None:
    """Say what a job would need, without running it. Exit with 1 if a case can run nowhere."""
    from ttbench.spatter.suites import read_suite
    from ttbench_cli.job_tables import print_check
    from ttbench_cli.service import connect

    body = read_suite(file)
    with connect() as client:
        checked = client.check(body)
    _warn(checked.warnings)
    if as_json:
        print_json(checked)
    else:
        print_check(checked)
    if not all(case.possible for case in checked.cases):
        raise typer.Exit(1)


@app.command()
def jobs(
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    state: Annotated[str | None, typer.Option(help="Only those in this state.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only those of this kind, such as op.")] = None,
    device: Annotated[str | None, typer.Option(help="Only those of the device so named.")] = None,
    label: Label = None,
    limit: Annotated[int, typer.Option(min=1)] = 30,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first, with the place in the queue of those that wait."""
    from ttbench_cli.job_tables import print_jobs
    from ttbench_cli.service import connect

    labels = parse_pairs(label)
    with connect() as client:
        found = client.jobs(
            user=user,
            state=state,
            kind=kind,
            device=device,
            labels=labels,
            limit=limit,
            places=True,
        )
        listed = list(found)
    if as_json:
        print_json(listed)
    else:
        print_jobs(listed)


@app.command()
def show(
    job_id: JobId,
    wait: Wait = False,
    spec: Annotated[
        bool, typer.Option("--spec", help="Print it as JSON that `ttbench submit` takes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job and its results."""
    from ttbench_cli.service import connect

    with connect() as client:
        if spec:
            print_json(client.spec(job_id))
            return
        job = client.job(job_id)
        if as_json:
            _warn(job.warnings)
        _report(client, job, wait=wait, as_json=as_json)


@app.command()
def logs(job_id: JobId, as_json: AsJson = False) -> None:
    """Print a job's log."""
    from ttbench_cli.service import connect

    with connect() as client:
        text = client.log(job_id)
    if as_json:
        print_json({"job_id": job_id, "log": text})
    else:
        say(text.rstrip("\n") or "The log is empty: the job has not started, or its log expired.")


@app.command()
def cancel(
    job_ids: Annotated[list[int], typer.Argument(metavar="JOB...", min=0)], as_json: AsJson = False
) -> None:
    """Cancel jobs. Cases that have ended keep their results."""
    from ttbench_cli.service import connect

    cancelled = []
    with connect() as client:
        for job_id in job_ids:
            try:
                cancelled.append(client.cancel(job_id))
            except (Forbidden, NotFound) as error:
                complain(f"error: {error}")
    if as_json:
        print_json(cancelled)
    for job in [] if as_json else cancelled:
        outcome = "is cancelled" if job.state == "cancelled" else f"had already {job.state}"
        say(f"job {job.id} {outcome if job.ended else 'is being stopped'}")
    if len(cancelled) < len(job_ids):
        raise typer.Exit(1)


def _amend_sides(experiment: dict[str, Any]) -> dict[str, Any]:
    """What says where and how a job runs belongs to each side."""
    import json

    from ttbench.submission.body import amend, decode_job

    both = {key: experiment.pop(key, None) for key in ("target", "timeout_s", "source")}
    for side in experiment.keys() & {"base", "head"}:
        experiment[side] = decode_job(amend(json.dumps(experiment[side]).encode(), **both))
    return experiment


def announce(client: "Client", job: "Job", *, wait: bool, as_json: bool) -> None:
    if not wait or as_json:
        _warn(job.warnings)
    if wait:
        _report(client, job, wait=True, as_json=as_json)
    elif as_json:
        print_json(job)
    else:
        complain(f"queued for {job.device or job.device_class}")
        say(str(job.id))


def _report(client: "Client", job: "Job", *, wait: bool, as_json: bool) -> None:
    from ttbench_cli import experiment_view
    from ttbench_cli.following import Follower
    from ttbench_cli.job_tables import follow, print_job

    if wait:
        try:
            if job.kind == "experiment":
                experiment_view.follow(client, job.id)
                job = client.job(job.id)
            elif job.kind == "command":
                follower = Follower(client, as_json=as_json)
                with suppress(Forbidden):  # others see its progress and metrics, but no output
                    raise typer.Exit(follower.report(follower.follow(job)))
            job = job if job.ended else follow(client, job)
        except KeyboardInterrupt:
            complain(f"job {job.id} goes on: `ttbench cancel {job.id}` stops it")
            raise
    results = sorted(client.results(job_id=job.id), key=lambda each: (each.job_id, each.case))
    experiment = client.experiment(job.id) if job.kind == "experiment" else None
    if as_json:
        found = experiment.model_dump(mode="json", exclude={"job"}) if experiment else {}
        print_json({**job.model_dump(mode="json"), **found, "results": results})
    else:
        print_job(job, results)
        if experiment:
            say("")
            experiment_view.present(client, experiment, Format.table)
        _warn(job.warnings)  # under the table, where they are read
    if wait and job.state != "succeeded":
        complain(f"job {job.id} {job.state}" + (f": {job.error}" if job.error else ""))
        raise typer.Exit(1)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain(f"warning: {warning}")
