"""Reading and cancelling jobs."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Exists, exists, func, select

from ttbench.errors import NotFound
from ttbench.models.common import Page
from ttbench.models.devices import Device
from ttbench.models.jobs import Job, JobFilter, Progress
from ttbench.models.users import User
from ttbench.scheduling.reasons import why_waiting
from ttbench_store.database import Session, is_sqlite, now
from ttbench_store.devices import service as devices
from ttbench_store.jobs import lifecycle, queue
from ttbench_store.paging import newest_first
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

Mark = tuple[str, int, bool]  # changes whenever there is news of a job


def get(session: Session, job_id: int) -> Job:
    return to_models(session, [_listed(session, job_id)])[0]


def get_many(session: Session, ids: Collection[int]) -> list[Job]:
    return to_models(session, session.scalars(select(JobRow).where(JobRow.id.in_(ids))).all())


def page(session: Session, wanted: JobFilter) -> Page[Job]:
    equal = [
        (JobRow.user, wanted.user),
        (JobRow.state, wanted.state),
        (JobRow.kind, wanted.kind),
        (func.coalesce(JobRow.pinned_device, JobRow.device), wanted.device),
    ]
    query = select(JobRow).where(
        JobRow.role != "check",
        *(column == value for column, value in equal if value is not None),
        *(_has_label(session, label) for label in wanted.label),
    )
    rows, following = newest_first(session, query, JobRow.id, wanted.limit, wanted.cursor)
    listed = to_models(session, rows)
    if wanted.places:
        queue.add_places(session, listed)
    return Page(items=listed, next=following)


def marks(session: Session, ids: Collection[int]) -> dict[int, Mark]:
    query = select(JobRow.id, JobRow.state, JobRow.cases_done, JobRow.cancel_requested)
    rows = session.execute(query.where(JobRow.id.in_(ids)))
    return {job_id: (state, done, cancelling) for job_id, state, done, cancelling in rows}


def mark_of(job: Job) -> Mark:
    return job.state, job.progress.done, job.cancel_requested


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
    return to_models(session, [job])[0]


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


def to_models(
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
        "device": row.pinned_device or row.device,
        "children": children,
        "waiting": waiting,
        "queue": None,
        "progress": Progress(done=row.cases_done, failed=row.cases_failed, total=row.cases_total),
    }
    stored = {name: getattr(row, name) for name in Job.model_fields if name not in derived}
    return Job.model_validate(stored | derived)
