"""Connections and transactions, on PostgreSQL or SQLite."""

import logging
import math
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import datetime, timezone
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from select import POLLIN, poll
from time import monotonic, sleep
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit
from weakref import WeakKeyDictionary, finalize

from anyio import to_thread
from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Engine,
    Pool,
    bindparam,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from ttbench import disks
from ttbench.errors import InvalidInput, Unavailable
from ttbench_store.schema import Table, UtcTime

__all__ = [
    "CLOCK",
    "Database",
    "Insert",
    "RetryingStore",
    "Session",
    "full_disk",
    "insert",
    "is_sqlite",
    "now",
    "serialise",
    "together",
    "write_plain",
]

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Query = Callable[Concatenate[Session, P], T]  # a function of the store
Insert = postgresql.Insert | sqlite.Insert

# A column for a query that also needs `now`. SQLite's connections are given this function too.
CLOCK = func.clock_timestamp(type_=UtcTime())
_TOGETHER = "writes to send together"
_NOW = select(CLOCK)
_LOCK = select(func.pg_advisory_xact_lock(bindparam("key", type_=BigInteger)))

_URL_FORMS = (
    "use postgresql://USER:PASSWORD@HOST/NAME, with %40 for an @ in the password, or sqlite:///FILE"
)
_HOST = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?"
_SEVERAL_HOSTS = re.compile(
    r"(?P<start>postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@|(?![^?]*@)))"  # with a login, or without
    rf"(?P<hosts>{_HOST}(?:,{_HOST})+)(?P<rest>[/?].*)?"
)
_RETRY_S = 0.5
_POOL = {"pool_size": 10, "max_overflow": 10, "pool_timeout": 15}
_WAL_BYTES = 8 << 20  # twice what it reaches between two checkpoints
_SQLITE_FULL = ("database or disk is full", "disk I/O error")
# PostgreSQL's disk cannot be seen from here, so it counts as full for a while after it says so.
_POSTGRESQL_FULL, _FULL_FOR_S = "53100", 10
_POSTGRESQL_READ_ONLY = "25006"
_found_full: WeakKeyDictionary[Pool, float] = WeakKeyDictionary()


class Database:
    def __init__(self, url: str, *, stall_s: int = 120) -> None:
        """PostgreSQL ends a transaction that stalls for `stall_s`, so that a frozen or cut-off
        process cannot keep its locks."""
        self.engine = _create_engine(url, stall_s)
        finalize(self, self.engine.dispose)  # also at exit, so that SQLite folds its log in
        self._writer = self.engine.execution_options(writes=True)
        self._autocommit = self.engine
        if self.engine.dialect.name == "postgresql":
            self._autocommit = self.engine.execution_options(no_transaction=True)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with _reachable(), Session(self.engine) as session:
            yield session

    @contextmanager
    def autocommit(self) -> Iterator[Session]:
        """For short reads, which PostgreSQL then answers with no BEGIN or ROLLBACK. The driver
        forgets its prepared statements at each ROLLBACK."""
        with _reachable(), Session(self._autocommit) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction. Keep it short: on SQLite it is the only writer."""
        with (
            _reachable(),
            self._noticing_full_disk(),
            Session(self._writer, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    async def read_async(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a store function in a thread, with a session of its own."""
        return await to_thread.run_sync(partial(_call, self.autocommit, query, args, kwargs))

    async def write_async(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await to_thread.run_sync(partial(_call, self.write, query, args, kwargs))

    def close(self) -> None:
        self.engine.dispose()

    def full_disk(self) -> str | None:
        """Say so if the database has no room."""
        return _full_disk(self.engine)

    def read_only(self) -> str | None:
        """Say so if the server refuses writes, as a standby does."""
        with self.autocommit() as session:
            setting = select(func.current_setting("transaction_read_only"))
            if is_sqlite(session) or session.scalar(setting) == "off":
                return None
            session.invalidate()  # a new connection may reach a server that takes them
        return "the database is read-only"

    def note_full_disk(self) -> None:
        _found_full[self.engine.pool] = monotonic()

    @contextmanager
    def _noticing_full_disk(self) -> Iterator[None]:
        try:
            yield
        except exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) == _POSTGRESQL_FULL:
                self.note_full_disk()
            if (file := _sqlite_file(self.engine)) and str(error.orig) in _SQLITE_FULL:
                # The transaction left a write-ahead log that would keep the disk full.
                # Writers wait while a checkpoint waits for readers, so it does not wait long.
                with suppress(sqlite3.Error), closing(sqlite3.connect(file, timeout=1)) as own:
                    own.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            raise


