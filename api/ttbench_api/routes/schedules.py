"""Schedules. Their jobs are planned in the API's child, as a short one may expand to much."""

from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from ttbench.models.common import Page, Text
from ttbench.models.jobs import Job
from ttbench.models.schedules import Firing, NewSchedule, Schedule, ScheduleUpdate, Side
from ttbench_api.auth import Caller
from ttbench_api.dependencies import BodyIntake, Cursor, JobWaker, Limit, Store
from ttbench_store.schedules import firing
from ttbench_store.schedules import service as schedules
from ttbench_store.schedules.service import Limits, Named

router = APIRouter(tags=["schedules"])

_WHOSE = "Whose schedule. By default the caller's own, else the only one of that name"


async def _named(
    caller: Caller,
    name: Annotated[Text, Path()],
    user: Annotated[Text | None, Query(description=_WHOSE)] = None,
) -> Named:
    return Named(caller, name, user)


async def _limits(request: Request) -> Limits:
    settings = request.app.state.settings
    retention = timedelta(days=settings.file_retention_days)
    return Limits(settings.max_timeout_s, int(settings.quota_bytes), retention)


Which = Annotated[Named, Depends(_named)]
ItsLimits = Annotated[Limits, Depends(_limits)]


@router.post("/schedules", status_code=201)
async def add_schedule(
    new: NewSchedule, response: Response, caller: Caller, intake: BodyIntake, limits: ItsLimits
) -> Schedule:
    """Store a job, to be submitted in the caller's name at the times that `cron` gives."""
    response.headers["Location"] = f"/v1/schedules/{new.name}"
    return await intake.in_child(schedules.add, caller.name, new, limits)


@router.get("/schedules")
def list_schedules(
    database: Store, user: Text | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Schedule]:
    with database.read() as session:
        return schedules.page(session, user, limit, cursor)


@router.get("/schedules/{name}")
def get_schedule(which: Which, database: Store) -> Schedule:
    with database.read() as session:
        return schedules.get(session, which)


@router.patch("/schedules/{name}")
async def update_schedule(
    which: Which, wanted: ScheduleUpdate, intake: BodyIntake, limits: ItsLimits
) -> Schedule:
    """Change its settings, or give it a new job, which becomes one of its sides."""
    return await intake.in_child(schedules.update, which, wanted, limits)


@router.delete("/schedules/{name}", status_code=204)
def remove_schedule(which: Which, database: Store) -> None:
    with database.write() as session:
        schedules.remove(session, which)


@router.get("/schedules/{name}/spec")
def get_schedule_spec(which: Which, database: Store) -> dict[str, Any]:
    """The job that it runs. One with a user's own code is only for its owner and admins."""
    with database.read() as session:
        return schedules.spec(session, which)


@router.get("/schedules/{name}/sides")
def list_schedule_sides(
    which: Which, database: Store, limit: Limit = 100, cursor: Cursor = None
) -> Page[Side]:
    with database.read() as session:
        return schedules.sides(session, which, limit, cursor)


@router.get("/schedules/{name}/firings")
def list_firings(
    which: Which, database: Store, limit: Limit = 100, cursor: Cursor = None
) -> Page[Firing]:
    with database.read() as session:
        return schedules.firings(session, which, limit, cursor)


@router.post("/schedules/{name}/pause")
def pause_schedule(which: Which, database: Store) -> Schedule:
    with database.write() as session:
        return schedules.pause(session, which)


@router.post("/schedules/{name}/resume")
def resume_schedule(which: Which, database: Store) -> Schedule:
    with database.write() as session:
        return schedules.resume(session, which)


@router.post("/schedules/{name}/run", status_code=202)
async def run_schedule(which: Which, intake: BodyIntake, waker: JobWaker, limits: ItsLimits) -> Job:
    """Submit its job now, even if it is paused or its last job still waits."""
    job = await intake.in_child(firing.run_now, which, limits)
    waker.wake_for(job.id)
    return job
