"""Reading metrics as comparisons see them: with their results' facts, and without patterns."""

from collections.abc import Collection
from functools import cache

from sqlalchemy import ColumnElement, func, select

from ttbench.history.lines import Figure, LineKey, line_key
from ttbench.history.runs import Run, RunId, circumstances
from ttbench_store.database import Session
from ttbench_store.results.sql import among, as_time, tuples, unindexed
from ttbench_store.results.unpacking import read_documents, unpack_samples
from ttbench_store.tables.results import MetricRow, ResultRow, SeriesRow

OF_ITS_RESULT = ResultRow.id == MetricRow.result_id
_SUBJECT = (
    "name",
    "better",
    "kind",
    "kernel",
    "summary",
    "device_class",
    "fidelity",
    "metric",
    "unit",
)
_RUNS = (
    select(
        *ResultRow.__table__.c["platform", "labels"], SeriesRow.options,
        *ResultRow.__table__.c[
            "id", "job_id", "case", "device", "verified", "error", "bandwidth_mb_s", "clock_mhz",
            "user", "imported",
        ],
        *MetricRow.__table__.c[
            "number", "series", "line", "created_at", "ordered_at", "commit", "value"
        ],
        func.coalesce(MetricRow.samples, ResultRow.samples), SeriesRow.workload,
        ResultRow.name, MetricRow.better, *SeriesRow.__table__.c[_SUBJECT[2:]],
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
    rows = tuples(session, _RUNS.where(condition))
    documents = read_documents(session, (digest for row in rows for digest in row[:3]))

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
            result_id=result_id,
            job_id=job_id,
            case=case,
            created_at=as_time(created_at),
            ordered_at=as_time(ordered_at),
            series=series,
            line=line,
            line_key=line_key_of(platform, labels, user, imported),
            commit=commit,
            workload=workload,
            device=device,
            verified=bool(verified),
            error=error,
            value=value,
            samples=unpack_samples(samples),
            bandwidth_mb_s=None if number else bandwidth_mb_s,
            clock_mhz=clock_mhz,
            subject=dict(zip(_SUBJECT, subject, strict=True)),
            circumstances=circumstances_of(platform, labels, options),
        )
        for (
            platform, labels, options, result_id, job_id, case, device, verified, error,
            bandwidth_mb_s, clock_mhz, user, imported, number, series, line, created_at,
            ordered_at, commit, value, samples, workload, *subject,
        ) in rows
    ]  # fmt: skip


def figures_where(session: Session, *conditions: ColumnElement[bool]) -> list[Figure]:
    """Just enough of each metric to make points of, in the order of lines."""
    query = select(
        *MetricRow.__table__.c["created_at", "ordered_at", "result_id", "line", "commit"],
        *MetricRow.__table__.c["device", "value"],
        ResultRow.platform,
    ).join_from(MetricRow, ResultRow, OF_ITS_RESULT)
    query = query.where(*conditions).order_by(MetricRow.ordered_at, MetricRow.result_id)
    return [
        Figure(as_time(created_at), as_time(ordered_at), *rest)
        for created_at, ordered_at, *rest in tuples(session, query)
    ]
