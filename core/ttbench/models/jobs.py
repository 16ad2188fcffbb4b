"""Jobs: as they are asked for, and as they stand."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from ttbench.hardware import DEFAULT_RUNTIME
from ttbench.kinds import MAX_CASES
from ttbench.models.common import Labels, Text, Time
from ttbench.models.files import Source
from ttbench.models.filters import LabelPair

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
FINAL_STATES = ("succeeded", "failed", "cancelled")
MAX_CHIPS = 1024


class Target(BaseModel):
    """Which devices may run a job. With nothing given: a card, else the CPU, else a simulator."""

    model_config = ConfigDict(extra="forbid", strict=True)

    backend: Literal["cpu", "tenstorrent"] | None = None
    arch: Text | None = None
    card: Text | None = None
    fidelity: Literal["measured", "simulated"] | None = None
    device: Text | None = Field(default=None, description="A device's name, or its SPEC")
    runtime: Text = Field(default=DEFAULT_RUNTIME, description="One of a worker's ttnn builds")
    each: bool = Field(default=False, description="Make a child job for every matching device")
    chips: int | None = Field(
        default=None, ge=1, le=MAX_CHIPS, description="A number of linked chips of one host"
    )


class JobRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    kind: Text = "spatter"
    cases: Annotated[list[Any], Field(min_length=1, max_length=MAX_CASES)]
    target: Target = Target()
    options: dict[str, Any] = {}
    labels: Labels = {}
    priority: int = Field(default=0, ge=-1000, le=1000, description="Higher goes first")
    timeout_s: float = Field(default=600, gt=0, le=7 * 86_400, description="For each case")
    source: Source | None = None


class Progress(BaseModel):
    """Counts of cases. Those that failed are among the done."""

    done: int
    failed: int
    total: int


class QueueEntry(BaseModel):
    job_id: int
    user: str
    priority: int
    device_class: str
    position: int = Field(description="From 1, among the jobs that wait for its class of device")
    reason: str
    estimated_wait_s: float | None = Field(description="Null where history gives no estimate")
    estimated_run_s: float | None
    estimate_is_rough: bool = Field(
        default=False,
        description="An estimate rests on other jobs than earlier runs of the same work, "
        "for this job or for one ahead of it",
    )
    submitted_at: Time


class Job(BaseModel):
    id: int
    kind: str
    state: State
    user: str
    labels: dict[str, str]
    priority: int
    timeout_s: float
    device_class: str = Field(description="What the target was resolved to")
    runtime: str
    device: str | None = Field(description="Where it runs, ran last, or has to run")
    members: list[str] = Field(
        default=[],
        description="Of a lease or a job of several devices: those that are kept for it while it "
        "waits, or that it holds or held",
    )
    parent_id: int | None
    children: list[int]
    error: str | None
    warnings: list[str]
    waiting: str | None = Field(description="Why a queued job has not started")
    cancel_requested: bool
    attempts: int
    progress: Progress
    own_code: bool = Field(
        default=False,
        description="It is a command or has a `source`, so its log, artifacts and spec are only "
        "for its owner and admins",
    )
    exit_status: int | None = Field(
        default=None, description="Of its first command that did not exit with 0, else 0"
    )
    log_length: int = Field(default=0, description="The characters of output so far")
    submitted_at: Time
    started_at: Time | None
    finished_at: Time | None
    queue: QueueEntry | None = Field(
        default=None, description="A waiting job's place and estimates, in a list with `places`"
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def estimate_is_rough(self) -> bool:
        """Whether `queue` has an estimate that rests on jobs that did other work."""
        return self.queue is not None and self.queue.estimate_is_rough

    @property
    def ended(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def held(self) -> list[str]:
        """Its members, unless they are only kept for it."""
        return self.members if self.state != "queued" else []


class Output(BaseModel):
    """A piece of a job's log."""

    id: int = Field(description="Pass the last as `after` for what follows")
    stream: Literal["stdout", "stderr"] | None = Field(description="Null for the worker's notes")
    text: str


class JobOutput(BaseModel):
    items: list[Output]
    job: Job = Field(description="Once it has ended and `items` is empty, nothing more follows")


class JobFilter(BaseModel):
    """A job must meet every condition that is given."""

    user: Text | None = None
    state: State | None = None
    kind: Text | None = None
    device: Text | None = Field(default=None, description="Where it is pinned, runs or ran last")
    label: list[LabelPair] = Field(default=[], max_length=32, description="KEY=VALUE")
    places: bool = Field(default=False, description="Fill in the `queue` of each job that waits")
    limit: int = Field(default=50, ge=1, le=1000)
    cursor: Text | None = None


class MemoryNeed(BaseModel):
    host_bytes: int
    device_bytes: int


class CheckedCase(BaseModel):
    name: str
    config: dict[str, Any]
    summary: str = Field(default="", description="The configuration in a few words")
    bytes: int = Field(description="Moved by one run")
    memory_bytes: int = Field(description="Needed to run it on a CPU")
    fits: dict[str, bool] = Field(description="By class of device")
    memory: dict[str, MemoryNeed] = Field(description="By class of device")
    refusals: dict[str, str] = Field(description="Why it does not fit, by class of device")
    constraints: dict[str, Any] | None = Field(default=None, description="For an op, from ttnn")

    @property
    def possible(self) -> bool:
        """False if ttnn finds it invalid or, where ttnn was not asked, if it fits no device."""
        if self.constraints:
            return bool(self.constraints["valid"])
        return not self.fits or any(self.fits.values())


class Check(BaseModel):
    kind: str
    cases: list[CheckedCase]
    warnings: list[str]
