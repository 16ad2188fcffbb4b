"""Labels: which there are, and the runs that one stands for in a comparison."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select

from ttbench.history.lines import IMPORT, SOURCE, STALE
from ttbench.history.pairing import kinship
from ttbench.history.report import unknown_label
from ttbench.history.runs import Run, RunId
from ttbench.models.filters import ResultFilter
from ttbench.models.results import SERVICE
from ttbench_store.database import Session
from ttbench_store.results.queries import LATEST, conditions, in_order
from ttbench_store.results.runs import OF_ITS_RESULT, Before, last_verified, runs_by_id
from ttbench_store.results.sql import among, as_time, chunks, tuples
from ttbench_store.tables.results import LineRow, MetricRow, ResultLabelRow, ResultRow, SeriesRow

_LATEST_RUNS = 20_000
_SERIES_AT_ONCE = 200
_MAX_LABELS = 100_000


class _LabelledRun(NamedTuple):
    """A metric of a result that has the label. Of two alike, the greater is later in its line."""

    series: str
    name: str
    device: str
    runtime: str
    origin: str
    verified: bool
    ordered_at: Any  # as the driver gives it
    result_id: int
    line: str
    commit: str | None
    job_id: int | None
    kind: str

    @property
    def id(self) -> RunId:
        return self.result_id, self.series

    @property
    def position(self) -> tuple[Any, int]:
        return self.ordered_at, self.result_id

    def is_stale(self, newest: "_LabelledRun") -> bool:
        """Whether its chip has not run what the label stands for now."""
        if self is newest or (self.commit is not None and self.commit == newest.commit):
            return False
        return as_time(newest.ordered_at) - as_time(self.ordered_at) > STALE


_COLUMNS: Any = select(
    MetricRow.series, ResultRow.name, ResultRow.device, LineRow.runtime, LineRow.origin,
    ResultRow.verified, MetricRow.ordered_at, ResultRow.id, MetricRow.line, MetricRow.commit,
    ResultRow.job_id, ResultRow.kind,
)  # fmt: skip


@dataclass(frozen=True)
class Base:
    partners: dict[RunId, Run]  # by head's run
    past_a_failure: set[RunId]  # those of head whose partner is older than a failed run
    others: list[Run]  # of the series that head lacks


def newest_on_each_chip(session: Session, label: str) -> tuple[list[Run], list[str]]:
    """The runs of each case and runtime, and the chips that were left out as stale."""
    every = _of_the_best_origins(list(_labelled_runs(session, _latest(session, label))))
    on_any_chip = {each.series: each for each in _newest(every, alike=1)}
    found = _newest(every, alike=5)
    fresh = {each[:5]: each for each in found if not each.is_stale(on_any_chip[each.series])}
    # A job may hold a case twice.
    chosen = [
        each
        for each in every
        if (last := fresh.get(each[:5]))
        if each is last or (each.job_id is not None and each.job_id == last.job_id)
    ]
    stale = {each.device for each in found} - {each.device for each in chosen}
    return _without_leftovers(_runs(session, chosen)), sorted(stale)


def _of_the_best_origins(labelled: list[_LabelledRun]) -> list[_LabelledRun]:
    """Anyone can use a label, so ttbench's own runs come first, then users' code, then imports."""
    of_service = {each.series for each in labelled if each.origin == SERVICE}
    kinds_from_source = {each.kind for each in labelled if each.origin.startswith(SOURCE)}

    def counts(each: _LabelledRun) -> bool:
        if each.origin.startswith(IMPORT):
            return not of_service and each.kind not in kinds_from_source
        return each.origin == SERVICE or each.series not in of_service

    return list(filter(counts, labelled))


def _without_leftovers(runs: list[Run]) -> list[Run]:
    """An older run's metric must not stand in for one that a command's newest run lacks.

    Several imported files may make up one run of a commit.
    """

    def whole(run: Run) -> Hashable:
        imported = run.line_key.origin.startswith(IMPORT)
        return (run.named_case, run.device, run.line_key, run.commit) if imported else run.result_id

    newest = {whole(run) for run in runs if run.is_command and not run.number and run.verified}
    return [run for run in runs if not (run.is_command and run.number) or whole(run) in newest]


def as_base(session: Session, label: str, head: Sequence[Run]) -> Base:
    """Head may carry the label too, and would always be the same as itself, so it is left out."""
    own, by_series = {run.result_id for run in head}, defaultdict(list)
    for each in _newest(
        (c for c in _candidates(session, label, head) if c.result_id not in own), 6
    ):
        by_series[each.series].append(each)
    chosen = {
        run.id: _closest(by_series[run.series], run) for run in head if run.series in by_series
    }
    past_a_failure = {
        key
        for key, base in chosen.items()
        for each in by_series[base.series]
        if base.verified and not each.verified and each.line == base.line
        if each.position > base.position
    }
    in_head = {run.series for run in head}
    rest = [each for series, found in by_series.items() if series not in in_head for each in found]
    rest.sort(key=lambda each: (each.verified, each.position), reverse=True)
    runs = runs_by_id(session, [each.id for each in chain(chosen.values(), rest)])
    partners = {key: runs[base.id] for key, base in chosen.items()}
    return Base(partners, past_a_failure, [runs[each.id] for each in rest])


def why_none(session: Session, label: str) -> str:
    """Why a label gives a comparison nothing."""
    if session.scalar(select(ResultLabelRow.label).where(ResultLabelRow.label == label).limit(1)):
        return f"The results with {label} are retracted, dirty, or the other side's own."
    return unknown_label(label, known(session))


def known(session: Session) -> dict[str, list[str]]:
    """The values that results have for each key."""
    found = defaultdict(list)
    for label in _distinct(session):
        key, _, value = label.partition("=")
        if key:  # else it is the tag of a branch or an option
            found[key].append(value)
    return dict(found)


def _distinct(session: Session) -> Iterable[str]:
    """One step along the index for each label, where DISTINCT would read every result's."""
    label = ResultLabelRow.label
    found = select(func.min(label).label("label")).cte(recursive=True)
    following = select(func.min(label)).where(label > found.c.label).scalar_subquery()
    found = found.union_all(select(following).where(found.c.label.is_not(None)))
    return filter(None, session.scalars(select(found.c.label).limit(_MAX_LABELS)))


