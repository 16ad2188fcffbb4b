"""Importing a file: all of it is checked before any of it is stored.

So the file is read twice, a batch at a time. One transaction would be simpler, but would keep
workers from writing for longer than their leases last.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import compress
from pathlib import Path

from sqlalchemy import select

from ttbench.errors import InvalidInput, LimitReached, TTBenchError, Unavailable
from ttbench.history.jsonl import ImportRules, Line, Reader, lines_of
from ttbench.models.filters import ImportQuery
from ttbench.models.history import ImportReport
from ttbench.models.results import Measurement
from ttbench.models.users import User
from ttbench_store.database import Database, Session, insert, is_sqlite, now, serialise
from ttbench_store.jobs import storage
from ttbench_store.results.rows import Batch, Packer, store
from ttbench_store.results.sql import chunks
from ttbench_store.results.units import MAX_WARNINGS, new_units
from ttbench_store.tables.results import ResultRow, UndatedImportRow
from ttbench_store.users import audit

BATCH_BYTES = 2**21  # of the file. In memory, a batch takes up to 70 times as much
_ROW_BYTES = 1024  # about what a result or a named metric takes in the database, with its indexes
_CACHE_KIB = 2**16
_WRITERS_TURN_S = 0.11  # a writer that waits for SQLite tries again every 0.1 s


def import_file(
    database: Database, upload: Path, user: User, query: ImportQuery, quota: int | None = None
) -> ImportReport:
    """`upload` is JSON Lines. `quota` is the bytes that a user who is no admin may have stored."""
    return next(filter(None, import_steps(database, upload, user, query, quota)))


def import_steps(
    database: Database, upload: Path, user: User, query: ImportQuery, quota: int | None = None
) -> Iterator[ImportReport | None]:
    """The same, but it yields after each batch, and last of all the report."""
    reader, total = Reader(_rules(database, upload, user, query)), 0
    for found in _results(reader, upload):
        if found:
            total += 1
        else:
            yield None
    if not total:
        raise InvalidInput("the file holds no results")
    pause = _WRITERS_TURN_S if database.engine.dialect.name == "sqlite" else 0
    packer, added, next_turn = Packer(), 0, 0.0
    warnings: dict[str, str] = {}
    try:
        for found in _results(reader, upload):
            if found:
                packer.add(*found)
            elif len(batch := packer.take()):
                time.sleep(max(next_turn - time.monotonic(), 0))
                with database.read() as session:
                    warnings |= new_units(session, batch)
                added += _store_new(database, batch, user, None if user.admin else quota)
                next_turn = time.monotonic() + pause
                del batch  # other work runs before the next step
                yield None
    except (Unavailable, LimitReached) as error:
        stored = f"{added:,} of {total:,} results were stored: import it again for the rest"
        error.args = (f"{error}. {stored}",)
        raise
    shown = [*reader.warnings.values(), *warnings.values()][:MAX_WARNINGS]
    yield ImportReport(added=added, duplicates=total - added, warnings=shown)


def import_line(database: Database, line: bytes, user: User, quota: int) -> tuple[int, bool]:
    """Import one line, which may be undated. Returns its result's id, and whether that is new."""
    with database.read() as session:
        present = now(session)
    undated_at = _first_seen(database, hashlib.sha256(line).hexdigest(), present)
    rules = ImportRules(user=user.name, others="adopt", now=present, undated_at=undated_at)
    try:
        found = Reader(rules).read(Line(1, len(line), line))
    except TTBenchError as error:
        raise type(error)(str(error).removeprefix("line 1: ")) from None
    assert found is not None
    (packer := Packer()).add(*found)
    (fingerprint,) = (batch := packer.take()).columns["fingerprint"]
    is_new = bool(_store_new(database, batch, user, None if user.admin else quota))
    with database.read() as session:
        stored = select(ResultRow.id).where(ResultRow.fingerprint == fingerprint).limit(1)
        return session.scalars(stored).one(), is_new


def _results(reader: Reader, upload: Path) -> Iterator[tuple[Measurement, dict[str, bytes]] | None]:
    """Each result with its long patterns, and None at the end of each batch."""
    size = 0
    with upload.open("rb") as file:
        for line in lines_of(file):
            yield from filter(None, [reader.read(line)])
            if (size := size + line.size) >= BATCH_BYTES:
                size = 0
                yield None
    yield None


def _rules(database: Database, upload: Path, user: User, query: ImportQuery) -> ImportRules:
    with database.read() as session:
        present = now(session)
    return ImportRules(
        user=user.name,
        others="adopt" if query.as_me else "keep" if user.admin else "refuse",
        now=present,
        undated_at=_first_seen(database, _digest(upload), present) if query.undated else None,
    )


def _digest(upload: Path) -> str:
    digest = hashlib.sha256()
    with upload.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def _first_seen(database: Database, digest: str, present: datetime) -> datetime:
    row = {"digest": digest, "created_at": present}
    with database.write() as session:
        session.execute(insert(session, UndatedImportRow).on_conflict_do_nothing(), [row])
        return session.get_one(UndatedImportRow, row["digest"]).created_at


def _store_new(database: Database, batch: Batch, user: User, quota: int | None) -> int:
    with database.write() as session, _large_cache(session):
        serialise(session, "import")  # two imports of one file must see each other's rows
        _drop_duplicates(session, batch)
        if len(batch):
            size = _size(batch) + store(session, batch)
            storage.hold(session, user.name, size, batch.blobs, quota=quota)
            audit.record(session, user.name, "results.import", f"{len(batch)} results")
    return len(batch)


def _size(batch: Batch) -> int:
    metrics = [row for rows in batch.columns["metrics"] for row in rows]
    texts = [*batch.columns["samples"], *batch.columns["error"], *(row[-1] for row in metrics)]
    return _ROW_BYTES * len(metrics) + sum(len(text) for text in texts if text)


@contextmanager
def _large_cache(session: Session) -> Iterator[None]:
    """With its usual 2 MB, SQLite would write and read the same pages of an index many times."""
    if not is_sqlite(session):
        yield
        return
    run = session.connection().exec_driver_sql
    usual = run("PRAGMA cache_size").scalar_one()
    run(f"PRAGMA cache_size = -{_CACHE_KIB}")
    yield
    run(f"PRAGMA cache_size = {usual}")


def _drop_duplicates(session: Session, batch: Batch) -> None:
    fingerprints = batch.columns["fingerprint"]
    seen = _stored_among(session, sorted(fingerprints))
    is_new = []
    for fingerprint in fingerprints:
        is_new.append(fingerprint not in seen)
        seen.add(fingerprint)
    if not all(is_new):
        batch.columns = {name: list(compress(all_, is_new)) for name, all_ in batch.columns.items()}


def _stored_among(session: Session, fingerprints: list[bytes]) -> set[bytes]:
    """They are sorted, and start with a time, so one look often rules out thousands."""
    connection, column = session.connection(), ResultRow.fingerprint
    found: set[bytes] = set()
    for some in chunks(fingerprints):
        first = select(column).where(column >= some[0]).order_by(column).limit(1)
        if (nearest := connection.scalar(first)) is not None and nearest <= some[-1]:
            found.update(connection.scalars(select(column).where(column.in_(some))))
    return found
