"""Results, their series, and the changes found in them."""

from datetime import datetime
from typing import Any

from sqlalchemy import CheckConstraint, ForeignKey, Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table

_Bytes = bytes  # ResultRow has a column of that name
_WALKED = ("device", "user", "kernel", "card", "arch", "kind", "backend", "fidelity")


class DocumentRow(Table):
    """JSON that many results share, stored once."""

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
    results: Mapped[int]
    analysed: Mapped[int]  # what `results` was when its changes were last looked for
    last_at: Mapped[datetime]

    __table_args__ = (Index("ix_series_last_at", "last_at", "id"),)


class ResultRow(Table):
    """Every filter has a column and an index that is in the order of pages."""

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

    __table_args__ = (
        UniqueConstraint("job_id", "case"),
        CheckConstraint(
            "(verified AND fidelity = 'measured') OR (time_s IS NULL AND bandwidth_mb_s IS NULL)",
            name="ck_results_only_real_times",
        ),
        Index("ix_results_created_at", "created_at", "id"),
        # With the last three columns, a series' figures are read from the index alone.
        Index(
            "ix_results_series", "series", "created_at", "id", "device", "time_s", "device_cycles"
        ),
        *(Index(f"ix_results_{column}", column, "created_at", "id") for column in _WALKED),
        Index(
            "ix_results_failed",
            "created_at",
            "id",
            postgresql_where=text("NOT verified"),
            sqlite_where=text("verified = 0"),
        ),
    )


class ResultLabelRow(Table):
    """The index behind the `label` filter."""

    __tablename__ = "result_labels"

    label: Mapped[str] = mapped_column(primary_key=True)  # KEY=VALUE
    created_at: Mapped[datetime] = mapped_column(primary_key=True)
    result_id: Mapped[int] = mapped_column(primary_key=True)

    __table_args__ = ({"sqlite_with_rowid": False},)


class ChangeRow(Table):
    """A step in a series. These rows are found anew when the series grows."""

    __tablename__ = "changes"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), primary_key=True)
    series: Mapped[str] = mapped_column(ForeignKey("series.id"), index=True)
    created_at: Mapped[datetime]
    slower: Mapped[bool]
    before: Mapped[float]
    after: Mapped[float]
    previous_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    # New points can move a step a little. One that was marked between these times is this one.
    near_from: Mapped[datetime]
    near_until: Mapped[datetime]

    __table_args__ = (Index("ix_changes_created_at", "created_at", "result_id"),)


class MarkRow(Table):
    """A user's word that a step is expected. With no series: any step that starts at the job."""

    __tablename__ = "change_marks"

    id: Mapped[int] = mapped_column(primary_key=True)
    series: Mapped[str | None] = mapped_column(ForeignKey("series.id"), index=True)
    step_at: Mapped[datetime | None]
    slower: Mapped[bool | None]
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    user: Mapped[str]
    note: Mapped[str]
    created_at: Mapped[datetime]


class UndatedImportRow(Table):
    """The time given to a table that states none, so that it gets the same one again."""

    __tablename__ = "undated_imports"

    digest: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
