"""Finding the two sides of a comparison, and the history that gives its noise."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, cast, func, or_, select, tuple_
from sqlalchemy.orm import aliased

from ttbench.analysis import HISTORY_RUNS
from ttbench.errors import Conflict, InvalidInput, NotFound
from ttbench.history.pairing import Pairing, one_per_case, pair
from ttbench.history.runs import Run
from ttbench.history.verdicts import judge
from ttbench.models.filters import CompareQuery, ResultFilter
from ttbench.models.history import Comparison
from ttbench_store.database import Session, is_sqlite
from ttbench_store.results.listing import conditions, family, in_order
from ttbench_store.results.runs import runs_by_id, runs_where
from ttbench_store.results.sql import among, chunks, tuples, unindexed
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import ResultRow, SeriesRow

_Carrier = tuple[int, str, str, str]  # an id, series, name and device

_PREVIOUS = "previous"
_ENOUGH_HISTORY = 8  # with fewer runs on its own chip, a case borrows its siblings' too
# A large suite learns its noise from its many cases, so it reads fewer runs of each.
_HISTORY_FIGURES, _SHORTEST_HISTORY = 50_000, 20
# These queries take a few steps along an index for each case. Left to its estimates, PostgreSQL
# compiles them for longer than they run, and reads whole series or all of a label's results.
_MISJUDGED = ("jit", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin")
_LATEST_CARRIERS = 20_000
_SERIES_AT_ONCE = 200
_CARRIER = select(ResultRow.id, ResultRow.series, ResultRow.name, ResultRow.device)
_earlier = aliased(ResultRow, name="earlier")


def compare(session: Session, query: CompareQuery) -> Comparison:
    if not is_sqlite(session):
        session.execute(select(*(func.set_config(name, "off", True) for name in _MISJUDGED)))
    pairing = _pair_sides(session, query)
    return judge(query, pairing, _histories(session, pairing))


def _pair_sides(session: Session, query: CompareQuery) -> Pairing:
    if query.base == query.head == _PREVIOUS:
        raise InvalidInput("only one side can be `previous`", field="head")
    if query.base == _PREVIOUS:
        return _pair_with_previous(session, _cases(session, query.head, "head"))
    if query.head == _PREVIOUS:
        found = _pair_with_previous(session, _cases(session, query.base, "base"))
        return Pairing([(run, previous) for previous, run in found.pairs], found.head_only, [])
    head = _cases(session, query.head, "head")
    if query.base.isdigit():
        return pair(_of_job(session, int(query.base), "base"), head, across=query.across)
    # Head may carry base's label too, and would always be the same as itself.
    found = pair(_base_labelled(session, query.base, head), head, across=query.across)
    paired = {base.series for base, _ in found.pairs}
    base_only = one_per_case([run for run in found.base_only if run.series not in paired])
    return Pairing(found.pairs, base_only, found.head_only)


def _cases(session: Session, side: str, field: str) -> list[Run]:
    if side.isdigit():
        return _of_job(session, int(side), field)
    return sorted(
        one_per_case(_newest(session, _carriers(session, side))),
        key=lambda run: (run.case, run.series),
    )


def _of_job(session: Session, job_id: int, field: str) -> list[Run]:
    state = session.scalar(select(JobRow.state).where(JobRow.id == job_id))
    if state is None:
        raise NotFound(f"there is no job {job_id}", field=field)
    if state in ("queued", "running"):
        raise Conflict(f"job {job_id} is {state}; compare it once it has ended", field=field)
    runs = runs_where(session, ResultRow.job_id.in_(family(job_id)))
    return sorted(runs, key=lambda run: (run.job_id, run.case))


def _carriers(session: Session, side: str, limit: int | None = None) -> Iterable[_Carrier]:
    """The results that have a label, newest first."""
    query = in_order(session, _CARRIER, _with_label(side)).limit(limit)
    return session.connection().execute(query.execution_options(yield_per=10_000))


def _base_labelled(session: Session, side: str, head: Sequence[Run]) -> list[Run]:
    """A label such as a branch's may be on years of results, of which the latest usually do.

    Older ones are read only for series that those leave out, and for cases that lack their match.
    """
    own, limit = {run.result_id for run in head}, _LATEST_CARRIERS + len(head)
    latest = list(_carriers(session, side, limit))
    rows = [row for row in latest if row[0] not in own]
    places = {row[1:] for row in rows}
    wanted = Counter(map(_place, head))
    lacking = {r.workload for r in head if _place(r) not in places or wanted[_place(r)] > 1}
    matched = {run.series for run in head if run.workload not in lacking}
    rows = [row for row in rows if row[1] not in matched or row[1:] in wanted]
    if len(latest) < limit:
        return _newest(session, rows)
    seen = {series for series, _, _ in places}
    every = session.connection().execute(select(SeriesRow.id, SeriesRow.workload))
    unsettled = [key for key, workload in every if key not in seen or workload in lacking]
    older = (row for row in _carriers_in(session, side, unsettled) if row[0] not in own)
    return _newest(session, chain(rows, older))


def _place(run: Run) -> tuple[str, str, str]:
    return run.series, run.subject["name"], run.device


def _carriers_in(session: Session, side: str, series: list[str]) -> Iterator[_Carrier]:
    query = _CARRIER.where(*conditions(_with_label(side)))
    query = query.order_by(unindexed(ResultRow.created_at).desc(), ResultRow.id.desc())
    for some in chunks(series, _SERIES_AT_ONCE):
        yield from session.connection().execute(query.where(ResultRow.series.in_(some)))


def _with_label(side: str) -> ResultFilter:
    return ResultFilter(label=[side.removeprefix("label:")])


def _newest(session: Session, carriers: Iterable[_Carrier]) -> list[Run]:
    """Each case's first result on each chip, in the order given."""
    newest: dict[tuple[str, str, str], int] = {}
    for number, series, name, device in carriers:
        newest.setdefault((series, name, device), number)
    runs = runs_by_id(session, newest.values())
    return [runs[number] for number in newest.values()]


