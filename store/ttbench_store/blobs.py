"""Long patterns, by digest."""

from collections.abc import Iterable, Mapping

from sqlalchemy import select

from ttbench_store.database import Session, insert
from ttbench_store.tables.jobs import BlobRow


def add(session: Session, blobs: Mapping[str, bytes]) -> None:
    for digest in sorted(blobs):  # in one order, so that two writers cannot deadlock
        if session.scalar(select(BlobRow.digest).where(BlobRow.digest == digest)) is None:
            row = {"digest": digest, "data": blobs[digest]}
            session.execute(insert(session, BlobRow).on_conflict_do_nothing(), [row])


def get(session: Session, digests: Iterable[str]) -> dict[str, bytes]:
    """Those of the blobs that are stored."""
    query = select(BlobRow.digest, BlobRow.data).where(BlobRow.digest.in_(set(digests)))
    return {row.digest: row.data for row in session.execute(query)}
