"""What a worker says of itself and of its device."""

import itertools
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import select, update

from ttbench.errors import Conflict
from ttbench.hardware import DEFAULT_RUNTIME, Description
from ttbench.text import printable
from ttbench_store.database import Session, now, serialise
from ttbench_store.devices import meshes, reservations
from ttbench_store.devices import service as devices
from ttbench_store.jobs import gangs, lifecycle
from ttbench_store.notifications import events
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import shares

Condition = Literal["ready", "suspect", "busy", "quarantined"]


@dataclass(frozen=True)
class Registration:
    """Which worker serves a device, and how long its leases last."""

    device: str
    worker: str
    lease: timedelta


@dataclass(frozen=True)
class DeviceStatus:
    """The device's condition, and whether people have taken it out of service."""

    condition: str
    drained: bool
    reserved: bool
    handed_over: bool
    held_by: int | None  # a job that another device's worker leads


class Replaced(Conflict):
    """Another worker has registered this device, or it was removed."""


def register(
    session: Session,
    *,
    name: str,
    identity: str,
    spec: str,
    aliases: Sequence[str] = (),
    runtimes: Mapping[str, Description],
    lease_s: float,
    probe_reason: str | None = None,
    commands: bool = False,
    no_commands: str | None = None,
    pool: str | None = None,
) -> Registration:
    """Take the device's row over, and requeue the job that a predecessor left running.
    With a `probe_reason`, the device needs a probe first."""
    serialise(session, "claims")
    time = now(session)
    row = session.scalar(select(DeviceRow).where(DeviceRow.identity == identity))
    row = row or _vacant_row(session, name, time)
    requeue_orphans(session, row.name)
    registration = Registration(row.name, secrets.token_hex(8), timedelta(seconds=lease_s))
    row.identity, row.spec, row.aliases, row.worker = (
        identity,
        spec,
        list(aliases),
        registration.worker,
    )
    row.commands, row.no_commands = commands, no_commands and printable(no_commands)
    row.reserved_monotonic = None  # that was its predecessor's clock
    row.alive_until, row.is_open, row.warm = time + registration.lease, False, []
    if probe_reason:
        row.condition, row.reason = "suspect", probe_reason
    row.pool = pool
    session.add(row)
    _describe(session, row, runtimes)
    return registration


def known(session: Session, identity: str) -> tuple[dict[str, Description], DeviceStatus] | None:
    """What is stored of a device, for a worker that may not or cannot open it now."""
    row = session.scalar(select(DeviceRow).where(DeviceRow.identity == identity))
    if row is None:
        return None
    description = devices.get(session, row.name).description
    runtimes = {name: replace(description, software=each) for name, each in row.runtimes.items()}
    return runtimes, _status(session, row)


def describe(
    session: Session, registration: Registration, runtimes: Mapping[str, Description]
) -> None:
    serialise(session, "claims")
    _describe(session, own_row(session, registration), runtimes)


def heartbeat(
    session: Session, registration: Registration, *, is_open: bool, warm: Sequence[str]
) -> None:
    row, time = own_row(session, registration), now(session)
    reservations.keep_time(session, row, time)
    row.alive_until, row.is_open, row.warm = time + registration.lease, is_open, list(warm)


def status(session: Session, registration: Registration) -> DeviceStatus:
    return _status(session, own_row(session, registration))


def set_condition(
    session: Session,
    registration: Registration,
    condition: Condition,
    reason: str | None,
    *,
    is_held: bool = False,
) -> None:
    """`is_held` says that a process which is none of ttbench's has the chip open."""
    row = own_row(session, registration)
    if row.borrower and row.borrower_paid_at:
        time = now(session)
        if is_held:
            seconds = shares.held_s(row.borrower_paid_at, time)
            shares.charge(
                session, row.borrower, row.name, seconds, purpose="reservation", time=time
            )
            reason = f"{reason}, since the lease of {row.borrower}, who is charged for it"
        row.borrower_paid_at = time
        if condition in ("ready", "quarantined"):
            row.borrower = None
    is_new = row.condition != condition
    row.condition, row.reason = condition, reason and printable(reason)
    if is_new and condition == "quarantined":
        events.device_quarantined(session, row)


def leave(session: Session, registration: Registration) -> None:
    session.execute(
        update(DeviceRow)
        .where(DeviceRow.name == registration.device, DeviceRow.worker == registration.worker)
        .values(alive_until=now(session), is_open=False, warm=[])
    )


def own_row(session: Session, registration: Registration) -> DeviceRow:
    return require_own(session.get(DeviceRow, registration.device), registration)


def require_own(row: DeviceRow | None, registration: Registration) -> DeviceRow:
    if row is None or row.worker != registration.worker:
        raise Replaced(f"{registration.device} was removed, or another worker now serves it")
    return row


def requeue_orphans(session: Session, device: str) -> None:
    """For a worker that holds no job: any that runs on its device has lost its worker."""
    running = select(JobRow).where(JobRow.state == "running", JobRow.device == device)
    for job in session.scalars(running.with_for_update(key_share=True)).all():
        lifecycle.lose_lease(session, job, now(session))


def _describe(session: Session, row: DeviceRow, runtimes: Mapping[str, Description]) -> None:
    description = runtimes[DEFAULT_RUNTIME]
    row.device_class, row.description = description.device_class, asdict(description)
    row.runtimes = {name: each.software for name, each in runtimes.items()}
    if row.pool:
        meshes.refresh(session, row.host, devices.all_devices(session))


def _status(session: Session, row: DeviceRow) -> DeviceStatus:
    held_by = gangs.holder_of(session, row.name) if row.pool else None
    lent = bool(row.reserved_by), bool(row.reserved_from)
    return DeviceStatus(row.condition, row.drained, *lent, held_by)


def _vacant_row(session: Session, name: str, time: datetime) -> DeviceRow:
    """The row for a worker whose identity is new, as it is once its data folder has been moved or
    restored. If the worker of another folder on the host serves `cpu`, this one gets `cpu~2`."""
    free, numbers = name, itertools.count(2)
    while (row := session.get(DeviceRow, free)) and row.alive_until > time:
        free = f"{name}~{next(numbers)}"
    host = name.partition("/")[0]
    return row or DeviceRow(
        name=free, host=host, registered_at=time, condition="ready", drained=False
    )
