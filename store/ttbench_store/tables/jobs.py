"""Jobs, with their cases, logs and long patterns."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, LargeBinary, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


def _where(condition: str) -> dict[str, Any]:
    return {"postgresql_where": text(condition), "sqlite_where": text(condition)}


class JobRow(Table):
    __tablename__ = "jobs"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"))
    kind: Mapped[str]
    labels: Mapped[dict[str, Any]]
    priority: Mapped[int]
    timeout_s: Mapped[float]
    warnings: Mapped[list[Any]]
    idempotency_key: Mapped[str | None]
    body_digest: Mapped[str | None]
    # A parent has a child for each chip, and is itself never claimed.
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    role: Mapped[str]  # run, parent, or check: an unlisted question for a mock cluster

    device_class: Mapped[str]
    runtime: Mapped[str]
    pinned_device: Mapped[str | None]  # the one that the target named
    lane: Mapped[str | None]  # set only while a worker could claim it; see ttbench_store.lanes
    programs: Mapped[str]  # a digest that jobs with the same programs share
    estimate_s: Mapped[float | None]

    state: Mapped[str]
    error: Mapped[str | None]
    device: Mapped[str | None]  # where it runs, or ran last
    claims: Mapped[int]  # the fence: only the latest claim may write
    attempts: Mapped[int]
    crashes: Mapped[int]
    lost_leases: Mapped[int]
    cancel_requested: Mapped[bool]
    lease_until: Mapped[datetime | None]
    cases_total: Mapped[int]
    cases_done: Mapped[int]
    cases_failed: Mapped[int]
    log_bytes: Mapped[int]
    run_s: Mapped[float]  # device time of the claims that have ended

    submitted_at: Mapped[datetime]
    queued_at: Mapped[datetime]
    claimed_at: Mapped[datetime | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    __table_args__ = (
        UniqueConstraint("user", "idempotency_key"),
        Index(
            "ix_jobs_lane",
            "lane",
            "user",
            text("priority DESC"),
            "id",
            **_where("lane IS NOT NULL"),
        ),
        Index("ix_jobs_state", "state", "id"),
        Index("ix_jobs_user", "user", "id"),
        Index("ix_jobs_user_state", "user", "state"),
        Index("ix_jobs_programs", "programs", "id"),
        Index("ix_jobs_parent", "parent_id", **_where("parent_id IS NOT NULL")),
        Index("ix_jobs_host_time", "device", "finished_at"),
    )


class CaseRow(Table):
    """A settled case, kept until its job ends."""

    __tablename__ = "cases"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    case: Mapped[dict[str, Any]]


class LogRow(Table):
    __tablename__ = "logs"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    at: Mapped[datetime] = mapped_column(index=True)
    text: Mapped[str]


class BlobRow(Table):
    """A long pattern, stored once however many cases list it."""

    __tablename__ = "blobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    data: Mapped[bytes] = mapped_column(LargeBinary)
