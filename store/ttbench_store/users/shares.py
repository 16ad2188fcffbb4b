"""How much of the devices each user has had.

A hold of a device, by a job or a reservation, is stored with times of the database's clock, which
someone may set. Its worker also times it by a monotonic clock, and moves the stored times when the
two disagree. So a hold is as long as the time that really passed.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from time import monotonic
from typing import Any, Literal

from sqlalchemy import bindparam, func, insert, null, select, update

from ttbench.scheduling import Share, decayed
from ttbench_store.database import Session, now
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.usage import ChargeRow
from ttbench_store.tables.users import UserRow

Purpose = Literal["job", "reservation", "probe"]

CHIPS = (
    DeviceRow.description["mesh", 0].as_integer() * DeviceRow.description["mesh", 1].as_integer()
)

_LEAST_STEP = timedelta(seconds=1)  # less is the delay between reading the two clocks

_USE = UserRow.used_s, UserRow.used_at
_LOCKED_USE = select(*_USE).where(UserRow.name == bindparam("user")).with_for_update(key_share=True)
_NEW_USE = update(UserRow).where(UserRow.name == bindparam("user"))
_HELD_CHIPS = select(CHIPS).where(DeviceRow.name == bindparam("held")).scalar_subquery()
_CHARGE = insert(ChargeRow).values(chips=func.coalesce(_HELD_CHIPS, 1)).inline()
_HOLDS = (
    select(
        JobRow.user,
        JobRow.width,
        JobRow.claimed_at,
        JobRow.held_until,
        JobRow.held_until.label("alive"),
    )
    .where(JobRow.state == "running", JobRow.role == "run")
    .union_all(
        select(
            DeviceRow.reserved_by,
            null(),
            DeviceRow.reserved_from,
            DeviceRow.reserved_until,
            DeviceRow.alive_until,
        ).where(DeviceRow.reserved_by.is_not(None))
    )
    .subquery()
)
_STANDING = (
    select(UserRow.name, *_USE, UserRow.weight, UserRow.max_devices, UserRow.admin, _HOLDS)
    .outerjoin(_HOLDS, _HOLDS.c.user == UserRow.name)
    .where(UserRow.name.in_(bindparam("names", expanding=True)))
)


def of(session: Session, names: Collection[str], time: datetime) -> dict[str, Share]:
    shares: dict[str, Share] = {}
    for row in session.execute(_STANDING, {"names": list(names)}):
        if (share := shares.get(row.name)) is None:
            limits = {"weight": row.weight, "max_devices": row.max_devices, "admin": row.admin}
            share = shares[row.name] = Share(used_s=_used_s(row, time), **limits)
        if row.user:  # a row for each of their holds
            share.devices += row.width or 1
            share.used_s += (row.width or 1) * held_s(
                row.claimed_at, time, row.held_until, row.alive
            )
    return shares


def charge(
    session: Session,
    user: str,
    device: str,
    seconds: float,
    *,
    purpose: Purpose = "job",
    job_id: int | None = None,
    since: datetime | None = None,
    time: datetime | None = None,
) -> None:
    """Add a hold of one device to the user's share and to the ledger. Without `since`, it ends
    at `time`, which is now."""
    time, length = time or now(session), timedelta(seconds=max(seconds, 0))
    since = since or time - length
    entry = {"user": user, "device": device, "purpose": purpose, "job_id": job_id}
    span = {"started_at": since, "ended_at": since + length}
    run = session.connection().execute
    run(_CHARGE, {**entry, **span, "held": device})
    used_s = _used_s(run(_LOCKED_USE, {"user": user}).one(), time) + length.total_seconds()
    run(_NEW_USE, {"user": user, "used_s": used_s, "used_at": time})


def held_s(since: datetime | None, time: datetime, *ends: datetime | None) -> float:
    """The length of a hold so far. Give its worker's lease among the `ends`: time beyond that
    may be a step of the clock that the worker has not seen yet."""
    return max((min([time, *filter(None, ends)]) - (since or time)).total_seconds(), 0)


def clock_step(since: datetime, monotonic_since: float, time: datetime) -> timedelta:
    """How far the clock was set forward since a hold began. Only its worker can tell."""
    step = time - since - timedelta(seconds=monotonic() - monotonic_since)
    return step if abs(step) >= _LEAST_STEP else timedelta()


def _used_s(row: Any, time: datetime) -> float:
    return decayed(row.used_s, (time - row.used_at).total_seconds())
