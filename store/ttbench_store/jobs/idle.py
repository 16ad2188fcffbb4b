"""The idle devices that could run waiting jobs."""

from collections.abc import Collection

from sqlalchemy import BindParameter, bindparam, or_, select

from ttbench.scheduling import lanes
from ttbench_store.database import Session, now
from ttbench_store.tables.devices import WITHHELD, DeviceRow
from ttbench_store.tables.jobs import JobRow

_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)
_WAITING = select(JobRow.lane, JobRow.programs).where(
    or_(JobRow.id.in_(_IDS), JobRow.parent_id.in_(_IDS))
)
_IDLE = select(
    DeviceRow.name, DeviceRow.identity, DeviceRow.device_class, DeviceRow.runtimes, DeviceRow.warm
).where(
    DeviceRow.alive_until > bindparam("now"),
    DeviceRow.condition == "ready",
    ~WITHHELD,
    ~select(JobRow.id).where(JobRow.state == "running", JobRow.device == DeviceRow.name).exists(),
)


def devices_for(session: Session, job_ids: Collection[int]) -> list[list[str]]:
    """For each of these jobs or their children that still waits, the identities of the idle
    devices that could run it, those with more of its programs warm first."""
    jobs = [job for job in session.execute(_WAITING, {"ids": list(job_ids)}) if job.lane]
    if not jobs:
        return []
    idle = [
        (row.identity, lanes.served_by(row.name, row.device_class, row.runtimes), set(row.warm))
        for row in session.execute(_IDLE, {"now": now(session)})
    ]
    choices = []
    for lane, programs in jobs:
        warmth = {
            who: len(warm.intersection(programs)) for who, served, warm in idle if lane in served
        }
        choices.append(sorted(warmth, key=warmth.__getitem__, reverse=True))
    return choices
