"""The queue as people see it."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import select

from ttbench.models.common import Page
from ttbench.models.devices import Device
from ttbench.models.jobs import QueueEntry
from ttbench.scheduling.forecast import Slot, Waiting, forecast
from ttbench.scheduling.policy import Head
from ttbench.scheduling.reasons import lanes_of, why_waiting
from ttbench_store import devices, shares
from ttbench_store.database import Session, now
from ttbench_store.estimates import Estimator
from ttbench_store.paging import slice_page
from ttbench_store.tables.jobs import JobRow

_UNENDED = select(
    *(JobRow.id, JobRow.user, JobRow.rank, JobRow.lane, JobRow.device, JobRow.device_class),
    *(JobRow.shape, JobRow.cases_total, JobRow.cases_done, JobRow.run_s),
    *(JobRow.submitted_at, JobRow.claimed_at),
).where(JobRow.state.in_(["queued", "running"]), JobRow.role == "run")


def page(session: Session, limit: int, cursor: str | None = None) -> Page[QueueEntry]:
    """Waiting jobs, the next to start first."""
    items, following = slice_page(_entries(session), limit, cursor)
    return Page(items=items, next=following)


def _entries(session: Session) -> Iterator[QueueEntry]:
    time, fleet, estimator = now(session), devices.all_devices(session), Estimator(session)
    jobs = {job.id: job for job in session.execute(_UNENDED)}
    standing = shares.of(session, {job.user for job in jobs.values()}, time)
    waiting = [
        Waiting(Head(job.id, job.user, -job.rank), job.lane, estimator.remaining_s(job))
        for job in jobs.values()
        if job.lane
    ]
    slots = [_slot(d, jobs.get(d.job_id), estimator, time) for d in fleet if d.takes_work]
    reason_for = cache(lambda lane: why_waiting(lane, fleet))
    positions: Counter[str] = Counter()
    for start in forecast(waiting, slots, standing):
        job = jobs[start.job.head.job_id]
        positions[job.device_class] += 1
        share = standing[job.user]
        limit = f"{job.user} is at the limit of {share.max_devices} devices at once"
        yield QueueEntry(
            job_id=job.id,
            user=job.user,
            priority=-job.rank,
            device_class=job.device_class,
            position=positions[job.device_class],
            reason=limit if share.at_limit else reason_for(job.lane),
            estimated_wait_s=start.wait_s,
            estimated_run_s=start.job.run_s,
            submitted_at=job.submitted_at,
        )


def _slot(device: Device, job: Any | None, estimator: Estimator, time: datetime) -> Slot:
    if job is None or job.lane:
        return Slot(lanes_of(device))
    running_s = (time - job.claimed_at).total_seconds()
    return Slot(lanes_of(device), job.user, estimator.remaining_s(job, running_s))
