"""What a job would need, without running it."""

from fastapi import APIRouter, Request

from ttbench.errors import Unavailable
from ttbench.models.jobs import Check
from ttbench.submission.checking import check_job
from ttbench_api import intake
from ttbench_api.auth import Caller
from ttbench_api.dependencies import JobIntake, JobWaker, JobWatcher, Store
from ttbench_api.transactions import ask, tell
from ttbench_store import answers, devices, submissions

router = APIRouter(tags=["jobs"])

_MOCK_WAIT_S = 100


@router.post("/check", openapi_extra=intake.OPENAPI_BODY)
async def check(
    request: Request,
    caller: Caller,
    database: Store,
    reader: JobIntake,
    waker: JobWaker,
    watcher: JobWatcher,
) -> Check:
    """The expanded cases, whether each fits each class of device, and an op's constraints."""
    async with intake.receive(request) as body:
        inquiry = await reader.read(check_job, body, await ask(database, devices.all_devices))
    if inquiry.mock is None:
        return inquiry.check
    known = await ask(database, answers.cached, inquiry.keys)
    if unknown := inquiry.unknown(known):
        job = await tell(database, submissions.submit_check, caller.name, inquiry.plan(unknown))
        waker.wake_for(job.id)
        await watcher.until_ended(job, _MOCK_WAIT_S)
        known |= await tell(database, answers.collect, job.id, list(unknown))
    if left := inquiry.unknown(known):
        raise Unavailable(
            f"{inquiry.mock.name} has yet to answer for {len(left)} cases; "
            "the other answers are kept, so ask again"
        )
    return inquiry.answered(known)
