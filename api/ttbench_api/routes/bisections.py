"""Bisections, which the service drives, so that the client may leave."""

import asyncio
import logging
import time
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from ttbench.models.bisections import Bisection, BisectionRequest
from ttbench.models.common import Page, Text
from ttbench_api.auth import AccessCheck, Caller
from ttbench_api.dependencies import BodyIntake, Cursor, JobWaker, JobWatcher, Limit, RowId, Store
from ttbench_store import bisections

log = logging.getLogger(__name__)
router = APIRouter(tags=["bisections"])

_CONTENT = {"application/json": {"schema": BisectionRequest.model_json_schema()}}
_BETWEEN_EXPERIMENTS_S = 0.2
_PAGE = 50  # each may have a thousand sides


@router.post(
    "/bisections",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
)
async def submit_bisection(
    request: Request,
    response: Response,
    caller: Caller,
    intake: BodyIntake,
    waker: JobWaker,
    idempotency_key: Annotated[Text | None, Header()] = None,
) -> Bisection:
    """Find the job, in an ordered list, at which a figure moved or a case began to fail."""
    bisection = await intake.submit_bisection(request, caller.name, idempotency_key)
    waker.wake_for(bisection.steps[-1].experiment_id)
    log.info("bisection %d was submitted by %s", bisection.id, caller.name)
    response.headers["Location"] = f"/v1/bisections/{bisection.id}"
    return bisection


@router.get("/bisections")
def list_bisections(
    database: Store,
    user: Annotated[Text | None, Query()] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Bisection]:
    """Newest first, at most 50 to a page, and without their `experiments`."""
    with database.read() as session:
        return bisections.page(session, user, min(limit, _PAGE), cursor)


@router.get("/bisections/{id}")
async def get_bisection(
    id: RowId,
    database: Store,
    watcher: JobWatcher,
    check_access: AccessCheck,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for its end")] = 0,
) -> Bisection:
    deadline = time.monotonic() + wait
    while (left := deadline - time.monotonic()) > 0:
        if (job := await database.read_async(bisections.current_job, id)) is None:
            break
        if job.ended:
            await asyncio.sleep(min(left, _BETWEEN_EXPERIMENTS_S))
        else:
            await watcher.until_ended(job, left)
    await check_access()
    return await database.read_async(bisections.get, id)


@router.post("/bisections/{id}/cancel")
def cancel_bisection(id: RowId, caller: Caller, database: Store) -> Bisection:
    """For its owner or an admin. One that has ended stays as it is."""
    with database.write() as session:
        return bisections.cancel(session, id, caller)
