"""Jobs, with their cases, logs and long patterns."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, LargeBinary
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table, partial


def _where_set(column: str) -> dict[str, Any]:
    return partial(f"{column} IS NOT NULL")


class JobRow(Table):
    __tablename__ = "jobs"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"))
    kind: Mapped[str]
    labels: Mapped[dict[str, Any]]
    rank: Mapped[int]  # the priority negated, so that one ascending index gives the order
    timeout_s: Mapped[float]
    limit_s: Mapped[float | None]  # the longest that it can run, where its cases do not say
    warnings: Mapped[list[Any]]
    request: Mapped[bytes | None]  # the digest of a document: its cases, options and target
    source: Mapped[dict[str, Any] | None]  # set for every job that runs a user's own code
    uploader: Mapped[str | None]  # whose files `source` names: an admin may rerun another's job
    quota: Mapped[int | None]  # its user's when it was submitted, which bounds its artifacts
    idempotency_key: Mapped[str | None]
    body_digest: Mapped[str | None]
    # `run`; `parent`, which has a child for each chip and is never claimed itself;
    # or `check`, an unlisted question for a mock cluster.
    role: Mapped[str]
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    cases_of: Mapped[int | None]  # another child whose rows of `cases` are this job's too

    device_class: Mapped[str]
    runtime: Mapped[str]
    pinned_device: Mapped[str | None]  # for a gang, one of its devices or the name of its mesh
    # Only a gang has a `width`: the number of devices that it takes together. A lease is one.
    width: Mapped[int | None]
    host: Mapped[str | None]  # where a lease has to be
    members: Mapped[list[Any] | None]  # kept for a waiting gang, or held by it; its leader first
    resumes_on: Mapped[str | None]  # the device or mesh where a waiting job has begun
    lane: Mapped[str | None]  # set only while a worker could claim it
    shape: Mapped[str | None]
    programs: Mapped[list[Any]] = mapped_column(default=list)

    state: Mapped[str] = mapped_column(default="queued")
    error: Mapped[str | None]
    exit_status: Mapped[int | None]
    device: Mapped[str | None]  # where it runs, or ran last
    claims: Mapped[int] = mapped_column(default=0)  # the fence: only the latest claim may write
    attempts: Mapped[int] = mapped_column(default=0)
    yielded: Mapped[bool] = mapped_column(default=False)  # so the next claim is no new attempt
    crashes: Mapped[int] = mapped_column(default=0)
    lost_leases: Mapped[int] = mapped_column(default=0)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    cases_total: Mapped[int]
    cases_done: Mapped[int] = mapped_column(default=0)  # cases run in order, so also the next one
    cases_failed: Mapped[int] = mapped_column(default=0)
    log_length: Mapped[int] = mapped_column(default=0)
    run_s: Mapped[float] = mapped_column(default=0)  # device time of the claims that have ended

    submitted_at: Mapped[datetime]
    queued_at: Mapped[datetime]
    claimed_at: Mapped[datetime | None]
    held_until: Mapped[datetime | None]  # the lease's end; once released, when that was
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    __table_args__ = (
        Index("ix_jobs_lane", "lane", "user", "rank", "id", **_where_set("lane")),
        Index("ix_jobs_one_a_device", "device", unique=True, **partial("state = 'running'")),
        Index("ix_jobs_gangs", "state", **partial("width IS NOT NULL AND finished_at IS NULL")),
        Index("ix_jobs_state", "state", "id"),
        Index("ix_jobs_user", "user", "id"),
        Index("ix_jobs_user_state", "user", "state", "id"),
        Index("ix_jobs_shape", "shape", "state", "id"),
        Index("ix_jobs_held", "held_until", **_where_set("held_until")),
        Index("ix_jobs_resumes", "resumes_on", **_where_set("resumes_on")),
        Index("ix_jobs_parent", "parent_id", **_where_set("parent_id")),
        Index(
            "ix_jobs_idempotency",
            "user",
            "idempotency_key",
            unique=True,
            **_where_set("idempotency_key"),
        ),
        {"sqlite_autoincrement": True},  # an ended check is deleted, and its id must not return
    )

    @property
    def priority(self) -> int:
        return -self.rank

    @property
    def own_code(self) -> bool:
        return self.source is not None


class CaseRow(Table):
    """A case, as it was settled for the job's device. It is deleted when the job has ended."""

    __tablename__ = "cases"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    case: Mapped[dict[str, Any]]
    answer: Mapped[dict[str, Any] | None]  # of a check


class LeaseRow(Table):
    """A lease's length is its job's `timeout_s`."""

    __tablename__ = "leases"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    silence_s: Mapped[float]
    heard_at: Mapped[datetime]  # when its client last answered
    since: Mapped[datetime | None]  # when the devices were lent
    grant: Mapped[dict[str, Any] | None]


class AnswerRow(Table):
    """What a mock cluster said of a case."""

    __tablename__ = "answers"

    key: Mapped[str] = mapped_column(primary_key=True)
    answer: Mapped[dict[str, Any]]


class LogRow(Table):
    __tablename__ = "logs"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    at: Mapped[datetime] = mapped_column(index=True)
    stream: Mapped[str | None]  # stdout or stderr, of a command
    text: Mapped[str]


class BlobRow(Table):
    """A long pattern or a profile, stored once however many cases or results have it."""

    __tablename__ = "blobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    data: Mapped[bytes] = mapped_column(LargeBinary)


class HoldingRow(Table):
    """Bytes that count against a user's quota: a long pattern, a job's cases, or an import."""

    __tablename__ = "holdings"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str]  # an imported result's user need not have an account
    digest: Mapped[str | None] = mapped_column(ForeignKey("blobs.digest"))
    bytes: Mapped[int]
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))  # held until it ends
    first_case: Mapped[int | None]  # the first of that job's cases that has the pattern

    __table_args__ = (
        Index("ix_holdings_user", "user", "digest", "bytes"),
        Index("ix_holdings_digest", "digest", **_where_set("digest")),
        Index("ix_holdings_job", "job_id", **_where_set("job_id")),
    )
