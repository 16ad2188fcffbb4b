"""One job's results, in the order of its cases."""

from typing import NamedTuple

from sqlalchemy import func, select

from ttbench.models.filters import ResultFilter
from ttbench.models.results import Result
from ttbench_store.database import Session
from ttbench_store.results.queries import conditions
from ttbench_store.results.sql import among
from ttbench_store.results.unpacking import read_results
from ttbench_store.tables.results import ResultRow

_ORDER = ResultRow.job_id, ResultRow.case


class Counts(NamedTuple):
    total: int
    failed: int
    retracted: int


def count(session: Session, job_id: int) -> Counts:
    query = select(
        func.count(), func.count().filter(~ResultRow.verified), func.count(ResultRow.retracted)
    )
    return Counts(*session.execute(query.where(*conditions(ResultFilter(job_id=job_id)))).one())


def read(
    session: Session, job_id: int, *, verified: bool | None, limit: int, offset: int = 0
) -> list[Result]:
    """Of a job that was sent to several devices, one device's cases follow another's."""
    wanted = conditions(ResultFilter(job_id=job_id, verified=verified))
    ids = select(ResultRow.id).where(*wanted).order_by(*_ORDER).offset(offset).limit(limit)
    rows = select(ResultRow.__table__).where(among(session, ResultRow.id, session.scalars(ids)))
    return read_results(session, rows.order_by(*_ORDER))
