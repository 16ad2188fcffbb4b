"""The list of bisections, and one bisection."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from ttbench.experiments import report
from ttbench.history.report import short_commit
from ttbench.models.bisections import Bisection, Step
from ttbench.models.common import Id
from ttbench.models.experiments import Experiment, PairedMetric
from ttbench.models.jobs import JobFilter
from ttbench_api.dashboard.filters import Parameters, read
from ttbench_api.dashboard.plots import pairs
from ttbench_store import bisections
from ttbench_store.database import Database

_A_PAGE = 50
_LONGEST_STRETCH, _LISTED_SUSPECTS = 2, 20  # untried sides in a row, beyond which they are folded


class _OneBisection(BaseModel):
    bisection_id: Id
    sides: Literal["all"] | None = None


class _Trial(NamedTuple):
    step: Step
    experiment: Experiment
    metric: PairedMetric | None  # the one that the bisection follows, or else the worst


class _Side(NamedTuple):
    number: int
    name: str
    commit: str | None
    standing: str  # culprit, skipped, suspect, or nothing
    is_tried: bool
    trial: _Trial | None  # the latest that had it as head


def show_all(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(JobFilter, {k: v for k, v in parameters.items() if k in ("user", "cursor")})
    with database.read() as session:
        return {"bisections": bisections.page(session, wanted.user, _A_PAGE, wanted.cursor)}


def show_one(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(_OneBisection, parameters)
    with database.read() as session:
        bisection = bisections.get(session, wanted.bisection_id)
    trials = [
        _Trial(step, experiment, _followed(experiment, bisection.metric))
        for step, experiment in zip(bisection.steps, bisection.experiments, strict=True)
    ]
    sides = _sides(bisection, trials)
    return {
        "bisection": bisection,
        "is_simulated": any(map(report.is_simulated, bisection.experiments)),
        "trials": trials,
        "sides": sides,
        "stretches": [[side] for side in sides] if wanted.sides else _stretches(sides),
        "scale": pairs.scale([each.metric for each in trials if each.metric], bisection.threshold),
    }


def _followed(experiment: Experiment, name: str | None) -> PairedMetric | None:
    named = next((metric for metric in experiment.metrics if metric.name == name), None)
    return named or next(iter(report.worst_first(experiment)), None)


def _sides(bisection: Bisection, trials: Sequence[_Trial]) -> list[_Side]:
    standings = (
        dict.fromkeys(bisection.suspects, "suspect")
        | dict.fromkeys(bisection.skipped, "skipped")
        | dict.fromkeys(bisection.culprits, "culprit")
    )
    latest = {trial.step.head: trial for trial in trials}
    tried = {trial.step.base for trial in trials} | latest.keys()
    identities = bisections.identities(bisection.sides)
    return [
        _Side(
            number,
            short_commit(side.name),
            side.commit if side.commit != side.name else None,
            standings.get(identities[number], ""),
            number in tried,
            latest.get(number),
        )
        for number, side in enumerate(bisection.sides)
    ]


def _stretches(sides: Sequence[_Side]) -> list[list[_Side]]:
    rows = []
    for (is_tried, standing), group in groupby(sides, lambda side: (side.is_tried, side.standing)):
        alike = list(group)
        longest = _LISTED_SUSPECTS if standing else _LONGEST_STRETCH
        is_folded = not is_tried and len(alike) > longest
        rows += [alike] if is_folded else [[side] for side in alike]
    return rows
