"""Results."""

from typing import Annotated

from fastapi import APIRouter, Query

from ttbench.models.common import Page
from ttbench.models.filters import PagedFilter
from ttbench.models.results import Result
from ttbench_api.dependencies import Store
from ttbench_store import results

router = APIRouter(tags=["results"])


@router.get("/results")
def list_results(wanted: Annotated[PagedFilter, Query()], store: Store) -> Page[Result]:
    """List results, newest first."""
    with store.read() as session:
        return results.page(session, wanted, wanted.limit, wanted.cursor)
