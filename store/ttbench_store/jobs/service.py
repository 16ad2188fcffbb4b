"""Submitting, reading and cancelling jobs."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Exists, bindparam, delete, exists, func, select

from ttbench import arrays
from ttbench.errors import InvalidInput, LimitReached, NotFound
from ttbench.models.common import Page
from ttbench.models.devices import Device
from ttbench.models.jobs import Job, JobFilter, JobRequest, Progress
from ttbench.models.users import User
from ttbench.scheduling import why_waiting
from ttbench.submission.planning import ExperimentPlan, Placement, Plan
from ttbench_store import files
from ttbench_store.database import Session, insert, is_sqlite, now
from ttbench_store.devices import meshes
from ttbench_store.devices import service as devices
from ttbench_store.jobs import gangs, lifecycle, queue, storage
from ttbench_store.paging import newest_first
from ttbench_store.tables.experiments import ExperimentRow
from ttbench_store.tables.jobs import AnswerRow, CaseRow, JobRow, LogRow
from ttbench_store.tables.results import DocumentRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

_RETRY_AFTER_S = 10
_QUEUED = select(func.count()).where(
    JobRow.user == bindparam("user"), JobRow.state == "queued", JobRow.role == "run"
)

Version = tuple[str, int, bool, int]  # changes whenever there is news of a job

Answer = dict[str, Any]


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
    return _to_models(session, [job])[0] if job else None


def submit(
    session: Session,
    user: str,
    plan: Plan,
    idempotency: Idempotency | None = None,
    fleet: Sequence[Device] | None = None,
    quota: int | None = None,
) -> Job:
    """Every job enters the queue here. `quota` is the bytes that a user who is no admin may have
    stored."""
    shared = _shared_columns(user, plan, now(session))
    if plan.is_check:  # it is soon deleted, so it counts against no limit
        check = _enqueue(session, plan.placements[0], role="check", **shared)
        return _to_models(session, [check])[0]
    if plan.uploader:
        files.lock_users(session, [user, plan.uploader])
    owner = users.locked(session, user)  # one submission of a user's at a time
    if idempotency and (earlier := repeated(session, user, idempotency)):
        return earlier
    _require_room(session, user, owner.max_queued, len(plan.placements))
    users.require_devices(owner, plan.placements[0].width)
    quota = None if owner.admin else quota
    if source := plan.request.source:
        users.require_commands(owner)
        uploader = plan.uploader or user
        for each in (
            [side.source for side in plan.experiment.sides] if plan.experiment else [source]
        ):
            files.keep_source(session, uploader, each or source)
        shared |= {"source": source.model_dump(), "uploader": uploader, "quota": quota}
    body = plan.request.model_dump(include={"options", "target"}) | {"cases": plan.request.cases}
    shared["request"] = storage.keep_document(session, user, body)
    if plan.request.target.each:
        job = _enqueue_family(session, plan.placements, shared)
    else:
        job = _enqueue(session, plan.placements[0], role="run", **shared)
    if plan.experiment:
        _add_experiment(session, job, plan.experiment)
    _hold(session, job, plan, quota)
    if idempotency:
        job.idempotency_key, job.body_digest = idempotency
    return _to_models(session, [job], fleet)[0]


def _add_experiment(session: Session, job: JobRow, plan: ExperimentPlan) -> None:
    job.cases_total = plan.settings.max_rounds  # its progress is counted in rounds
    row = ExperimentRow(
        job_id=job.id,
        sides=[side.model_dump() for side in plan.sides],
        settings=plan.settings.model_dump(),
        focus=plan.focus and plan.focus.model_dump(),
        bisection_id=plan.bisection_id,
        seed=secrets.randbits(63),
    )
    session.add(row)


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
        width=placement.width,
        host=placement.host,
        limit_s=placement.limit_s,
        shape=placement.shape,
        programs=placement.programs,
        cases_total=len(placement.cases),
        **columns,
    )
    job.lane = lifecycle.lane_of(job)
    session.add(job)
    session.flush()
    if job.cases_of is None and placement.cases:
        cases = [
            {"job_id": job.id, "number": number, "case": vars(case)}
            for number, case in enumerate(placement.cases)
        ]
        session.connection().execute(insert(session, CaseRow), cases)
    return job


# Reading and cancelling jobs.


def get(session: Session, job_id: int) -> Job:
    return _to_models(session, [_listed(session, job_id)])[0]


def get_private(session: Session, job_id: int, caller: User, part: str) -> Job:
    """For reading a part of a job that only its owner and admins may, if it runs their code."""
    job = get(session, job_id)
    if job.own_code:
        users.require_owner(caller, job.user, f"read the {part} of job {job_id}")
    return job


def uploader_of(session: Session, job_id: int) -> str | None:
    return _listed(session, job_id).uploader


def request_of(session: Session, job_id: int) -> JobRequest | None:
    """What was submitted, with each listed pattern as its configuration has it. A long one is
    only a digest, whose indices are kept only while a result needs them. A child has its parent's
    request, and a job from before migration 0006 has none."""
    job = _listed(session, job_id)
    if job.request is None:
        return None
    own = {key: getattr(job, key) for key in ("kind", "labels", "priority", "timeout_s", "source")}
    return JobRequest.model_validate(session.get_one(DocumentRow, job.request).body | own)


def get_many(session: Session, ids: Collection[int]) -> list[Job]:
    return _to_models(session, session.scalars(select(JobRow).where(JobRow.id.in_(ids))).all())


def page(session: Session, wanted: JobFilter) -> Page[Job]:
    equal = [
        (JobRow.user, wanted.user),
        (JobRow.state, wanted.state),
        (JobRow.kind, wanted.kind),
    ]
    query = select(JobRow).where(
        JobRow.role != "check",
        *(column == value for column, value in equal if value is not None),
        *(_has_label(session, label) for label in wanted.label),
    )
    if wanted.device is not None:
        is_on = func.coalesce(JobRow.pinned_device, JobRow.device) == wanted.device
        is_member = JobRow.members.is_not(None) & gangs.has_member(session, wanted.device)
        awaits_its_mesh = JobRow.pinned_device.in_(meshes.names_with(session, wanted.device))
        query = query.where(is_on | is_member | awaits_its_mesh)
    rows, following = newest_first(session, query, JobRow.id, wanted.limit, wanted.cursor)
    listed = _to_models(session, rows)
    if wanted.places:
        queue.add_places(session, listed)
    return Page(items=listed, next=following)


def versions(session: Session, ids: Collection[int]) -> dict[int, Version]:
    news = JobRow.state, JobRow.cases_done, JobRow.cancel_requested, JobRow.log_length
    rows = session.execute(select(JobRow.id, *news).where(JobRow.id.in_(ids)))
    return {row[0]: row[1:] for row in rows}


def version_of(job: Job) -> Version:
    return job.state, job.progress.done, job.cancel_requested, job.log_length


def cancel(session: Session, job_id: int, caller: User) -> Job:
    """A queued job ends now, and a running one when its worker has stopped it."""
    job = _listed(session, job_id)
    users.require_owner(caller, job.user, f"cancel job {job_id}")
    family = JobRow.parent_id if job.role == "parent" else JobRow.id
    unended = lock_unended(session, family == job_id)
    cancel_locked(session, unended)
    job.cancel_requested |= bool(unended)
    if unended and caller.name != job.user:
        audit.record(session, caller.name, "job.cancel", str(job_id), owner=job.user)
    return _to_models(session, [job])[0]


def lock_unended(session: Session, which: ColumnElement[bool]) -> Sequence[JobRow]:
    return session.scalars(
        select(JobRow)
        .where(which, JobRow.state.in_(["queued", "running"]))
        .order_by(JobRow.id)
        .with_for_update(key_share=True)
        .execution_options(populate_existing=True)
    ).all()


def cancel_locked(session: Session, unended: Sequence[JobRow]) -> None:
    time = now(session)
    for job in unended:
        job.cancel_requested = True
        if job.state == "queued":
            lifecycle.end(session, job, time, "cancelled")


def _to_models(
    session: Session, rows: Sequence[JobRow], fleet: Sequence[Device] | None = None
) -> list[Job]:
    """`fleet` saves reading the devices again, for a caller that has them."""
    children, lanes = defaultdict(list), {row.id: row.lane for row in rows if row.lane}
    if parents := [row.id for row in rows if row.role == "parent"]:
        query = select(JobRow.parent_id, JobRow.id, JobRow.lane).order_by(JobRow.id)
        for child in session.execute(query.where(JobRow.parent_id.in_(parents))):
            children[child.parent_id].append(child.id)
            if child.lane:  # a parent waits for what its first waiting child does
                lanes.setdefault(child.parent_id, child.lane)
    if lanes and fleet is None:
        fleet = devices.all_devices(session)
    reasons = {lane: why_waiting(lane, fleet or []) for lane in set(lanes.values())}
    waiting = {job_id: reasons[lane] for job_id, lane in lanes.items()}
    if queued := [row for row in rows if row.lane and row.width]:
        survey = gangs.Survey(session, now(session))
        waiting |= {row.id: survey.why_waiting(row, fleet or []) for row in queued}
    return [_job(row, children[row.id], waiting.get(row.id)) for row in rows]


def _has_label(session: Session, label: str) -> Exists:
    """Reads the labels as rows, since SQLite's JSON paths cannot spell every key."""
    key, _, value = label.partition("=")
    each = func.json_each if is_sqlite(session) else func.json_each_text
    labels = each(JobRow.labels).table_valued("key", "value")
    return exists().where(labels.c.key == key, labels.c.value == value)


