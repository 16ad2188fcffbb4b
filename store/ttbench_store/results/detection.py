"""Keeping the table of changes true as lines grow, or lose results."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, func, select, text, update

from ttbench.analysis import LineChange, detect_line_changes
from ttbench.history.lines import Figure, points_of, value_of
from ttbench.history.runs import Transition, causes
from ttbench.models.filters import ResultFilter
from ttbench_store.database import Database, Session, now, serialise
from ttbench_store.results import marks
from ttbench_store.results.queries import family, series_conditions
from ttbench_store.results.rows import new_ids
from ttbench_store.results.runs import OF_ITS_RESULT, figures_where, runs_by_id
from ttbench_store.tables.results import (
    UNANALYSED,
    ChangeRow,
    LineRow,
    MetricRow,
    ResultRow,
    SeriesRow,
)

_BUDGET_S = 2.0
_MAX_LINES = 2000  # at one go
_DRIFT = 3  # the points by which a step may move past its uncertainty, and still be the same
_MAX_OFFSET = 20  # how far from a step its causes are looked for, at most
_EVERYTHING = ResultFilter(include="all")


@dataclass(frozen=True)
class _Analysis:
    line: str
    series: str
    revision: int
    steps: list[dict[str, Any]]  # as columns of `changes`


def pending(session: Session, wanted: ResultFilter = _EVERYTHING) -> int:
    """How many lines have changed since they were last analysed."""
    return session.execute(select(func.count(LineRow.id)).where(*_stale(wanted))).scalar_one()


def catch_up(database: Database, wanted: ResultFilter = _EVERYTHING) -> int:
    """Analyse lines that have changed, for a moment at most. Return how many are left."""
    query = select(LineRow.id, LineRow.series, LineRow.revision).where(*_stale(wanted))
    deadline, done = time.monotonic() + _BUDGET_S, []
    with database.autocommit() as session:
        if not (total := pending(session, wanted)):
            return 0
        for line, series, revision in session.execute(query.limit(_MAX_LINES)).all():
            done.append(_Analysis(line, series, revision, _find_steps(session, line, series)))
            if time.monotonic() > deadline:
                break
    with database.write() as session:
        serialise(session, marks.LOCK)
        # In the order in which writers of results lock lines, whatever the collation.
        for analysis in sorted(done, key=lambda each: each.line):
            _record(session, analysis)
    return max(total - len(done), 0)


def _stale(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    found: list[Any] = [text(UNANALYSED)]
    if narrowing := series_conditions(wanted):
        found.append(
            select(SeriesRow.id).where(SeriesRow.id == LineRow.series, *narrowing).exists()
        )
    if wanted.job_id is not None:
        of_job = select(MetricRow.line).join_from(ResultRow, MetricRow, OF_ITS_RESULT)
        found.append(LineRow.id.in_(of_job.where(ResultRow.job_id.in_(family(wanted.job_id)))))
    return found


def _find_steps(session: Session, line: str, series: str) -> list[dict[str, Any]]:
    points = points_of(figures_where(session, MetricRow.line == line, MetricRow.value.is_not(None)))
    firsts = [point[0] for point in points]
    values = [value_of(point) or 0.0 for point in points]
    steps = detect_line_changes(values, [run.device for run in firsts])
    return [_describe(session, series, firsts, step) for step in steps]


def _describe(
    session: Session, series: str, points: Sequence[Figure], step: LineChange
) -> dict[str, Any]:
    """`points` has the first run of each point of the line."""
    places = [at for at, point in enumerate(points) if step.chip in (None, point.device)]
    own, at = [points[place] for place in places], places.index(step.index)
    unsure = [n for n, place in enumerate(places) if step.earliest <= place <= step.latest]
    first, last = max(unsure[0], at - _MAX_OFFSET), min(unsure[-1], at + _MAX_OFFSET)
    # The very next runs count too: a step is often placed one away from its cause.
    near = range(max(min(first, at - 1), 1), min(max(last, at + 1) + 1, len(own)))
    commits = (point.commit for point in own[first : last + 1] if point.commit)
    found = causes(_transitions(session, series, own, near, at))
    return {
        "result_id": own[at].result_id,
        "created_at": own[at].created_at,
        "chip": step.chip,
        "rose": step.after > step.before,
        "before": step.before,
        "after": step.after,
        "causes": [cause.model_dump() for cause in found],
        "commits": list(dict.fromkeys(commits)),
        "ordered_at": own[at].ordered_at,
        "near_from": own[max(first - _DRIFT, 0)].ordered_at,
        "near_until": own[min(last + _DRIFT, len(own) - 1)].ordered_at,
        "vanished": False,
    }


def _transitions(
    session: Session, series: str, points: Sequence[Figure], near: range, step: int
) -> list[Transition]:
    last_on_chip = {point.device: point.result_id for point in points[: near.start]}
    ids = {*last_on_chip.values(), *(points[at].result_id for at in near)}
    runs = runs_by_id(session, [(number, series) for number in ids])
    found = []
    for at in near:
        point, previous = points[at], runs[points[at - 1].result_id, series]
        on_chip = runs.get((last_on_chip.get(point.device, 0), series))
        found.append(Transition(at - step, runs[point.result_id, series], previous, on_chip))
        last_on_chip[point.device] = point.result_id
    return found


def _record(session: Session, analysis: _Analysis) -> None:
    """Store a line's steps. Each takes over the change that it continues, with its id and marks."""
    claim = update(LineRow).where(LineRow.id == analysis.line, LineRow.analysed < analysis.revision)
    if not session.connection().execute(claim.values(analysed=analysis.revision)).rowcount:
        return  # another process has stored the same, or something newer
    known = session.scalars(select(ChangeRow).where(ChangeRow.line == analysis.line)).all()
    continued = _continued(known, analysis.steps)
    for change in known:
        change.vanished = True
    for number, step in enumerate(analysis.steps):
        if (current := continued.get(number)) is None:
            current = ChangeRow(id=_new_id(session, analysis.series, step), line=analysis.line)
            current.unannounced_since = now(session)
        for column, value in step.items():
            setattr(current, column, value)
        session.add(current)
        session.flush()
        marks.copy_job_marks(session, current.id)