class RetryingStore:
    """Calls each store function in a transaction of its own, and retries through an outage, so
    that a worker never loses finished work."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def read(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return _retry(partial(_call, self.database.autocommit, query, args, kwargs))

    def write(self, query: Query[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return _retry(partial(_call, self.database.write, query, args, kwargs))


def _call(
    begin: Callable[[], AbstractContextManager[Session]],
    query: Callable[..., T],
    args: Any,
    kwargs: Any,
) -> T:
    with begin() as session:
        return query(session, *args, **kwargs)


def _retry(call: Callable[[], T]) -> T:
    warned = False
    while True:
        try:
            return call()
        except Unavailable as error:
            if not warned:
                log.warning("%s; waiting for it", error)
            warned = True
            sleep(_RETRY_S)


def full_disk(session: Session) -> str | None:
    return _full_disk(session.get_bind().engine)


def is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def now(session: Session) -> datetime:
    """The database's clock, which all hosts share."""
    if is_sqlite(session):
        return datetime.now(timezone.utc)
    return session.connection().execute(_NOW).scalar_one()


def serialise(session: Session, name: str) -> None:
    """Wait until no other transaction that gave this name runs. SQLite has one writer anyway."""
    if not is_sqlite(session):
        session.connection().execute(_LOCK, {"key": zlib.crc32(f"ttbench {name}".encode())})


def write_plain(session: Session, text: str, values: Sequence[Any]) -> None:
    """SQL that goes straight to the driver, with a value for each `%s` in it."""
    if is_sqlite(session):
        session.connection().exec_driver_sql(text.replace("%s", "?"), tuple(values))
    elif _TOGETHER in session.info:
        session.info[_TOGETHER].append((text, values))
    else:
        session.connection().exec_driver_sql(text, tuple(values))


@contextmanager
def together(session: Session) -> Iterator[None]:
    """Send PostgreSQL the plain writes made inside as one statement, since a round trip costs more
    than a small write. None may read what another wrote, or change the same row."""
    writes = session.info[_TOGETHER] = []
    try:
        yield
    finally:
        del session.info[_TOGETHER]
    if writes:
        # It runs the main statement and then those before it backwards, so locks keep their order.
        *others, main = (text for text, _ in reversed(writes))
        start = ", ".join(f"w{number} AS ({text})" for number, text in enumerate(others))
        values = [value for _, each in reversed(writes) for value in each]
        write_plain(session, f"WITH {start} {main}" if others else main, values)


def insert(session: Session, table: type[Table]) -> Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return _insert(table, is_sqlite(session))


@cache  # SQLAlchemy then finds the statement's compiled form without reading it again
def _insert(table: type[Table], on_sqlite: bool) -> Insert:
    return sqlite.insert(table) if on_sqlite else postgresql.insert(table)


def _sqlite_file(engine: Engine) -> Path | None:
    name = engine.url.database
    return Path(name) if name and engine.dialect.name == "sqlite" else None


def _full_disk(engine: Engine) -> str | None:
    if file := _sqlite_file(engine):
        return disks.lack_of_room(file, "the database")
    is_full = monotonic() - _found_full.get(engine.pool, -math.inf) < _FULL_FOR_S
    return "the disk of the database is full" if is_full else None


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:
        raise Unavailable("the database is busy; try again") from error
    except exc.DBAPIError as error:
        if not (isinstance(error, exc.OperationalError) or error.connection_invalidated):
            raise
        cause = str(error.orig).partition("\n")[0]
        raise Unavailable(f"the database is unavailable: {cause}") from error


