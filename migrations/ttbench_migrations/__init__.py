"""Alembic's migrations, and the check that a database is current."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from ttbench.errors import Conflict
from ttbench_store.database import Database, serialise


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(database: Database) -> None:
    """Bring the schema up to date, in one transaction. Safe to run twice at once."""
    with database.write() as session:
        serialise(session, "upgrade")
        if not _is_current(session.connection()):
            command.upgrade(alembic_config(session.connection()), "head")


def require_current(database: Database) -> None:
    with database.read() as session:
        if not _is_current(session.connection()):
            raise Conflict("the database's schema is missing or older: run `ttbench db upgrade`")


def _is_current(connection: Connection) -> bool:
    revision = MigrationContext.configure(connection).get_current_revision()
    known = [s.revision for s in ScriptDirectory.from_config(alembic_config()).walk_revisions()]
    if revision is not None and revision not in known:
        raise Conflict(
            f"the database's schema ({revision}) is newer than this ttbench: "
            "upgrade ttbench on this host"
        )
    return revision == known[0]
