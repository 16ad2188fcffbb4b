"""The list of jobs, and one job."""

from typing import Any

from pydantic import BaseModel

from ttbench.models.common import Id, Text
from ttbench.models.filters import ResultFilter
from ttbench.models.jobs import JobFilter
from ttbench.validation import validate
from ttbench_store import job_logs, jobs, results
from ttbench_store.database import Database

_CASES = 250
_LOG_LINES = 200


class _OneJob(BaseModel):
    job_id: Id
    verified: bool | None = None
    cursor: Text | None = None


def show_all(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    with database.read() as session:
        return {"jobs": jobs.page(session, validate(JobFilter, parameters))}


def show_one(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    wanted = validate(_OneJob, parameters)
    of_job = ResultFilter(job_id=wanted.job_id, verified=wanted.verified)
    with database.read() as session:
        job = jobs.get(session, wanted.job_id)
        cases = results.page(session, of_job, _CASES, wanted.cursor)
        log = job_logs.read(session, job.id).splitlines()
        children = jobs.get_many(session, job.children)
    cases.items.sort(key=lambda result: (result.job_id, result.case))
    return {
        "job": job,
        "children": children,
        "cases": cases,
        "has_strides": job.kind == "spatter" and any(r.config["stride"] for r in cases.items),
        "log": "\n".join(log[-_LOG_LINES:]),
        "earlier_lines": max(len(log) - _LOG_LINES, 0),
    }
