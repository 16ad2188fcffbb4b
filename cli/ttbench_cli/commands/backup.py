"""Backing up and restoring the embedded database."""

from pathlib import Path
from typing import Annotated

import typer

from ttbench_cli.terminal import say

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A file that does not exist yet.")]) -> None:
    """Copy the SQLite database to FILE. The service may be running."""
    from ttbench.settings import Settings
    from ttbench_store.backup import back_up
    from ttbench_store.database import Database

    database = Database(Settings().database)
    back_up(database, file)
    say(f"Backed up {database.engine.url.database} to {file}.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="As `ttbench backup` wrote it.")]) -> None:
    """Make FILE the database of a data folder that has none."""
    from ttbench.settings import Settings
    from ttbench_store import backup
    from ttbench_store.database import Database

    database = Database(Settings().database)
    backup.restore(file, database)
    say(f"Restored {file} to {database.engine.url.database}.")
