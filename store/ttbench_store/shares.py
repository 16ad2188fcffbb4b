"""How much of the devices each user has had."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import bindparam, select

from ttbench.scheduling.policy import Share, decayed
from ttbench_store import users
from ttbench_store.database import Session, now
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.users import UserRow

_USERS = select(UserRow).where(UserRow.name.in_(bindparam("names", expanding=True)))
_HOLDINGS = (
    select(JobRow.user, JobRow.claimed_at)
    .where(JobRow.state == "running", JobRow.role == "run")
    .union_all(
        select(DeviceRow.reserved_by, DeviceRow.reserved_from).where(
            DeviceRow.reserved_by.is_not(None)
        )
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
    for user, since in session.execute(_HOLDINGS):
        if share := shares.get(user):
            share.devices += 1
            share.used_s += max((time - (since or time)).total_seconds(), 0)
    return shares


def charge(session: Session, user: str, seconds: float, time: datetime | None = None) -> None:
    time = time or now(session)
    row = users.locked(session, user)
    row.used_s = _used_s(row, time) + max(seconds, 0)
    row.used_at = time


def _used_s(row: UserRow, time: datetime) -> float:
    return decayed(row.used_s, (time - row.used_at).total_seconds())
