"""How long a job will take, from the jobs before it."""

from functools import cache
from statistics import median
from typing import Any

from sqlalchemy import select

from ttbench_store.database import Session
from ttbench_store.tables.jobs import JobRow

_ALIKE = 5
_RECENT = 200
_MAX_LOOKUPS = 500


class Estimator:
    """Goes by the job's own cases so far, the same job's last runs, or its user's recent jobs."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_shape: dict[str, float | None] = {}
        self._by_user = cache(self._recent_case_s)

    def remaining_s(self, job: Any, running_s: float = 0) -> float | None:
        spent_s = job.run_s + running_s
        total_s = self._same_job_s(job.shape)
        if total_s is None and job.cases_done:
            total_s = spent_s / job.cases_done * job.cases_total
        if total_s is None and (case_s := self._by_user(job.user, job.device_class)) is not None:
            total_s = case_s * job.cases_total
        return None if total_s is None else max(float(total_s - spent_s), 0)

    def _same_job_s(self, shape: str) -> float | None:
        if shape not in self._by_shape and len(self._by_shape) < _MAX_LOOKUPS:
            query = select(JobRow.run_s).where(JobRow.shape == shape, JobRow.state == "succeeded")
            runs = self._session.scalars(query.order_by(JobRow.id.desc()).limit(_ALIKE)).all()
            self._by_shape[shape] = median(runs) if runs else None
        return self._by_shape.get(shape)

    def _recent_case_s(self, user: str, device_class: str) -> float | None:
        query = select(JobRow.device_class, JobRow.run_s, JobRow.cases_total).where(
            JobRow.user == user, JobRow.state == "succeeded"
        )
        jobs = self._session.execute(query.order_by(JobRow.id.desc()).limit(_RECENT))
        times = [run_s / cases for where, run_s, cases in jobs if where == device_class and run_s]
        return median(times) if times else None
