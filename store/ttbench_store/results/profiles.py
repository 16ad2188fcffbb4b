"""Results that have a profile: importing one, listing them, and reading their ops."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from sqlalchemy import select

from ttbench.errors import NotFound
from ttbench.models.common import Page
from ttbench.models.profiles import (
    OpDetail,
    Profile,
    ProfileCompareQuery,
    ProfileComparison,
    ProfileImport,
    ProfileOrigin,
    ProfileQuery,
)
from ttbench.models.results import Result
from ttbench.models.users import User
from ttbench.profiles import comparison, summary
from ttbench.profiles.importing import line_of
from ttbench.profiles.rows import unpack
from ttbench.profiles.timeline import Timeline, timeline_of
from ttbench_store.database import Database, Session
from ttbench_store.devices import service as devices
from ttbench_store.jobs import storage
from ttbench_store.paging import cut_page, read_cursor
from ttbench_store.results.importing import import_line
from ttbench_store.results.queries import EARLIEST, LATEST, POSITION, IndexScan
from ttbench_store.results.rows import read_results
from ttbench_store.results.sql import unindexed
from ttbench_store.tables.results import ResultRow

_WHOLE = select(ResultRow.__table__)
_ONE_AT_A_TIME = Lock()  # which bounds the memory that open profiles take
_last_opened: dict[str, Timeline] = {}  # by digest, as the next request is often for another page


def import_profile(
    database: Database, upload: Path, user: User, origin: ProfileOrigin, quota: int
) -> ProfileImport:
    registered = None
    with database.read() as session, suppress(NotFound):
        registered = devices.get(session, origin.device) if origin.device else None
    line, warnings = line_of(upload, origin, registered)
    result_id, is_new = import_line(database, line, user, quota)
    return ProfileImport(
        added=int(is_new), duplicates=int(not is_new), warnings=warnings, result_ids=[result_id]
    )


def page(session: Session, name: str | None, limit: int, cursor: str | None) -> Page[Result]:
    """Newest first, with those that commands left."""
    query = _WHOLE.where(ResultRow.profile.is_not(None))
    if name:
        query = query.where(ResultRow.name.icontains(name, autoescape=True))
    end = read_cursor(cursor, POSITION) if cursor else (LATEST, 0)
    query = IndexScan((EARLIEST, 0), end, oldest_first=False).by_time(query)
    found = read_results(session, query.limit(limit + 1))
    shown, rest = cut_page(found, limit, lambda result: (result.created_at, result.id))
    return Page[Result](items=list(shown), next=rest)


def previous(session: Session, result: Result) -> int | None:
    """The last profile before this one that has its name and card, and is not retracted."""
    query = select(ResultRow.id).where(
        ResultRow.profile.is_not(None),
        ResultRow.retracted.is_(None),
        ResultRow.name == result.name,
        unindexed(ResultRow.card) == result.device.card,
    )
    scan = IndexScan((EARLIEST, 0), (result.created_at, result.id), oldest_first=False)
    return session.scalar(scan.by_time(query).limit(1))


def read(database: Database, result_id: int, query: ProfileQuery) -> Profile:
    with _opened(database, result_id) as (side,):
        return summary.summarise(*side, query)


def read_op(database: Database, result_id: int, number: int) -> OpDetail:
    with _opened(database, result_id) as (side,):
        return summary.detail(*side, number)


def compare(database: Database, result_id: int, query: ProfileCompareQuery) -> ProfileComparison:
    with _opened(database, query.base, result_id) as (base, head):
        return comparison.compare(base, head, query)


@contextmanager
def _opened(database: Database, *ids: int) -> Iterator[list[comparison.Side]]:
    with database.read() as session:
        found = [_profiled(session, result_id) for result_id in ids]
    wanted = {digest for _, digest in found}
    with _ONE_AT_A_TIME:
        if missing := wanted - _last_opened.keys():
            for digest in _last_opened.keys() - wanted:
                del _last_opened[digest]
            with database.read() as session:
                stored = storage.blobs(session, missing)
            for digest, data in stored.items():
                _last_opened[digest] = timeline_of(unpack(data)[0])
        yield [(result, _last_opened[digest]) for result, digest in found]


def _profiled(session: Session, result_id: int) -> tuple[Result, str]:
    found = read_results(session, _WHOLE.where(ResultRow.id == result_id))
    if not (found and found[0].profile):
        fault = f"result {result_id} has no profile" if found else f"there is no result {result_id}"
        raise NotFound(f"{fault}; `ttbench profile` lists those that have one")
    return found[0], found[0].profile
