"""How much of the devices each user has had.

A hold of a device, by a job or a reservation, is stored with times of the database's clock, which
someone may set. Its worker also times it by a monotonic clock, and moves the stored times when the
two disagree. So a hold is as long as the time that really passed.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from time import monotonic
from typing import Literal

from sqlalchemy import bindparam, func, insert, null, select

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

_USERS = select(UserRow).where(UserRow.name.in_(bindparam("names", expanding=True)))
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
)


def of(session: Session, names: Collection[str], time: datetime) -> dict[str, Share]:
    shares = {
        row.name: Share(
            used_s=_used_s(row, time),
            weight=row.weight,
            max_devices=row.max_devices,
            admin=row.admin,
        )
        for row in session.scalars(_USERS, {"names": list(names)})
    }
    for user, width, since, *ends in session.execute(_HOLDS):
        if share := shares.get(user):
            share.devices += width or 1
            share.used_s += (width or 1) * held_s(since, time, *ends)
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
    session.connection().execute(_CHARGE, {**entry, **span, "held": device})
    lock = {"key_share": True}
    row = session.get_one(UserRow, user, with_for_update=lock, populate_existing=True)
    row.used_s = _used_s(row, time) + length.total_seconds()
    row.used_at = time


def held_s(since: datetime | None, time: datetime, *ends: datetime | None) -> float:
    """The length of a hold so far. Give its worker's lease among the `ends`: time beyond that
    may be a step of the clock that the worker has not seen yet."""
    return max((min([time, *filter(None, ends)]) - (since or time)).total_seconds(), 0)


def clock_step(since: datetime, monotonic_since: float, time: datetime) -> timedelta:
    """How far the clock was set forward since a hold began. Only its worker can tell."""
    step = time - since - timedelta(seconds=monotonic() - monotonic_since)
    return step if abs(step) >= _LEAST_STEP else timedelta()


def _used_s(row: UserRow, time: datetime) -> float:
    return decayed(row.used_s, (time - row.used_at).total_seconds())
