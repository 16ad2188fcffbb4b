"""The list of schedules."""

from typing import Any

from ttbench.models.jobs import JobFilter
from ttbench_api.dashboard.filters import Parameters, read
from ttbench_store.database import Database
from ttbench_store.jobs import service as jobs
from ttbench_store.schedules import service as schedules

_A_PAGE = 50


def show_all(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(JobFilter, {k: v for k, v in parameters.items() if k in ("user", "cursor")})
    with database.read() as session:
        found = schedules.page(session, wanted.user, _A_PAGE, wanted.cursor)
        firings = [each.last_firing for each in found.items if each.last_firing]
        fired = jobs.get_many(session, [firing.job_id for firing in firings if firing.job_id])
    return {"schedules": found, "errors": {job.id: job.error for job in fired}}
