"""Leases: borrowing chips for a shell, in fair turn."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ttbench.models.leases import Lease, LeaseEnd, LeaseRequest
from ttbench.submission.leases import plan_lease
from ttbench_api.auth import Caller
from ttbench_api.dependencies import JobWaker, JobWatcher, RowId, Store
from ttbench_store.devices import service as devices
from ttbench_store.jobs import leases

router = APIRouter(prefix="/leases", tags=["leases"])


@router.post("", status_code=202)
def request_lease(
    body: LeaseRequest, request: Request, caller: Caller, database: Store, waker: JobWaker
) -> Lease:
    """Queue for chips of your own host. Renew the lease while it waits and while you have it."""
    settings = request.app.state.settings
    with database.read() as session:
        fleet = devices.all_devices(session)
    plan = plan_lease(body, fleet, body.seconds if caller.admin else settings.max_reservation_s)
    with database.write() as session:
        job_id = leases.create(session, caller.name, plan, settings.lease_silence_s)
    waker.wake_for(job_id)
    return get_lease(job_id, caller, database)


@router.get("/{id}")
def get_lease(id: RowId, caller: Caller, database: Store) -> Lease:
    """For its owner or an admin."""
    with database.read() as session:
        return leases.get(session, id, caller)


@router.post("/{id}/renew")
async def renew_lease(
    id: RowId,
    caller: Caller,
    database: Store,
    watcher: JobWatcher,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for news")] = 0,
) -> Lease:
    """Say that its client still runs. This does not make the lease longer."""
    job = await database.write_async(leases.renew, id, caller)
    if wait and job:
        await watcher.next_change(job, wait)
    return await database.read_async(leases.get, id, caller)


@router.post("/{id}/end")
def end_lease(id: RowId, caller: Caller, database: Store, body: LeaseEnd | None = None) -> Lease:
    """Give the chips back, or stop waiting for them."""
    with database.write() as session:
        leases.end(session, id, caller, body.exit_status if body else None)
    return get_lease(id, caller, database)
