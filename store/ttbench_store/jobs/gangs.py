"""Reading what `ttbench.backfill` needs to know of jobs that take their devices together.

A gang's `members` are the devices that are kept for it while it waits, and that it holds while it
runs. They are set only under the lock on claims, so no device is held twice.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import Exists, SQLColumnExpression, bindparam, exists, func, or_, select

from ttbench.backfill import Bid, Board, Members
from ttbench.models.devices import Device
from ttbench.scheduling import Candidate, lanes_served_by
from ttbench.topology.meshes import mesh_name
from ttbench_store.database import Session, is_sqlite
from ttbench_store.tables.devices import DeviceRow, MeshRow, takes_work
from ttbench_store.tables.jobs import JobRow

UNENDED = JobRow.width.is_not(None) & JobRow.finished_at.is_(None)

_PLACE = func.row_number().over(
    partition_by=(JobRow.lane, JobRow.user), order_by=(JobRow.rank, JobRow.id)
)
_IN_LINE = (
    select(JobRow.id, JobRow.members, _PLACE.label("place"))
    .where(UNENDED, JobRow.state == "queued")
    .subquery()
)
# Each user's first waiting gang in each lane, and any other that has devices kept.
FIRSTS = select(_IN_LINE.c.id).where(or_(_IN_LINE.c.place == 1, _IN_LINE.c.members.is_not(None)))
_HOLDS = select(JobRow.id, JobRow.device, JobRow.members).where(UNENDED, JobRow.state == "running")
_SERVING = select(
    *DeviceRow.__table__.c["name", "host", "device_class", "runtimes", "commands", "condition"]
).where(takes_work(bindparam("now")))
_OF_A_LIMIT = "limit_s", "timeout_s", "cases_total", "cases_done", "uploader"
_RUNNING = select(*JobRow.__table__.c[("device", "members", "claimed_at", *_OF_A_LIMIT)]).where(
    JobRow.state == "running"
)
_TIED_TO = func.coalesce(JobRow.pinned_device, JobRow.resumes_on)
_TIED = (
    select(func.min(JobRow.id), JobRow.user, -func.min(JobRow.rank), _TIED_TO)
    .where(JobRow.lane.in_(bindparam("lanes", expanding=True)), JobRow.queued_at <= bindparam("by"))
    .group_by(JobRow.user, _TIED_TO)
)


def holder_of(session: Session, device: str) -> int | None:
    """The gang that holds the device under another's worker."""
    held = session.execute(_HOLDS)
    return next((job.id for job in held if device in job.members and device != job.device), None)


def has_member(session: Session, device: SQLColumnExpression[str] | str) -> Exists:
    """Whether the job holds, held or is waiting for that device as one of its members."""
    each = func.json_each if is_sqlite(session) else func.json_array_elements_text
    members = each(JobRow.members).table_valued("value")
    return exists().where(members.c.value == device).correlate(JobRow, DeviceRow)


def limit_s(job: Any, *, whole: bool = False) -> float:
    """The longest that the rest of the job can run. A build may take as long as a case."""
    cases = job.cases_total - (0 if whole else job.cases_done)
    return float(job.limit_s or job.timeout_s * (cases + (job.uploader is not None)))


def candidate(job: JobRow) -> Candidate:
    return Candidate(job.id, job.user, job.priority)


def kept_for(jobs: Iterable[JobRow]) -> dict[int, Members]:
    return {job.id: tuple(job.members) for job in jobs if job.members}


class Survey:
    """The devices that take work, at one moment."""

    def __init__(self, session: Session, time: datetime) -> None:
        self._session, self._time = session, time
        # In this order, a device whose gang ends meanwhile is seen as held or as needing a probe.
        self._running = session.execute(_RUNNING).all()
        self._serving = {row.name: row for row in session.execute(_SERVING, {"now": time})}
        self._of_class = cache(self._read_meshes)

    def is_serving(self, device: str) -> bool:
        return device in self._serving

    def meshes(self, gang: Any) -> list[Members]:
        """Those in service that could run it. One that has begun stays where it was, if it can."""
        able = {
            name
            for name, device in self._serving.items()
            if gang.host in (None, device.host) and gang.runtime in device.runtimes
            if device.commands or gang.uploader is None
        }
        found = [
            mesh
            for mesh in self._of_class(gang.device_class, gang.width)
            if able.issuperset(mesh)
            if not gang.pinned_device or gang.pinned_device in (*mesh, mesh_name(mesh))
        ]
        if gang.resumes_on is None:
            return found
        return [mesh for mesh in found if mesh_name(mesh) == gang.resumes_on] or found

    def could_join(self, gang: Any) -> set[str]:
        """The devices that are in any of its meshes."""
        return set().union(*self.meshes(gang))

    def bids(self, waiting: Iterable[JobRow], devices: Collection[str]) -> list[Bid]:
        """Of the gangs that could take one of these devices, and of the jobs that are tied to
        another device that they could take."""
        found, others = [], set[str]()
        for gang in (job for job in waiting if job.width):
            meshes = self.meshes(gang)
            members = set[str]().union(*meshes)
            if not members.union(gang.members or []).isdisjoint(devices):
                found.append(Bid(candidate(gang), limit_s(gang), meshes))
                others |= members
        return found + self.tied_to(others.difference(devices), self._time)

    def tied_to(self, devices: Iterable[str], queued_by: datetime) -> list[Bid]:
        """Each user's best claim on each of these devices alone."""
        rows = (self._serving[name] for name in devices if name in self._serving)
        lanes = [
            lane
            for row in rows
            for lane in lanes_served_by(row.name, None, row.runtimes, row.commands)
        ]
        if not lanes:
            return []
        tied = self._session.execute(_TIED, {"lanes": lanes, "by": queued_by})
        return [Bid(Candidate(*row[:3]), 0, only_on=row[3]) for row in tied]

    def board(self, waiting: Iterable[JobRow], without: Collection[str] = ()) -> Board:
        """As it would be if the devices named by `without` were idle."""
        busy = {name: 0.0 for name, row in self._serving.items() if row.condition != "ready"}
        for job in self._running:
            # The first bound only ever comes nearer, so jobs in a gap cannot keep it open.
            due_s = limit_s(job, whole=True) - (self._time - job.claimed_at).total_seconds()
            busy |= dict.fromkeys(job.members or [job.device], max(min(due_s, limit_s(job)), 0))
        return Board(
            {name: s for name, s in busy.items() if name not in without}, kept_for(waiting)
        )

    def why_waiting(self, gang: Any, fleet: Iterable[Device]) -> str:
        needs = "a device" if gang.width == 1 else f"{gang.width} linked devices"
        needs += f" on {gang.host}" if gang.host else ""
        if not self.meshes(gang):
            return f"it needs {needs}, and too few are in service"
        if not gang.members:
            return f"it waits its turn for {needs}"
        ahead = sorted({each.job_id for each in fleet if each.job_id and each.name in gang.members})
        after = f", after job{'s' * (len(ahead) > 1)} {', '.join(map(str, ahead))}" * bool(ahead)
        return f"it is next on {', '.join(gang.members)}{after}"

    def _read_meshes(self, device_class: str, width: int) -> list[Members]:
        if width == 1:
            return [
                (row.name,) for row in self._serving.values() if row.device_class == device_class
            ]
        query = select(MeshRow.devices).where(MeshRow.device_class == device_class)
        return [tuple(devices) for devices in self._session.scalars(query.order_by(MeshRow.id))]
