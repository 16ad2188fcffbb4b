"""A worker's hold of a job: claiming it, recording its results, and giving it back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache
from time import monotonic
from typing import Any

from sqlalchemy import Select, bindparam, exists, func, select, union_all
from sqlalchemy.orm import aliased

from ttbench.backfill import Bid, Board, Members, Move, must_give_way, take_turn
from ttbench.errors import Forbidden, LimitReached
from ttbench.kinds import Case
from ttbench.models.files import Source
from ttbench.models.results import Measurement
from ttbench.scheduling import Share
from ttbench.text import printable
from ttbench_store import results, workers
from ttbench_store.database import CLOCK, Session, now, serialise
from ttbench_store.devices import meshes
from ttbench_store.devices import service as devices
from ttbench_store.devices.meshes import HeldMesh
from ttbench_store.jobs import gangs, lifecycle, storage
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.files import ArtifactsRow
from ttbench_store.tables.jobs import CaseRow, JobRow, LogRow
from ttbench_store.tables.users import UserRow
from ttbench_store.users import service as users
from ttbench_store.users import shares
from ttbench_store.workers import Registration

# Each user's first job in each lane, and the time, which comes with their rows.
_Waiting = tuple[list[JobRow], datetime | None]

_LOOK = select(
    DeviceRow,
    exists().where(JobRow.state == "running", JobRow.device == DeviceRow.name),
    exists().where(gangs.UNENDED),
).where(DeviceRow.name == bindparam("name"))

_MAX_WARNINGS = 200
_METRIC_BYTES = 256  # a row with its indexes, without samples
_CASE_BATCH = 64
_HOLDER = select(func.coalesce(JobRow.cases_of, JobRow.id)).where(JobRow.id == bindparam("job"))
_CASES = (
    select(CaseRow.case)
    .where(CaseRow.job_id == _HOLDER.scalar_subquery(), CaseRow.number >= bindparam("first"))
    .order_by(CaseRow.number)
    .limit(_CASE_BATCH)
)
_LOCKED = (
    select(JobRow)
    .where(JobRow.id == bindparam("job"), JobRow.claims == bindparam("fence"))
    .with_for_update(key_share=True)
)
_FENCED = select(aliased(JobRow, _LOCKED.subquery()), CLOCK)  # the time is read after the lock
_NEIGHBOURS = select(func.count()).where(
    JobRow.held_until >= bindparam("since"),
    JobRow.id != bindparam("job"),
    JobRow.device.in_(
        select(DeviceRow.name).where(
            DeviceRow.host == bindparam("host"), DeviceRow.name != bindparam("device")
        )
    ),
)


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A job in a worker's hands."""

    job_id: int
    fence: int
    user: str
    priority: int
    kind: str
    is_check: bool
    labels: dict[str, str]
    runtime: str
    timeout_s: float
    programs: list[str]
    next_case: int
    cases_total: int
    source: Source | None
    uploader: str | None
    quota: int | None
    log_length: int
    mesh: HeldMesh | None = None  # for a job of several devices
    began: float  # by the worker's monotonic clock


def has_work(session: Session, registration: Registration) -> bool:
    """A look that takes no lock, for the timers of idle workers."""
    device, _, has_gangs = _look(session, registration)
    waiting, time = _firsts(session, device, has_gangs)
    if time is None or not has_gangs:
        return bool(waiting)
    move, kept = _decide(session, device, waiting, has_gangs, time)
    return move is not None or kept != gangs.kept_for(waiting)