def _pair_with_previous(session: Session, runs: Sequence[Run]) -> Pairing:
    """Pair each run with the last verified result of its series from another job."""

    def previous(*, same_chip: bool) -> ColumnElement[Any]:
        other_job = or_(
            ResultRow.job_id.is_(None), _earlier.job_id.is_distinct_from(ResultRow.job_id)
        )
        query = _before(_earlier.id, same_chip=same_chip).where(_earlier.verified, other_job)
        return query.limit(1).scalar_subquery()

    choice = func.coalesce(previous(same_chip=True), previous(same_chip=False))
    ids = _for_each(session, choice, [run.result_id for run in runs])
    found = runs_by_id(session, ids.values())
    return Pairing(
        pairs=[(found[ids[run.result_id]], run) for run in runs if run.result_id in ids],
        base_only=[],
        head_only=[run for run in runs if run.result_id not in ids],
    )


def _histories(session: Session, pairing: Pairing) -> dict[int, list[float]]:
    timed = [(base, head) for base, head in pairing.pairs if head.subject["unit"] == "s"]
    on_one_chip = [head.result_id for base, head in timed if base.device == head.device]
    runs = min(max(_HISTORY_FIGURES // max(len(timed), 1), _SHORTEST_HISTORY), HISTORY_RUNS)
    found = _times_before(session, on_one_chip, runs, same_chip=True)
    short = [h.result_id for _, h in timed if len(found.get(h.result_id, ())) < _ENOUGH_HISTORY]
    return found | _times_before(session, short, runs, same_chip=False)


def _times_before(
    session: Session, ids: Collection[int], runs: int, *, same_chip: bool
) -> dict[int, list[float]]:
    """Oldest first. They come as one text for each result, as a row for each is far slower."""
    query = _before(_earlier.time_s, same_chip=same_chip).where(_earlier.time_s.is_not(None))
    times = query.limit(runs).subquery()
    joined = select(func.aggregate_strings(cast(times.c.time_s, Text), " ")).scalar_subquery()
    return {
        number: list(map(float, reversed(text.split())))
        for number, text in _for_each(session, joined, ids).items()
    }


def _before(column: Any, *, same_chip: bool) -> Select[Any]:
    """For a result of the outer query, the earlier ones of its series, newest first."""
    query = select(column).where(
        _earlier.series == ResultRow.series,
        tuple_(_earlier.created_at, _earlier.id) < tuple_(ResultRow.created_at, ResultRow.id),
    )
    if same_chip:
        query = query.where(unindexed(_earlier.device) == ResultRow.device)
    return query.order_by(_earlier.created_at.desc(), _earlier.id.desc()).correlate(ResultRow)


def _for_each(session: Session, value: ColumnElement[Any], ids: Collection[int]) -> dict[int, Any]:
    query = select(ResultRow.id, value).where(among(session, ResultRow.id, ids))
    return {number: found for number, found in tuples(session, query) if found is not None}
