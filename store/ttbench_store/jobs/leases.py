"""Leases: jobs that lend their devices to a person's shell for as long as its client answers."""

from datetime import datetime, timedelta

from sqlalchemy import select

from ttbench.errors import NotFound
from ttbench.models.jobs import Job
from ttbench.models.leases import Grant, Lease
from ttbench.models.users import User
from ttbench.submission.planning import Plan
from ttbench_store import attempts
from ttbench_store.attempts import Claim
from ttbench_store.database import Session, now
from ttbench_store.jobs import gangs, lifecycle, queue
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.jobs import JobRow, LeaseRow
from ttbench_store.users import service as users


def create(session: Session, user: str, plan: Plan, silence_s: float) -> int:
    job = jobs.submit(session, user, plan)
    session.add(LeaseRow(job_id=job.id, silence_s=silence_s, heard_at=job.submitted_at))
    return job.id


def get(session: Session, job_id: int, caller: User) -> Lease:
    row, job = _own(session, job_id, caller, "read"), jobs.get(session, job_id)
    queue.add_places(session, [job])
    lease = Lease(job=job, grant=None, since=row.since, left_s=None, silence_s=row.silence_s)
    if row.since and not job.ended:
        lease.grant = Grant.model_validate(row.grant)
        lease.left_s = max(job.timeout_s - (now(session) - row.since).total_seconds(), 0)
    return lease


def renew(session: Session, job_id: int, caller: User) -> Job | None:
    """The job, unless its next news is no change of state: it has ended, or is about to be lent."""
    row, job = _own(session, job_id, caller, "renew"), jobs.get(session, job_id)
    row.heard_at = now(session)
    return job if job.state == "queued" or (job.state == "running" and row.since) else None


def end(session: Session, job_id: int, caller: User, exit_status: int | None) -> None:
    """The shell has ended. A lease that never began is cancelled."""
    row = _own(session, job_id, caller, "end")
    for job in jobs.lock_unended(session, JobRow.id == job_id):
        session.refresh(row)
        job.exit_status = exit_status
        lifecycle.end(session, job, now(session), "succeeded" if row.since else "cancelled")


def expire(session: Session, time: datetime) -> None:
    """End the leases whose clients have stopped answering, whether they wait or run."""
    unended = select(LeaseRow).join(JobRow).where(gangs.UNENDED).order_by(LeaseRow.job_id)
    for row in session.scalars(unended).all():
        if time - row.heard_at > timedelta(seconds=row.silence_s):
            for job in jobs.lock_unended(session, JobRow.id == row.job_id):
                silent = f"its client did not answer for {row.silence_s:g} s"
                lifecycle.end(session, job, time, "failed", silent)


# For the worker that leads it.


def lend(session: Session, claim: Claim, grant: Grant) -> None:
    """Every device is closed, and the lease's time begins."""
    job, time = attempts.fenced(session, claim)
    row = session.get_one(LeaseRow, job.id)
    if row.since is None:
        row.since, row.grant = time, grant.model_dump()
        lifecycle.log(session, job, time, f"lent {', '.join(job.members or [])} to {job.user}")


def time_up(session: Session, claim: Claim) -> None:
    job, time = attempts.fenced(session, claim)
    lifecycle.log(session, job, time, "its time is up")
    lifecycle.end(session, job, time, "succeeded")


def _own(session: Session, job_id: int, caller: User, verb: str) -> LeaseRow:
    if job := session.get(JobRow, job_id):
        users.require_owner(caller, job.user, f"{verb} lease {job_id}")
    if (row := session.get(LeaseRow, job_id)) is None:
        raise NotFound(f"there is no lease {job_id}")
    return row
