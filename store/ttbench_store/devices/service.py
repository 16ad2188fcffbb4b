"""Listing devices, and what admins do to them."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import case, select

from ttbench import scheduling
from ttbench.errors import Conflict, InvalidInput, NotFound
from ttbench.models.devices import Device, DeviceState, Reservation
from ttbench.submission.devices import is_called
from ttbench_store.database import CLOCK, Session, full_disk, now, serialise
from ttbench_store.devices import meshes
from ttbench_store.jobs import gangs, lifecycle
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import audit

_ALL = select(DeviceRow, CLOCK).order_by(DeviceRow.registered_at.desc(), DeviceRow.name)
_HOLDS = select(JobRow.id, JobRow.state, JobRow.device, JobRow.members)
_HELD_OR_KEPT = _HOLDS.where(JobRow.state == "running").union_all(
    _HOLDS.where(gangs.UNENDED, JobRow.state == "queued", JobRow.members.is_not(None))
)


def all_devices(session: Session) -> list[Device]:
    jobs = {
        (name, job.state): job.id
        for job in session.execute(_HELD_OR_KEPT)
        for name in job.members or [job.device]
    }
    found = [
        _device(row, time, jobs.get((row.name, "running")), jobs.get((row.name, "queued")))
        for row, time in session.execute(_ALL)
    ]
    # No worker takes a job while the database has no room, and none could store that as its reason.
    if reason := full_disk(session):
        for device in found:
            if device.takes_work:
                device.state, device.reason = "busy", reason
            device.reason = device.reason or reason
    return found


def get(session: Session, name: str) -> Device:
    """The device of that name, or the only one with that SPEC."""
    found = [device for device in all_devices(session) if is_called(device, name)]
    if not found:
        raise NotFound(f"there is no device {name!r}: `ttbench devices` lists them")
    if len(found) > 1:
        names = ", ".join(device.name for device in found)
        raise InvalidInput(f"{name!r} could be {names}: give the full name", field="name")
    return found[0]


def locked(session: Session, name: str) -> DeviceRow:
    full_name = get(session, name).name
    return session.get_one(DeviceRow, full_name, with_for_update=True, populate_existing=True)


def drain(session: Session, name: str, actor: str) -> Device:
    row = locked(session, name)
    row.drained = True
    audit.record(session, actor, "device.drain", row.name)
    return get(session, row.name)


def resume(session: Session, name: str, actor: str) -> Device:
    """End a drain. A quarantine ends only if the probe that follows passes."""
    row = locked(session, name)
    _resume(row, actor)
    audit.record(session, actor, "device.resume", row.name)
    return get(session, row.name)


def drain_host(session: Session, host: str, actor: str) -> list[Device]:
    rows = _locked_on(session, host)
    for row in rows:
        row.drained = True
    audit.record(session, actor, "host.drain", host, devices=[row.name for row in rows])
    return [device for device in all_devices(session) if device.host == host]


def resume_host(session: Session, host: str, actor: str) -> list[Device]:
    rows = _locked_on(session, host)
    for row in rows:
        _resume(row, actor)
    audit.record(session, actor, "host.resume", host, devices=[row.name for row in rows])
    return [device for device in all_devices(session) if device.host == host]


def remove(session: Session, name: str, actor: str) -> None:
    """Forget a device. Its results stay, and jobs sent to it or its meshes by name fail."""
    serialise(session, "claims")
    row, time = locked(session, name), now(session)
    if row.alive_until > time:
        raise Conflict(f"the worker of {row.name} is alive: stop it first")
    if row.reserved_by:
        raise Conflict(f"{row.name} is reserved by {row.reserved_by}: release it first")
    # A mesh and one worker's device of the same chips have one name, and either may go alone.
    joined = meshes.names_with(session, row.name)
    is_sent_there = case(
        (JobRow.width > 1, JobRow.pinned_device.in_([row.name, *joined] if joined else [])),
        else_=JobRow.pinned_device == row.name,
    )
    stranded = select(JobRow).where(is_sent_there, JobRow.state.in_(["queued", "running"]))
    for job in session.scalars(stranded.with_for_update(key_share=True)).all():
        lifecycle.end(session, job, time, "failed", f"{row.name} was removed")
    audit.record(session, actor, "device.remove", row.name)
    session.delete(row)
    meshes.refresh(
        session, row.host, (each for each in all_devices(session) if each.name != row.name)
    )


def lanes_of(row: DeviceRow) -> list[str]:
    return scheduling.lanes_served_by(row.name, row.device_class, row.runtimes, row.commands)


def _locked_on(session: Session, host: str) -> Sequence[DeviceRow]:
    serialise(session, "claims")
    query = select(DeviceRow).where(DeviceRow.host == host).order_by(DeviceRow.name)
    if not (rows := session.scalars(query.with_for_update()).all()):
        raise NotFound(f"no device is on {host!r}: a host is what its devices' names start with")
    return rows


def _resume(row: DeviceRow, actor: str) -> None:
    row.drained = False
    if row.condition == "quarantined":
        row.condition, row.reason = "suspect", f"{actor} asked for a probe"


def _state(row: DeviceRow, time: datetime, job_id: int | None) -> DeviceState:
    states: list[tuple[bool, DeviceState]] = [
        (row.alive_until <= time, "offline"),
        (row.reserved_by is not None, "reserved"),
        (row.condition == "quarantined", "quarantined"),
        (row.drained, "drained"),
        (row.condition == "busy", "busy"),
        (job_id is not None, "running"),
        (row.condition == "suspect", "probing"),
    ]
    return next((state for holds, state in states if holds), "idle")


def _device(row: DeviceRow, time: datetime, job_id: int | None, kept_for: int | None) -> Device:
    reservation = row.reserved_until and Reservation.model_validate(
        {"user": row.reserved_by, "since": row.reserved_from, "until": row.reserved_until}
    )
    stored = (
        "name host spec aliases device_class reason is_open runtimes commands no_commands "
        "description pool registered_at drained"
    )
    return Device.model_validate(
        {key: getattr(row, key) for key in stored.split()}
        | {key: row.description[key] for key in ("backend", "arch", "card", "fidelity")}
        | {"state": _state(row, time, job_id), "job_id": job_id, "reservation": reservation}
        | {"kept_for": kept_for}
    )
