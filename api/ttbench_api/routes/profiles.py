"""Profiles: importing the profiler's CSV, and reading it op by op."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ttbench.models.common import Page, Text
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
from ttbench_api.auth import Caller
from ttbench_api.dependencies import BodyIntake, Cursor, Limit, RowId, Store
from ttbench_store.results import profiles

router = APIRouter(tags=["profiles"])

_CSV = {"required": True, "content": {"text/csv": {"schema": {"type": "string"}}}}


@router.post("/profiles", openapi_extra={"requestBody": _CSV})
async def import_profile(
    origin: Annotated[ProfileOrigin, Query()], request: Request, intake: BodyIntake, user: Caller
) -> ProfileImport:
    """Import the per-op CSV of tt-metal's profiler, as one result of kind `profile`."""
    return await intake.import_profile(request, user, origin)


@router.get("/profiles")
def list_profiles(
    store: Store, name: Text | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Result]:
    """List the results that have a profile, newest first."""
    with store.read() as session:
        return profiles.page(session, name, limit, cursor)


@router.get("/results/{result_id}/profile")
def get_profile(result_id: RowId, query: Annotated[ProfileQuery, Query()], store: Store) -> Profile:
    """Time by op, gaps and rates against the card's peaks, with a page of the ops."""
    return profiles.read(store, result_id, query)


@router.get("/results/{result_id}/profile/ops/{number}")
def get_profile_op(result_id: RowId, number: RowId, store: Store) -> OpDetail:
    """One op, with its tensors, its attributes and the op job that repeats it."""
    return profiles.read_op(store, result_id, number)


@router.get("/results/{result_id}/profile/compare")
def compare_profiles(
    result_id: RowId, query: Annotated[ProfileCompareQuery, Query()], store: Store
) -> ProfileComparison:
    """This profile beside `base`, with the ops that explain the difference first."""
    return profiles.compare(store, result_id, query)
