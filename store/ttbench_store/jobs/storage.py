"""The bytes that users store: long patterns by digest, the quota, and freeing what is not needed.

A row of `holdings` says that a user needs some bytes, either until a job ends or for good.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Executable, Text, cast, delete, func, select

from ttbench.errors import LimitReached
from ttbench.models.files import FileUsage
from ttbench_store.database import Insert, Session, insert, together, write_plain
from ttbench_store.tables.experiments import RoundRow
from ttbench_store.tables.jobs import BlobRow, HoldingRow
from ttbench_store.tables.results import DocumentRow
from ttbench_store.tables.users import UserRow

_RETRY_AFTER_S = 60
_FREED_AT_ONCE = 64
_LASTING = HoldingRow.job_id.is_(None)


def blobs(session: Session, digests: Iterable[str]) -> dict[str, bytes]:
    """Those of the blobs that are stored."""
    query = select(BlobRow.digest, BlobRow.data).where(BlobRow.digest.in_(set(digests)))
    return {row.digest: row.data for row in session.execute(query)}


def has_blobs(session: Session, digests: Collection[str]) -> bool:
    stored = select(func.count()).where(BlobRow.digest.in_(digests))
    return not digests or session.scalar(stored) == len(digests)


def hold(
    session: Session,
    user: str,
    size: int,
    patterns: Mapping[str, bytes],
    *,
    quota: int | None = None,
    job_id: int | None = None,
    first_cases: Mapping[str, int] | None = None,
) -> None:
    """Store the patterns, and count them and `size` other bytes against the user's quota.

    With a job they are held until it ends. `first_cases` then says which case first uses each.
    """
    mine = select(HoldingRow.digest).where(HoldingRow.user == user, HoldingRow.digest.is_not(None))
    kept = set(session.scalars(mine.where(_LASTING))) if patterns else set()
    new = sorted(patterns.keys() - kept)  # in one order, so that two writers cannot deadlock
    if quota is not None:
        counted = set(session.scalars(mine.distinct())) if new else set()
        adding = size + sum(len(patterns[digest]) for digest in new if digest not in counted)
        require_room(session, user, adding, quota)
    rows: list[dict[str, Any]] = [{"digest": None, "bytes": size, "first_case": None}]
    for digest in new:
        _add_blob(session, digest, patterns[digest])
        first = first_cases[digest] if first_cases else None
        rows.append({"digest": digest, "bytes": len(patterns[digest]), "first_case": first})
    owned = [{"user": user, "job_id": job_id, **row} for row in rows]
    session.connection().execute(insert(session, HoldingRow), owned)


def keep_document(session: Session, user: str, body: dict[str, Any]) -> bytes:
    """Store JSON for good, and return its digest. It counts for the first user who stores it."""
    text = to_json(body)  # the order of keys counts, as it orders the cases of a sweep
    digest = hashlib.sha256(text).digest()[:16]
    if add_documents(session, {digest: body}):
        hold(session, user, len(text), {})
    return digest


def add_documents(session: Session, bodies: Mapping[bytes, dict[str, Any]]) -> Sequence[bytes]:
    """The digests of those that are new. They are written in order, so writers cannot deadlock."""
    rows = [{"digest": digest, "body": bodies[digest]} for digest in sorted(bodies)]
    statement = _adding_documents(insert(session, DocumentRow))
    return session.connection().scalars(statement, rows).all() if rows else []


@cache
def _adding_documents(start: Insert) -> Executable:
    return start.on_conflict_do_nothing().returning(DocumentRow.digest)


def hold_rounds(session: Session, user: str, job_id: int) -> None:
    """An experiment keeps them however it ends."""
    lengths = func.sum(func.length(cast(RoundRow.pairs, Text)))
    if size := session.scalar(select(lengths).where(RoundRow.job_id == job_id)):
        hold(session, user, size, {})


def used(session: Session, user: str) -> int:
    """A pattern counts once, however many of the user's jobs and results have it."""
    mine, digest = HoldingRow.user == user, HoldingRow.digest
    each = select(func.max(HoldingRow.bytes).label("bytes")).where(mine, digest.is_not(None))
    patterns = select(func.sum(each.group_by(digest).subquery().c.bytes))
    rest = select(func.sum(HoldingRow.bytes)).where(mine, digest.is_(None))
    files = select(UserRow.file_bytes).where(UserRow.name == user)
    sums = session.execute(select(*(each.scalar_subquery() for each in (patterns, rest, files))))
    return sum(int(total or 0) for total in sums.one())


def usage(session: Session, user: str, quota: int | None) -> FileUsage:
    files = session.get_one(UserRow, user).file_bytes
    return FileUsage(file_bytes=files, stored_bytes=used(session, user), quota_bytes=quota)


def release(session: Session, job_id: int, members: Sequence[int], cases_done: int) -> None:
    """A job has ended, with all its `members`. Only the patterns of its results are needed now."""
    keep = (
        "UPDATE holdings SET job_id = NULL, first_case = NULL WHERE job_id = %s AND first_case < %s"
    )
    free = "DELETE FROM holdings WHERE job_id = %s AND (first_case IS NULL OR first_case >= %s)"
    cases = f"DELETE FROM cases WHERE job_id IN ({', '.join(['%s'] * len(members))})"
    with together(session):
        write_plain(session, keep, (job_id, cases_done))
        write_plain(session, free, (job_id, cases_done))
        write_plain(session, cases, members)


def free_blobs(session: Session) -> None:
    """Delete some of the patterns that nobody holds."""
    unheld = ~select(HoldingRow.id).where(HoldingRow.digest == BlobRow.digest).exists()
    query = select(BlobRow.digest).where(unheld).limit(_FREED_AT_ONCE)
    if digests := session.scalars(query.with_for_update(skip_locked=True)).all():
        # Asked again, as a holder may have committed between the look and the lock.
        session.execute(delete(BlobRow).where(BlobRow.digest.in_(digests), unheld))


def _add_blob(session: Session, digest: str, data: bytes) -> None:
    stored = select(BlobRow.digest).where(BlobRow.digest == digest)
    # The lock keeps it from being freed before its holding is committed.
    if session.scalar(stored.with_for_update(read=True, key_share=True)) is None:
        row = {"digest": digest, "data": data}
        session.connection().execute(insert(session, BlobRow).on_conflict_do_nothing(), row)


def require_room(session: Session, user: str, adding: int, quota: int) -> None:
    if (total := used(session, user)) + adding > quota:
        raise LimitReached(
            f"{user} has {total:,} bytes stored, and {adding:,} more would pass the limit of "
            f"{quota:,}. Cancelling queued jobs frees their long patterns, and `ttbench files "
            "--delete` frees uploads and artifacts, but requests and results keep their bytes. "
            "An admin can raise TTBENCH_QUOTA_BYTES",
            retry_after=_RETRY_AFTER_S,
            field="quota",
        )
