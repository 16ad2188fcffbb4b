"""Putting a planned job in the queue."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_json
from sqlalchemy import bindparam, func, insert, select

from ttbench import arrays
from ttbench.errors import InvalidInput, LimitReached
from ttbench.models.devices import Device
from ttbench.models.jobs import Job
from ttbench.submission.planning import Placement, Plan
from ttbench_store.database import Session, now
from ttbench_store.jobs import lifecycle, storage
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.jobs import CaseRow, JobRow
from ttbench_store.users import service as users

_RETRY_AFTER_S = 10
_QUEUED = select(func.count()).where(
    JobRow.user == bindparam("user"), JobRow.state == "queued", JobRow.role == "run"
)


class Idempotency(NamedTuple):
    key: str
    body_digest: str


def repeated(session: Session, user: str, idempotency: Idempotency) -> Job | None:
    """The job that this user already sent under this key."""
    job = session.scalar(
        select(JobRow).where(JobRow.user == user, JobRow.idempotency_key == idempotency.key)
    )
    if job and job.body_digest != idempotency.body_digest:
        raise InvalidInput(f"job {job.id} used it with another body", field="Idempotency-Key")
    return jobs.to_models(session, [job])[0] if job else None


def submit(
    session: Session,
    user: str,
    plan: Plan,
    idempotency: Idempotency | None = None,
    fleet: Sequence[Device] | None = None,
    quota: int | None = None,
) -> Job:
    """`quota` is the bytes that a user who is no admin may have stored."""
    owner = users.locked(session, user)  # one submission of a user's at a time
    if idempotency and (earlier := repeated(session, user, idempotency)):
        return earlier
    _require_room(session, user, owner.max_queued, len(plan.placements))
    shared = _shared_columns(user, plan, now(session))
    if plan.request.target.each:
        job = _enqueue_family(session, plan.placements, shared)
    else:
        job = _enqueue(session, plan.placements[0], role="run", **shared)
    _hold(session, job, plan, None if owner.admin else quota)
    if idempotency:
        job.idempotency_key, job.body_digest = idempotency
    return jobs.to_models(session, [job], fleet)[0]


def submit_check(session: Session, user: str, plan: Plan) -> Job:
    shared = _shared_columns(user, plan, now(session))
    job = _enqueue(session, plan.placements[0], role="check", **shared)
    return jobs.to_models(session, [job])[0]


def _require_room(session: Session, user: str, limit: int, adding: int) -> None:
    queued = session.execute(_QUEUED, {"user": user}).scalar_one()
    if queued + adding > limit:
        raise LimitReached(
            f"{user} has {queued} jobs queued, and {adding} more would pass the limit of {limit}",
            retry_after=_RETRY_AFTER_S,
            field="max_queued",
        )


def _hold(session: Session, job: JobRow, plan: Plan, quota: int | None) -> None:
    distinct = {placement.shape: placement.cases for placement in plan.placements}
    size = sum(len(to_json(vars(case))) for cases in distinct.values() for case in cases)
    first_cases: dict[str, int] = {}
    for number, case in enumerate(plan.placements[0].cases):
        for digest in arrays.references(case.config).values():
            first_cases.setdefault(digest, number)
    storage.hold(
        session, job.user, size, plan.blobs, quota=quota, job_id=job.id, first_cases=first_cases
    )


def _shared_columns(user: str, plan: Plan, time: datetime) -> dict[str, Any]:
    request = plan.request
    return {
        "user": user,
        "kind": request.kind,
        "labels": request.labels,
        "rank": -request.priority,
        "timeout_s": request.timeout_s,
        "runtime": request.target.runtime,
        "warnings": plan.warnings,
        "submitted_at": time,
        "queued_at": time,
    }


def _enqueue_family(
    session: Session, placements: list[Placement], shared: dict[str, Any]
) -> JobRow:
    parent = JobRow(
        role="parent",
        device_class=", ".join(sorted({each.device_class for each in placements})),
        cases_total=sum(len(each.cases) for each in placements),
        **shared,
    )
    session.add(parent)
    session.flush()
    holders: dict[str, int] = {}  # the first child of each shape stores the cases for all
    for placement in placements:
        family = {"parent_id": parent.id, "cases_of": holders.get(placement.shape)}
        child = _enqueue(session, placement, role="run", **family, **shared)
        holders.setdefault(placement.shape, child.id)
    return parent


def _enqueue(session: Session, placement: Placement, **columns: Any) -> JobRow:
    job = JobRow(
        device_class=placement.device_class,
        pinned_device=placement.device,
        shape=placement.shape,
        programs=placement.programs,
        cases_total=len(placement.cases),
        **columns,
    )
    job.lane = lifecycle.lane_of(job)
    session.add(job)
    session.flush()
    if job.cases_of is None:
        cases = [
            {"job_id": job.id, "number": number, "case": vars(case)}
            for number, case in enumerate(placement.cases)
        ]
        session.connection().execute(insert(CaseRow), cases)
    return job