def _continued(known: Sequence[ChangeRow], steps: list[dict[str, Any]]) -> dict[int, ChangeRow]:
    """The known change that each step is, by the step's number. The nearest are matched first."""
    matches = sorted(
        (abs(change.ordered_at - step["ordered_at"]), change.vanished, change.id, number, change)
        for number, step in enumerate(steps)
        for change in known
        if _is_same_step(change, step)
    )
    found: dict[int, ChangeRow] = {}
    for *_, number, change in matches:
        if number not in found and change not in found.values():
            found[number] = change
    return found


def _is_same_step(change: ChangeRow, step: dict[str, Any]) -> bool:
    if change.rose != step["rose"]:
        return False
    # What first showed on one chip may prove to be a step of the whole line, or the reverse.
    same_chip = None in (change.chip, step["chip"]) or change.chip == step["chip"]
    if same_chip and change.result_id == step["result_id"]:
        return True
    near = change.near_from <= step["ordered_at"] <= change.near_until or (
        not change.vanished and step["near_from"] <= change.ordered_at <= step["near_until"]
    )
    # The mark on a small step must not come to excuse a large one.
    alike = abs(step["after"] - step["before"]) <= 2 * abs(change.after - change.before)
    return bool(same_chip and near and alike)


def _new_id(session: Session, series: str, step: dict[str, Any]) -> int:
    """Its first result's id where that is free, as older programs take the one for the other."""
    result_id: int = step["result_id"]
    if series.startswith("s1-") and session.get(ChangeRow, result_id) is None:
        return result_id
    return new_ids(session, 1)[0]
