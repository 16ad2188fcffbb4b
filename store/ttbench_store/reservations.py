"""Lending a device to one person. The time counts from when its worker lets go of it."""

from datetime import datetime, timedelta

from sqlalchemy import or_, select

from ttbench.errors import Conflict, LimitReached
from ttbench.models.devices import MAX_RESERVATION_S, Device
from ttbench.models.users import User
from ttbench_store import audit, devices, shares, users
from ttbench_store.database import Session, now, serialise
from ttbench_store.tables.devices import DeviceRow

_RETRY_AFTER_S = 60


def reserve(session: Session, name: str, caller: User, seconds: float) -> Device:
    """Reserve the device, or give the caller's own reservation a new end."""
    serialise(session, "claims")
    row, time = devices.locked(session, name), now(session)
    if row.reserved_by is None:
        _require_lendable(session, row, caller, time)
    elif row.reserved_by != caller.name:
        raise Conflict(f"{row.name} is reserved by {row.reserved_by}")
    elif row.reserved_from and not caller.admin:
        held_s = (time - row.reserved_from).total_seconds()
        if held_s + seconds > MAX_RESERVATION_S:
            raise Conflict("with the time that it has lasted, the reservation would pass 24 hours")
    row.reserved_by, row.reserved_s = caller.name, seconds
    row.reserved_until = time + timedelta(seconds=seconds)
    audit.record(session, caller.name, "device.reserve", row.name, seconds=seconds)
    return devices.get(session, row.name)


def release(session: Session, name: str, caller: User) -> Device:
    row = devices.locked(session, name)
    if row.reserved_by is not None:
        users.require_owner(caller, row.reserved_by, f"release {row.name}")
        audit.record(session, caller.name, "device.release", row.name, owner=row.reserved_by)
        _end(session, row, now(session))
    return devices.get(session, row.name)


def hand_over(session: Session, name: str) -> None:
    """The worker has closed the device."""
    row, time = session.get_one(DeviceRow, name, with_for_update=True), now(session)
    if row.reserved_s is not None and row.reserved_from is None:
        row.reserved_from, row.reserved_until = time, time + timedelta(seconds=row.reserved_s)


def expire(session: Session, time: datetime) -> None:
    over = select(DeviceRow).where(
        DeviceRow.reserved_until <= time,
        or_(DeviceRow.reserved_from.is_not(None), DeviceRow.alive_until <= time),
    )
    for row in session.scalars(over.with_for_update(skip_locked=True)).all():
        _end(session, row, time)


def _require_lendable(session: Session, row: DeviceRow, caller: User, time: datetime) -> None:
    if row.alive_until <= time:
        raise Conflict(f"{row.name} is offline")
    if (row.drained or row.condition == "quarantined") and not caller.admin:
        raise Conflict(f"{row.name} is out of service, so only an admin may reserve it")
    if shares.of(session, [caller.name], time)[caller.name].at_limit:
        raise LimitReached(
            f"{caller.name} is at the limit of {caller.max_devices} devices at once",
            retry_after=_RETRY_AFTER_S,
            field="max_devices",
        )


def _end(session: Session, row: DeviceRow, time: datetime) -> None:
    if row.reserved_by and row.reserved_from and row.reserved_until:
        held = min(time, row.reserved_until) - row.reserved_from
        shares.charge(session, row.reserved_by, held.total_seconds(), time)
        if row.condition == "ready":
            row.condition, row.reason = "suspect", f"it was lent to {row.reserved_by}"
    row.reserved_by = row.reserved_s = row.reserved_from = row.reserved_until = None
