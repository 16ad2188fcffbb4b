"""Series, with their lines and points."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from statistics import median
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Select, func, select, tuple_

from ttbench.errors import NotFound
from ttbench.history.lines import Figure, is_main, points_of, value_of
from ttbench.history.thinning import thin
from ttbench.models.common import Page, Text, Time
from ttbench.models.filters import PagedFilter, PointFilter, ResultFilter
from ttbench.models.history import Line, Point, Series, SeriesHistory
from ttbench.models.results import COMMAND, SERVICE
from ttbench_store.database import Database, Session
from ttbench_store.paging import cut_page, read_cursor
from ttbench_store.results import changes, detection
from ttbench_store.results.queries import conditions, in_order, series_conditions
from ttbench_store.results.rows import read_documents, read_results, unpack_samples
from ttbench_store.results.runs import OF_ITS_RESULT, figures_where
from ttbench_store.results.sql import among, dictionaries, tuples, unindexed
from ttbench_store.tables.results import LineRow, MetricRow, ResultRow, SeriesRow

_POSITION: TypeAdapter[tuple[datetime, str]] = TypeAdapter(tuple[Time, Text])
_FEW_MATCHES = 5000
_POINTS = TypeAdapter(list[Point])
_IN_A_LINE = unindexed(MetricRow.line).is_not(None)
_WITH_RESULTS = MetricRow.__table__.join(ResultRow, OF_ITS_RESULT)
# The filters that a series' own columns cannot answer.
_OF_RESULTS = set(ResultFilter.model_fields) - {*SeriesRow.__table__.c.keys(), "series", "include"}


def page(session: Session, wanted: PagedFilter) -> Page[Series]:
    """The series that have a matching result, those that grew last first."""
    narrowed = _narrowed(wanted)
    query = _with_figures(narrowed).where(*series_conditions(wanted), SeriesRow.results > 0)
    if narrowed:
        query = query.where(_has_match(session, narrowed))
    if wanted.cursor:
        position = read_cursor(wanted.cursor, _POSITION)
        query = query.where(tuple_(SeriesRow.last_at, SeriesRow.id) < position)
    query = query.order_by(SeriesRow.last_at.desc(), SeriesRow.id.desc())
    rows = session.execute(query.limit(wanted.limit + 1)).all()
    shown, rest = cut_page(rows, wanted.limit, lambda row: (row.last_at, row.id))
    return Page[Series](items=_describe(session, [row._asdict() for row in shown]), next=rest)


def history(database: Database, series_id: str, wanted: PointFilter) -> SeriesHistory:
    wanted = wanted.model_copy(update={"series": series_id})
    left = math.inf
    # Until no line is left to analyse, or lines grow as fast as they are analysed.
    while 0 < (now_left := detection.catch_up(database, ResultFilter(series=series_id))) < left:
        left = now_left
    with database.autocommit() as session:
        row = session.execute(select(SeriesRow.__table__).where(SeriesRow.id == series_id)).first()
        if row is None:
            raise NotFound(f"there is no series {series_id!r}")
        runs = _runs(session, wanted)
        lines = _lines(session, series_id, runs)
        if wanted.line:
            runs = [run for run in runs if run.line in wanted.line]
        points = points_of(runs)
        selected = {"matches": len(runs), "latest": _latest(session, series_id, runs)}
        return SeriesHistory(
            **dict(_describe(session, [row._asdict() | selected])[0]),
            points=_describe_points(session, series_id, _thinned(points, wanted.max_points)),
            total_points=len(points),
            changes=changes.of_series(session, wanted),
            lines=lines,
        )


def _narrowed(wanted: ResultFilter) -> ResultFilter | None:
    rest = wanted.model_dump(include=_OF_RESULTS, exclude_defaults=True)
    return ResultFilter(**rest, include="all") if rest else None


def _of_series(column: Any, narrowed: ResultFilter | None) -> Select[Any]:
    """For a series of the outer query, a column of its selected metrics."""
    query = select(column).where(MetricRow.series == SeriesRow.id, _IN_A_LINE).correlate(SeriesRow)
    return query.select_from(_WITH_RESULTS).where(*conditions(narrowed)) if narrowed else query


def _newest(narrowed: ResultFilter | None) -> Select[Any]:
    query = _of_series(MetricRow.result_id, narrowed)
    return query.order_by(MetricRow.created_at.desc(), MetricRow.result_id.desc()).limit(1)


def _with_figures(narrowed: ResultFilter | None) -> Select[Any]:
    count = _of_series(func.count(), narrowed).scalar_subquery() if narrowed else SeriesRow.results
    latest = _newest(narrowed).scalar_subquery()
    return select(SeriesRow.__table__, count.label("matches"), latest.label("latest"))


def _has_match(session: Session, narrowed: ResultFilter) -> ColumnElement[bool]:
    query = in_order(session, select(ResultRow.id, ResultRow.created_at), narrowed)
    matches = session.connection().execute(query.limit(_FEW_MATCHES)).all()
    if len(matches) < _FEW_MATCHES:
        of_matches = among(session, MetricRow.result_id, (number for number, _ in matches))
        found = tuples(session, select(MetricRow.series).where(of_matches, _IN_A_LINE).distinct())
        return SeriesRow.id.in_([series for (series,) in found])
    # With many matches, a look into each series soon fills a page.
    first = _newest(narrowed).where(MetricRow.created_at <= matches[0].created_at)
    return first.scalar_subquery().is_not(None)


def _describe(session: Session, rows: Sequence[dict[str, Any]]) -> list[Series]:
    """Each row has a series' columns, its count of `matches` and the id of the `latest`."""
    query = select(ResultRow.__table__).where(ResultRow.id.in_([row["latest"] for row in rows]))
    results = {result.id: result for result in read_results(session, query)}
    found = []
    for row in rows:
        latest = results[row["latest"]]
        own = {"latest": latest, "name": latest.name, "results": row["matches"]}
        if not row["unit"]:  # a command's outcome points neither way
            own["better"] = None
        for metric in latest.metrics:
            if metric.series == row["id"]:
                own |= {"value": metric.value if row["matches"] else None, "better": metric.better}
        found.append(Series.model_validate(row | own))
    return found


