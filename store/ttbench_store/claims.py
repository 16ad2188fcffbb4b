"""Claiming the next job, and knowing when to give way."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from time import monotonic
from typing import Any

from sqlalchemy import Select, bindparam, select

from ttbench.scheduling.policy import Head, Share, choose
from ttbench_store import workers
from ttbench_store.database import Session, now, serialise
from ttbench_store.devices import service as devices
from ttbench_store.jobs import job_logs, lifecycle
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.users import UserRow
from ttbench_store.users import shares
from ttbench_store.workers import Post

_WAITING = (
    select(JobRow)
    .where(JobRow.id.in_(bindparam("ids", expanding=True)))
    .order_by(JobRow.id)
    .execution_options(populate_existing=True)
)
_WAITING_LOCKED = _WAITING.with_for_update(key_share=True)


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
    began: float  # by the worker's monotonic clock


def has_work(session: Session, post: Post) -> bool:
    """A look that takes no lock, for the timers of idle workers."""
    return bool(_head_ids(session, devices.lanes_of(workers.own_row(session, post))))


def claim(session: Session, post: Post) -> Claim | None:
    # One claim at a time, so that each sees what the others took, and limits hold.
    serialise(session, "claims")
    device = workers.own_row(session, post)
    workers.requeue_orphans(session, post.device)  # the reply to its last claim can get lost
    if device.condition != "ready" or devices.is_withheld(device):
        return None
    if not (waiting := _lock_heads(session, devices.lanes_of(device))):
        return None
    time = now(session)
    standing = shares.of(session, {job.user for job in waiting.values()}, time)
    if device.description["fidelity"] == "mock":  # checks are outside fair share
        standing = {user: Share(used_s=0) for user in standing}
    if (head := choose(waiting, standing)) is None:
        return None
    job = waiting[head]
    job.state, job.lane, job.resumes_on, job.device = "running", None, None, post.device
    job.claims += 1
    job.attempts += not job.yielded
    job.claimed_at, job.held_until = time, time + post.lease
    job.started_at = job.started_at or time
    verb = "resumed" if job.yielded else f"attempt {job.attempts} started"
    job_logs.note(session, job, time, f"{verb} on {post.device}")
    lifecycle.update_parent(session, job, time)
    return _claim(job)


def reason_to_yield(session: Session, post: Post, held: Claim, slice_s: float) -> str | None:
    """Why the job should leave its device between two cases, if it should."""
    device = workers.own_row(session, post)
    if devices.is_withheld(device):
        return f"{post.device} was {'drained' if device.drained else 'reserved'}"
    time = now(session)
    heads = session.scalars(_WAITING, {"ids": _head_ids(session, devices.lanes_of(device))})
    rivals = [_head(job) for job in heads if time - job.queued_at > timedelta(seconds=slice_s)]
    if not rivals:
        return None
    own = Head(held.job_id, held.user, held.priority)
    standing = shares.of(session, {head.user for head in [own, *rivals]}, time)
    standing[held.user].devices -= 1  # as it would be after yielding
    best = choose([own, *rivals], standing)
    return f"job {best.job_id} has a better claim" if best and best != own else None


def _lock_heads(session: Session, lanes: Sequence[str]) -> dict[Head, JobRow]:
    while ids := _head_ids(session, lanes):
        jobs = session.scalars(_WAITING_LOCKED, {"ids": ids}).all()
        if all(job.lane in lanes for job in jobs):  # else one was cancelled just now
            return {_head(job): job for job in jobs}
    return {}


def _head_ids(session: Session, lanes: Sequence[str]) -> list[int]:
    rows = session.execute(_heads_query(tuple(lanes)))
    return [job_id for row in rows for job_id in row if job_id is not None]


@lru_cache(maxsize=64)
def _heads_query(lanes: tuple[str, ...]) -> Select[Any]:
    """One probe of the index for each user and lane, however many jobs wait."""
    firsts = (
        select(JobRow.id)
        .where(JobRow.lane == lane, JobRow.user == UserRow.name)
        .order_by(JobRow.rank, JobRow.id)
        .limit(1)
        .scalar_subquery()
        for lane in lanes
    )
    return select(*firsts).select_from(UserRow)


def _head(job: JobRow) -> Head:
    return Head(job.id, job.user, job.priority)


def _claim(job: JobRow) -> Claim:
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
        began=monotonic(),
    )
