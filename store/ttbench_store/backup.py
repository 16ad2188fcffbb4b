"""A consistent copy of an SQLite database that is in use."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from ttbench.errors import Conflict, InvalidInput, NotFound, Unavailable
from ttbench_store.database import Database

# The workers that were alive at the backup do not serve the copy, so new ones may take their place.
_NO_WORKERS = "UPDATE devices SET alive_until = min(alive_until, datetime('now', '-1 second'))"


def back_up(database: Database, target: Path) -> None:
    url = database.engine.url
    if url.get_backend_name() != "sqlite":
        raise InvalidInput("back up PostgreSQL with `pg_dump --format=custom --file=FILE URL`")
    _copy(Path(url.database or ""), target)


def restore(backup: Path, database: Database) -> None:
    """Only into a place that has no database, so that a restore never destroys results."""
    url = database.engine.url
    if url.get_backend_name() != "sqlite":
        raise InvalidInput("restore PostgreSQL with `pg_restore --no-owner --dbname=URL FILE`")
    target = Path(url.database or "")
    # A write-ahead log that another database left would be played into this one.
    for path in (target, Path(f"{target}-wal")):
        if path.exists():
            raise Conflict(f"{path} exists: stop ttbench and move its data folder away first")
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _copy(backup, target, _NO_WORKERS)


def _copy(source: Path, target: Path, amendment: str = "") -> None:
    """The copy appears whole or not at all, and only its owner can read it."""
    if not source.is_file():
        raise NotFound(f"there is no database at {source}")
    if target.exists():
        raise Conflict(f"{target} exists: choose another name")
    if not target.parent.is_dir():
        raise NotFound(f"there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ttbench-") as folder:
        draft = Path(folder) / "copy"
        draft.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(draft)) as new:
                old.backup(new)  # in one step, which sees one moment and blocks no writer
                new.execute("PRAGMA journal_mode=DELETE")  # one file, readable from anywhere
                _check(new, source)
                new.executescript(amendment)
        except sqlite3.Error as error:
            raise Unavailable(f"cannot copy {source}: {error}") from None
        draft.replace(target)


def _check(copy: sqlite3.Connection, source: Path) -> None:
    tables = {name for (name,) in copy.execute("SELECT name FROM sqlite_master")}
    if not ("results" in tables and tables & {"ttbench_version", "alembic_version"}):
        raise InvalidInput(f"{source} is not a ttbench database")
    if (verdict := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
        raise InvalidInput(f"{source} is damaged: {verdict}")
