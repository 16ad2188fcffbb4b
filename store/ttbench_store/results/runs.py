"""Reading metrics as comparisons see them: with their results' facts, and without patterns."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    Subquery,
    Text,
    case,
    cast,
    func,
    select,
    tuple_,
)

from ttbench.history.lines import ONE_POINT, Figure, LineKey, is_dirty, line_key
from ttbench.history.runs import Run, RunId, circumstances, invocation
from ttbench.models.results import COMMAND
from ttbench_store.database import Session
from ttbench_store.results.rows import read_documents, unpack_samples
from ttbench_store.results.sql import among, as_table, as_time, chunks, tuples, unindexed
from ttbench_store.schema import UtcTime
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import LineRow, MetricRow, ResultRow, SeriesRow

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
        case((ResultRow.kind == COMMAND, ResultRow.setup)),  # any other's may hold patterns
        ResultRow.kind, ResultRow.retracted.is_not(None),
        *ResultRow.__table__.c[
            "id", "job_id", "case", "device", "verified", "error", "bandwidth_mb_s", "clock_mhz",
            "user", "imported", "backend", "peak_share",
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

_WHOLE_JOB = func.coalesce(JobRow.parent_id, JobRow.id)  # one id for all the chips that it ran on
# A part's number, and its first four fields.
_PLACE: dict[str, Any] = {
    "at": BigInteger(), "line": Text(), "time": UtcTime(), "result_id": BigInteger(),
    "device": Text(),
}  # fmt: skip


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
    documents = read_documents(session, (digest for row in rows for digest in row[:4] if digest))

    @cache
    def circumstances_of(
        platform: bytes, labels: bytes, options: bytes, command: bytes | None
    ) -> dict[str, str]:
        found = circumstances(
            **documents[platform], labels=documents[labels], options=documents[options]
        )
        return found | invocation(documents[command]["config"]) if command else found

    @cache
    def line_key_of(platform: bytes, labels: bytes, user: str, imported: bool) -> LineKey:
        return line_key(documents[labels], documents[platform]["software"], user, imported=imported)

    return [
        Run(
            result_id=result_id,
            job_id=job_id,
            case=case_number,
            number=number,
            created_at=as_time(created_at),
            ordered_at=as_time(ordered_at),
            series=series,
            line=line,
            retracted=bool(retracted),
            dirty=is_dirty(kind, documents[labels], documents[platform]["software"]),
            line_key=line_key_of(platform, labels, user, imported),
            commit=commit,
            workload=workload,
            device=device,
            backend=backend,
            verified=bool(verified),
            error=error,
            value=value,
            samples=unpack_samples(samples),
            bandwidth_mb_s=None if number else bandwidth_mb_s,
            peak_share=None if number else peak_share,
            clock_mhz=clock_mhz,
            subject=dict(zip(_SUBJECT, subject, strict=True)),
            circumstances=circumstances_of(platform, labels, options, command),
        )
        for (
            platform, labels, options, command, kind, retracted, result_id, job_id, case_number,
            device, verified, error, bandwidth_mb_s, clock_mhz, user, imported, backend, peak_share,
            number, series, line, created_at, ordered_at, commit, value, samples, workload,
            *subject,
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


# Looking back along lines, for many cases in one query.


class StoredLine(NamedTuple):
    id: str
    key: LineKey
    revision: int
    last_at: datetime


class Before(NamedTuple):
    """The part of a line that comes before a run."""

    line: str
    time: datetime
    result_id: int
    device: str
    job_id: int | None
    rerun_of: str | None = None  # a commit whose runs after `rerun_since` are left out
    rerun_since: datetime | None = None

    @classmethod
    def run(cls, run: Run, line: str) -> "Before":
        """A commit's place orders it in its own line. In another, what counts is when it ran."""
        time = run.ordered_at if line == run.line else max(run.ordered_at, run.created_at)
        return cls(line, time, run.result_id, run.device, run.job_id)

    @classmethod
    def commit(cls, run: Run) -> "Before":
        """In its own line, without the runs that it repeats."""
        place = run.line or "", run.ordered_at, run.result_id, run.device, run.job_id
        return cls(*place, run.commit, run.created_at - ONE_POINT)


def lines_of(session: Session, series: Collection[str]) -> dict[str, list[StoredLine]]:
    found = defaultdict(list)
    for some in chunks(series):
        for row in session.connection().execute(select(LineRow).where(LineRow.series.in_(some))):
            key = LineKey(row.branch, row.runtime, row.origin)
            found[row.series].append(StoredLine(row.id, key, row.revision, row.last_at))
    return found


def last_verified(
    session: Session, parts: Sequence[Before], *conditions: ColumnElement[bool]
) -> list[int | None]:
    """The id of each part's last verified result from another job, on its device if any is."""
    jobs = select(JobRow.id, _WHOLE_JOB)
    named = among(session, JobRow.id, {part.job_id for part in parts if part.job_id})
    whole = dict(tuples(session, jobs.where(named)))
    rows = [
        (n, *p[:4], whole.get(p.job_id), p.rerun_of, p.rerun_since) for n, p in enumerate(parts)
    ]
    part = as_table(
        session, rows, **_PLACE, job=BigInteger(), rerun_of=Text(), rerun_since=UtcTime()
    )
    is_rerun = MetricRow.commit.is_not_distinct_from(part.c.rerun_of) & (
        MetricRow.created_at > part.c.rerun_since
    )
    query = (
        _within(part, MetricRow.result_id)
        .join_from(MetricRow, ResultRow, OF_ITS_RESULT)
        .outerjoin(JobRow, JobRow.id == ResultRow.job_id)
        .where(ResultRow.verified, ResultRow.id != part.c.result_id, *conditions)
        .where(part.c.job.is_(None) | _WHOLE_JOB.is_distinct_from(part.c.job))
        .where(part.c.rerun_of.is_(None) | ~is_rerun)
        .limit(1)
    )
    on_device = query.where(MetricRow.device == part.c.device)
    return _for_each(
        session, part, func.coalesce(on_device.scalar_subquery(), query.scalar_subquery())
    )


def values_before(
    session: Session, parts: Sequence[Before], count: int, *, on_its_chip: bool
) -> list[list[float]]:
    """The last values of each part, oldest first."""
    part = as_table(session, [(at, *each[:4]) for at, each in enumerate(parts)], **_PLACE)
    query = _within(part, MetricRow.value).where(MetricRow.value.is_not(None))
    if on_its_chip:
        query = query.where(MetricRow.device == part.c.device)
    values = query.limit(count).subquery()
    # They come as one text for each part, as a row for each value is far slower.
    joined = select(func.aggregate_strings(cast(values.c.value, Text), " ")).scalar_subquery()
    texts = _for_each(session, part, joined)
    return [list(map(float, reversed((text or "").split()))) for text in texts]


def _within(part: Subquery, column: Any) -> Select[Any]:
    """For a part of the outer query, a column of its metrics, last first."""
    place = MetricRow.ordered_at, MetricRow.result_id
    return (
        select(column)
        .where(
            MetricRow.line == part.c.line, tuple_(*place) < tuple_(part.c.time, part.c.result_id)
        )
        .order_by(*(key.desc() for key in place))
        .correlate(part)
    )


def _for_each(session: Session, part: Subquery, value: ColumnElement[Any]) -> list[Any]:
    found = dict(tuples(session, select(part.c.at, value)))
    return [found[number] for number in range(len(found))]
