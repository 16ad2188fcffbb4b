"""Probes for whatever supervises the API. They need no token."""

from fastapi import APIRouter

from ttbench.errors import Conflict, Unavailable
from ttbench_api.dependencies import Store
from ttbench_api.problems import RESPONSES
from ttbench_migrations import require_current

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: RESPONSES[503]})
def readyz(database: Store) -> dict[str, str]:
    """The database takes writes, and has room and this version's schema. Jobs need no broker."""
    try:
        require_current(database)
    except Conflict as error:
        raise Unavailable(str(error)) from None
    if reason := database.read_only() or database.full_disk():
        raise Unavailable(reason)
    return {"status": "ready"}
