"""What a job would need, without running it."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from ttbench.errors import Unavailable
from ttbench.models.jobs import Check
from ttbench_api.auth import Caller
from ttbench_api.dependencies import BodyIntake, JobWaker, JobWatcher, Store
from ttbench_api.intake import OPENAPI_BODY, room_on_disk
from ttbench_api.transactions import ask, tell
from ttbench_store.jobs import answers, submissions

router = APIRouter(tags=["jobs"])

_MOCK_WAIT_S = 100
_CHUNK_BYTES = 2**20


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
    inquiry = await intake.check(request)
    if isinstance(inquiry, bytes):
        return _spooled(inquiry)
    known = await ask(database, answers.cached, inquiry.keys)
    if unknown := inquiry.unknown(known):
        job = await tell(database, submissions.submit_check, caller.name, inquiry.plan(unknown))
        waker.wake_for(job.id)
        await watcher.until_ended(job, _MOCK_WAIT_S)
        known |= await tell(database, answers.collect, job.id, list(unknown))
    if left := inquiry.unknown(known):
        assert inquiry.mock is not None
        raise Unavailable(
            f"{inquiry.mock.name} has yet to answer for {len(left)} cases; "
            "the other answers are kept, so ask again"
        )
    return inquiry.answered(known)


def _spooled(reply: bytes) -> StreamingResponse:
    """A large reply waits on disk, so that slow clients hold no memory."""
    with room_on_disk():
        file = SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115 - `chunks` closes it
        file.write(reply)
        file.seek(0)

    def chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    return StreamingResponse(chunks(), media_type="application/json")
