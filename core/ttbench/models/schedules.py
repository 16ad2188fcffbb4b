"""Schedules: stored jobs that the service submits at set times."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import to_json

from ttbench.models.common import Text, Time
from ttbench.models.jobs import State

KEPT_DAYS = 90  # for a side, from when it was added or last replaced, and for a firing
MAX_SCHEDULES = 100  # of one user
MAX_SIDES = 10_000  # of one schedule, which then forgets its oldest
NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"


def _storable(job: object) -> object:
    try:
        to_json(job)
    except ValueError:
        raise ValueError("it is not valid Unicode, or is nested too deeply") from None
    return job


_Cron = Annotated[Text, Field(description="Five fields, as in a crontab", examples=["0 2 * * *"])]
_Zone = Annotated[Text, Field(description="An IANA name", examples=["America/Toronto"])]
_Job = Annotated[
    dict[str, Any] | list[Any],
    AfterValidator(_storable),
    Field(description="As `POST /jobs` takes it"),
]
_Budget = Annotated[
    float, Field(gt=0, le=7 * 86_400, description="Device time for explaining one change")
]


class NewSchedule(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    name: str = Field(pattern=NAME_PATTERN)
    cron: _Cron
    timezone: _Zone = "UTC"
    job: _Job
    explain: bool = Field(default=True, description="Bisect the changes in the lines it feeds")
    budget_s: _Budget = 3600


class ScheduleUpdate(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    cron: _Cron | None = None
    timezone: _Zone | None = None
    job: _Job | None = None
    explain: bool | None = None
    budget_s: _Budget | None = None
    force: bool = Field(
        default=False, description="Run `job` from now on, even if its commit is an older one"
    )


class Side(BaseModel):
    """One version of a schedule's job."""

    number: int = Field(description="From 1, in the order of arrival")
    commit: str | None
    ordered_at: Time = Field(description="The commit's time if it is known, else `added_at`")
    added_at: Time


class Firing(BaseModel):
    at: Time
    due_at: Time | None = Field(description="Null if someone asked for it")
    outcome: Literal["submitted", "skipped", "refused"]
    reason: str | None = Field(description="Why it was skipped or refused")
    side: int
    job_id: int | None
    job_state: State | None


class Schedule(BaseModel):
    name: str
    user: str
    cron: str
    timezone: str
    paused: bool
    next_at: Time | None = Field(description="Null while it is paused")
    explain: bool
    budget_s: float
    kind: str
    own_code: bool = Field(description="Its job is then only for its owner and admins to read")
    side: Side = Field(description="The one that it runs")
    sides: int = Field(description="How many are kept")
    last_firing: Firing | None
    created_at: Time
    warnings: list[str] = Field(default=[], description="About the job that was just sent")
