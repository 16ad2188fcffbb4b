"""Users' files, as chunks under manifests, and the artifacts of jobs."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, LargeBinary, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class ChunkRow(Table):
    """Each user has their own, so that a digest says nothing of anyone else's files."""

    __tablename__ = "chunks"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"))
    digest: Mapped[str]
    bytes: Mapped[int]
    used_on: Mapped[datetime] = mapped_column(index=True)  # never before that of its manifests

    __table_args__ = (UniqueConstraint("user", "digest"),)


class ChunkDataRow(Table):
    """Apart from its chunk, since SQLite would write all the data again to change `used_on`."""

    __tablename__ = "chunk_data"

    id: Mapped[int] = mapped_column(
        ForeignKey("chunks.id", ondelete="CASCADE"), primary_key=True, autoincrement=False
    )
    data: Mapped[bytes] = mapped_column(LargeBinary)


class ManifestRow(Table):
    """A list of files. It is stored only once all their chunks are."""

    __tablename__ = "manifests"

    user: Mapped[str] = mapped_column(ForeignKey("users.name"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    parts: Mapped[list[Any]]  # the digests of the chunks that hold the list
    used_on: Mapped[datetime] = mapped_column(index=True)  # a midnight, so it changes once a day


class ArtifactsRow(Table):
    """What one case left, as a manifest of its job's user."""

    __tablename__ = "artifacts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    case: Mapped[int] = mapped_column(primary_key=True)
    manifest: Mapped[str]
