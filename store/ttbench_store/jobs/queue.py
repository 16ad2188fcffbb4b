"""The queue as people see it. A request makes one forecast, and describes only the jobs shown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import NamedTuple

from sqlalchemy import select

from ttbench.models.common import Page
from ttbench.models.devices import Device
from ttbench.models.jobs import Job, QueueEntry
from ttbench.scheduling.forecast import Slot, Start, Waiting, forecast
from ttbench.scheduling.policy import Head
from ttbench.scheduling.reasons import lanes_of, why_waiting
from ttbench_store.database import Session, now
from ttbench_store.devices import service as devices
from ttbench_store.jobs.estimates import UNENDED, Estimator
from ttbench_store.paging import slice_page
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import shares


class _Unended(NamedTuple):
    """The columns that a forecast needs. Reading a `Row` by name takes many times as long."""

    id: int
    user: str
    rank: int
    lane: str | None
    device_class: str
    shape: str
    cases_total: int
    cases_done: int
    run_s: float
    claimed_at: datetime | None
    held_until: datetime | None


_JOBS = select(*(getattr(JobRow, name) for name in _Unended._fields)).where(UNENDED)

Place = tuple[Start, int]  # with the job's position in its class


def page(session: Session, limit: int, cursor: str | None = None) -> Page[QueueEntry]:
    """Waiting jobs, the next to start first."""
    queue = _Queue(session)
    places, following = slice_page(queue.places(), limit, cursor)
    return Page(items=queue.describe(places), next=following)


def add_places(session: Session, jobs: Sequence[Job]) -> None:
    """Fill in the `queue` of those that wait. It costs a pass over the queue, so ask once."""
    if not (wanted := {job.id: job for job in jobs if job.waiting and not job.children}):
        return
    queue = _Queue(session)
    places = (place for place in queue.places() if place[0].job.head.job_id in wanted)
    for entry in queue.describe(list(islice(places, len(wanted)))):
        wanted[entry.job_id].queue = entry


class _Queue:
    def __init__(self, session: Session) -> None:
        self._session, self._time = session, now(session)
        self._fleet, self._estimator = devices.all_devices(session), Estimator(session)
        rows = session.connection().execute(_JOBS).all()
        self._jobs = {job.id: job for job in map(_Unended._make, rows)}
        self._shares = shares.of(session, {job.user for job in self._jobs.values()}, self._time)

    def places(self) -> Iterator[Place]:
        waiting = [
            Waiting(Head(job.id, job.user, -job.rank), job.lane, *self._estimator.estimate(job))
            for job in self._jobs.values()
            if job.lane
        ]
        slots = [self._slot(device) for device in self._fleet if device.takes_work]
        positions: Counter[str] = Counter()
        for start in forecast(waiting, slots, self._shares):
            device_class = self._jobs[start.job.head.job_id].device_class
            positions[device_class] += 1
            yield start, positions[device_class]

    def describe(self, places: Sequence[Place]) -> list[QueueEntry]:
        shown = JobRow.id.in_([start.job.head.job_id for start, _ in places])
        times = self._session.execute(select(JobRow.id, JobRow.submitted_at).where(shown))
        submitted = {row.id: row.submitted_at for row in times}
        reason_for = cache(lambda lane: why_waiting(lane, self._fleet))
        entries = []
        for start, position in places:
            job = self._jobs[start.job.head.job_id]
            share = self._shares[job.user]
            limit = f"{job.user} is at the limit of {share.max_devices} devices at once"
            entries.append(
                QueueEntry(
                    job_id=job.id,
                    user=job.user,
                    priority=-job.rank,
                    device_class=job.device_class,
                    position=position,
                    reason=limit if share.at_limit else reason_for(job.lane),
                    estimated_wait_s=start.wait_s,
                    estimated_run_s=start.job.run_s,
                    estimate_is_rough=start.rough,
                    submitted_at=submitted[job.id],
                )
            )
        return entries

    def _slot(self, device: Device) -> Slot:
        job = self._jobs.get(device.job_id) if device.job_id else None
        if job is None or job.lane:
            return Slot(lanes_of(device))
        running_s = shares.held_s(job.claimed_at, self._time, job.held_until)
        return Slot(lanes_of(device), job.user, *self._estimator.estimate(job, running_s))
