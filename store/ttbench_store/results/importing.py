"""Importing a file: all of it is checked before any of it is stored.

Rows are stored in batches. One transaction would be simpler, but would keep workers from writing
for longer than their leases last.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import compress
from pathlib import Path

from sqlalchemy import select

from ttbench.errors import InvalidInput, Unavailable
from ttbench.history.jsonl import Terms
from ttbench.models.filters import ImportQuery
from ttbench.models.history import ImportReport
from ttbench.models.users import User
from ttbench_store import audit, blobs
from ttbench_store.database import Database, Session, insert, is_sqlite, now, serialise
from ttbench_store.results.packing import Batch
from ttbench_store.results.sql import chunks
from ttbench_store.results.staging import stage
from ttbench_store.results.writing import store
from ttbench_store.tables.results import ResultRow, SeriesRow, UndatedImportRow

_CACHE_KIB = 2**16
_MAX_WARNINGS = 20
_WRITERS_TURN_S = 0.11  # a writer that waits for SQLite tries again every 0.1 s


def import_file(database: Database, upload: Path, user: User, query: ImportQuery) -> ImportReport:
    """`upload` is JSON Lines."""
    with stage(upload, _terms(database, upload, user, query)) as (total, batches):
        if not total:
            raise InvalidInput("the file holds no results")
        pause = _WRITERS_TURN_S if database.engine.dialect.name == "sqlite" else 0
        added, next_turn = 0, 0.0
        warnings: dict[str, str] = {}
        try:
            for batch in filter(len, batches):
                time.sleep(max(next_turn - time.monotonic(), 0))
                warnings |= _new_units(database, batch)
                added += _store_new(database, batch, user)
                next_turn = time.monotonic() + pause
        except Unavailable as error:
            raise Unavailable(
                f"{error}. {added:,} of {total:,} results were stored: import it again for the rest"
            ) from error
    return ImportReport(added=added, duplicates=total - added, warnings=[*warnings.values()])


def _terms(database: Database, upload: Path, user: User, query: ImportQuery) -> Terms:
    with database.read() as session:
        present = now(session)
    return Terms(
        user=user.name,
        others="adopt" if query.as_me else "keep" if user.admin else "refuse",
        now=present,
        undated_at=_first_seen(database, upload, present) if query.undated else None,
    )


def _first_seen(database: Database, upload: Path, present: datetime) -> datetime:
    digest = hashlib.sha256()
    with upload.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    row = {"digest": digest.hexdigest(), "created_at": present}
    with database.write() as session:
        session.execute(insert(session, UndatedImportRow).on_conflict_do_nothing(), [row])
        return session.get_one(UndatedImportRow, row["digest"]).created_at


def _new_units(database: Database, batch: Batch) -> dict[str, str]:
    """A warning for each metric whose unit is about to start a new series, by its name."""
    named = [series for key, series in batch.series.items() if key.startswith("m1-")]
    units = defaultdict(list)
    with database.read() as session:
        for some in chunks({series["workload"] for series in named}):
            query = select(SeriesRow.workload, SeriesRow.unit).where(SeriesRow.workload.in_(some))
            for workload, unit in session.execute(query):
                units[workload].append(unit)
    found: dict[str, str] = {}
    for series in named:
        name, unit, known = series["metric"], series["unit"], units[series["workload"]]
        if known and unit not in known and len(found) < _MAX_WARNINGS:
            found[name] = f"{name!r} was in {known[0]!r}, so {unit!r} starts a new series"
        known.append(unit)
    return found


def _store_new(database: Database, batch: Batch, user: User) -> int:
    with database.write() as session, _large_cache(session):
        serialise(session, "import")  # two imports of one file must see each other's rows
        _drop_duplicates(session, batch)
        if len(batch):
            blobs.add(session, batch.blobs)
            store(session, batch)
            audit.record(session, user.name, "results.import", f"{len(batch)} results")
    return len(batch)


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
