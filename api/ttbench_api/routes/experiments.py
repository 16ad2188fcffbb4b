"""Experiments. Each is a job, so it is listed, cancelled and logged as one."""

import logging
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import AfterValidator

from ttbench.models.common import Page, Text
from ttbench.models.experiments import Experiment, ExperimentRequest, Round
from ttbench.text import storable
from ttbench_api.auth import AccessCheck, Caller
from ttbench_api.dependencies import BodyIntake, JobWaker, JobWatcher, RowId, Store
from ttbench_store import experiments

log = logging.getLogger(__name__)
router = APIRouter(tags=["experiments"])

_CONTENT = {"application/json": {"schema": ExperimentRequest.model_json_schema()}}


@router.post(
    "/experiments",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": _CONTENT}},
)
async def submit_experiment(
    request: Request,
    response: Response,
    caller: Caller,
    database: Store,
    intake: BodyIntake,
    waker: JobWaker,
    idempotency_key: Annotated[Text | None, Header()] = None,
) -> Experiment:
    """Queue two jobs to take turns on one chip, until it is clear which is the faster."""
    job, is_new = await intake.submit(request, caller.name, idempotency_key, is_experiment=True)
    if is_new:
        waker.wake_for(job.id)
        log.info("submitted by %s", caller.name, extra={"job_id": job.id})
    response.headers["Location"] = f"/v1/experiments/{job.id}"
    return await database.read_async(experiments.get, job.id)


@router.get("/experiments/{id}")
async def get_experiment(
    id: RowId,
    database: Store,
    watcher: JobWatcher,
    check_access: AccessCheck,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for its end")] = 0,
) -> Experiment:
    found = await database.read_async(experiments.get, id)
    if not wait or found.job.ended:
        return found
    await watcher.until_ended(found.job, wait)
    await check_access()
    return await database.read_async(experiments.get, id)


@router.get("/experiments/{id}/rounds")
def list_rounds(
    id: RowId,
    database: Store,
    metric: Annotated[str, Query(max_length=1024), AfterValidator(storable)],
) -> Page[Round]:
    """One metric's pairs, in the order in which they ran."""
    with database.read() as session:
        found = experiments.pairs(session, experiments.get(session, id).id, metric)
    rounds = (Round(number=n, head_first=first, pairs={metric: (a, b)}) for n, first, a, b in found)
    return Page(items=list(rounds))
