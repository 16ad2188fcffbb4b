"""Finding results: by filter and newest first, or one job's in the order of its cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Select, case, func, select, tuple_
from sqlalchemy.orm import aliased
from typing_extensions import Unpack

from ttbench.history.lines import branch_tag, option_tag
from ttbench.models.common import Id, Page, Time
from ttbench.models.filters import ResultFilter
from ttbench.models.results import Result
from ttbench_store.database import Database, Session
from ttbench_store.paging import cut_page, read_cursor
from ttbench_store.results.rows import read_results
from ttbench_store.results.sql import among, unindexed
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import MetricRow, ResultLabelRow, ResultRow, SeriesRow

Position = tuple[datetime, int]
POSITION: TypeAdapter[Position] = TypeAdapter(tuple[Time, Id])
_EXPORT_PAGE = 500
_WHOLE = select(ResultRow.__table__)
# Those that usually leave the fewest results come first.
_FILTERS = (
    "job_id", "series", "label", "device", "user", "kernel", "card", "arch", "kind", "backend",
    "fidelity",
)  # fmt: skip
# The first client has closed sets of these, and fails on a list that holds any other.
FIRST_KINDS, _FIRST_BACKENDS = ("spatter", "op"), ("cpu", "tenstorrent")

IndexedFilter = tuple[str, Any]  # a filter's name and value
Query = TypeVar("Query", bound="Select[Unpack[tuple[Any, ...]]]")

EARLIEST = datetime.min.replace(tzinfo=timezone.utc)
LATEST = datetime.max.replace(tzinfo=timezone.utc)
_TRIAL_STEPS = 2000
# A result has several labels and may be in several series, so those are indexed beside it.
_BESIDE: dict[str, Any] = {"label": ResultLabelRow, "series": MetricRow}

_ORDER = ResultRow.job_id, ResultRow.case


def page(
    session: Session, wanted: ResultFilter, limit: int, cursor: str | None = None
) -> Page[Result]:
    before = read_cursor(cursor, POSITION) if cursor else None
    if wanted.job_id is None:
        query = in_order(session, _WHOLE, wanted, before).limit(limit + 1)
    else:  # no index has a job's results in order, and their ids sort quicker than whole rows
        ids = in_order(session, select(ResultRow.id), wanted, before).limit(limit + 1)
        query = _WHOLE.where(among(session, ResultRow.id, session.scalars(ids)))
        query = query.order_by(unindexed(ResultRow.created_at).desc(), ResultRow.id.desc())
    found = read_results(session, query)
    shown, rest = cut_page(found, limit, lambda result: (result.created_at, result.id))
    return Page[Result](items=list(shown), next=rest)


def pages_oldest_first(database: Database, wanted: ResultFilter) -> Iterator[list[Result]]:
    """Every match. No connection is held while the caller works on a page."""
    position, wanted = None, wanted.model_copy(update={"include": "all"})
    while True:
        with database.read() as session:
            query = in_order(session, _WHOLE, wanted, position, oldest_first=True)
            found = read_results(session, query.limit(_EXPORT_PAGE))
        if not found:
            return
        yield found
        position = (found[-1].created_at, found[-1].id)


def in_order(
    session: Session,
    query: Query,
    wanted: ResultFilter,
    past: Position | None = None,
    *,
    oldest_first: bool = False,
) -> Query:
    """Filter and order a query of results, so that it walks the index of its best filter."""
    start, end = (wanted.since or EARLIEST, 0), (wanted.until or LATEST, 0)
    if past and oldest_first:
        start = max(start, past)
    elif past:
        end = min(end, past)
    scan, filters = IndexScan(start, end, oldest_first), _indexed_filters(wanted)
    if wanted.job_id is not None:
        query = scan.sorted(query)  # a job's results are few enough
    elif wanted.series is not None:
        query = scan.along(query, filters.pop(0))
    elif filters and wanted.verified is not False and not wanted.retracted:
        filters.remove(lead := scan.sparsest(session, filters))
        query = scan.along(query, lead)
    else:
        query = scan.by_time(query)
    return query.where(*(_condition(name, value) for name, value in filters), *_others(wanted))


def family(job_id: int) -> Select[Any]:
    """The job's id, and those of the jobs that it became when it was sent to several chips."""
    return select(JobRow.id).where((JobRow.id == job_id) | (JobRow.parent_id == job_id))


