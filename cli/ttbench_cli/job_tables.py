"""Jobs and checks on a terminal, and a job's progress while it runs."""

from collections.abc import Sequence
from datetime import datetime

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ttbench.client import Client
from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.jobs import Check, CheckedCase, Job
from ttbench.models.leases import KIND as LEASE
from ttbench.models.results import Result
from ttbench.text import displayable
from ttbench_cli.following import print_metrics
from ttbench_cli.options import format_duration
from ttbench_cli.result_table import print_results
from ttbench_cli.terminal import complain, print_table, say

_PATIENCE_S = 3


def print_jobs(jobs: Sequence[Job]) -> None:
    rows = (
        (
            job.id,
            job.user,
            job.state,
            _progress(job),
            where(job),
            local_time(job.submitted_at),
            standing(job),
        )
        for job in jobs
    )
    headers = ("job", "user", "state", "cases", "device", "submitted", "note")
    print_table(headers, rows, "No jobs. Try `ttbench submit stream --wait`.")


def print_job(job: Job, results: Sequence[Result]) -> None:
    took = job.started_at and job.finished_at and job.finished_at - job.started_at
    facts = {
        "device": where(job),
        "user": job.user,
        "submitted": local_time(job.submitted_at),
        "took": took and format_duration(took.total_seconds()),
        "attempts": job.attempts > 1 and job.attempts,
        "labels": " ".join(f"{key}={value}" for key, value in job.labels.items()),
        "children": " ".join(map(str, job.children)),
        "waits": job.waiting,
        "error": job.error,
    }
    done = f"{job.progress.done} of {job.progress.total} cases done"
    what = {EXPERIMENT: "an experiment", LEASE: "a lease"}.get(job.kind, done)
    say(f"job {job.id} {job.state}, {what}")
    for name, value in facts.items():
        if value:
            say(f"  {name:<10} {value}")
    if results:
        say("")
        print_results(results)
    if job.kind == "command":
        print_metrics(results)


def print_check(check: Check) -> None:
    rows = (
        (
            number,
            ": ".join(filter(None, [case.name, case.summary])),
            case.bytes,
            decimal(case.memory_bytes),
            ", ".join(name for name, fits in case.fits.items() if fits) or None,
        )
        for number, case in enumerate(check.cases)
    )
    print_table(("case", "what", "bytes moved", "memory on a CPU", "fits"), rows, "")
    for number, case in enumerate(check.cases):
        for name, reason in case.refusals.items():
            say(f"case {number} does not fit {name}: {reason}")
        if case.constraints:
            say(f"case {number} {_constraints(case)}")


def where(job: Job) -> str:
    return ", ".join(job.held) or job.device or job.device_class


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def _progress(job: Job) -> str:
    done = job.progress.done
    if job.kind == LEASE:
        return LEASE
    if job.kind == EXPERIMENT:
        return f"{done} round{'s' * (done != 1)}"
    return f"{done}/{job.progress.total}"


def standing(job: Job) -> str:
    if job.queue is None:
        return job.waiting or (job.error or "").partition("\n")[0][:100]
    note = f"#{job.queue.position}"
    if wait := format_duration(job.queue.estimated_wait_s):
        note += f", in about {wait}" + (" (rough)" if job.estimate_is_rough else "")
    return f"{note}: {job.queue.reason}"


def _constraints(case: CheckedCase) -> str:
    found = case.constraints or {}
    if not found["valid"]:
        return f"is not valid: {found['reason']}"
    output = ", ".join(f"{key} {value}" for key, value in found["output"].items())
    return (
        f"is valid: peak L1 {found['peak_l1_bytes']:,} bytes a core, "
        f"DRAM {found['dram_bytes_per_chip']:,} bytes a chip; output {output}"
    )


# Following a job on standard error until it ends.


def follow(client: Client, job: Job) -> Job:
    console = Console(stderr=True)
    if not console.is_terminal:
        if (job := client.job(job.id, wait=_PATIENCE_S)).waiting:
            complain(f"job {job.id} waits: {job.waiting}")
        return job if job.ended else client.wait(job.id)
    status = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), status)
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=job.progress.total)
        for latest in client.events(job.id):
            bar.update(task, completed=latest.progress.done, description=_status(latest))
    return latest


def _status(job: Job) -> str:
    doing = f"waits: {job.waiting}" if job.waiting else f"on {where(job)}"
    return displayable(f"job {job.id} {doing}")