def claim(session: Session, registration: Registration) -> Claim | None:
    # One claim at a time, so that each sees what the others took, and limits hold.
    serialise(session, "claims")
    device, has_orphans, has_gangs = _look(session, registration)
    if has_orphans:  # the reply to its last claim can get lost
        workers.requeue_orphans(session, registration.device)
    if device.condition != "ready" or device.withheld:
        return None
    waiting, time = _lock_permitted(session, device, has_gangs)
    if time is None:
        return None
    move, kept = _decide(session, device, waiting, has_gangs, time)
    for gang in (job for job in waiting if job.width):
        gang.members = list(kept[gang.id]) if gang.id in kept else None
    if move is None:
        return None
    job = next(job for job in waiting if job.id == move.candidate.job_id)
    job.state, job.lane, job.resumes_on, job.device = "running", None, None, registration.device
    job.members = list(move.members) if job.width else None
    job.claims += 1
    job.attempts += not job.yielded
    job.claimed_at, job.held_until = time, time + registration.lease
    job.started_at = job.started_at or time
    verb = "resumed" if job.yielded else f"attempt {job.attempts} started"
    lifecycle.log(session, job, time, f"{verb} on {', '.join(move.members)}")
    lifecycle.update_parent(session, job, time)
    return _claim(job, meshes.held_by(session, job))


def reason_to_yield(
    session: Session, registration: Registration, held: Claim, slice_s: float
) -> str | None:
    """Why the job should leave its devices between two cases, if it should."""
    device, _, has_gangs = _look(session, registration)
    members = held.mesh.devices if held.mesh else (device.name,)
    for row in (session.get(DeviceRow, name) for name in members):
        if row and row.withheld:
            return f"{row.name} was {'drained' if row.drained else 'reserved'}"
    waiting, time = _firsts(session, device, has_gangs)
    time, patience = time or now(session), timedelta(seconds=slice_s)
    rivals = [job for job in waiting if time - job.queued_at > patience]
    bids, board = _bids(rivals), Board()
    if has_gangs:
        survey = gangs.Survey(session, time)
        bids += survey.bids(rivals, members) + survey.tied_to(members[1:], time - patience)
        board = survey.board(waiting, without=members)
    if not bids:
        return None
    own = Bid(gangs.candidate(job := session.get_one(JobRow, held.job_id)), gangs.limit_s(job))
    standing = shares.of(session, {bid.candidate.user for bid in [own, *bids]}, time)
    standing[held.user].devices -= len(members)  # as it would be after yielding
    best = must_give_way(own, members, bids, standing, board)
    return best and f"job {best.job_id} has a better claim"


def _look(session: Session, registration: Registration) -> tuple[DeviceRow, bool, bool]:
    """The worker's device, whether a job runs on it, and whether any gang waits or runs."""
    found = session.execute(_LOOK, {"name": registration.device}).first()
    device = workers.require_own(found[0] if found else None, registration)
    assert found is not None
    return device, *found[1:]


def _decide(
    session: Session, device: DeviceRow, waiting: Sequence[JobRow], has_gangs: bool, time: datetime
) -> tuple[Move | None, dict[int, Members]]:
    """What the device would start, and what would then be kept for each waiting gang."""
    bids, board = _bids(waiting), Board()
    if has_gangs:
        survey = gangs.Survey(session, time)
        board = survey.board(waiting)
        if not (survey.is_serving(device.name) and board.is_idle((device.name,))):
            return None, board.kept
        bids += survey.bids(waiting, [device.name])
    names = {bid.candidate.user for bid in bids}
    if device.description["fidelity"] == "mock":  # checks are outside fair share
        standing = {user: Share(used_s=0) for user in names}
    else:
        standing = shares.of(session, names, time)
    return take_turn(device.name, bids, standing, board), board.kept


def _bids(jobs: Iterable[JobRow]) -> list[Bid]:
    """Of those that are no gangs."""
    return [Bid(gangs.candidate(job), gangs.limit_s(job)) for job in jobs if not job.width]


def _lock_permitted(session: Session, device: DeviceRow, has_gangs: bool) -> _Waiting:
    lanes = devices.lanes_of(device)
    while True:
        waiting, time = _firsts(session, device, has_gangs, lock=True)
        if not all(job.lane in lanes or (job.width and job.lane) for job in waiting):
            continue  # one was cancelled just now
        if not any(job.own_code and _lost_the_right(session, job) for job in waiting):
            return waiting, time