def _listed(session: Session, job_id: int) -> JobRow:
    job = session.get(JobRow, job_id)
    if job is None or job.role == "check":
        raise NotFound(f"there is no job {job_id}")
    return job


def _job(row: JobRow, children: list[int], waiting: str | None) -> Job:
    derived = {
        "device": row.device if row.width else row.pinned_device or row.device,
        "members": row.members or [],
        "children": children,
        "waiting": waiting,
        "queue": None,
        "progress": Progress(done=row.cases_done, failed=row.cases_failed, total=row.cases_total),
    }
    stored = {name: getattr(row, name) for name in Job.model_fields if name not in derived}
    return Job.model_validate(stored | derived)


# What mock clusters have said of cases, and the unlisted jobs that asked them.


def cached_answers(session: Session, keys: Collection[str]) -> dict[str, Answer]:
    query = select(AnswerRow.key, AnswerRow.answer).where(AnswerRow.key.in_(keys))
    return {row.key: row.answer for row in session.execute(query)}


def collect_answers(session: Session, job_id: int, keys: Sequence[str]) -> dict[str, Answer]:
    """Take the answers that a check has so far, cache those that are no errors, and delete it."""
    session.get(JobRow, job_id, with_for_update=True)
    query = select(CaseRow.answer).where(CaseRow.job_id == job_id).order_by(CaseRow.number)
    found = {key: each for key, each in zip(keys, session.scalars(query), strict=True) if each}
    lasting = [{"key": k, "answer": found[k]} for k in sorted(found) if "error" not in found[k]]
    if lasting:
        session.execute(insert(session, AnswerRow).on_conflict_do_nothing(), lasting)
    session.execute(delete(CaseRow).where(CaseRow.job_id == job_id))
    session.execute(delete(LogRow).where(LogRow.job_id == job_id))
    session.execute(delete(JobRow).where(JobRow.id == job_id))
    return found
