"""What a worker reads and writes of the job that it holds. Every write passes the fence."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, func, select

from ttbench.kinds import Case
from ttbench.models.results import Measurement
from ttbench_store import results
from ttbench_store.claims import Claim
from ttbench_store.database import Session, now
from ttbench_store.jobs import job_logs, lifecycle, storage
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import CaseRow, JobRow
from ttbench_store.users import shares
from ttbench_store.workers import Post

_CASE_BATCH = 64
_HOLDER = select(func.coalesce(JobRow.cases_of, JobRow.id)).where(JobRow.id == bindparam("job"))
_CASES = (
    select(CaseRow.case)
    .where(CaseRow.job_id == _HOLDER.scalar_subquery(), CaseRow.number >= bindparam("first"))
    .order_by(CaseRow.number)
    .limit(_CASE_BATCH)
)
_FENCED = (
    select(JobRow)
    .where(JobRow.id == bindparam("job"), JobRow.claims == bindparam("fence"))
    .with_for_update(key_share=True)
)
_NEIGHBOURS = select(func.count()).where(
    JobRow.held_until >= bindparam("since"),
    JobRow.id != bindparam("job"),
    JobRow.device.in_(
        select(DeviceRow.name).where(
            DeviceRow.host == bindparam("host"), DeviceRow.name != bindparam("device")
        )
    ),
)


class ClaimLost(Exception):
    """The job has ended or been requeued, and this worker may write no more of it."""


def next_cases(session: Session, claim: Claim, first: int) -> list[Case]:
    return [Case(**case) for case in session.scalars(_CASES, {"job": claim.job_id, "first": first})]


def renew(session: Session, post: Post, claim: Claim) -> bool:
    """Extend the lease, and say whether someone has asked to cancel the job."""
    job, time = _fenced(session, claim)
    job.held_until = time + post.lease
    return job.cancel_requested


def record(
    session: Session,
    claim: Claim,
    result: Measurement,
    took_s: float,
    line: str,
    output: str,
    *,
    crashed: bool = False,
) -> None:
    """Store a case's result, with the database's time and its neighbours, and end the job after
    its last. Safe to repeat when the reply to a commit is lost."""
    job, time = _fenced(session, claim)
    if job.cases_done != result.case:
        return
    device = result.device
    during = {"since": time - timedelta(seconds=took_s), "host": device.host, "device": device.name}
    device.neighbours = session.scalar(_NEIGHBOURS, {"job": job.id, **during})
    result.created_at = time
    if new_bytes := results.add(session, [result]):
        storage.hold(session, job.user, new_bytes, {})
    job_logs.note(session, job, time, line, output)
    job.crashes = int(crashed)
    if not result.verified:
        job.cases_failed += 1
        job.error = job.error or f"case {result.case}: {result.error}"
    _advance(session, job, time)


def answer(session: Session, claim: Claim, number: int, constraints: dict[str, Any]) -> None:
    job, time = _fenced(session, claim)
    if job.cases_done == number:
        session.get_one(CaseRow, (job.id, number)).answer = constraints
        _advance(session, job, time)


def hand_back(session: Session, claim: Claim, why: str, output: str = "") -> None:
    """Requeue the job, or end it if it was cancelled. This counts toward no bound."""
    job, time = _fenced(session, claim)
    job_logs.note(session, job, time, f"left {job.device}: {why}", output)
    lifecycle.requeue(session, job, time, yielded=True)


def follows_a_crash(session: Session, claim: Claim) -> bool:
    """Whether the job's previous try, at this case or the one before, ended its executor. A job
    whose cases all crash thus pays for one retry, and not for one in each case."""
    return bool(session.scalar(select(JobRow.crashes).where(JobRow.id == claim.job_id)))


def crash(session: Session, claim: Claim, cause: str, output: str = "") -> None:
    """Requeue the job for another try at the same case."""
    job, time = _fenced(session, claim)
    headline = cause.partition("\n")[0]
    job_logs.note(session, job, time, f"case {job.cases_done}: {headline}", output)
    lifecycle.crash(session, job, time, cause)


def _fenced(session: Session, claim: Claim) -> tuple[JobRow, datetime]:
    """The locked job, with its hold moved by any step of the clock, and the time."""
    job = session.scalar(_FENCED, {"job": claim.job_id, "fence": claim.fence})
    if job is None or job.state != "running":
        raise ClaimLost
    assert job.claimed_at is not None and job.held_until is not None
    time = now(session)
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
