"""Alembic's migrations, and the check that a database is current."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import Script, ScriptDirectory
from sqlalchemy import Connection

from ttbench.errors import Conflict
from ttbench_store.database import Database, serialise


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(database: Database, progress: Callable[[int, int], None] | None = None) -> None:
    """Bring the schema up to date. Safe to run twice at once, and to kill and run again.

    A revision with much data to move has `remaining` and `backfill` beside its `upgrade`. Each
    call of `backfill` is a transaction, and so is each revision. `progress` gets the rows that
    are done and their total.
    """
    done = total = 0
    while True:
        with database.write() as session:
            serialise(session, "upgrade")
            connection = session.connection()
            if (script := _next_revision(connection)) is None:
                return
            if not total and hasattr(script.module, "backfill"):
                total = script.module.remaining(connection)
            elif hasattr(script.module, "backfill") and (
                count := script.module.backfill(connection)
            ):
                done += count
            else:
                done = total = 0
            if not total:
                command.upgrade(alembic_config(connection), script.revision)
        if total and progress:
            progress(done, total)


def require_current(database: Database) -> None:
    with database.read() as session:
        if _next_revision(session.connection()):
            raise Conflict("the database's schema is missing or older: run `ttbench db upgrade`")


def _next_revision(connection: Connection) -> Script | None:
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and revision not in [script.revision for script in _scripts()]:
        raise Conflict(
            f"the database's schema ({revision}) is newer than this ttbench: "
            "upgrade ttbench on this host"
        )
    return next((script for script in _scripts() if script.down_revision == revision), None)


@cache
def _scripts() -> list[Script]:
    return list(ScriptDirectory.from_config(alembic_config()).walk_revisions())
