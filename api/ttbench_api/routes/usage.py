"""Who had the devices, and how long their jobs waited."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from ttbench.models.usage import Usage, UsageFilter
from ttbench.usage import to_csv
from ttbench_api.dependencies import Store
from ttbench_store import usage

router = APIRouter(tags=["usage"])


class UsageQuery(UsageFilter):
    format: Literal["json", "csv"] = "json"


@router.get(
    "/usage",
    response_model=Usage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
def get_usage(wanted: Annotated[UsageQuery, Query()], database: Store) -> Usage | Response:
    """Chip-seconds, jobs and waits. A hold counts for its part within the period, even if it has
    not ended. A job counts where it started."""
    with database.read() as session:
        report = usage.report(session, wanted)
    if wanted.format == "json":
        return report
    download = {"Content-Disposition": 'attachment; filename="usage.csv"'}
    return Response(to_csv(report), media_type="text/csv", headers=download)
