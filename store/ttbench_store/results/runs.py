"""Reading metrics as comparisons see them: with their results' facts, and without patterns."""

from collections.abc import Collection
from functools import cache

from sqlalchemy import ColumnElement, func, select

from ttbench.history.lines import LineKey, line_key
from ttbench.history.runs import Run, RunId, circumstances
from ttbench_store.database import Session
from ttbench_store.results.sql import among, dictionaries, unindexed
from ttbench_store.results.unpacking import read_documents, unpack_samples
from ttbench_store.tables.results import MetricRow, ResultRow, SeriesRow

OF_ITS_RESULT = ResultRow.id == MetricRow.result_id
_SUBJECT = ("kind", "kernel", "summary", "device_class", "fidelity", "metric", "unit")
_RUNS = (
    select(
        *ResultRow.__table__.c[
            "id", "job_id", "case", "created_at", "device", "verified", "error", "bandwidth_mb_s",
            "clock_mhz", "name", "platform", "labels", "user", "imported",
        ],
        *MetricRow.__table__.c[
            "number", "series", "line", "ordered_at", "commit", "value", "better"
        ],
        func.coalesce(MetricRow.samples, ResultRow.samples).label("samples"),
        *SeriesRow.__table__.c[("workload", "options", *_SUBJECT)],
    )
    .join_from(ResultRow, MetricRow, OF_ITS_RESULT)
    .join(SeriesRow, SeriesRow.id == MetricRow.series)
)  # fmt: skip


def runs_by_id(session: Session, ids: Collection[RunId]) -> dict[RunId, Run]:
    """These runs, and perhaps others of the same results."""
    of_results = among(session, ResultRow.id, {result_id for result_id, _ in ids})
    series = {series for _, series in ids}
    # One line's few runs should not bring along all the other metrics of their results.
    narrowed = of_results & (unindexed(MetricRow.series) == min(series, default=""))
    return {
        run.id: run for run in runs_where(session, narrowed if len(series) == 1 else of_results)
    }


def runs_where(session: Session, condition: ColumnElement[bool]) -> list[Run]:
    """A run for each metric of the results that meet the condition."""
    rows = dictionaries(session, _RUNS.where(condition))
    documents = read_documents(
        session, (row[key] for row in rows for key in ("platform", "labels", "options"))
    )

    @cache
    def circumstances_of(platform: bytes, labels: bytes, options: bytes) -> dict[str, str]:
        return circumstances(
            **documents[platform], labels=documents[labels], options=documents[options]
        )

    @cache
    def line_key_of(platform: bytes, labels: bytes, user: str, imported: bool) -> LineKey:
        return line_key(documents[labels], documents[platform]["software"], user, imported=imported)

    return [
        Run(
            result_id=row["id"],
            job_id=row["job_id"],
            case=row["case"],
            created_at=row["created_at"],
            ordered_at=row["ordered_at"],
            series=row["series"],
            line=row["line"],
            line_key=line_key_of(row["platform"], row["labels"], row["user"], row["imported"]),
            commit=row["commit"],
            workload=row["workload"],
            device=row["device"],
            verified=row["verified"],
            error=row["error"],
            value=row["value"],
            samples=unpack_samples(row["samples"]),
            bandwidth_mb_s=None if row["number"] else row["bandwidth_mb_s"],
            clock_mhz=row["clock_mhz"],
            subject={key: row[key] for key in ("name", "better", *_SUBJECT)},
            circumstances=circumstances_of(row["platform"], row["labels"], row["options"]),
        )
        for row in rows
    ]
