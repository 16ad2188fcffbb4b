"""The queue: when each waiting job should start, and which idle devices could take it.

A request makes one forecast, and describes only the jobs that it shows.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from statistics import median
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, bindparam, or_, select
from sqlalchemy.orm import aliased

from ttbench import scheduling
from ttbench.models.common import Page
from ttbench.models.devices import Device
from ttbench.models.jobs import Job, QueueEntry
from ttbench.models.leases import KIND as LEASE
from ttbench.scheduling import Candidate, Slot, Start, Waiting, forecast, lanes_of, why_waiting
from ttbench_store.database import CLOCK, Session, now
from ttbench_store.devices import service as devices
from ttbench_store.jobs.gangs import Survey
from ttbench_store.paging import slice_page
from ttbench_store.tables.devices import DeviceRow, takes_work
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import shares

_ALIKE = 5
_RECENT = 200

_UNENDED = JobRow.state.in_(["queued", "running"]) & (JobRow.role == "run")

_SHAPES = select(JobRow.shape).where(_UNENDED).distinct().subquery()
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

_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)
_OF_A_GANG = "width", "host", "runtime", "uploader", "pinned_device", "resumes_on"
_WAITING = select(*JobRow.__table__.c[("lane", "programs", "device_class", *_OF_A_GANG)]).where(
    or_(JobRow.id.in_(_IDS), JobRow.parent_id.in_(_IDS))
)
_IDLE = select(
    *DeviceRow.__table__.c["name", "identity", "device_class", "runtimes", "commands", "warm"]
).where(
    takes_work(CLOCK),
    DeviceRow.condition == "ready",
    ~select(JobRow.id).where(JobRow.state == "running", JobRow.device == DeviceRow.name).exists(),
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
        total_s = job.timeout_s if job.kind == LEASE else self._by_shape.get(job.shape)
        if total_s is None and job.cases_done:
            total_s = spent_s / job.cases_done * job.cases_total
        if total_s is None and (case_s := self._by_user(job.user, job.device_class)) is not None:
            total_s, rough = case_s * job.cases_total, True
        return Estimate(None if total_s is None else max(total_s - spent_s, 0.0), rough)

    def _recent_case_s(self, user: str, device_class: str) -> float | None:
        query = select(JobRow.device_class, JobRow.run_s, JobRow.cases_total).where(
            JobRow.user == user, JobRow.state == "succeeded", JobRow.kind != LEASE
        )
        jobs = self._session.execute(query.order_by(JobRow.id.desc()).limit(_RECENT))
        times = [run_s / cases for where, run_s, cases in jobs if where == device_class and run_s]
        return median(times) if times else None


# The queue as people see it. A request makes one forecast, and describes only the jobs shown.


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
    kind: str
    timeout_s: float
    width: int | None


_JOBS = select(*(getattr(JobRow, name) for name in _Unended._fields)).where(_UNENDED)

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
    places = (place for place in queue.places() if place[0].job.candidate.job_id in wanted)
    for entry in queue.describe(list(islice(places, len(wanted)))):
        wanted[entry.job_id].queue = entry


class _Queue:
    def __init__(self, session: Session) -> None:
        self._session, self._time = session, now(session)
        self._fleet, self._estimator = devices.all_devices(session), Estimator(session)
        rows = session.connection().execute(_JOBS).all()
        self._jobs = {job.id: job for job in map(_Unended._make, rows)}
        self._shares = shares.of(session, {job.user for job in self._jobs.values()}, self._time)
        self._survey = cache(lambda: Survey(session, self._time))

    def places(self) -> Iterator[Place]:
        waiting = [
            Waiting(
                Candidate(job.id, job.user, -job.rank), job.lane, *self._estimator.estimate(job)
            )
            for job in self._jobs.values()
            if job.lane
        ]
        gang_lanes = self._gang_lanes()
        slots = [
            self._slot(device, gang_lanes[device.name])
            for device in self._fleet
            if device.takes_work
        ]
        positions: Counter[str] = Counter()
        for start in forecast(waiting, slots, self._shares):
            device_class = self._jobs[start.job.candidate.job_id].device_class
            positions[device_class] += 1
            yield start, positions[device_class]

    def describe(self, places: Sequence[Place]) -> list[QueueEntry]:
        shown = JobRow.id.in_([start.job.candidate.job_id for start, _ in places])
        times = self._session.execute(select(JobRow.id, JobRow.submitted_at).where(shown))
        submitted = {row.id: row.submitted_at for row in times}
        reason_for = cache(lambda lane: why_waiting(lane, self._fleet))
        entries = []
        for start, position in places:
            job = self._jobs[start.job.candidate.job_id]
            share = self._shares[job.user]
            reason, wait_s = reason_for(job.lane), start.wait_s
            if job.width:
                gang = self._session.get_one(JobRow, job.id)
                reason = self._survey().why_waiting(gang, self._fleet)
                if gang.members or job.width > 1:
                    wait_s = self._wait_for_all_s(gang.members or [])
            if share.room < (job.width or 1):
                reason = f"{job.user} is at the limit of {share.max_devices} devices at once"
            entries.append(
                QueueEntry(
                    job_id=job.id,
                    user=job.user,
                    priority=-job.rank,
                    device_class=job.device_class,
                    position=position,
                    reason=reason,
                    estimated_wait_s=wait_s,
                    estimated_run_s=start.job.run_s,
                    estimate_is_rough=start.rough,
                    submitted_at=submitted[job.id],
                )
            )
        return entries

    def _gang_lanes(self) -> dict[str, list[str]]:
        """Those in which each device could be a member. The forecast gives a gang its turn on one
        device, which is right for its place, but says too little of when all are free."""
        lanes = defaultdict(list)
        waiting = {job.lane: job.id for job in self._jobs.values() if job.lane and job.width}
        for lane, job_id in waiting.items():
            for member in self._survey().could_join(self._session.get_one(JobRow, job_id)):
                lanes[member].append(lane)
        return lanes

    def _wait_for_all_s(self, members: Sequence[str]) -> float | None:
        kept = [self._until_free(each).remaining_s for each in self._fleet if each.name in members]
        known = [wait_s for wait_s in kept if wait_s is not None]
        return max(known) if known and known == kept else None

    def _slot(self, device: Device, gang_lanes: Sequence[str]) -> Slot:
        """When a kept device is free for others depends on the gap, which the forecast lacks."""
        job, lanes = self._job_on(device), [*lanes_of(device), *gang_lanes]
        free = Estimate(None) if device.kept_for else self._until_free(device)
        return Slot(lanes, job.user if job else None, *free)

    def _until_free(self, device: Device) -> Estimate:
        if (job := self._job_on(device)) is None:
            return Estimate(0)
        running_s = shares.held_s(job.claimed_at, self._time, job.held_until)
        return self._estimator.estimate(job, running_s)

    def _job_on(self, device: Device) -> _Unended | None:
        job = self._jobs.get(device.job_id) if device.job_id else None
        return None if job is None or job.lane else job


# The idle devices that could run waiting jobs.


def idle_devices_for(session: Session, job_ids: Collection[int]) -> list[list[str]]:
    """For each of these jobs or their children that still waits, the identities of the idle
    devices that could run it, those with more of its programs warm first."""
    jobs = [job for job in session.execute(_WAITING, {"ids": list(job_ids)}) if job.lane]
    if not jobs:
        return []
    idle = [
        (row, scheduling.lanes_served_by(row.name, row.device_class, row.runtimes, row.commands))
        for row in session.execute(_IDLE)
    ]
    survey, choices = cache(lambda: Survey(session, now(session))), []
    for job in jobs:
        members = survey().could_join(job) if job.width else ()
        warmth = {
            row.identity: len(set(job.programs).intersection(row.warm))
            for row, lanes in idle
            if job.lane in lanes or row.name in members
        }
        choices.append(sorted(warmth, key=warmth.__getitem__, reverse=True))
    return choices
