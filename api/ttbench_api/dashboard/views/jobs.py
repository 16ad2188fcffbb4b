"""The list of jobs, and one job."""

from typing import Any

from pydantic import BaseModel

from ttbench.models.common import Id, Text
from ttbench.models.filters import ResultFilter
from ttbench.models.jobs import JobFilter
from ttbench_api.dashboard.filters import Parameters, read, why_empty
from ttbench_store import job_logs, jobs, results
from ttbench_store.database import Database

_CASES = 250
_LOG_LINES = 200


class _OneJob(BaseModel):
    job_id: Id
    verified: bool | None = None
    cursor: Text | None = None


def show_all(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(JobFilter, parameters)
    with database.read() as session:
        found = jobs.page(session, wanted)
    return {
        "jobs": found,
        "ignored": [name for name in parameters if name not in JobFilter.model_fields],
        "reasons": [] if found.items else why_empty(database, wanted.label),
    }


def show_one(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(_OneJob, parameters)
    of_job = ResultFilter(job_id=wanted.job_id, verified=wanted.verified, include="all")
    with database.read() as session:
        job = jobs.get(session, wanted.job_id)
        cases = results.page(session, of_job, _CASES, wanted.cursor)
        log = job_logs.read(session, job.id).splitlines()
        children = jobs.get_many(session, job.children)
        any_retracted, any_standing = (
            results.page(session, ResultFilter(job_id=job.id, retracted=state), 1).items
            for state in (True, False)
        )
    cases.items.sort(key=lambda result: (result.job_id, result.case))
    return {
        "job": job,
        "children": children,
        "cases": cases,
        "any_retracted": bool(any_retracted),
        "any_standing": bool(any_standing),
        "has_strides": any(r.config.get("stride") and not r.retracted for r in cases.items),
        "log": "\n".join(log[-_LOG_LINES:]),
        "earlier_lines": max(len(log) - _LOG_LINES, 0),
    }
