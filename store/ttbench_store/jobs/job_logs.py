"""A job's log: what its worker noted, and what its executor printed."""

from datetime import datetime

from sqlalchemy import delete, select

from ttbench.models.common import format_time
from ttbench.text import printable
from ttbench_store.database import Session
from ttbench_store.tables.jobs import JobRow, LogRow

MAX_OUTPUT_LENGTH = 2**20
_PRUNE_BATCH = 5000


def note(session: Session, job: JobRow, time: datetime, line: str, output: str = "") -> None:
    """Add a line, after the executor's output that led up to it. Only the output is bounded."""
    room = MAX_OUTPUT_LENGTH - job.log_length
    kept = output[: max(room, 0)].rstrip("\n")
    if 0 < room <= len(output):
        kept += "\n[the rest of the executor's output is left out]"
    job.log_length += len(output)
    lines = filter(None, [kept, f"{format_time(time)} {line}"])
    session.add(LogRow(job_id=job.id, at=time, text=printable("\n".join(lines)) + "\n"))


def read(session: Session, job_id: int) -> str:
    """A parent's log is its children's, one after another."""
    children = session.scalars(select(JobRow.id).where(JobRow.parent_id == job_id)).all()
    query = select(LogRow.text).where(LogRow.job_id.in_([job_id, *children]))
    return "".join(session.scalars(query.order_by(LogRow.job_id, LogRow.id)))


def prune(session: Session, before: datetime) -> None:
    old = select(LogRow.id).where(LogRow.at < before).limit(_PRUNE_BATCH)
    session.execute(delete(LogRow).where(LogRow.id.in_(old)))
