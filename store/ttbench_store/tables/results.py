"""Results, their series and lines, and the changes found in them."""

from datetime import datetime
from typing import Any

from sqlalchemy import CheckConstraint, ForeignKey, Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table, partial

_Bytes = bytes  # ResultRow has a column of that name
_WALKED = ("device", "user", "kernel", "card", "arch", "kind", "backend", "fidelity")
UNANALYSED = "analysed < revision AND revision >= 6"  # a shorter line cannot hold a step
UNANNOUNCED = "unannounced_since IS NOT NULL AND NOT vanished"


class DocumentRow(Table):
    """JSON that many results or jobs share, stored once."""

    __tablename__ = "documents"

    digest: Mapped[bytes] = mapped_column(primary_key=True)
    body: Mapped[dict[str, Any]]


class SeriesRow(Table):
    __tablename__ = "series"

    id: Mapped[str] = mapped_column(primary_key=True)
    workload: Mapped[str]  # shared by the series of one case on any device, with any options
    kind: Mapped[str]
    kernel: Mapped[str]
    backend: Mapped[str]
    arch: Mapped[str]
    card: Mapped[str]
    fidelity: Mapped[str]
    device_class: Mapped[str]
    summary: Mapped[str]
    options: Mapped[bytes]  # the digest of a document
    metric: Mapped[str]
    unit: Mapped[str]
    results: Mapped[int]  # those that are in a line
    last_at: Mapped[datetime]

    __table_args__ = (
        Index("ix_series_last_at", "last_at", "id"),
        Index("ix_series_workload", "workload"),
    )


class ResultRow(Table):
    """Every filter but `name` has an index, here or beside it, that is in the order of pages."""

    __tablename__ = "results"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    case: Mapped[int]
    created_at: Mapped[datetime]
    fingerprint: Mapped[_Bytes] = mapped_column(index=True)  # of its content, to find duplicates
    imported: Mapped[bool]

    series: Mapped[str]
    kind: Mapped[str]
    kernel: Mapped[str]
    backend: Mapped[str]
    arch: Mapped[str]
    card: Mapped[str]
    fidelity: Mapped[str]
    device: Mapped[str]
    user: Mapped[str]  # an imported result's user need not have an account
    name: Mapped[str]

    # Digests of documents.
    setup: Mapped[_Bytes]  # config and options
    platform: Mapped[_Bytes]  # device and software
    labels: Mapped[_Bytes]

    verified: Mapped[bool]
    error: Mapped[str | None]
    cache: Mapped[str | None]
    bytes: Mapped[int]
    samples: Mapped[_Bytes]  # seconds, as little-endian doubles
    time_s: Mapped[float | None]
    bandwidth_mb_s: Mapped[float | None]
    device_cycles: Mapped[int | None]
    cores: Mapped[int | None]
    max_abs_error: Mapped[float | None]
    pcc: Mapped[float | None]
    flops: Mapped[float | None]
    peak_share: Mapped[float | None]
    clock_mhz: Mapped[float | None]
    temperature_c: Mapped[float | None]
    power_w: Mapped[float | None]
    neighbours: Mapped[int | None]
    host_load: Mapped[float | None]
    retracted: Mapped[dict[str, Any] | None]
    profile: Mapped[str | None]  # the digest of a blob

    __table_args__ = (
        UniqueConstraint("job_id", "case"),
        CheckConstraint(
            "(verified AND fidelity = 'measured') OR (time_s IS NULL AND bandwidth_mb_s IS NULL)",
            name="ck_results_only_real_times",
        ),
        Index("ix_results_created_at", "created_at", "id"),
        *(Index(f"ix_results_{column}", column, "created_at", "id") for column in _WALKED),
        Index(
            "ix_results_failed",
            "created_at",
            "id",
            postgresql_where=text("NOT verified"),
            sqlite_where=text("verified = 0"),
        ),
        Index("ix_results_retracted", "created_at", "id", **partial("retracted IS NOT NULL")),
        Index("ix_results_profiled", "created_at", "id", **partial("profile IS NOT NULL")),
        # No amount of imports slows the look at what a chip itself ran last.
        Index("ix_results_of_jobs", "device", "created_at", **partial("job_id IS NOT NULL")),
    )


