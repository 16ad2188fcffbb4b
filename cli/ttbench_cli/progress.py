"""Following a job on standard error until it ends."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ttbench.client import Client
from ttbench.models.jobs import Job
from ttbench.text import displayable
from ttbench_cli.terminal import complain

_PATIENCE_S = 3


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
    doing = f"waits: {job.waiting}" if job.waiting else f"on {job.device or job.device_class}"
    return displayable(f"job {job.id} {doing}")