def _create_engine(text: str, stall_s: int) -> Engine:
    url = _parse_url(text)
    if url.get_backend_name() != "sqlite":
        return _create_postgresql_engine(url, stall_s)
    Path(url.database or ".").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = create_engine(url, connect_args={"timeout": 30}, hide_parameters=True, **_POOL)
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _parse_url(text: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(_move_hosts_to_query(text))
        # The rest of a password that has an @ would be looked up as a host, and so be logged.
        is_cut = url.password is not None and re.search("@.*/", f"{url.host}/{url.database}")
        if url.get_backend_name() in ("sqlite", "postgresql", "postgres") and not is_cut:
            return url
    raise InvalidInput(_URL_FORMS, field="TTBENCH_DATABASE_URL")


def _move_hosts_to_query(text: str) -> str:
    """PostgreSQL's own tools take `HOST:PORT,HOST:PORT`. SQLAlchemy takes lists in the query."""
    if not (found := _SEVERAL_HOSTS.fullmatch(text)):
        return text
    addresses = [urlsplit(f"//{address}") for address in found["hosts"].split(",")]
    path, _, query = (found["rest"] or "/").partition("?")
    given = dict(parse_qsl(query))
    ports = cycle(given.get("port", "5432").split(","))  # for the hosts that have none
    lists = {
        "host": ",".join(address.hostname or "" for address in addresses),
        "port": ",".join(
            str(each.port or port) for each, port in zip(addresses, ports, strict=False)
        ),
    }
    return f"{found['start']}{path}?{urlencode(given | lists)}"


def _create_postgresql_engine(url: URL, stall_s: int) -> Engine:
    # A cut link must fail in seconds, not after the kernel's quarter of an hour.
    defaults = {
        "connect_timeout": "3",
        "keepalives_idle": "5",
        "keepalives_interval": "2",
        "tcp_user_timeout": "15000",
    }
    if "," in ",".join(url.normalized_query.get("host", ())):
        defaults["target_session_attrs"] = "read-write"
    try:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**defaults, **url.query}),
            hide_parameters=True,
            isolation_level="AUTOCOMMIT",  # _begin_postgresql starts transactions
            **_POOL,
        )
    except exc.ArgumentError:  # a port that is no number, or more ports than hosts
        raise InvalidInput(_URL_FORMS, field="TTBENCH_DATABASE_URL") from None
    event.listen(engine, "connect", _prepare_postgresql)
    event.listen(engine, "checkout", _refuse_closed_connection)
    event.listen(engine, "begin", partial(_begin_postgresql, stall_s=stall_s))
    event.listen(engine, "handle_error", _leave_read_only_server)
    return engine


def _prepare_postgresql(connection: Any, _record: Any) -> None:
    """Behind a pooler such as PgBouncer, a prepared statement would stay on a connection that
    the next transaction does not get. A pooler shows itself by making up the server's pid."""
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid:
        connection.prepare_threshold = None


def _refuse_closed_connection(connection: Any, _record: Any, _proxy: Any) -> None:
    """An idle connection has something to read only once the server or a keepalive has ended it.
    Unlike a ping, looking costs no round trip. The pool then opens a new connection."""
    socket = poll()
    socket.register(connection.fileno(), POLLIN)
    if socket.poll(0):
        raise exc.DisconnectionError("the server closed this connection")


def _begin_postgresql(connection: Connection, *, stall_s: int) -> None:
    """The limit travels in the same message as BEGIN. As a setting of the whole connection, a
    pooler would refuse it, or pass it on to other clients."""
    if not connection.get_execution_options().get("no_transaction"):
        limit = f"SET LOCAL idle_in_transaction_session_timeout = '{stall_s}s'"
        connection.exec_driver_sql(f"BEGIN; {limit}")


def _leave_read_only_server(context: ExceptionContext) -> None:
    """After a failover, the pool's connections may all lead to what is now a standby."""
    if getattr(context.original_exception, "sqlstate", None) == _POSTGRESQL_READ_ONLY:
        context.is_disconnect = True


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # _begin_sqlite starts transactions
    connection.create_function("clock_timestamp", 0, _sqlite_clock)
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute(f"PRAGMA journal_size_limit={_WAL_BYTES}")  # else it never shrinks
    connection.execute("PRAGMA foreign_keys=ON")
    # Else an INSERT of many rows copies each page that it changes to a file, in case of an undo.
    connection.execute("PRAGMA temp_store=MEMORY")


def _sqlite_clock() -> str:
    return f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M:%S.%f}"


def _begin_sqlite(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
