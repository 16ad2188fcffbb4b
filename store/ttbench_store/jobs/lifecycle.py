"""How a job changes state, and its log. The caller holds the lock on the job's row."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import delete, select, update

from ttbench import scheduling
from ttbench.models.common import format_time
from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.jobs import FINAL_STATES, Output
from ttbench.models.leases import KIND as LEASE
from ttbench.text import printable
from ttbench.topology.meshes import mesh_name
from ttbench_store.database import Session
from ttbench_store.jobs import storage
from ttbench_store.notifications import events
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow, LeaseRow, LogRow
from ttbench_store.users import shares

_MAX_CRASHES = 3
_MAX_LOST_LEASES = 10

MAX_OUTPUT_LENGTH = 2**20
_PIECES_A_REPLY = 64
_PIECES_A_LOOK = 16  # backwards, where each may have 100,000 characters
_PRUNE_BATCH = 5000


def lane_of(job: JobRow) -> str:
    if job.width:
        lane = scheduling.gang_lane(job.device_class, job.runtime, job.host, job.pinned_device)
    elif device := job.pinned_device or job.resumes_on:
        lane = scheduling.device_lane(device, job.runtime)
    else:
        lane = scheduling.class_lane(job.device_class, job.runtime)
    return scheduling.own_code_lane(lane) if job.own_code else lane


def end(
    session: Session, job: JobRow, time: datetime, state: str, error: str | None = None
) -> None:
    """Every job reaches its final state here: a parent does so with its last child."""
    if job.state == "queued":
        job.members = None
    if job.role != "parent":
        _release(session, job, time)
        log(session, job, time, f"{state}: {error}" if error else state)
    job.state, job.lane, job.resumes_on, job.finished_at = state, None, None, time
    job.error = error and printable(error)
    if job.role != "check" and job.parent_id is None:
        members = _children(session, job) if job.role == "parent" else [job]
        # An experiment counts rounds, and has no result that would keep a pattern.
        furthest = 0 if job.kind == EXPERIMENT else max(each.cases_done for each in members)
        storage.release(session, job.id, [each.id for each in members], furthest)
        events.job_ended(session, job)
    if job.kind == EXPERIMENT:
        storage.hold_rounds(session, job.user, job.id)
    update_parent(session, job, time)


def requeue(session: Session, job: JobRow, time: datetime, *, yielded: bool) -> None:
    if job.cancel_requested:
        end(session, job, time, "cancelled")
        return
    if _is_lent(session, job):
        end(session, job, time, "failed", f"the worker of {job.device} stopped")
        return
    _release(session, job, time)
    began_on = mesh_name(job.members) if job.members else job.device
    job.resumes_on, job.members = began_on if job.cases_done else None, None
    job.state, job.lane, job.queued_at, job.yielded = "queued", lane_of(job), time, yielded


def crash(session: Session, job: JobRow, time: datetime, cause: str) -> None:
    """The job's executor died under a live worker. A case that crashes again is recorded as
    failed instead, so only a runtime that does not start reaches the bound."""
    job.crashes += 1
    if job.crashes >= _MAX_CRASHES and not job.cancel_requested:
        end(session, job, time, "failed", f"{cause} ({job.crashes} executors died in a row)")
    else:
        requeue(session, job, time, yielded=False)


def lose_lease(session: Session, job: JobRow, time: datetime) -> None:
    """The job's worker died, froze or was cut off, perhaps leaving its chip in mid-work."""
    job.lost_leases += 1
    log(session, job, time, f"lost the worker on {job.device}")
    if job.lost_leases >= _MAX_LOST_LEASES and not job.cancel_requested:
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
    children = _children(session, parent)
    states = [each.state for each in children]
    parent.cases_done = sum(each.cases_done for each in children)
    parent.cases_failed = sum(each.cases_failed for each in children)
    parent.started_at = parent.started_at or child.started_at
    parent.attempts = max(parent.attempts, child.attempts)
    if any(state not in FINAL_STATES for state in states):
        parent.state = "running" if parent.started_at else "queued"
        return
    state = next(each for each in ("failed", "cancelled", "succeeded") if each in states)
    failures = f"{states.count('failed')} of {len(states)} child jobs failed"
    end(session, parent, time, state, failures if state == "failed" else None)


def _children(session: Session, parent: JobRow) -> Sequence[Any]:
    query = select(JobRow.id, JobRow.state, JobRow.cases_done, JobRow.cases_failed)
    return session.execute(query.where(JobRow.parent_id == parent.id)).all()


