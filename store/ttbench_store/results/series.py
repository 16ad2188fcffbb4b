"""Series, and their points."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json
from sqlalchemy import ColumnElement, Row, Select, String, cast, select, tuple_

from ttbench.errors import NotFound
from ttbench.history.runs import unit_of
from ttbench.history.thinning import thin
from ttbench.models.common import Page, Text, Time
from ttbench.models.filters import PagedFilter, PointFilter, ResultFilter
from ttbench.models.history import Point, Series, SeriesHistory
from ttbench_store.database import Database, Session
from ttbench_store.paging import cut_page, read_cursor
from ttbench_store.results import changes, detection
from ttbench_store.results.listing import conditions, in_order, series_conditions
from ttbench_store.results.sql import among, tuples
from ttbench_store.results.unpacking import read_results, unpack_samples
from ttbench_store.tables.results import DocumentRow, ResultRow, SeriesRow

_POSITION: TypeAdapter[tuple[datetime, str]] = TypeAdapter(tuple[Time, Text])
_FEW_MATCHES = 5000
_POINTS = TypeAdapter(list[Point])
_POINT = select(
    *ResultRow.__table__.c["id", "job_id", "device", "verified", "samples", "bandwidth_mb_s"],
    ResultRow.created_at,
    cast(DocumentRow.body, String),
).join_from(ResultRow, DocumentRow, DocumentRow.digest == ResultRow.labels)


def page(session: Session, wanted: PagedFilter) -> Page[Series]:
    """The series that have a matching result, those that grew last first."""
    query = _with_latest().where(*series_conditions(wanted), *_has_match(session, wanted))
    if wanted.cursor:
        position = read_cursor(wanted.cursor, _POSITION)
        query = query.where(tuple_(SeriesRow.last_at, SeriesRow.id) < position)
    query = query.order_by(SeriesRow.last_at.desc(), SeriesRow.id.desc())
    rows = session.execute(query.limit(wanted.limit + 1)).all()
    shown, rest = cut_page(rows, wanted.limit, lambda row: (row.last_at, row.id))
    return Page[Series](items=_describe(session, shown), next=rest)


def history(database: Database, series_id: str, wanted: PointFilter) -> SeriesHistory:
    wanted = wanted.model_copy(update={"series": series_id})
    detection.catch_up(database, ResultFilter(series=series_id))
    with database.glance() as session:
        rows = session.execute(_with_latest().where(SeriesRow.id == series_id)).all()
        if not rows:
            raise NotFound(f"there is no series {series_id!r}")
        figure = ResultRow.device_cycles if rows[0].fidelity == "simulated" else ResultRow.time_s
        query = in_order(session, select(ResultRow.id, figure), wanted, oldest_first=True)
        found = tuples(session, query)
        values = [value for _, value in found]
        kept = {found[at][0]: values[at] for at in thin(values, wanted.max_points)}
        return SeriesHistory(
            **dict(_describe(session, rows)[0]),
            points=_points(session, kept),
            total_points=len(found),
            changes=changes.of_series(session, series_id, wanted.since, wanted.until),
        )


def _has_match(session: Session, wanted: ResultFilter) -> list[ColumnElement[bool]]:
    """The conditions that a series' own columns cannot answer."""
    rest = wanted.model_dump(
        include={"job_id", "device", "user", "verified", "label", "since", "until"},
        exclude_defaults=True,
    )
    if not rest:
        return []
    others = ResultFilter(**rest)
    tests = conditions(others)
    if wanted.series is None:
        matches = in_order(session, select(ResultRow.series, ResultRow.created_at), others)
        found = [key for key, _ in tuples(session, matches.limit(_FEW_MATCHES))]
        if len(found) < _FEW_MATCHES:
            return [SeriesRow.id.in_(set(found))]
        _, newest = session.execute(matches.limit(1)).one()
        tests.append(ResultRow.created_at <= newest)
    # With many matches, a look into each series soon fills a page.
    first = select(ResultRow.id).where(ResultRow.series == SeriesRow.id, *tests)
    first = first.order_by(ResultRow.created_at.desc(), ResultRow.id.desc())
    return [first.limit(1).scalar_subquery().is_not(None)]


def _with_latest() -> Select[Any]:
    latest = (
        select(ResultRow.id)
        .where(ResultRow.series == SeriesRow.id)
        .order_by(ResultRow.created_at.desc(), ResultRow.id.desc())
        .limit(1)
    )
    return select(SeriesRow.__table__, latest.scalar_subquery().label("latest"))


def _describe(session: Session, rows: Sequence[Row[Any]]) -> list[Series]:
    query = select(ResultRow.__table__).where(ResultRow.id.in_([row.latest for row in rows]))
    latest = {result.series: result for result in read_results(session, query)}
    return [
        Series.model_validate(
            row._asdict()
            | {"latest": latest[row.id], "name": latest[row.id].name, "unit": unit_of(row.fidelity)}
        )
        for row in rows
    ]


def _points(session: Session, values: dict[int, float | None]) -> list[Point]:
    points = {}
    for row in tuples(session, _POINT.where(among(session, ResultRow.id, values))):
        number, job_id, device, verified, packed, bandwidth, created_at, labels = row
        samples = unpack_samples(packed)
        points[number] = {
            "result_id": number,
            "job_id": job_id,
            "created_at": created_at,
            "device": device,
            "verified": verified,
            "value": values[number],
            "median_s": median(samples) if samples else None,
            "worst_s": max(samples, default=None),
            "bandwidth_mb_s": bandwidth,
            "labels": from_json(labels),
        }
    return _POINTS.validate_python([points[number] for number in values])
