from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from ttbench.errors import Conflict
from ttbench_migrations import require_current, upgrade
from ttbench_store.database import Database
from ttbench_store.tables import metadata


def test_the_migrations_make_the_tables_that_the_code_has(database):
    with database.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), metadata) == []


def test_an_older_or_newer_schema_is_refused_with_the_step_to_take(database_url):
    database = Database(database_url)
    with pytest.raises(Conflict, match="run `ttbench db upgrade`"):
        require_current(database)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(upgrade, [database, database]))
    require_current(database)
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for call in (require_current, upgrade):
        with pytest.raises(Conflict, match="upgrade ttbench on this host"):
            call(database)
    database.close()
