"""How long a job will take, from the jobs before it."""

from functools import cache
from statistics import median
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import aliased

from ttbench_store.database import Session
from ttbench_store.tables.jobs import JobRow

_ALIKE = 5
_RECENT = 200

UNENDED = JobRow.state.in_(["queued", "running"]) & (JobRow.role == "run")

_SHAPES = select(JobRow.shape).where(UNENDED).distinct().subquery()
_PAST = aliased(JobRow)
_NEWEST_RUN = (
    select(_PAST.run_s)
    .where(_PAST.shape == _SHAPES.c.shape, _PAST.state == "succeeded")
    .order_by(_PAST.id.desc())
    .limit(1)
)
# A few probes of the index for each shape in the queue, however long its history is.
_LAST_RUNS = select(
    _SHAPES.c.shape, *(_NEWEST_RUN.offset(back).scalar_subquery() for back in range(_ALIKE))
)


class Estimate(NamedTuple):
    remaining_s: float | None
    rough: bool = False


class Estimator:
    """For jobs that have not ended. Goes by the same job's last runs, else by its own cases so
    far, else roughly by its user's recent jobs."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_shape = {
            shape: median(run_s for run_s in runs if run_s is not None)
            for shape, *runs in session.execute(_LAST_RUNS)
            if runs[0] is not None
        }
        self._by_user = cache(self._recent_case_s)

    def estimate(self, job: Any, running_s: float = 0) -> Estimate:
        spent_s, rough = job.run_s + running_s, False
        total_s = self._by_shape.get(job.shape)
        if total_s is None and job.cases_done:
            total_s = spent_s / job.cases_done * job.cases_total
        if total_s is None and (case_s := self._by_user(job.user, job.device_class)) is not None:
            total_s, rough = case_s * job.cases_total, True
        return Estimate(None if total_s is None else max(total_s - spent_s, 0.0), rough)

    def _recent_case_s(self, user: str, device_class: str) -> float | None:
        query = select(JobRow.device_class, JobRow.run_s, JobRow.cases_total).where(
            JobRow.user == user, JobRow.state == "succeeded"
        )
        jobs = self._session.execute(query.order_by(JobRow.id.desc()).limit(_RECENT))
        times = [run_s / cases for where, run_s, cases in jobs if where == device_class and run_s]
        return median(times) if times else None
