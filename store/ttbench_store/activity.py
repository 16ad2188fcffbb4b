"""The service's state in a few counts. Their cost follows the queue and the last minutes' work,
and not the length of the history."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, extract, func, select

from ttbench.history.lines import is_own_code
from ttbench.models.devices import Device
from ttbench_store import results
from ttbench_store.database import Session, is_sqlite, now
from ttbench_store.devices import service as devices
from ttbench_store.results.rows import read_documents
from ttbench_store.tables.devices import MeshRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import ResultRow

_DAY_S = 86_400
_MESHES = select(MeshRow.device_class, MeshRow.devices)


@dataclass(frozen=True)
class Backlog:
    jobs: int = 0
    oldest_wait_s: float = 0
    mesh_jobs: int = 0  # those that need several devices


class Joined(NamedTuple):
    """Devices that one job can take together."""

    device_class: str
    devices: list[str]


@dataclass(frozen=True)
class Activity:
    devices: list[Device]
    meshes: list[Joined]
    slow_devices: set[str]
    backlogs: dict[str, Backlog]  # by device class
    # The rest is of the recent past.
    mean_waits_s: dict[str, float]  # by device class
    jobs: Counter[tuple[str, str]]  # those that held a device, by its class and their state now
    retried_jobs: Counter[str]  # by device class
    cases: Counter[tuple[str, bool]]  # by device, and whether verified
    user_cases: Counter[tuple[str, bool]]  # the same, of those that ran a user's own code
    cache_uses: Counter[tuple[str, str | None]]  # by device and cache state


def read(session: Session, recent: timedelta) -> Activity:
    time = now(session)
    since = time - recent
    activity = Activity(
        devices=devices.all_devices(session),
        meshes=[Joined(*row) for row in session.execute(_MESHES)],
        slow_devices=set(results.recent_slow_devices(session)),
        backlogs=_backlogs(session, time),
        mean_waits_s=_mean_waits_s(session, since),
        jobs=Counter(),
        retried_jobs=Counter(),
        cases=Counter(),
        user_cases=Counter(),
        cache_uses=Counter(),
    )
    _count_jobs(session, since, activity)
    _count_cases(session, since, activity)
    return activity


def _backlogs(session: Session, time: datetime) -> dict[str, Backlog]:
    waiting = (
        select(JobRow.device_class, func.count(), func.min(JobRow.queued_at))
        .add_columns(func.count().filter(JobRow.width > 1))
        .where(JobRow.state == "queued", JobRow.role == "run")
        .group_by(JobRow.device_class)
    )
    return {
        device_class: Backlog(count, max((time - oldest).total_seconds(), 0), mesh_jobs)
        for device_class, count, oldest, mesh_jobs in session.execute(waiting)
    }


def _held_since(since: datetime) -> ColumnElement[bool]:
    """Whatever started or ended on a device since then meets this, and it has an index."""
    return (JobRow.held_until >= since) & (JobRow.role == "run")


def _mean_waits_s(session: Session, since: datetime) -> dict[str, float]:
    wait_s: ColumnElement[float] | ColumnElement[int]
    if is_sqlite(session):
        wait_s = (func.julianday(JobRow.started_at) - func.julianday(JobRow.submitted_at)) * _DAY_S
    else:
        wait_s = extract("epoch", JobRow.started_at - JobRow.submitted_at)
    started = (
        select(JobRow.device_class, func.avg(case((wait_s > 0, wait_s), else_=0)))
        .where(_held_since(since), JobRow.started_at >= since)
        .group_by(JobRow.device_class)
    )
    return {device_class: float(mean) for device_class, mean in session.execute(started)}


def _count_jobs(session: Session, since: datetime, activity: Activity) -> None:
    keys = (JobRow.device_class, JobRow.state, JobRow.attempts)
    held = select(*keys, func.count()).where(_held_since(since)).group_by(*keys)
    for device_class, state, attempts, count in session.execute(held):
        activity.jobs[device_class, state] += count
        activity.retried_jobs[device_class] += count if attempts > 1 else 0


def _count_cases(session: Session, since: datetime, activity: Activity) -> None:
    # With `device` first, SQLite would walk that column's whole index to save itself a sort.
    keys = (ResultRow.verified, ResultRow.cache, ResultRow.device, ResultRow.platform)
    recorded = (
        select(*keys, func.count())
        .where(ResultRow.created_at >= since, ~ResultRow.imported)
        .group_by(*keys)
    )
    rows = session.execute(recorded).all()
    platforms = read_documents(session, (row.platform for row in rows))
    for verified, cache, device, platform, count in rows:
        # A failure of a user's own code says nothing of the device, so it must raise no alert.
        own_code = is_own_code(platforms[platform]["software"])
        (activity.user_cases if own_code else activity.cases)[device, verified] += count
        activity.cache_uses[device, cache] += count
