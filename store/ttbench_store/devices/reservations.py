"""Lending a device to one person. The time counts from when its worker lets go of it.

A user's reservations of a device make up a *turn*, whose length is limited. While others wait for
the device, a new reservation continues the turn, unless the user has stayed away for as long as
the turn lasted.
"""

import math
from datetime import datetime, timedelta
from time import monotonic

from sqlalchemy import or_, select

from ttbench.errors import Conflict, LimitReached
from ttbench.models.devices import MAX_RESERVATION_S, Device
from ttbench.models.users import User
from ttbench_store.database import Session, now, serialise
from ttbench_store.devices import service as devices
from ttbench_store.jobs import gangs
from ttbench_store.tables.devices import DeviceRow, TurnRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import audit, shares
from ttbench_store.users import service as users

_RETRY_AFTER_S = 60
_SHORTEST_S = 1


def reserve(
    session: Session, name: str, caller: User, seconds: float, limit_s: float = MAX_RESERVATION_S
) -> Device:
    """Reserve the device, or give the caller's own reservation a new end. Only an admin's turn
    may pass `limit_s`: anyone else's reservation is lowered to fit, with a warning."""
    serialise(session, "claims")
    users.require_enabled(session, caller.name)
    row, time = devices.locked(session, name), now(session)
    if row.reserved_by is None:
        _require_lendable(session, row, caller, time)
        left_s = _begin_or_continue_turn(session, row, caller, time, limit_s)
    elif row.reserved_by == caller.name:
        turn = session.get(TurnRow, (row.name, caller.name))
        left_s = limit_s - (turn.held_s if turn else 0) - _held_s(row, time)
    else:
        raise Conflict(f"{row.name} is reserved by {row.reserved_by}")
    granted_s = seconds if caller.admin else min(seconds, max(left_s, _promised_s(row, time)))
    row.reserved_by, row.reserved_s = caller.name, granted_s
    row.reserved_until = time + timedelta(seconds=granted_s)
    audit.record(session, caller.name, "device.reserve", row.name, seconds=granted_s)
    device = devices.get(session, row.name)
    if granted_s < seconds:
        device.warnings.append(
            f"the reservation is lowered to {granted_s:,.0f} s: "
            f"a user may keep a device for {limit_s:,.0f} s in a row"
        )
    return device


def release(session: Session, name: str, caller: User) -> Device:
    row = devices.locked(session, name)
    if row.reserved_by is not None:
        users.require_owner(caller, row.reserved_by, f"release {row.name}")
        audit.record(session, caller.name, "device.release", row.name, owner=row.reserved_by)
        end(session, row, now(session))
    return devices.get(session, row.name)


def hand_over(session: Session, name: str) -> None:
    """The worker has closed the device."""
    row, time = session.get_one(DeviceRow, name, with_for_update=True), now(session)
    if row.reserved_s is not None and row.reserved_from is None:
        row.reserved_from, row.reserved_until = time, time + timedelta(seconds=row.reserved_s)
        row.reserved_monotonic, row.borrower = monotonic(), None


def keep_time(session: Session, row: DeviceRow, time: datetime) -> None:
    """For the device's worker: move its reservation by any step of the clock."""
    if row.reserved_from is None:
        return
    session.refresh(row, with_for_update=True)  # it may be ending just now
    if row.reserved_from is None or row.reserved_until is None:
        return
    if row.reserved_monotonic is None:  # an earlier worker handed it over
        row.reserved_monotonic = monotonic() - (time - row.reserved_from).total_seconds()
    elif step := shares.clock_step(row.reserved_from, row.reserved_monotonic, time):
        row.reserved_from, row.reserved_until = row.reserved_from + step, row.reserved_until + step


def expire(session: Session, time: datetime) -> None:
    over = select(DeviceRow).where(
        DeviceRow.reserved_until <= time,
        or_(DeviceRow.reserved_from.is_not(None), DeviceRow.alive_until <= time),
    )
    for row in session.scalars(over.with_for_update(skip_locked=True)).all():
        end(session, row, time)


def end(session: Session, row: DeviceRow, time: datetime) -> None:
    """Charge for the reservation, and free the device. The caller holds the lock on its row."""
    if row.reserved_by and row.reserved_from:
        held_s = _held_s(row, time)
        shares.charge(
            session,
            row.reserved_by,
            row.name,
            held_s,
            purpose="reservation",
            since=row.reserved_from,
            time=time,
        )
        if turn := session.get(TurnRow, (row.name, row.reserved_by)):
            turn.held_s, turn.ended_at = turn.held_s + held_s, time
        if row.condition == "ready":
            row.condition, row.reason = "suspect", f"it was lent to {row.reserved_by}"
    row.reserved_by = row.reserved_s = row.reserved_from = row.reserved_until = None
    row.reserved_monotonic = None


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


def _begin_or_continue_turn(
    session: Session, row: DeviceRow, caller: User, time: datetime, limit_s: float
) -> float:
    """The seconds that are left of the caller's turn."""
    turn = session.get(TurnRow, (row.name, caller.name))
    away_s = abs((time - turn.ended_at).total_seconds()) if turn else math.inf
    if not turn or away_s >= turn.held_s or caller.admin or not _others_wait(session, row, caller):
        session.merge(TurnRow(device=row.name, user=caller.name, held_s=0, ended_at=time))
        return limit_s
    if limit_s - turn.held_s < _SHORTEST_S:
        wait_s = math.ceil(turn.held_s - away_s)
        raise LimitReached(
            f"{caller.name} has had {row.name} for {turn.held_s:,.0f} s, and others wait for it: "
            f"try again when their jobs are done, or in {wait_s:,} s",
            retry_after=wait_s,
            field="max_reservation_s",
        )
    return limit_s - turn.held_s


def _others_wait(session: Session, row: DeviceRow, caller: User) -> bool:
    """A job that runs there counts too, since a reservation would send it back to the queue."""
    waiting = JobRow.lane.in_(devices.lanes_of(row))
    running = (JobRow.state == "running") & (JobRow.device == row.name)
    theirs = select(JobRow.id).where(JobRow.user != caller.name).limit(1)
    if any(session.scalar(theirs.where(which)) for which in (waiting, running)):
        return True
    survey = gangs.Survey(session, now(session))
    together = select(JobRow).where(gangs.UNENDED, JobRow.user != caller.name)
    running_or_first = together.where((JobRow.state == "running") | JobRow.id.in_(gangs.FIRSTS))
    return any(
        row.name in ((gang.members or []) if gang.state == "running" else survey.could_join(gang))
        for gang in session.scalars(running_or_first).all()
    )


def _held_s(row: DeviceRow, time: datetime) -> float:
    return shares.held_s(row.reserved_from, time, row.reserved_until, row.alive_until)


def _promised_s(row: DeviceRow, time: datetime) -> float:
    """What is left of the present reservation, which a request for more never cuts short."""
    if row.reserved_from is None or row.reserved_until is None:
        return row.reserved_s or 0
    return (row.reserved_until - row.reserved_from).total_seconds() - _held_s(row, time)
