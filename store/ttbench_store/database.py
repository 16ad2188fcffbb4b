"""Connections and transactions, on PostgreSQL or SQLite."""

import math
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, Pool, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from ttbench import disks
from ttbench.errors import InvalidInput, Unavailable
from ttbench.models.common import to_utc
from ttbench_store.schema import Table

__all__ = ["Database", "Session", "full_disk", "insert", "is_sqlite", "now", "serialise"]

_POOL = {"pool_size": 10, "max_overflow": 10, "pool_timeout": 15}
_WAL_BYTES = 8 << 20  # twice what it reaches between two checkpoints
_SQLITE_FULL = ("database or disk is full", "disk I/O error")
# PostgreSQL's disk cannot be seen from here, so it counts as full for a while after it says so.
_POSTGRESQL_FULL, _FULL_FOR_S = "53100", 10
_found_full: WeakKeyDictionary[Pool, float] = WeakKeyDictionary()


class Database:
    def __init__(self, url: str, *, stall_s: int = 120) -> None:
        """PostgreSQL ends a transaction that stalls for `stall_s`, so that a frozen or cut-off
        process cannot keep its locks."""
        self.engine = _create_engine(url, stall_s)
        self._writer = self.engine.execution_options(writes=True)
        self._glancer = self.engine
        if self.engine.dialect.name == "postgresql":
            self._glancer = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def read(self) -> Iterator[Session]:
        with _reachable(), Session(self.engine) as session:
            yield session

    @contextmanager
    def glance(self) -> Iterator[Session]:
        """For short reads that someone waits for: on PostgreSQL, with no BEGIN or ROLLBACK."""
        with _reachable(), Session(self._glancer) as session:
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

    def close(self) -> None:
        self.engine.dispose()

    def full_disk(self) -> str | None:
        """Say so if the database has no room."""
        return _full_disk(self.engine)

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


def full_disk(session: Session) -> str | None:
    return _full_disk(session.get_bind().engine)


def is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def now(session: Session) -> datetime:
    """The database's clock, which all hosts share."""
    if is_sqlite(session):
        return datetime.now(timezone.utc)
    return to_utc(session.execute(select(func.clock_timestamp())).scalar_one())


def serialise(session: Session, name: str) -> None:
    """Wait until no other transaction that gave this name runs. SQLite has one writer anyway."""
    if not is_sqlite(session):
        session.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"ttbench {name}".encode()))))


def insert(session: Session, table: type[Table]) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if is_sqlite(session) else postgresql.insert(table)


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
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise InvalidInput(
            "use postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE",
            field="TTBENCH_DATABASE_URL",
        )
    if url.get_backend_name() == "sqlite":
        Path(url.database or ".").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        engine = create_engine(url, connect_args={"timeout": 30}, hide_parameters=True, **_POOL)
        event.listen(engine, "connect", _prepare_sqlite)
        event.listen(engine, "begin", _begin_sqlite)
        return engine
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        hide_parameters=True,
        # A cut link must fail in seconds, not after the kernel's quarter of an hour.
        connect_args={
            "connect_timeout": 3,
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "tcp_user_timeout": 15_000,
            "options": f"-c idle_in_transaction_session_timeout={stall_s}s",
            **url.query,
        },
        **_POOL,
    )


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None  # _begin_sqlite starts transactions
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute(f"PRAGMA journal_size_limit={_WAL_BYTES}")  # else it never shrinks
    connection.execute("PRAGMA foreign_keys=ON")
    # Else an INSERT of many rows copies each page that it changes to a file, in case of an undo.
    connection.execute("PRAGMA temp_store=MEMORY")


def _begin_sqlite(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