class ResultLabelRow(Table):
    """The index behind the filters `label`, `branch` and `option`."""

    __tablename__ = "result_labels"

    label: Mapped[str] = mapped_column(primary_key=True)  # KEY=VALUE, or a tag of the other two
    created_at: Mapped[datetime] = mapped_column(primary_key=True)
    result_id: Mapped[int] = mapped_column(primary_key=True)

    __table_args__ = ({"sqlite_with_rowid": False},)


class LineRow(Table):
    """The results of a series that have one branch, runtime and origin."""

    __tablename__ = "lines"

    id: Mapped[str] = mapped_column(primary_key=True)
    series: Mapped[str] = mapped_column(index=True)
    branch: Mapped[str | None]
    runtime: Mapped[str]
    origin: Mapped[str]
    last_at: Mapped[datetime]
    revision: Mapped[int]  # counts the results that have joined or left it
    analysed: Mapped[int]  # what `revision` was when its changes were last looked for

    __table_args__ = (Index("ix_lines_stale", "id", **partial(UNANALYSED)),)


class MetricRow(Table):
    """One figure of a result, in its series and line. All history is read from these rows.

    Every result has the row numbered 0, for its time or cycles, even if it has no figure.
    """

    __tablename__ = "metrics"

    result_id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    series: Mapped[str]
    line: Mapped[str | None]  # null while the result is retracted, and for a dirty one
    created_at: Mapped[datetime]
    ordered_at: Mapped[datetime]  # the commit's time if it is known, else `created_at`
    commit: Mapped[str | None]
    device: Mapped[str]
    value: Mapped[float | None]
    better: Mapped[str | None]
    samples: Mapped[bytes | None]  # those of row 0 are the result's own

    __table_args__ = (
        Index("ix_metrics_series", "series", "created_at", "result_id"),
        # With the last column, the figures of a line or of one of its chips are in the index.
        Index("ix_metrics_line", "line", "ordered_at", "result_id", "value"),
        Index("ix_metrics_chip", "line", "device", "ordered_at", "result_id", "value"),
        {"sqlite_with_rowid": False},
    )


class ChangeRow(Table):
    """A step in a line. The row outlives the step, which may move, vanish and come back."""

    __tablename__ = "changes"

    # From the same numbers as results' ids, so that either names a change and never two.
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    line: Mapped[str] = mapped_column(ForeignKey("lines.id"), index=True)
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    created_at: Mapped[datetime]
    chip: Mapped[str | None]  # set if the step is on this chip alone
    rose: Mapped[bool]
    before: Mapped[float]
    after: Mapped[float]
    causes: Mapped[list[Any]]
    commits: Mapped[list[Any]]
    # Its place in its line. A step that is later found between the other two is this one.
    ordered_at: Mapped[datetime]
    near_from: Mapped[datetime]
    near_until: Mapped[datetime]
    vanished: Mapped[bool]
    unannounced_since: Mapped[datetime | None]
    explanation_id: Mapped[int | None]

    __table_args__ = (
        Index("ix_changes_created_at", "created_at", "id"),
        Index("ix_changes_unannounced", "unannounced_since", **partial(UNANNOUNCED)),
        Index("ix_changes_explained", "explanation_id", **partial("explanation_id IS NOT NULL")),
    )


class MarkRow(Table):
    """A user's word that a change is expected.

    One with a job and no change is copied to each change that is found to start at that job.
    """

    __tablename__ = "change_marks"

    id: Mapped[int] = mapped_column(primary_key=True)
    change_id: Mapped[int | None] = mapped_column(ForeignKey("changes.id"), index=True)
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    user: Mapped[str]
    note: Mapped[str]
    created_at: Mapped[datetime]


class UndatedImportRow(Table):
    """The time given to a table that states none, so that it gets the same one again."""

    __tablename__ = "undated_imports"

    digest: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