def _lost_the_right(session: Session, job: JobRow) -> bool:
    """End the job if its user may no longer run their own code."""
    try:
        users.require_commands(session.get_one(UserRow, job.user))
    except Forbidden as refusal:
        lifecycle.end(session, job, now(session), "failed", str(refusal))
        return True
    return False


def _firsts(
    session: Session, device: DeviceRow, has_gangs: bool, *, lock: bool = False
) -> _Waiting:
    rows = session.execute(_firsts_query(tuple(devices.lanes_of(device)), has_gangs, lock)).all()
    return [job for job, _ in rows], rows[0][1] if rows else None


@lru_cache(maxsize=64)
def _firsts_query(lanes: tuple[str, ...], has_gangs: bool, lock: bool) -> Select[JobRow, datetime]:
    """One probe of the index for each user and lane, however many jobs wait."""
    first = aliased(JobRow)
    in_lanes = (
        select(first.id)
        .where(first.lane == lane, first.user == UserRow.name)
        .order_by(first.rank, first.id)
        .limit(1)
        .scalar_subquery()
        for lane in lanes
    )
    ids = [select(each).select_from(UserRow) for each in in_lanes] + [gangs.FIRSTS] * has_gangs
    query = select(JobRow, CLOCK).where(JobRow.id.in_(union_all(*ids))).order_by(JobRow.id)
    query = query.with_for_update(key_share=True, of=JobRow) if lock else query
    return query.execution_options(populate_existing=True)


def _claim(job: JobRow, mesh: HeldMesh | None) -> Claim:
    return Claim(
        job_id=job.id,
        fence=job.claims,
        user=job.user,
        priority=job.priority,
        kind=job.kind,
        is_check=job.role == "check",
        labels=job.labels,
        runtime=job.runtime,
        timeout_s=job.timeout_s,
        programs=job.programs,
        next_case=job.cases_done,
        cases_total=job.cases_total,
        source=None if job.source is None else Source.model_validate(job.source),
        uploader=job.uploader,
        quota=job.quota,
        log_length=job.log_length,
        mesh=mesh,
        began=monotonic(),
    )


# What a worker reads and writes of the job that it holds. Every write passes the fence.


class ClaimLost(Exception):
    """The job has ended or been requeued, and this worker may write no more of it."""


def next_cases(session: Session, claim: Claim, first: int) -> list[Case]:
    stored = session.connection().scalars(_CASES, {"job": claim.job_id, "first": first})
    return [Case(**case) for case in stored]


def renew(session: Session, registration: Registration, claim: Claim) -> bool:
    """Extend the lease, and say whether someone has asked to cancel the job."""
    job, time = fenced(session, claim)
    job.held_until = time + registration.lease
    return job.cancel_requested


@dataclass(frozen=True, kw_only=True)
class Ending:
    """What a command leaves beside its result."""

    exit_status: int | None = None
    artifacts: str | None = None  # a manifest's digest
    warnings: Sequence[str] = ()
    profile: tuple[str, bytes] | None = None  # its digest and its data


def add_output(
    session: Session, claim: Claim, offset: int, pieces: Sequence[tuple[str, str]]
) -> None:
    """Add streams' text that follows the log's first `offset` characters. Safe to repeat."""
    job, time = fenced(session, claim)
    if job.log_length <= offset:
        session.add_all(LogRow(job_id=job.id, at=time, stream=s, text=text) for s, text in pieces)
        job.log_length = offset + sum(len(text) for _, text in pieces)


def record(
    session: Session,
    claim: Claim,
    result: Measurement,
    took_s: float,
    line: str,
    output: str,
    *,
    crashed: bool = False,
    ending: Ending | None = None,
) -> None:
    """Store a case's result, with the database's time and its neighbours, and end the job after
    its last. Safe to repeat when the reply to a commit is lost."""
    job, time = fenced(session, claim)
    if job.cases_done != result.case:
        return
    device = result.device
    during = {"since": time - timedelta(seconds=took_s), "host": device.host, "device": device.name}
    device.neighbours = session.connection().scalar(_NEIGHBOURS, {"job": job.id, **during})
    result.created_at = time
    if ending:
        _note_ending(session, job, result, _keep_profile(session, claim, result, ending))
    if new_bytes := results.add(session, [result]) + _metric_bytes(result):
        storage.hold(session, job.user, new_bytes, {})
    lifecycle.log(session, job, time, line, output)
    job.crashes = int(crashed)
    if not result.verified:
        job.cases_failed += 1
        job.error = job.error or f"case {result.case}: {result.error}"
    _advance(session, job, time)


