"""Adding, updating and reading schedules.

Whatever changes a schedule locks its row first, and its user's second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import to_json
from sqlalchemy import delete, func, select

from ttbench.cron import next_time
from ttbench.errors import Conflict, Forbidden, InvalidInput, NotFound
from ttbench.history.lines import commit_time
from ttbench.models.common import Page
from ttbench.models.devices import Device
from ttbench.models.files import Source
from ttbench.models.schedules import (
    KEPT_DAYS,
    MAX_SCHEDULES,
    MAX_SIDES,
    Firing,
    NewSchedule,
    Schedule,
    ScheduleUpdate,
    Side,
)
from ttbench.models.users import User
from ttbench.submission.body import decode_job, read_request
from ttbench.submission.planning import Plan, plan_job
from ttbench_store import files
from ttbench_store.database import Database, Session, now
from ttbench_store.devices import service as devices
from ttbench_store.jobs import storage
from ttbench_store.paging import newest_first
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import DocumentRow
from ttbench_store.tables.schedules import FiringRow, ScheduleRow, SideRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

KEPT = timedelta(days=KEPT_DAYS)
_DIRTY = "the checkout has uncommitted changes, so these runs join no line of history"


@dataclass(frozen=True)
class Limits:
    max_timeout_s: float
    quota: int
    file_retention: timedelta


@dataclass(frozen=True)
class Named:
    """A schedule as a caller names it: their own, else the only one so named, unless `user` says
    whose."""

    caller: User
    name: str
    user: str | None = None


@dataclass(frozen=True)
class _Checked:
    job: dict[str, Any]  # without its labels
    labels: dict[str, str]
    source: Source | None
    warnings: list[str]
    width: int | None


def add(database: Database, user: str, new: NewSchedule, limits: Limits) -> Schedule:
    checked = _check(database, new.name, new.job, limits)
    with database.write() as session:
        users.locked(session, user)
        taken = session.scalars(select(ScheduleRow.name).where(ScheduleRow.user == user)).all()
        if new.name in taken:
            raise Conflict(f"{user} already has a schedule {new.name}: update it, or remove it")
        if len(taken) >= MAX_SCHEDULES:
            raise Conflict(f"{user} has {MAX_SCHEDULES} schedules, which is the limit: remove one")
        row = ScheduleRow(**new.model_dump(exclude={"job"}), user=user, side=0, last_side=0)
        row.created_at = now(session)
        row.next_at = next_time(row.cron, row.timezone, row.created_at)
        session.add(row)
        session.flush()
        warnings = _take_job(session, row, checked, limits, force=True)
        return _schedule(session, row, warnings)


def update(database: Database, named: Named, wanted: ScheduleUpdate, limits: Limits) -> Schedule:
    with database.read() as session:
        owner = owned(session, named, "update").user
    if wanted.job is not None and owner != named.caller.name:
        raise Forbidden(f"only {owner} may replace this schedule's job, which runs as them")
    checked = None if wanted.job is None else _check(database, named.name, wanted.job, limits)
    with database.write() as session:
        row = locked(session, Named(named.caller, named.name, owner), "update")
        timing = row.cron, row.timezone
        for key, value in wanted.model_dump(exclude={"job", "force"}, exclude_none=True).items():
            setattr(row, key, value)
        if (row.cron, row.timezone) != timing:
            due = next_time(row.cron, row.timezone, now(session))
            row.next_at = row.next_at and due
        warnings = _take_job(session, row, checked, limits, force=wanted.force) if checked else []
        return _schedule(session, row, warnings)


def pause(session: Session, named: Named) -> Schedule:
    row = locked(session, named, "pause")
    row.next_at = None
    return _schedule(session, row)


def resume(session: Session, named: Named) -> Schedule:
    """What fell due during the pause is not made up for."""
    row = locked(session, named, "resume")
    row.next_at = row.next_at or next_time(row.cron, row.timezone, now(session))
    return _schedule(session, row)


def remove(session: Session, named: Named) -> None:
    """Its jobs, and any bisection that it began, go on."""
    session.delete(locked(session, named, "remove"))


def locked(session: Session, named: Named, action: str) -> ScheduleRow:
    row = owned(session, named, action, lock=True)
    if row.user != named.caller.name:
        audit.record(session, named.caller.name, f"schedule.{action}", row.name, owner=row.user)
    return row


def plan(name: str, job: dict[str, Any], fleet: Sequence[Device], max_timeout_s: float) -> Plan:
    labels = job.get("labels", {}) | {"schedule": name}
    return plan_job(job | {"labels": labels}, fleet, max_timeout_s)


def _check(
    database: Database, name: str, given: dict[str, Any] | list[Any], limits: Limits
) -> _Checked:
    """A job that would be refused now is not stored."""
    with database.autocommit() as session:
        fleet = devices.all_devices(session)
    try:
        request = read_request(decode_job(to_json(given)))
        job: dict[str, Any] = {"kind": request.kind} | request.model_dump(exclude_defaults=True)
        planned = plan(name, job, fleet, limits.max_timeout_s)
    except InvalidInput as error:
        message = str(error).removeprefix(f"{error.field}: ")
        raise InvalidInput(message, field=".".join(filter(None, ["job", error.field]))) from None
    source, labels = planned.request.source, job.pop("labels", {})
    dirty = [_DIRTY] if source and "dirty" in labels else []
    return _Checked(job, labels, source, planned.warnings + dirty, planned.placements[0].width)


def _take_job(
    session: Session, row: ScheduleRow, new: _Checked, limits: Limits, *, force: bool
) -> list[str]:
    """Keep the job as a side, and run it from now on unless it came late. Returns warnings."""
    owner, time = users.locked(session, row.user), now(session)
    files_for = KEPT - limits.file_retention  # they are kept that much past their last use anyway
    users.require_devices(owner, new.width)
    if new.source:
        users.require_commands(owner)
        files.keep_source(session, row.user, new.source, files_for)
    current = session.get(SideRow, (row.id, row.side))
    digest = storage.keep_document(session, row.user, new.job)
    if (side := _same_side(session, current, digest, new.labels)) is None:
        labels_size = len(to_json(new.labels))
        storage.hold(
            session, row.user, labels_size, {}, quota=None if owner.admin else limits.quota
        )
        side = _new_side(row, digest, new, time)
        session.add(side)
    side.kept_until = time + KEPT
    warnings = list(new.warnings)
    if current and not force and _came_late(side, current):
        warnings.append(
            f"this commit is older than {current.commit or 'the one before'}, which the schedule "
            "goes on running. It is kept as a side; `--force` runs it instead"
        )
    elif side is not current:
        row.side = side.number
        if current:
            current.kept_until = time + KEPT
            files.keep_longer(session, row.user, current.source, files_for)
    forget_old(session, row, time)
    return warnings


def _same_side(
    session: Session, current: SideRow | None, digest: bytes, labels: dict[str, str]
) -> SideRow | None:
    """Without a commit, going back to an earlier job is a new step in the schedule's history."""
    if current is None:
        return None
    alike = [current]
    if commit := labels.get("commit"):
        its = SideRow.schedule_id == current.schedule_id
        alike += session.scalars(select(SideRow).where(its, SideRow.commit == commit))
    return next((side for side in alike if (side.job, side.labels) == (digest, labels)), None)


