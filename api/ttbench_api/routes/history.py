"""Series, comparisons and changes."""

from typing import Annotated

from fastapi import APIRouter, Query

from ttbench.models.common import Id, Page, Text
from ttbench.models.filters import ChangeFilter, CompareQuery, PagedFilter, PointFilter
from ttbench.models.history import (
    Change,
    ChangePage,
    Comparison,
    Mark,
    MarkRequest,
    Series,
    SeriesHistory,
)
from ttbench_api.auth import Caller
from ttbench_api.dependencies import Store
from ttbench_store.results import changes, comparing, marks, series

router = APIRouter(tags=["history"])

_NO_NOTE = MarkRequest()


@router.get("/series")
def list_series(wanted: Annotated[PagedFilter, Query()], store: Store) -> Page[Series]:
    """List the series that have a matching result, those that grew last first."""
    with store.read() as session:
        return series.page(session, wanted)


@router.get("/series/{series_id}")
def get_series(
    series_id: Text, wanted: Annotated[PointFilter, Query()], store: Store
) -> SeriesHistory:
    """Get a series with its lines, changes and points, thinned so that spikes and failures stay."""
    return series.history(store, series_id, wanted)


@router.get("/compare")
def compare(query: Annotated[CompareQuery, Query()], store: Store) -> Comparison:
    """Say for each case whether head is faster or slower than base."""
    with store.read() as session:
        return comparing.compare(session, query)


@router.get("/changes")
def list_changes(wanted: Annotated[ChangeFilter, Query()], store: Store) -> ChangePage:
    """List the lasting steps in lines, newest first, with what else changed at each."""
    return changes.page(store, wanted)


@router.get("/changes/{change_id}")
def get_change(change_id: Id, store: Store) -> Change:
    """Get a change by its id, or by that of its first result."""
    with store.read() as session:
        return changes.get(session, change_id)


@router.post("/changes/{change_id}/expected")
def mark_change(change_id: Id, store: Store, user: Caller, body: MarkRequest = _NO_NOTE) -> Change:
    """Mark a change as expected, or add a note to one that is marked."""
    with store.write() as session:
        return changes.mark(session, change_id, user, body.note)


@router.delete("/changes/{change_id}/expected", status_code=204)
def unmark_change(change_id: Id, store: Store, user: Caller) -> None:
    """Withdraw your marks on a change. An admin withdraws everyone's."""
    with store.write() as session:
        changes.unmark(session, change_id, user)


@router.post("/jobs/{job_id}/expected")
def mark_job(job_id: Id, store: Store, user: Caller, body: MarkRequest = _NO_NOTE) -> Mark:
    """Mark every change that starts at this job as expected, including those found later."""
    with store.write() as session:
        return marks.mark_job(session, job_id, user, body.note)


@router.delete("/jobs/{job_id}/expected", status_code=204)
def unmark_job(job_id: Id, store: Store, user: Caller) -> None:
    """Withdraw a job's mark."""
    with store.write() as session:
        marks.unmark_job(session, job_id, user)