def _keep_profile(session: Session, claim: Claim, result: Measurement, ending: Ending) -> Ending:
    if ending.profile:
        digest, data = ending.profile
        try:
            storage.hold(session, claim.user, 0, {digest: data}, quota=claim.quota)
        except LimitReached:
            warning = f"the profile would pass {claim.user}'s quota, so only its metrics are kept"
            return replace(ending, warnings=[*ending.warnings, warning])
        result.profile = digest
    return ending


def _note_ending(session: Session, job: JobRow, result: Measurement, ending: Ending) -> None:
    job.exit_status = job.exit_status or ending.exit_status
    if ending.artifacts:
        session.add(ArtifactsRow(job_id=job.id, case=result.case, manifest=ending.artifacts))
    if warnings := [*ending.warnings, *results.unit_warnings(session, result)]:
        where = f"case {result.case}: " if job.cases_total > 1 else ""
        found = [*job.warnings, *(printable(where + warning) for warning in warnings)]
        job.warnings = found[:_MAX_WARNINGS]


def _metric_bytes(result: Measurement) -> int:
    return sum(_METRIC_BYTES + 8 * len(metric.samples) for metric in result.metrics)


def answer(session: Session, claim: Claim, number: int, constraints: dict[str, Any]) -> None:
    job, time = fenced(session, claim)
    if job.cases_done == number:
        session.get_one(CaseRow, (job.id, number)).answer = constraints
        _advance(session, job, time)


def hand_back(session: Session, claim: Claim, why: str, output: str = "") -> None:
    """Requeue the job, or end it if it was cancelled. This counts toward no bound."""
    job, time = fenced(session, claim)
    lifecycle.log(session, job, time, f"left {job.device}: {why}", output)
    lifecycle.requeue(session, job, time, yielded=True)


def follows_a_crash(session: Session, claim: Claim) -> bool:
    """Whether the job's previous try, at this case or the one before, ended its executor. A job
    whose cases all crash thus pays for one retry, and not for one in each case."""
    return bool(session.scalar(select(JobRow.crashes).where(JobRow.id == claim.job_id)))


def crash(session: Session, claim: Claim, cause: str, output: str = "") -> None:
    """Requeue the job for another try at the same case."""
    job, time = fenced(session, claim)
    headline = cause.partition("\n")[0]
    lifecycle.log(session, job, time, f"case {job.cases_done}: {headline}", output)
    lifecycle.crash(session, job, time, cause)


def fenced(session: Session, claim: Claim) -> tuple[JobRow, datetime]:
    """The locked job, with its hold moved by any step of the clock, and the time."""
    found = session.execute(_FENCED, {"job": claim.job_id, "fence": claim.fence}).first()
    if found is None or found[0].state != "running":
        raise ClaimLost
    job, time = found
    assert job.claimed_at is not None and job.held_until is not None
    if step := shares.clock_step(job.claimed_at, claim.began, time):
        job.claimed_at, job.held_until = job.claimed_at + step, job.held_until + step
    return job, time


def _advance(session: Session, job: JobRow, time: datetime) -> None:
    job.cases_done += 1
    job.lost_leases = 0
    if job.cases_done < job.cases_total:
        lifecycle.update_parent(session, job, time)
    elif job.cases_failed:
        count = f"{job.cases_failed} of {job.cases_total} cases failed"
        lifecycle.end(session, job, time, "failed", f"{count}; {job.error}")
    else:
        lifecycle.end(session, job, time, "succeeded")
