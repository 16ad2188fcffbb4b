"""Submitting a schedule's job when it is due, or when someone asks."""

import logging
from datetime import datetime

from sqlalchemy import select

from ttbench.cron import next_time
from ttbench.errors import InvalidInput, TTBenchError, Unavailable
from ttbench.models.common import format_time
from ttbench.models.jobs import Job
from ttbench.submission.planning import Plan
from ttbench.text import printable
from ttbench_store.database import Database, Session, now
from ttbench_store.devices import service as devices
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs.service import Idempotency
from ttbench_store.schedules import service as schedules
from ttbench_store.schedules.service import Limits, Named
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.schedules import FiringRow, ScheduleRow

log = logging.getLogger(__name__)

_AT_ONCE = 100
_FAULT = "the service failed to submit it, and the API's log says why"


def due(session: Session) -> list[int]:
    query = select(ScheduleRow.id).where(ScheduleRow.next_at <= now(session))
    return list(session.scalars(query.order_by(ScheduleRow.next_at).limit(_AT_ONCE)))


def fire_due(database: Database, max_timeout_s: float, quota: int) -> list[int]:
    """Returns the jobs that were queued. Any number of processes may do this at once."""
    with database.read() as session:
        waiting = due(session)
    fired = (_fire(database, schedule_id, max_timeout_s, quota) for schedule_id in waiting)
    return [job_id for job_id in fired if job_id]


def run_now(database: Database, named: Named, limits: Limits) -> Job:
    with database.read() as session:
        row = schedules.owned(session, named, "run")
        side, plan = row.side, _plan(session, row, limits.max_timeout_s)
    with database.write() as session:
        row = schedules.locked(session, Named(named.caller, row.name, row.user), "run")
        job = jobs.submit(session, row.user, plan, quota=limits.quota)
        firing = {"side": side, "outcome": "submitted", "job_id": job.id}
        session.add(FiringRow(schedule_id=row.id, at=now(session), **firing))
        return job


def _fire(database: Database, schedule_id: int, max_timeout_s: float, quota: int) -> int | None:
    """Planning can be slow, so it is done before the schedule is locked."""
    with database.read() as session:
        seen = session.get(ScheduleRow, schedule_id)
        if seen is None or seen.next_at is None or seen.next_at > now(session):
            return None
    try:
        with database.read() as session:
            plan = _plan(session, seen, max_timeout_s)
        with database.write() as session:
            return _submit(session, seen, plan, quota)
    except Unavailable:
        raise
    except TTBenchError as refusal:
        reason = printable(str(refusal))
    except Exception:  # it is recorded too, or this schedule would hold up all the others
        log.exception("could not fire the schedule %s of %s", seen.name, seen.user)
        reason = _FAULT
    with database.write() as session:
        if row := _still_due(session, seen):
            _record(session, row, "refused", reason=reason)
    return None


def _plan(session: Session, row: ScheduleRow, max_timeout_s: float) -> Plan:
    job = schedules.job_of(session, schedules.current_side(session, row))
    return schedules.plan(row.name, job, devices.all_devices(session), max_timeout_s)


def _submit(session: Session, seen: ScheduleRow, plan: Plan, quota: int) -> int | None:
    if (row := _still_due(session, seen)) is None or row.next_at is None:
        return None
    if waiting := _waiting_job(session, row):
        _record(session, row, "skipped", reason=f"job {waiting} is still waiting")
        return None
    key = f"schedule {row.id} at {format_time(row.next_at)}"
    job = jobs.submit(session, row.user, plan, Idempotency(key, key), quota=quota)
    _record(session, row, "submitted", job_id=job.id)
    return job.id


def _still_due(session: Session, seen: ScheduleRow) -> ScheduleRow | None:
    """Lock it, unless another API has fired it, or its owner has changed it, since it was read."""
    row = schedules.lock_row(session, seen.id)
    return row if row and (row.next_at, row.side) == (seen.next_at, seen.side) else None


def _waiting_job(session: Session, row: ScheduleRow) -> int | None:
    """The last firing's, if it is queued for any of its chips."""
    fired = select(FiringRow.job_id).where(
        FiringRow.schedule_id == row.id, FiringRow.job_id.is_not(None)
    )
    last = session.scalar(fired.order_by(FiringRow.at.desc(), FiringRow.id.desc()).limit(1))
    if last is None:
        return None
    family = (JobRow.id == last) | (JobRow.parent_id == last)
    queued = select(JobRow.id).where(family, JobRow.role == "run", JobRow.state == "queued")
    return last if session.scalar(queued.limit(1)) else None


def _record(
    session: Session,
    row: ScheduleRow,
    outcome: str,
    *,
    reason: str | None = None,
    job_id: int | None = None,
) -> None:
    """The next time is counted from now, so all the firings that were missed make one."""
    time = now(session)
    firing = FiringRow(schedule_id=row.id, side=row.side, at=time, due_at=row.next_at)
    firing.outcome, firing.reason, firing.job_id = outcome, reason, job_id
    session.add(firing)
    row.next_at = _next(row, max(time, row.next_at or time))
    schedules.forget_old(session, row, time)


def _next(row: ScheduleRow, after: datetime) -> datetime | None:
    try:
        return next_time(row.cron, row.timezone, after)
    except InvalidInput as error:  # this host lacks its time zone, and resuming will say so
        log.warning("paused the schedule %s of %s: %s", row.name, row.user, error)
        return None
