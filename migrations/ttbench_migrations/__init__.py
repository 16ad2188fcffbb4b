"""Alembic's migrations, and the check that a database is current."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import Script, ScriptDirectory
from sqlalchemy import Connection, inspect, text

from ttbench.errors import Conflict
from ttbench_store.database import Database, serialise
from ttbench_store.tables import metadata

VERSION_TABLE = "ttbench_version"
# Release 0.1.0 used Alembic's default name, as other applications in the same database may.
_OLD_VERSION_TABLE = "alembic_version"
_TELLTALE_TABLES = {"clusters", "devices", "result_labels", "results", "undated_imports"}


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
            if _revision(connection) is None:
                _adopt_or_check_room(connection)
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


def _adopt_or_check_room(connection: Connection) -> None:
    """With no version of ours, the database is either release 0.1.0's or new to ttbench."""
    inspector = inspect(connection)
    if {_OLD_VERSION_TABLE, *_TELLTALE_TABLES} <= set(inspector.get_table_names()):
        revision = _revision(connection, _OLD_VERSION_TABLE)
        if revision in [script.revision for script in _scripts()]:
            command.stamp(alembic_config(connection), revision)
            connection.execute(text(f"DROP TABLE {_OLD_VERSION_TABLE}"))
            return
    # New tables go in the first schema of the search path, and hide those in later ones.
    beside = inspector.get_table_names(inspector.default_schema_name)
    if taken := sorted(metadata.tables.keys() & beside):
        raise Conflict(
            f"the database has tables with names that ttbench needs ({', '.join(taken)}): "
            "give ttbench a database or a schema of its own"
        )


def _revision(connection: Connection, table: str = VERSION_TABLE) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": table})
    return context.get_current_revision()


def _next_revision(connection: Connection) -> Script | None:
    revision = _revision(connection)
    if revision is not None and revision not in [script.revision for script in _scripts()]:
        raise Conflict(
            f"the database's schema ({revision}) is newer than this ttbench: "
            "upgrade ttbench on this host"
        )
    return next((script for script in _scripts() if script.down_revision == revision), None)


@cache
def _scripts() -> list[Script]:
    return list(ScriptDirectory.from_config(alembic_config()).walk_revisions())
