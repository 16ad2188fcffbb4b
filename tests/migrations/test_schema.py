from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text

from ttbench.errors import Conflict
from ttbench_migrations import VERSION_TABLE, require_current, upgrade
from ttbench_store.database import Database
from ttbench_store.tables import metadata


def test_the_migrations_make_the_tables_that_the_code_has(database):
    with database.read() as session:
        options = {"version_table": VERSION_TABLE}
        context = MigrationContext.configure(session.connection(), opts=options)
        assert compare_metadata(context, metadata) == []


def test_an_older_or_newer_schema_is_refused_with_the_step_to_take(database_url):
    database = Database(database_url)
    with pytest.raises(Conflict, match="run `ttbench db upgrade`"):
        require_current(database)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(upgrade, [database, database]))
    require_current(database)
    with database.write() as session:
        session.execute(text("UPDATE ttbench_version SET version_num = '9999'"))
    for call in (require_current, upgrade):
        with pytest.raises(Conflict, match="upgrade ttbench on this host"):
            call(database)
    database.close()


def add_another_application(database, table):
    """Its revisions are numbered as ours are."""
    with database.write() as session:
        session.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"))
        session.execute(text("INSERT INTO alembic_version VALUES ('0001')"))
        session.execute(text(f"CREATE TABLE {table} (id INTEGER)"))


def test_another_applications_version_table_is_left_alone(database_url):
    with closing(Database(database_url)) as database:
        add_another_application(database, "invoices")
        for _ in range(2):
            upgrade(database)
        require_current(database)
        with database.read() as session:
            assert session.scalar(text("SELECT version_num FROM alembic_version")) == "0001"


def test_a_table_whose_name_is_taken_is_named_and_nothing_is_changed(database_url):
    with closing(Database(database_url)) as database:
        add_another_application(database, "users")
        with pytest.raises(Conflict, match=r"needs \(users\): give ttbench a database or a schema"):
            upgrade(database)
        assert sorted(inspect(database.engine).get_table_names()) == ["alembic_version", "users"]


def test_a_schema_of_its_own_keeps_ttbench_apart(postgres):
    url = postgres.new_database()
    with closing(Database(url)) as database:
        add_another_application(database, "users")
        with database.write() as session:
            session.execute(text("CREATE SCHEMA ttbench"))  # the role's name, so it comes first
    with closing(Database(url)) as database:
        upgrade(database)
        require_current(database)
        assert sorted(inspect(database.engine).get_table_names("public")) == [
            "alembic_version",
            "users",
        ]


def use_the_default_name(database):
    with database.write() as session:
        session.execute(text("CREATE TABLE alembic_version AS SELECT * FROM ttbench_version"))
        session.execute(text("DROP TABLE ttbench_version"))


def test_released_tables_are_found_behind_a_schema_that_was_made_later(postgres, postgres_template):
    url = postgres.new_database(postgres_template)
    with closing(Database(url)) as database:
        use_the_default_name(database)
        with database.write() as session:
            session.execute(text("CREATE SCHEMA ttbench"))
    with closing(Database(url)) as database:
        upgrade(database)
        require_current(database)
        assert "results" not in inspect(database.engine).get_table_names("ttbench")


def test_our_version_table_gives_up_the_default_name(database):
    use_the_default_name(database)
    with pytest.raises(Conflict, match="run `ttbench db upgrade`"):
        require_current(database)
    upgrade(database)
    require_current(database)
    assert not inspect(database.engine).has_table("alembic_version")