def _runs(session: Session, wanted: PointFilter) -> list[Figure]:
    """The selected metrics of the series, in the order of their lines."""
    tests = conditions(wanted.model_copy(update={"series": None, "include": "all"}))
    return figures_where(session, MetricRow.series == wanted.series, _IN_A_LINE, *tests)


def _latest(session: Session, series_id: str, runs: Sequence[Figure]) -> int | None:
    """With none selected it is the series' own newest, as older clients need one."""
    if runs:
        return max((run.created_at, run.result_id) for run in runs)[1]
    query = select(MetricRow.result_id).where(MetricRow.series == series_id)
    order = _IN_A_LINE.desc(), MetricRow.created_at.desc(), MetricRow.result_id.desc()
    return session.scalar(query.order_by(*order).limit(1))


def _lines(session: Session, series_id: str, runs: Sequence[Figure]) -> list[Line]:
    by_line = defaultdict(list)
    for run in runs:
        by_line[run.line].append(run)
    found = [
        Line(
            id=row.id,
            branch=row.branch,
            runtime=row.runtime,
            origin=row.origin,
            main=is_main(row.branch),
            results=len(own),
            devices=sorted({run.device for run in own}),
            last_at=max(run.created_at for run in own),
        )
        for row in session.scalars(select(LineRow).where(LineRow.series == series_id))
        if (own := by_line.get(row.id))
    ]
    found.sort(key=lambda line: (line.origin == SERVICE, line.main, line.last_at), reverse=True)
    return found


def _thinned(points: list[list[Figure]], limit: int) -> list[list[Figure]]:
    """Line by line, so that each keeps its own spikes and not the gaps between lines."""
    by_line = sorted(range(len(points)), key=lambda at: points[at][0].line)
    kept = sorted(by_line[at] for at in thin([value_of(points[at]) for at in by_line], limit))
    return [points[at] for at in kept]


def _describe_points(session: Session, series_id: str, points: list[list[Figure]]) -> list[Point]:
    """The samples and bandwidth of several runs are those of the run in the middle."""
    middles = [sorted(point, key=attrgetter("value"))[(len(point) - 1) // 2] for point in points]
    shown = {run.result_id for run in [*middles, *(point[0] for point in points)]}
    names = ("id", "job_id", "kind", "verified", "bandwidth_mb_s", "labels", "max_abs_error", "pcc")
    query = (
        select(*ResultRow.__table__.c[names], MetricRow.number, ResultRow.samples)
        .select_from(_WITH_RESULTS)
        .where(unindexed(MetricRow.series) == series_id)
        .where(among(session, ResultRow.id, shown))
    )
    rows = {row["id"]: row for row in dictionaries(session, query)}
    labels = read_documents(session, (rows[point[0].result_id]["labels"] for point in points))
    found = []
    for point, middle in zip(points, middles, strict=True):
        first, typical = point[0], rows[middle.result_id]
        row = rows[first.result_id]
        # The samples and the bandwidth go with the result's own time. A command runs only once.
        own = row["number"] == 0 and row["kind"] != COMMAND
        samples = unpack_samples(typical["samples"]) if own else ()
        found.append(
            row
            | first._asdict()
            | {
                "value": value_of(point),
                "runs": len(point),
                "median_s": median(samples) if samples else None,
                "worst_s": max(samples, default=None),
                "bandwidth_mb_s": typical["bandwidth_mb_s"] if own else None,
                "labels": labels[row["labels"]],
            }
        )
    return _POINTS.validate_python(found)
