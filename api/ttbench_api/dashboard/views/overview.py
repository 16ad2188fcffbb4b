"""The devices and the queue, as they are now."""

from typing import Any

from ttbench.models.jobs import JobFilter
from ttbench_api.dashboard.filters import Parameters
from ttbench_api.routes.devices import list_devices
from ttbench_store import experiments
from ttbench_store.database import Database
from ttbench_store.jobs import queue
from ttbench_store.jobs import service as jobs

_QUEUE_ROWS = 50
_RECENT_JOBS = 10


def show(database: Database, _parameters: Parameters) -> dict[str, Any]:
    devices = sorted(list_devices(database).items, key=lambda device: device.name)
    with database.read() as session:
        running = jobs.get_many(session, [d.job_id for d in devices if d.job_id is not None])
        recent = jobs.page(session, JobFilter(limit=_RECENT_JOBS))
        return {
            "devices": devices,
            "running": {job.id: job for job in running},
            "queue": queue.page(session, _QUEUE_ROWS, None),
            "jobs": recent,
            "outlines": experiments.outlines(session, recent.items),
        }
