"""Submitting, checking, following and cancelling jobs."""

import logging
from collections.abc import AsyncIterator, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from ttbench.errors import Unauthorized, Unavailable
from ttbench.models.common import Id, Page, Text
from ttbench.models.jobs import Check, Job, JobFilter, JobOutput, QueueEntry
from ttbench.submission.checking import Answers, Questions
from ttbench_api.auth import AccessCheck, Caller
from ttbench_api.dependencies import BodyIntake, Cursor, JobWaker, JobWatcher, Limit, RowId, Store
from ttbench_api.intake import OPENAPI_BODY, room_on_disk
from ttbench_store.jobs import lifecycle, queue
from ttbench_store.jobs import service as jobs

log = logging.getLogger(__name__)
router = APIRouter(tags=["jobs"])

_KEEP_ALIVE_S = 15

_CHECK_WAIT_S, _SUBMIT_WAIT_S = 100, 20  # for a mock cluster
_CHUNK_BYTES = 2**20


@router.post("/jobs", status_code=202, openapi_extra=OPENAPI_BODY)
async def submit_job(
    request: Request,
    response: Response,
    caller: Caller,
    database: Store,
    intake: BodyIntake,
    waker: JobWaker,
    watcher: JobWatcher,
    idempotency_key: Annotated[Text | None, Header()] = None,
) -> Job:
    """Queue a job, or a bare Spatter suite."""
    ask = partial(_ask, database, waker, watcher, caller.name, _SUBMIT_WAIT_S)
    job, is_new = await intake.submit(request, caller.name, idempotency_key, ask=ask)
    if is_new:
        waker.wake_for(job.id)
        log.info("submitted by %s", caller.name, extra={"job_id": job.id})
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/jobs")
def list_jobs(wanted: Annotated[JobFilter, Query()], database: Store) -> Page[Job]:
    with database.read() as session:
        return jobs.page(session, wanted)


@router.get("/jobs/{id}")
async def get_job(
    id: RowId,
    database: Store,
    watcher: JobWatcher,
    check_access: AccessCheck,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for its end")] = 0,
) -> Job:
    job = await watcher.until_ended(await database.read_async(jobs.get, id), wait)
    await check_access()
    return job


@router.get(
    "/jobs/{id}/events",
    responses={200: {"content": {"text/event-stream": {}}}},
    response_class=StreamingResponse,
)
async def job_events(
    id: RowId, database: Store, watcher: JobWatcher, check_access: AccessCheck
) -> StreamingResponse:
    """Server-sent events, each holding the job: now, at each change, and last at its end."""

    async def events(job: Job) -> AsyncIterator[str]:
        yield f"data: {job.model_dump_json()}\n\n"
        while not job.ended:
            changed = await watcher.next_change(job, _KEEP_ALIVE_S)
            try:
                await check_access()
            except (Unauthorized, Unavailable):  # the client's next request is told why
                return
            yield f"data: {changed.model_dump_json()}\n\n" if changed else ": waiting\n\n"
            job = changed or job

    return StreamingResponse(
        events(await database.read_async(jobs.get, id)),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


@router.get("/jobs/{id}/log", response_class=PlainTextResponse)
def job_log(id: RowId, caller: Caller, database: Store) -> PlainTextResponse:
    with database.read() as session:
        text = lifecycle.read_log(session, jobs.get_private(session, id, caller, "log").id)
    return PlainTextResponse(text, headers={"X-Content-Type-Options": "nosniff"})


@router.get("/jobs/{id}/output")
async def job_output(
    id: RowId,
    caller: Caller,
    database: Store,
    watcher: JobWatcher,
    check_access: AccessCheck,
    after: Annotated[Id, Query(description="The id of the last piece that was read")] = 0,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for news")] = 0,
) -> JobOutput:
    """The log in pieces, for following it. A child job has its own."""
    # The job is read first, so that one that has ended has no piece still to come.
    job = await database.read_async(jobs.get_private, id, caller, "log")
    items = await database.read_async(lifecycle.read_output, id, after)
    if wait and not (items or job.ended) and (changed := await watcher.next_change(job, wait)):
        job, items = changed, await database.read_async(lifecycle.read_output, id, after)
    await check_access()
    return JobOutput(items=items, job=job)


@router.get("/jobs/{id}/spec", response_model=dict[str, Any])
async def job_spec(id: RowId, caller: Caller, intake: BodyIntake) -> StreamingResponse:
    """The job as it was submitted, in the form that `POST /jobs` takes."""
    return StreamingResponse(_chunks(await intake.spec(id, caller)), media_type="application/json")


@router.post("/jobs/{id}/rerun", status_code=202)
async def rerun_job(
    id: RowId, response: Response, caller: Caller, intake: BodyIntake, waker: JobWaker
) -> Job:
    """Queue the same job again, as the caller's."""
    job = await intake.rerun(id, caller)
    waker.wake_for(job.id)
    log.info("submitted by %s, as job %d was", caller.name, id, extra={"job_id": job.id})
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.post("/jobs/{id}/cancel")
def cancel_job(id: RowId, caller: Caller, database: Store) -> Job:
    """For its owner or an admin. A job that has ended stays as it is."""
    with database.write() as session:
        return jobs.cancel(session, id, caller)


@router.get("/queue")
def list_queue(database: Store, limit: Limit = 50, cursor: Cursor = None) -> Page[QueueEntry]:
    """Waiting jobs, the next to start first."""
    with database.read() as session:
        return queue.page(session, limit, cursor)


# What a job would need, without running it.


@router.post("/check", response_model=Check, openapi_extra=OPENAPI_BODY)
async def check(
    request: Request,
    caller: Caller,
    database: Store,
    intake: BodyIntake,
    waker: JobWaker,
    watcher: JobWatcher,
) -> Check | StreamingResponse:
    """The expanded cases, whether each fits each class of device, and an op's constraints."""
    pending = await intake.check(request)
    if isinstance(pending, bytes):
        return _spooled(pending)
    answers = await _ask(database, waker, watcher, caller.name, _CHECK_WAIT_S, pending.questions)
    if left := pending.questions.unknown(answers):
        raise Unavailable(
            f"{pending.questions.mock.name} has yet to answer for {len(left)} cases; "
            "the other answers are kept, so ask again"
        )
    return pending.answered(answers)


async def _ask(
    database: Store,
    waker: JobWaker,
    watcher: JobWatcher,
    user: str,
    wait_s: float,
    questions: Questions,
) -> Answers:
    """What a mock cluster has said of these cases before, or says within the time."""
    known = await database.read_async(jobs.cached_answers, list(questions.keys.values()))
    if unknown := questions.unknown(known):
        job = await database.write_async(jobs.submit, user, questions.plan(unknown))
        waker.wake_for(job.id)
        await watcher.until_ended(job, wait_s)
        known |= await database.write_async(jobs.collect_answers, job.id, list(unknown))
    return known


def _spooled(reply: bytes) -> StreamingResponse:
    """A large reply waits on disk, so that slow clients hold no memory."""
    with room_on_disk():
        file = SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115 - `_chunks` closes it
        file.write(reply)
        file.seek(0)
    return StreamingResponse(_chunks(file), media_type="application/json")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
