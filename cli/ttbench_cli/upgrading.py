"""Upgrading a database, with its progress on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

import ttbench_migrations
from ttbench_cli.terminal import complain
from ttbench_store.database import Database

_TITLE = "Upgrading results"


def upgrade(database: Database) -> None:
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(30), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=console)
    task = bar.add_task(_TITLE)

    def show(done: int, total: int) -> None:
        title = _TITLE if done < total else "Building indexes"
        if not done:
            complain("Upgrading the database. It is safe to stop this: the next run carries on.")
        if console.is_terminal:
            bar.start()
            bar.update(task, description=title, completed=done, total=total)
        else:
            complain(f"{title}: {done:,} of {total:,}")

    try:
        ttbench_migrations.upgrade(database, show)
    finally:
        if bar.live.is_started:
            bar.stop()
