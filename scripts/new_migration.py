"""Draft the migration that takes the present ones to the tables that the code has."""

import sys
from tempfile import TemporaryDirectory

from alembic import command
from alembic.script import ScriptDirectory

from ttbench_migrations import alembic_config, upgrade
from ttbench_store.database import Database


def main(message):
    with TemporaryDirectory() as folder:
        database = Database(f"sqlite:///{folder}/draft.db")
        upgrade(database)
        with database.write() as session:
            config = alembic_config(session.connection())
            number = int(ScriptDirectory.from_config(config).get_current_head()) + 1
            command.revision(config, message, autogenerate=True, rev_id=f"{number:04}")


if __name__ == "__main__":
    main(sys.argv[1])
