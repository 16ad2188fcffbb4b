"""Connections to PostgreSQL: direct, through PgBouncer, and to several hosts."""

from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryFile

import httpx
import psycopg
import pytest
from sqlalchemy import text

from tests.support.deployment import checker
from tests.support.queue import CASE, Queue
from tests.support.servers import PgBouncer, Postgres, free_port, until
from ttbench.errors import InvalidInput, Unavailable
from ttbench_migrations import require_current, upgrade
from ttbench_store.database import Database, serialise

pytestmark = pytest.mark.slow


@pytest.fixture(params=["direct", "pooled"])
def url(request, postgres):
    if request.param == "direct":
        yield postgres.new_database()
    else:
        checker("pgbouncer")
        with PgBouncer(postgres.new_database()) as pooler:
            yield pooler.url


def ask(database, query):
    with database.autocommit() as session:
        return session.scalar(text(query))


def administer(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def test_a_statement_can_be_repeated_on_whichever_connection_a_pooler_gives(url):
    with closing(Database(url)) as first, closing(Database(url)) as second:
        upgrade(first)
        with first.write() as one, second.write() as other:  # the pooler now has two connections
            assert one.scalar(text("SELECT 1")) == other.scalar(text("SELECT 1"))
        for database in [first] * 15 + [second] * 15:
            with database.write() as session:
                assert session.scalar(text("SELECT count(*) FROM jobs")) == 0
        require_current(second)


def test_a_direct_connection_prepares_what_it_repeats(postgres):
    with closing(Database(postgres.new_database())) as database:
        counts = [ask(database, "SELECT count(*) FROM pg_prepared_statements") for _ in range(10)]
    assert counts[-1] == 1


def test_a_transaction_is_all_or_nothing(url):
    administer(url, "CREATE TABLE notes (id int)")
    with closing(Database(url)) as database:
        with pytest.raises(ZeroDivisionError), database.write() as session:
            session.execute(text("INSERT INTO notes VALUES (1)"))
            raise ZeroDivisionError
        with database.write() as session:
            session.execute(text("INSERT INTO notes VALUES (2)"))
        assert ask(database, "SELECT array_agg(id) FROM notes") == [2]


def test_a_stalled_transaction_loses_its_lock(url):
    with closing(Database(url, stall_s=1)) as frozen, closing(Database(url)) as other:
        with pytest.raises(Unavailable), frozen.write() as stalled:
            serialise(stalled, "claim")
            with other.write() as session:
                serialise(session, "claim")
        assert ask(frozen, "SHOW idle_in_transaction_session_timeout") == "0"  # nor does it leak


def test_options_in_the_url_do_not_replace_the_limit_on_stalls(postgres):
    url = f"{postgres.new_database()}?options=-cwork_mem%3D5MB"
    with closing(Database(url, stall_s=7)) as database, database.write() as session:
        assert session.scalar(text("SHOW work_mem")) == "5MB"
        assert session.scalar(text("SHOW idle_in_transaction_session_timeout")) == "7s"


def count_round_trips(database, begin):
    """The server ends each of its answers with ReadyForQuery."""
    with database.engine.connect() as connection:
        wire = connection.connection.driver_connection.pgconn
    with TemporaryFile("w+") as trace:
        wire.trace(trace.fileno())
        with begin() as session:
            session.execute(text("SELECT 1"))
        wire.untrace()
        trace.seek(0)
        return trace.read().count("ReadyForQuery")


def test_checks_and_limits_cost_no_round_trip(url):
    with closing(Database(url)) as database:
        assert count_round_trips(database, database.autocommit) == 1
        assert count_round_trips(database, database.write) == 3


def test_a_connection_that_the_server_closed_is_replaced_unnoticed(postgres):
    url = postgres.new_database()
    with closing(Database(url)) as database:
        first = ask(database, "SELECT pg_backend_pid()")
        administer(url, f"SELECT pg_terminate_backend({first}, 60000)")
        assert ask(database, "SELECT pg_backend_pid()") != first


@contextmanager
def read_only(server):
    """The server refuses writes as a standby does, and keeps its connections."""

    def switch(state):
        url = server.url("postgres")
        setting = "default_transaction_read_only"
        administer(url, f"ALTER SYSTEM SET {setting} = {state}", "SELECT pg_reload_conf()")
        with closing(Database(url)) as database:
            until(lambda: ask(database, f"SHOW {setting}") == state, "the new setting")

    switch("on")
    try:
        yield
    finally:
        switch("off")


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_read_only_server_is_unavailable_and_not_ready(postgres, service):
    Queue(service.database).add_device()
    with read_only(postgres):
        answer = httpx.get(f"{service.url}/readyz")
        assert (answer.status_code, answer.json()["detail"]) == (503, "the database is read-only")
        with pytest.raises(Unavailable, match="read-only"):
            service.client.submit([CASE])
    assert httpx.get(f"{service.url}/readyz").status_code == 200
    assert service.client.submit([CASE]).state == "queued"


@pytest.fixture(scope="module")
def second_server():
    with Postgres() as server:
        yield server


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ttbench:a,b/c@127.0.0.1:{0},[::1]:{0},localhost:{1},127.0.0.1:{2}/postgres",
        "postgres://127.0.0.1:{0},127.0.0.1:{1},127.0.0.1:{2}/postgres?user=ttbench",
        "postgres://127.0.0.1:{1},127.0.0.1:{2}/postgres?user=ttbench&application_name=a@b",
        "postgresql://ttbench@127.0.0.1:{1},localhost/postgres?port={2}",
        "postgresql://ttbench@127.0.0.1,localhost/postgres?port={1},{2}",
        "postgresql://ttbench@/postgres?host=127.0.0.1:{1}&host=127.0.0.1:{2}",
    ],
)
def test_writes_go_to_whichever_host_takes_them(postgres, second_server, form):
    def port_of_a_write():
        with database.write() as session:
            session.execute(text("CREATE TEMPORARY TABLE notes () ON COMMIT DROP"))
            return session.scalar(text("SELECT inet_server_port()"))

    url = form.format(free_port(), second_server.port, postgres.port)
    with closing(Database(url)) as database:
        assert port_of_a_write() == second_server.port
        with ExitStack() as failover:
            with pytest.raises(Unavailable, match="read-only"), database.autocommit() as held:
                held.execute(text("SELECT 1"))
                failover.enter_context(read_only(second_server))
                held.execute(text("CREATE TABLE notes ()"))
            assert port_of_a_write() == postgres.port


@pytest.mark.parametrize(
    "url",
    [
        "mysql://db/x",
        "postgresql://u:secret@a:1,b:port/x",
        "postgresql:///x?host=a,b&port=1,2,3",
        "postgresql://u:p@secret@db/x",
        "postgresql://u:p@secret/word@db/x",
        "postgresql://u:p@secret@a,b/x",
    ],
)
def test_a_malformed_url_is_refused_and_not_shown(url):
    with pytest.raises(InvalidInput, match="use postgresql://USER") as refusal:
        Database(url)
    assert "secret" not in str(refusal.value)
