"""The list of jobs, and one job."""

from math import ceil
from typing import Any

from pydantic import BaseModel, Field

from ttbench.models.common import Id
from ttbench.models.jobs import JobFilter
from ttbench_api.dashboard.filters import Parameters, read, why_empty
from ttbench_store.database import Database, Session
from ttbench_store.jobs import lifecycle, queue
from ttbench_store.jobs import service as jobs
from ttbench_store.results import queries

_CASES_A_PAGE = 100
_CASES_IN_SIGHT = 10  # a longer table has its first failures repeated above it
_FIRST_FAILURES = 5
_LOG_LINES = 200


class _OneJob(BaseModel):
    job_id: Id
    verified: bool | None = None
    page: int = Field(default=1, ge=1)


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
    with database.read() as session:
        job = jobs.get(session, wanted.job_id)
        log = lifecycle.read_log(session, job.id).splitlines()
        children = jobs.get_many(session, job.children)
        queue.add_places(session, [job, *children])
        return {
            "job": job,
            "children": children,
            "queued": [child.queue for child in children if child.queue],
            "log": "\n".join(log[-_LOG_LINES:]),
            "earlier_lines": max(len(log) - _LOG_LINES, 0),
            **_cases(session, wanted),
        }


def _cases(session: Session, wanted: _OneJob) -> dict[str, Any]:
    counts = queries.count_of_job(session, wanted.job_id)
    by_filter = {None: counts.total, False: counts.failed, True: counts.total - counts.failed}
    matching = by_filter[wanted.verified]
    pages = max(ceil(matching / _CASES_A_PAGE), 1)
    page = min(wanted.page, pages)
    offset = (page - 1) * _CASES_A_PAGE
    shown = queries.cases_of_job(
        session, wanted.job_id, verified=wanted.verified, limit=_CASES_A_PAGE, offset=offset
    )
    failures = []
    if counts.failed and counts.total > _CASES_IN_SIGHT and wanted.verified is None:
        failures = queries.cases_of_job(
            session, wanted.job_id, verified=False, limit=_FIRST_FAILURES
        )
    return {
        "cases": shown,
        "counts": counts,
        "page": page,
        "pages": pages,
        "failures": failures,
        "has_strides": any(r.config.get("stride") and not r.retracted for r in shown),
    }