def _new_side(row: ScheduleRow, digest: bytes, new: _Checked, time: datetime) -> SideRow:
    row.last_side += 1
    return SideRow(
        schedule_id=row.id,
        number=row.last_side,
        kind=new.job["kind"],
        job=digest,
        labels=new.labels,
        source=new.source and new.source.model_dump(),
        commit=new.labels.get("commit"),
        # A commit from a clock that runs ahead must not make all later ones look old.
        ordered_at=min(commit_time(new.labels) or time, time),
        added_at=time,
    )


def _came_late(side: SideRow, current: SideRow) -> bool:
    dated = commit_time(side.labels) and commit_time(current.labels)
    if not dated or side.labels.get("branch") != current.labels.get("branch"):
        return False
    if side.commit == current.commit:
        return False
    return (side.ordered_at, side.number) < (current.ordered_at, current.number)


def forget_old(session: Session, row: ScheduleRow, time: datetime) -> None:
    old = (SideRow.kept_until < time) | (SideRow.number <= row.last_side - MAX_SIDES)
    sides = delete(SideRow).where(SideRow.schedule_id == row.id, SideRow.number != row.side, old)
    firings = delete(FiringRow).where(FiringRow.schedule_id == row.id, FiringRow.at < time - KEPT)
    session.flush()
    for statement in (sides, firings):
        session.connection().execute(statement)


