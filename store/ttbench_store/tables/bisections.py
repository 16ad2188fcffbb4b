"""Bisections."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class BisectionRow(Table):
    __tablename__ = "bisections"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"))
    idempotency_key: Mapped[str | None]
    body_digest: Mapped[str | None]
    sides: Mapped[list[Any]]  # as everyone may see them
    documents: Mapped[list[Any]]  # the digest of each side's job, in hexadecimal
    settings: Mapped[dict[str, Any]]
    labels: Mapped[dict[str, Any]]
    priority: Mapped[int]
    budget_s: Mapped[float | None]
    device_class: Mapped[str]

    state: Mapped[str] = mapped_column(index=True)  # `running` until it has ended
    steps: Mapped[list[Any]]
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))  # its latest experiment
    findings: Mapped[dict[str, Any]]  # what the search has shown so far
    spent_s: Mapped[float]
    error: Mapped[str | None]
    waiting: Mapped[str | None]  # the limit that keeps its next experiment out of the queue
    retry_at: Mapped[datetime | None]
    submitted_at: Mapped[datetime]
    finished_at: Mapped[datetime | None]

    __table_args__ = (UniqueConstraint("user", "idempotency_key"),)