def conditions(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    """The filter as tests of a result that a query has reached by another way."""
    found = [_condition(name, value) for name, value in _indexed_filters(wanted)] + _others(wanted)
    if wanted.since:
        found.append(ResultRow.created_at >= wanted.since)
    if wanted.until:
        found.append(ResultRow.created_at < wanted.until)
    return found


def series_conditions(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    """The part of the filter that all results of a series meet alike, as tests of the series."""
    columns = SeriesRow.__table__.c
    found = [
        columns[key] == value
        for name, value in _indexed_filters(wanted)
        if (key := "id" if name == "series" else name) in columns
    ]
    if not (wanted.include or wanted.series):  # a named metric may have any unit
        found.append(SeriesRow.id.startswith("s1-") | SeriesRow.kind.not_in(FIRST_KINDS))
    return found + _readable(wanted, SeriesRow)


def _indexed_filters(wanted: ResultFilter) -> list[IndexedFilter]:
    """The filters that have an index to walk."""
    tags = [*wanted.label, *map(option_tag, wanted.option)]
    if wanted.branch is not None:
        tags.append(branch_tag(wanted.branch))
    return [
        (name, value)
        for name in _FILTERS
        for value in (tags if name == "label" else [getattr(wanted, name)])
        if value is not None
    ]


def _others(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    found = _readable(wanted, ResultRow)
    if wanted.verified is not None:
        found.append(ResultRow.verified.expression if wanted.verified else ~ResultRow.verified)
    if wanted.retracted is not None:
        retraction = ResultRow.retracted
        found.append(retraction.is_not(None) if wanted.retracted else retraction.is_(None))
    if wanted.name:
        found.append(ResultRow.name.icontains(wanted.name, autoescape=True))
    return found


def _readable(
    wanted: ResultFilter, table: type[ResultRow | SeriesRow]
) -> list[ColumnElement[bool]]:
    """Leaves out what the first client cannot read, unless the filter names it."""
    if wanted.include or wanted.series or wanted.job_id is not None:
        return []
    closed = [
        (wanted.kind, table.kind, FIRST_KINDS),
        (wanted.backend, table.backend, _FIRST_BACKENDS),
    ]
    # Spelled so, it uses no index, and PostgreSQL rightly expects nearly every row to pass.
    return [
        case((column.in_(known), 1)).is_not(None) for named, column, known in closed if not named
    ]


def _condition(name: str, value: Any) -> ColumnElement[bool]:
    if name == "job_id":
        return ResultRow.job_id.in_(family(value))
    if name in _BESIDE:
        row = aliased(_BESIDE[name])
        entry = select(row.result_id).where(
            getattr(row, name) == value,
            row.created_at == ResultRow.created_at,
            row.result_id == ResultRow.id,
        )
        # PostgreSQL would make a join of EXISTS, and might read all of the label's results.
        return entry.scalar_subquery().is_not(None)
    return unindexed(ResultRow.__table__.c[name]) == str(value)


# Going through results in the order of time, along an index that we choose.
#
# A page should take under 50 ms. With a million results, plain joins and equalities took 2.4 s for
# `branch=main` on PostgreSQL, and 1.4 s for a branch with a commit on SQLite. So the leading filter
# is spelled as a range of its own index, which answers both within 30 ms.


@dataclass(frozen=True)
class IndexScan:
    """The results between two positions, leaving out both."""

    start: Position
    end: Position
    oldest_first: bool

    def by_time(self, query: Query) -> Query:
        return self._over(query, [ResultRow.created_at, ResultRow.id])

    def sorted(self, query: Query) -> Query:
        """With no index, for results that the query reaches by another way."""
        return self._over(query, [unindexed(ResultRow.created_at), ResultRow.id])

    def along(self, query: Query, indexed: IndexedFilter) -> Query:
        name, value = indexed
        if table := _BESIDE.get(name):
            query = query.join_from(table, ResultRow, ResultRow.id == table.result_id)
        return self._over(query, _index_of(name), value)

    def sparsest(self, session: Session, filters: Sequence[IndexedFilter]) -> IndexedFilter:
        """The filter whose index gets furthest in a short trial. Of equals, the first.

        Leading with the first filter instead took up to 5.9 s with a million results.
        """
        if len(filters) == 1:
            return filters[0]
        furthest, finish = (max, LATEST) if self.oldest_first else (min, EARLIEST)

        def reach(indexed: IndexedFilter) -> datetime:
            keys = _index_of(indexed[0])
            times = self._over(select(keys[1]), keys, indexed[1])
            return session.scalar(times.offset(_TRIAL_STEPS).limit(1)) or finish

        return furthest(filters, key=reach)

    def _over(self, query: Query, keys: Sequence[Any], *prefix: object) -> Query:
        return query.where(
            tuple_(*keys) > (*prefix, *self.start), tuple_(*keys) < (*prefix, *self.end)
        ).order_by(*(key if self.oldest_first else key.desc() for key in keys))


def _index_of(name: str) -> list[Any]:
    if table := _BESIDE.get(name):
        return [getattr(table, name), table.created_at, table.result_id]
    return [getattr(ResultRow, name), ResultRow.created_at, ResultRow.id]


# One job's results, in the order of its cases.


class Counts(NamedTuple):
    total: int
    failed: int
    retracted: int


def count_of_job(session: Session, job_id: int) -> Counts:
    query = select(
        func.count(), func.count().filter(~ResultRow.verified), func.count(ResultRow.retracted)
    )
    return Counts(*session.execute(query.where(*conditions(ResultFilter(job_id=job_id)))).one())


def cases_of_job(
    session: Session, job_id: int, *, verified: bool | None, limit: int, offset: int = 0
) -> list[Result]:
    """Of a job that was sent to several devices, one device's cases follow another's."""
    wanted = conditions(ResultFilter(job_id=job_id, verified=verified))
    ids = select(ResultRow.id).where(*wanted).order_by(*_ORDER).offset(offset).limit(limit)
    rows = select(ResultRow.__table__).where(among(session, ResultRow.id, session.scalars(ids)))
    return read_results(session, rows.order_by(*_ORDER))
