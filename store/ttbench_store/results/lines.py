"""Looking back along lines, for many cases in one query."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, Subquery, Text, cast, func, select, tuple_

from ttbench.history.lines import ONE_POINT, LineKey
from ttbench.history.runs import Run
from ttbench_store.database import Session
from ttbench_store.results.runs import OF_ITS_RESULT
from ttbench_store.results.sql import among, as_table, chunks, tuples
from ttbench_store.schema import UtcTime
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import LineRow, MetricRow, ResultRow

_WHOLE_JOB = func.coalesce(JobRow.parent_id, JobRow.id)  # one id for all the chips that it ran on
# A part's number, and its first four fields.
_PLACE: dict[str, Any] = {
    "at": BigInteger(), "line": Text(), "time": UtcTime(), "result_id": BigInteger(),
    "device": Text(),
}  # fmt: skip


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
