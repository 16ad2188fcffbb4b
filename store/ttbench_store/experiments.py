"""Experiments: reading them, and what the worker that holds one writes of its rounds."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Text, cast, delete, func, select

from ttbench.analysis.paired import CONFIDENCE
from ttbench.errors import NotFound
from ttbench.experiments.tally import Tally
from ttbench.models.experiments import (
    KIND,
    Contender,
    Experiment,
    ExperimentSettings,
    Focus,
    PairedMetric,
    PlannedSide,
    Round,
)
from ttbench.models.jobs import Job
from ttbench_store.attempts import Claim, fenced
from ttbench_store.database import Session, is_sqlite
from ttbench_store.jobs import lifecycle
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.experiments import ExperimentRow, RoundRow


def get(session: Session, job_id: int) -> Experiment:
    if not (found := get_many(session, [job_id])):
        raise NotFound(f"there is no experiment {job_id}")
    return found[0]


def get_many(session: Session, ids: Collection[int]) -> list[Experiment]:
    """Oldest first. The jobs are read first, so one that has ended has its final metrics."""
    its_job = {job.id: job for job in jobs.get_many(session, ids)}
    query = select(ExperimentRow).where(ExperimentRow.job_id.in_(its_job))
    rows = session.scalars(query.order_by(ExperimentRow.job_id))
    return [_experiment(row, its_job[row.job_id]) for row in rows]


def rounds(session: Session, job_id: int) -> list[Round]:
    query = select(RoundRow).where(RoundRow.job_id == job_id).order_by(RoundRow.number)
    return [Round.model_validate(row, from_attributes=True) for row in session.scalars(query)]


def _experiment(row: ExperimentRow, job: Job) -> Experiment:
    base, head = map(Contender.model_validate, row.sides)
    stored = ("metrics", "notes", "fidelity", "spent_s", "bisection_id", "focus")
    return Experiment.model_validate(
        row.settings
        | {name: getattr(row, name) for name in stored}
        | {"id": job.id, "state": job.state, "rounds": job.progress.done, "job": job}
        | {"verdict": row.verdict if job.state == "succeeded" else None}
        | {"base": base, "head": head, "confidence": CONFIDENCE}
    )


# Small parts, for pages that would be slow if they read every metric.


class Outline(NamedTuple):
    base: str
    head: str
    verdict: str | None
    fidelity: str | None


class Pair(NamedTuple):
    number: int
    head_first: bool
    base: float
    head: float


def outlines(session: Session, jobs: Iterable[Job]) -> dict[int, Outline]:
    """Of those jobs that are experiments, by id."""
    states = {job.id: job.state for job in jobs if job.kind == KIND}
    if not states:
        return {}
    query = select(
        ExperimentRow.job_id, ExperimentRow.sides, ExperimentRow.verdict, ExperimentRow.fidelity
    ).where(ExperimentRow.job_id.in_(states))
    return {
        job_id: Outline(
            base["name"], head["name"], verdict if states[job_id] == "succeeded" else None, fidelity
        )
        for job_id, (base, head), verdict, fidelity in session.execute(query)
    }


def pairs(session: Session, job_id: int, metric: str, first_round: int = 0) -> list[Pair]:
    """The database picks the metric out of each round, as a round may hold 1,000 of them."""
    if is_sqlite(session):  # whose JSON paths cannot spell every key
        each = func.json_each(RoundRow.pairs).table_valued("key", "value")
        pair = select(each.c.value).where(each.c.key == metric).scalar_subquery().label("pair")
    else:
        pair = cast(RoundRow.pairs[metric], Text).label("pair")
    rows = session.execute(
        select(RoundRow.number, RoundRow.head_first, pair)
        .where(RoundRow.job_id == job_id, RoundRow.number >= first_round)
        .order_by(RoundRow.number)
    )
    return [Pair(row.number, row.head_first, *json.loads(row.pair)) for row in rows if row.pair]


# For the worker that holds the job. Every write passes the fence.


@dataclass(frozen=True, kw_only=True)
class Resumed:
    sides: Sequence[PlannedSide]
    settings: ExperimentSettings
    focus: Focus | None
    seed: int
    spent_s: float
    metrics: list[PairedMetric]
    notes: list[str]


def resume(session: Session, claim: Claim, device: str) -> Resumed:
    """Rounds from another chip are dropped, as that chip may answer the question otherwise."""
    job, time = fenced(session, claim)
    row = session.get_one(ExperimentRow, job.id)
    if row.device != device and job.cases_done:
        lifecycle.log(session, job, time, f"starts again, as its rounds ran on {row.device}")
        session.execute(delete(RoundRow).where(RoundRow.job_id == job.id))
        job.cases_done, row.spent_s, row.metrics, row.notes = 0, 0, [], []
    row.device = device
    return Resumed(
        sides=list(map(PlannedSide.model_validate, row.sides)),
        settings=ExperimentSettings.model_validate(row.settings),
        focus=None if row.focus is None else Focus.model_validate(row.focus),
        seed=row.seed,
        spent_s=row.spent_s,
        metrics=list(map(PairedMetric.model_validate, row.metrics)),
        notes=row.notes,
    )


def record(session: Session, claim: Claim, tally: Tally, spent_s: float, *, ends: bool) -> None:
    """Store the tally's last round. Safe to repeat when the reply to a commit is lost."""
    job, time = fenced(session, claim)
    if job.cases_done != (latest := tally.rounds[-1]).number:
        return
    row = session.get_one(ExperimentRow, job.id)
    session.add(RoundRow(job_id=job.id, **latest.model_dump()))
    row.metrics = [metric.model_dump() for metric in tally.metrics]
    row.notes, row.spent_s = list(tally.notes), spent_s
    row.fidelity = tally.fidelity
    job.cases_done, job.lost_leases, job.crashes = job.cases_done + 1, 0, 0
    if ends:
        row.verdict, job.cases_total = tally.verdict, job.cases_done
        lifecycle.log(session, job, time, f"round {job.cases_done} ends it as {row.verdict}")
        lifecycle.end(session, job, time, "succeeded")


def fail(session: Session, claim: Claim, error: str) -> None:
    job, time = fenced(session, claim)
    lifecycle.end(session, job, time, "failed", error)
