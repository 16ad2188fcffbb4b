"""Schedules, with the versions of their jobs and their firings, and the explanations of changes."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table, partial

RUNNING = "state = 'running'"


class ScheduleRow(Table):
    __tablename__ = "schedules"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"))
    name: Mapped[str]
    cron: Mapped[str]
    timezone: Mapped[str]
    next_at: Mapped[datetime | None] = mapped_column(index=True)  # null while it is paused
    explain: Mapped[bool]
    budget_s: Mapped[float]
    side: Mapped[int]  # the number of the one that it runs
    last_side: Mapped[int]  # the highest number so far
    created_at: Mapped[datetime]

    __table_args__ = (
        UniqueConstraint("name", "user"),
        {"sqlite_autoincrement": True},  # the id is in the idempotency keys of its firings
    )


class SideRow(Table):
    __tablename__ = "schedule_sides"

    schedule_id: Mapped[int] = mapped_column(
        ForeignKey("schedules.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    job: Mapped[bytes]  # the digest of a document: the job without its labels
    labels: Mapped[dict[str, Any]]
    source: Mapped[dict[str, Any] | None]
    commit: Mapped[str | None]
    ordered_at: Mapped[datetime]
    added_at: Mapped[datetime]
    kept_until: Mapped[datetime]  # the side that a schedule runs is kept regardless


class FiringRow(Table):
    __tablename__ = "schedule_firings"

    id: Mapped[int] = mapped_column(primary_key=True)
    schedule_id: Mapped[int] = mapped_column(ForeignKey("schedules.id", ondelete="CASCADE"))
    side: Mapped[int]
    at: Mapped[datetime]
    due_at: Mapped[datetime | None]
    outcome: Mapped[str]
    reason: Mapped[str | None]
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)

    __table_args__ = (Index("ix_schedule_firings_at", "schedule_id", "at"),)


class ExplanationRow(Table):
    """What became of the changes that start at one job."""

    __tablename__ = "explanations"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    is_regression: Mapped[bool]
    schedule: Mapped[str | None]  # null where none feeds the line, and nothing was explained
    user: Mapped[str]
    state: Mapped[str]
    summary: Mapped[str]
    bisection_id: Mapped[int | None]
    culprit: Mapped[str | None]
    suspects: Mapped[list[Any]] = mapped_column(default=list)

    __table_args__ = (Index("ix_explanations_running", "id", **partial(RUNNING)),)