# Reading.


def get(session: Session, named: Named) -> Schedule:
    return _schedule(session, _found(session, named))


def page(session: Session, user: str | None, limit: int, cursor: str | None) -> Page[Schedule]:
    query = select(ScheduleRow).where(*([ScheduleRow.user == user] if user else []))
    rows, following = newest_first(session, query, ScheduleRow.id, limit, cursor)
    return Page(items=[_schedule(session, row) for row in rows], next=following)


def spec(session: Session, named: Named) -> dict[str, Any]:
    side = current_side(session, row := _found(session, named))
    if side.source is not None:
        users.require_owner(named.caller, row.user, f"read the job of schedule {row.name}")
    return job_of(session, side)


def sides(session: Session, named: Named, limit: int, cursor: str | None) -> Page[Side]:
    query = select(SideRow).where(SideRow.schedule_id == _found(session, named).id)
    rows, following = newest_first(session, query, SideRow.number, limit, cursor)
    items = [Side.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next=following)


def firings(session: Session, named: Named, limit: int, cursor: str | None) -> Page[Firing]:
    query = select(FiringRow).where(FiringRow.schedule_id == _found(session, named).id)
    rows, following = newest_first(session, query, FiringRow.id, limit, cursor)
    return Page(items=_firings(session, rows), next=following)


def current_side(session: Session, row: ScheduleRow) -> SideRow:
    return session.get_one(SideRow, (row.id, row.side))


def job_of(session: Session, side: SideRow) -> dict[str, Any]:
    return session.get_one(DocumentRow, side.job).body | {"labels": side.labels}


def _found(session: Session, named: Named) -> ScheduleRow:
    query = select(ScheduleRow).where(ScheduleRow.name == named.name)
    by_user = {row.user: row for row in session.scalars(query)}
    if row := by_user.get(named.user or named.caller.name):
        return row
    if named.user or not by_user:
        whose = f"{named.user} has" if named.user else "there is"
        raise NotFound(f"{whose} no schedule {named.name}: `ttbench schedule list` shows them all")
    if len(by_user) > 1:
        raise Conflict(f"{len(by_user)} users have a schedule {named.name}: say whose with --user")
    return by_user.popitem()[1]


def owned(session: Session, named: Named, action: str, *, lock: bool = False) -> ScheduleRow:
    row = _found(session, named)
    users.require_owner(named.caller, row.user, f"{action} schedule {row.name}")
    if lock and not lock_row(session, row.id):
        raise NotFound(f"schedule {named.name} has just been removed")
    return row


def lock_row(session: Session, schedule_id: int) -> ScheduleRow | None:
    return session.get(ScheduleRow, schedule_id, with_for_update=True, populate_existing=True)


def _schedule(session: Session, row: ScheduleRow, warnings: Sequence[str] = ()) -> Schedule:
    side, latest = current_side(session, row), (FiringRow.at.desc(), FiringRow.id.desc())
    last = select(FiringRow).where(FiringRow.schedule_id == row.id).order_by(*latest).limit(1)
    derived = {
        "paused": row.next_at is None,
        "kind": side.kind,
        "own_code": side.source is not None,
        "side": Side.model_validate(side, from_attributes=True),
        "sides": session.scalar(select(func.count()).where(SideRow.schedule_id == row.id)),
        "last_firing": next(iter(_firings(session, session.scalars(last).all())), None),
        "warnings": warnings,
    }
    stored = {name: getattr(row, name) for name in Schedule.model_fields if name not in derived}
    return Schedule.model_validate(stored | derived)


def _firings(session: Session, rows: Sequence[FiringRow]) -> list[Firing]:
    query = select(JobRow.id, JobRow.state).where(JobRow.id.in_({row.job_id for row in rows}))
    states = {job.id: job.state for job in session.execute(query)}
    stored = Firing.model_fields.keys() - {"job_state"}
    return [
        Firing(**{name: getattr(row, name) for name in stored}, job_state=states.get(row.job_id))
        for row in rows
    ]
