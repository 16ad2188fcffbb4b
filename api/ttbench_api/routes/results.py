"""Results: listing, retracting, exporting and importing them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from ttbench.models.common import Page, Text
from ttbench.models.filters import ExportFilter, ImportQuery, PagedFilter
from ttbench.models.history import ImportReport, RetractReport, RetractRequest
from ttbench.models.results import Result
from ttbench_api.auth import Caller
from ttbench_api.dependencies import BodyIntake, Store
from ttbench_store import results
from ttbench_store.results import labels, retracting

router = APIRouter(tags=["results"])

_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}
_TEXT = {"schema": {"type": "string"}}
_IMPORTED = dict.fromkeys([_MEDIA_TYPES["jsonl"], "text/plain"], _TEXT)


@router.get("/results")
def list_results(wanted: Annotated[PagedFilter, Query()], store: Store) -> Page[Result]:
    """List results, newest first."""
    with store.read() as session:
        return results.page(session, wanted, wanted.limit, wanted.cursor)


@router.get("/labels")
def list_labels(store: Store, key: Text | None = None) -> dict[str, list[str]]:
    """The values that results have for each label, or for one, up to 100,000 in all."""
    with store.read() as session:
        known = labels.known(session)
    return {name: values for name, values in known.items() if key in (None, name)}


@router.post("/retractions")
def retract_results(body: RetractRequest, store: Store, user: Caller) -> RetractReport:
    """Take results out of every line, comparison and flag, or put them back. They stay stored."""
    with store.write() as session:
        return retracting.retract(session, body, user)


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": dict.fromkeys(_MEDIA_TYPES.values(), _TEXT)}},
)
def export_results(
    wanted: Annotated[ExportFilter, Query()], intake: BodyIntake
) -> StreamingResponse:
    """Stream results, oldest first, as JSON Lines with patterns inline or as flat CSV."""
    return StreamingResponse(
        intake.export(wanted),
        media_type=_MEDIA_TYPES[wanted.format],
        headers={"Content-Disposition": f'attachment; filename="results.{wanted.format}"'},
    )


@router.post(
    "/import",
    openapi_extra={"requestBody": {"required": True, "content": _IMPORTED}},
)
async def import_results(
    query: Annotated[ImportQuery, Query()], request: Request, intake: BodyIntake, user: Caller
) -> ImportReport:
    """Import JSON Lines, as `/export` writes them. One bad line refuses the whole file."""
    return await intake.import_file(request, user, query)