def _release(session: Session, job: JobRow, time: datetime) -> None:
    if job.state != "running":
        return
    assert job.held_until is not None
    job.held_until = min(time, job.held_until)
    held_s = shares.held_s(job.claimed_at, job.held_until)
    job.run_s += held_s
    if job.members:
        _ask_for_probes(session, job, time)
    if job.role != "run":
        return
    for device in job.members or [job.device]:
        assert device is not None
        shares.charge(
            session, job.user, device, held_s, job_id=job.id, since=job.claimed_at, time=time
        )


def _ask_for_probes(session: Session, gang: JobRow, time: datetime) -> None:
    """However it ended, no member's own worker saw what was done to its chip."""
    is_member = DeviceRow.name.in_(gang.members or [])
    in_order = select(DeviceRow.name).where(is_member).order_by(DeviceRow.name)
    session.execute(in_order.with_for_update(key_share=True))  # as a drain of their host locks them
    members = update(DeviceRow).where(is_member)
    reason = f"job {gang.id} used it with other chips"
    if _is_lent(session, gang):
        reason = f"it was lent to {gang.user}"
        session.execute(members.values(borrower=gang.user, borrower_paid_at=time))
    sound = members.where(DeviceRow.condition == "ready")
    session.execute(sound.values(condition="suspect", reason=reason))


def _is_lent(session: Session, job: JobRow) -> bool:
    since = select(LeaseRow.since).where(LeaseRow.job_id == job.id)
    return job.kind == LEASE and session.scalar(since) is not None


# A job's log: what its worker noted, and what its executor printed.


def log(session: Session, job: JobRow, time: datetime, line: str, output: str = "") -> None:
    """Add a line, after the executor's output that led up to it. Only the output is bounded."""
    room = MAX_OUTPUT_LENGTH - job.log_length
    kept = output[: max(room, 0)].rstrip("\n")
    if 0 < room <= len(output):
        kept += "\n[the rest of the executor's output is left out]"
    job.log_length += len(output)
    lines = filter(None, [kept, f"{format_time(time)} {line}"])
    session.add(LogRow(job_id=job.id, at=time, text=printable("\n".join(lines)) + "\n"))


def read_log(session: Session, job_id: int) -> str:
    """A parent's log is its children's, one after another."""
    children = session.scalars(select(JobRow.id).where(JobRow.parent_id == job_id)).all()
    query = select(LogRow.stream, LogRow.text).where(LogRow.job_id.in_([job_id, *children]))
    texts: list[str] = []
    for stream, text in session.execute(query.order_by(LogRow.job_id, LogRow.id)):
        starts_a_line = stream is None and texts and not texts[-1].endswith("\n")
        texts.append(f"\n{text}" if starts_a_line else text)
    return "".join(texts)


def read_output(session: Session, job_id: int, after: int) -> list[Output]:
    """The next pieces of the job's own log. One worker writes them at a time, so in this order."""
    query = select(LogRow).where(LogRow.job_id == job_id, LogRow.id > after).order_by(LogRow.id)
    rows = session.scalars(query.limit(_PIECES_A_REPLY))
    return [Output.model_validate(row, from_attributes=True) for row in rows]


class Tail(NamedTuple):
    pieces: list[Output]
    is_whole: bool


def read_tail(session: Session, job_id: int, *, lines: int, characters: int) -> Tail:
    """The end of the job's own log, within both limits and in no more pieces than `lines`."""
    pieces: list[Output] = []
    most_pieces = lines
    for piece in _backwards(session, job_id):
        if len(pieces) == most_pieces or not characters:
            return Tail(pieces[::-1], is_whole=False)
        kept = "\n".join(piece.text[-characters:].split("\n")[-lines - 1 :])
        pieces.append(piece.model_copy(update={"text": kept}))
        if kept != piece.text:
            return Tail(pieces[::-1], is_whole=False)
        lines, characters = lines - kept.count("\n"), characters - len(kept)
    return Tail(pieces[::-1], is_whole=True)


def _backwards(session: Session, job_id: int) -> Iterator[Output]:
    query = select(LogRow.id, LogRow.stream, LogRow.text).where(LogRow.job_id == job_id)
    look = query = query.order_by(LogRow.id.desc()).limit(_PIECES_A_LOOK)
    while rows := session.execute(look).all():
        yield from (Output.model_validate(row, from_attributes=True) for row in rows)
        look = query.where(LogRow.id < rows[-1].id)


def prune_logs(session: Session, before: datetime) -> None:
    old = select(LogRow.id).where(LogRow.at < before).limit(_PRUNE_BATCH)
    session.execute(delete(LogRow).where(LogRow.id.in_(old)))
