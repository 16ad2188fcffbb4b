"""How a job changes state. The caller holds the lock on its row."""

from datetime import datetime

from sqlalchemy import select, update

from ttbench.models.jobs import FINAL_STATES
from ttbench.scheduling import lanes
from ttbench.text import printable
from ttbench_store.database import Session
from ttbench_store.jobs import job_logs, storage
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import shares

MAX_CRASHES = 3
MAX_LOST_LEASES = 10


def lane_of(job: JobRow) -> str:
    if device := job.pinned_device or job.resumes_on:
        return lanes.of_device(device, job.runtime)
    return lanes.of_class(job.device_class, job.runtime)


def end(
    session: Session, job: JobRow, time: datetime, state: str, error: str | None = None
) -> None:
    _release(session, job, time)
    job.state, job.lane, job.resumes_on, job.finished_at = state, None, None, time
    job.error = error and printable(error)
    job_logs.note(session, job, time, f"{state}: {error}" if error else state)
    if job.role == "run" and job.parent_id is None:
        storage.release(session, job.id, [job.id], job.cases_done)
    update_parent(session, job, time)


def requeue(session: Session, job: JobRow, time: datetime, *, yielded: bool) -> None:
    if job.cancel_requested:
        end(session, job, time, "cancelled")
        return
    _release(session, job, time)
    job.resumes_on = job.device if job.cases_done else None
    job.state, job.lane, job.queued_at, job.yielded = "queued", lane_of(job), time, yielded


def crash(session: Session, job: JobRow, time: datetime, cause: str) -> None:
    """The job's executor died under a live worker. A case that crashes again is recorded as
    failed instead, so only a runtime that does not start reaches the bound."""
    job.crashes += 1
    if job.crashes >= MAX_CRASHES and not job.cancel_requested:
        end(session, job, time, "failed", f"{cause} ({job.crashes} executors died in a row)")
    else:
        requeue(session, job, time, yielded=False)


def lose_lease(session: Session, job: JobRow, time: datetime) -> None:
    """The job's worker died, froze or was cut off, perhaps leaving its chip in mid-work."""
    job.lost_leases += 1
    job_logs.note(session, job, time, f"lost the worker on {job.device}")
    if job.lost_leases >= MAX_LOST_LEASES and not job.cancel_requested:
        cause = f"lost its worker {job.lost_leases} times in case {job.cases_done}"
        end(session, job, time, "failed", cause)
    else:
        requeue(session, job, time, yielded=False)
    session.execute(
        update(DeviceRow)
        .where(DeviceRow.name == job.device, DeviceRow.condition == "ready")
        .values(condition="suspect", reason=f"its worker was lost during job {job.id}")
    )


def update_parent(session: Session, child: JobRow, time: datetime) -> None:
    """Make the parent, if there is one, the sum of its children."""
    if child.parent_id is None:
        return
    parent = session.get_one(JobRow, child.parent_id, with_for_update={"key_share": True})
    children = session.execute(
        select(JobRow.id, JobRow.state, JobRow.cases_done, JobRow.cases_failed).where(
            JobRow.parent_id == parent.id
        )
    ).all()
    states = [each.state for each in children]
    parent.cases_done = sum(each.cases_done for each in children)
    parent.cases_failed = sum(each.cases_failed for each in children)
    parent.started_at = parent.started_at or child.started_at
    parent.attempts = max(parent.attempts, child.attempts)
    if any(state not in FINAL_STATES for state in states):
        parent.state = "running" if parent.started_at else "queued"
        return
    parent.state = next(state for state in ("failed", "cancelled", "succeeded") if state in states)
    parent.finished_at = time
    furthest = max(each.cases_done for each in children)
    storage.release(session, parent.id, [each.id for each in children], furthest)
    if parent.state == "failed":
        parent.error = f"{states.count('failed')} of {len(states)} child jobs failed"


def _release(session: Session, job: JobRow, time: datetime) -> None:
    if job.state != "running":
        return
    assert job.held_until is not None
    job.held_until = min(time, job.held_until)
    held_s = shares.held_s(job.claimed_at, job.held_until)
    job.run_s += held_s
    if job.role == "run":
        shares.charge(session, job.user, held_s, time)