def _candidates(session: Session, label: str, head: Sequence[Run]) -> Iterator[_LabelledRun]:
    """A label such as a branch's may be on years of results, of which the latest usually do."""
    limit = _LATEST_RUNS + len(head)
    latest = list(_labelled_runs(session, _latest(session, label).limit(limit)))
    yield from latest
    if len(latest) < limit:
        return
    # The lines that those are in may hold a later commit, or a run on head's own chip.
    lines = defaultdict(set)
    for each in latest:
        lines[each.series].add(each.line)
    parts = [
        Before(line, LATEST, run.result_id, run.device, run.job_id)
        for run in head
        for line in lines.get(run.series, ())
    ]
    labelled = conditions(_with(label))
    ids = filter(None, last_verified(session, parts, *labelled))
    every = _joined(_COLUMNS.select_from(ResultRow))
    last = list(_labelled_runs(session, every.where(among(session, ResultRow.id, ids))))
    yield from last
    # All of a series is read only if it is not among those, or has no match of head's own sort.
    matched = {(each.series, each.runtime, each.origin) for each in last}
    lacking = {run.series for run in head if (run.series, *run.line_key[1:]) not in matched}
    unsettled = [s for s in session.scalars(select(SeriesRow.id)) if s not in lines or s in lacking]
    for some in chunks(unsettled, _SERIES_AT_ONCE):
        yield from _labelled_runs(session, every.where(LineRow.series.in_(some), *labelled))


def _with(label: str) -> ResultFilter:
    return ResultFilter(label=[label], include="all")


def _latest(session: Session, label: str) -> Select[Any]:
    return _joined(in_order(session, _COLUMNS, _with(label)))


def _joined(results: Select[Any]) -> Select[Any]:
    """The join with its line also leaves out what is retracted or dirty."""
    return results.join(MetricRow, OF_ITS_RESULT).join(LineRow, LineRow.id == MetricRow.line)


def _labelled_runs(session: Session, query: Select[Any]) -> Iterator[_LabelledRun]:
    return map(_LabelledRun._make, tuples(session, query))


def _newest(labelled: Iterable[_LabelledRun], alike: int) -> list[_LabelledRun]:
    """The last in its line of those that agree in their first `alike` fields."""
    found: dict[tuple[Any, ...], _LabelledRun] = {}
    for each in labelled:
        if found.setdefault(key := each[:alike], each).position < each.position:
            found[key] = each
    return list(found.values())


def _closest(candidates: list[_LabelledRun], head: Run) -> _LabelledRun:
    """The newest that is most like head. Its own chip counts only if that has run lately."""

    def likeness(each: _LabelledRun) -> tuple[bool, ...]:
        return each.verified, *kinship(each.origin, each.runtime, head.line_key)

    def place(each: _LabelledRun) -> tuple[Any, ...]:
        return each.device == head.device, each.name == head.subject["name"], each.position

    best = max(map(likeness, candidates))
    alike = [each for each in candidates if likeness(each) == best]
    newest = max(alike, key=lambda each: each.position)
    return max((each for each in alike if not each.is_stale(newest)), key=place)


def _runs(session: Session, labelled: Sequence[_LabelledRun]) -> list[Run]:
    runs = runs_by_id(session, [each.id for each in labelled])
    return [runs[each.id] for each in labelled]
