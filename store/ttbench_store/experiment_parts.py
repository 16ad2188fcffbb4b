"""Small parts of experiments, for pages that would be slow if they read all of their metrics."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Text, cast, func, select

from ttbench.models.experiments import KIND
from ttbench.models.jobs import Job
from ttbench_store.database import Session, is_sqlite
from ttbench_store.tables.experiments import ExperimentRow, RoundRow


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
