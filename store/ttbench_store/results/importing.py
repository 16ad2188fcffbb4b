"""Importing a file: all of it is checked before any of it is stored.

Checked rows wait on disk, and are then stored in batches. One transaction would be simpler, but
would keep workers from writing for longer than their leases last.
"""

import hashlib
import multiprocessing
import pickle
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from datetime import datetime
from pathlib import Path

from sqlalchemy import func, select

from ttbench.errors import InvalidInput, Unavailable
from ttbench.history.jsonl import Terms, read_results
from ttbench.models.filters import ImportQuery
from ttbench.models.history import ImportReport
from ttbench.models.users import User
from ttbench_store import audit, blobs
from ttbench_store.database import Database, Session, insert, is_sqlite, now
from ttbench_store.results.packing import Batch, Packer
from ttbench_store.results.sql import chunks
from ttbench_store.results.writing import store
from ttbench_store.tables.results import ResultRow, UndatedImportRow

BATCH_RESULTS = 10_000
_BATCH_FILE_BYTES = 2**24
_SMALL_FILE_BYTES = 2**21  # checked sooner than a process starts
_IMPORT_LOCK = 0x7474_6269
_WRITERS_TURN_S = 0.11  # a writer that waits for SQLite tries again every 0.1 s


def import_file(database: Database, upload: Path, user: User, query: ImportQuery) -> ImportReport:
    """`upload` is JSON Lines, in a folder that this may write to."""
    terms = _terms(database, upload, user, query)
    checked = upload.with_suffix(".rows")
    if upload.stat().st_size <= _SMALL_FILE_BYTES:
        total = _check(upload, checked, terms)
    else:
        total = _check_in_own_process(upload, checked, terms)
    if not total:
        raise InvalidInput("the file holds no results")
    added = 0
    try:
        for batch in _batches(checked):
            added += _store_new(database, batch, user, after_another=added > 0)
    except Unavailable as error:
        raise Unavailable(
            f"{error}. {added:,} of {total:,} results were stored: import it again for the rest"
        ) from error
    return ImportReport(added=added, duplicates=total - added)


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


def _check_in_own_process(upload: Path, checked: Path, terms: Terms) -> int:
    """Parsing in the API's process would slow every other request, and could take its memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_check, upload, checked, terms).result()
        except BrokenExecutor:
            raise Unavailable("the process that read the file died; nothing was stored") from None


def _check(upload: Path, checked: Path, terms: Terms) -> int:
    """Write the file's results to `checked` as batches, and return how many there are."""
    packer, total, batch_start = Packer(), 0, 0
    with upload.open("rb") as source, checked.open("wb") as target:
        for result, long_patterns in read_results(source, terms):
            packer.add(result, long_patterns)
            total += 1
            position = source.tell()
            if (
                len(packer.batch.rows) == BATCH_RESULTS
                or position > batch_start + _BATCH_FILE_BYTES
            ):
                pickle.dump(packer.take(), target)
                batch_start = position
        pickle.dump(packer.take(), target)
    return total


def _batches(checked: Path) -> Iterator[Batch]:
    with checked.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def _store_new(database: Database, batch: Batch, user: User, *, after_another: bool) -> int:
    if after_another and database.engine.dialect.name == "sqlite":
        time.sleep(_WRITERS_TURN_S)
    with database.write() as session:
        if not is_sqlite(session):  # two imports of one file must see each other's rows
            session.execute(select(func.pg_advisory_xact_lock(_IMPORT_LOCK)))
        _drop_duplicates(session, batch)
        if batch.rows:
            blobs.add(session, batch.blobs)
            store(session, batch)
            audit.record(session, user.name, "import", f"{len(batch.rows)} results")
    return len(batch.rows)


def _drop_duplicates(session: Session, batch: Batch) -> None:
    positions = {row["fingerprint"]: at for at, row in reversed(list(enumerate(batch.rows)))}
    query = select(ResultRow.fingerprint)
    for some in list(chunks(positions)):
        for known in set(session.scalars(query.where(ResultRow.fingerprint.in_(some)))):
            del positions[known]
    kept = sorted(positions.values())
    batch.rows = [batch.rows[at] for at in kept]
    batch.labels = [batch.labels[at] for at in kept]
