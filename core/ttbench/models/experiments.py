"""Experiments: two sides that take turns on one chip."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ttbench.models.common import Labels, Text
from ttbench.models.files import Source
from ttbench.models.history import Verdict
from ttbench.models.jobs import Job, State
from ttbench.models.results import Better

KIND = "experiment"
MAX_PAIRED_METRICS = 1000
SIDES = ("base", "head")


class ExperimentSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    threshold: float = Field(default=0.02, ge=0, le=100, description="0.02 is 2%")
    max_rounds: int = Field(default=200, ge=1, le=2000)
    max_time_s: float = Field(
        default=600, gt=0, le=86_400, description="For the runs of both sides, without builds"
    )
    metrics: list[Text] = Field(
        default=[],
        max_length=100,
        description="Only these decide the verdict. Each is a name, or a pattern with * and ?",
    )


class ExperimentRequest(ExperimentSettings):
    kind: Literal["experiment"] = "experiment"
    base: dict[str, Any] | list[Any] = Field(description="A job, as `POST /jobs` takes it")
    head: dict[str, Any] | list[Any] = Field(description="Its label `side` or `commit` names it")
    labels: Labels = {}
    priority: int = Field(default=0, ge=-1000, le=1000)


class Focus(BaseModel):
    """A bisection's question, which ends an experiment sooner than a verdict would."""

    metric: str
    ratio: float | None = Field(
        description="Is head over base nearer to this than to 1? Null asks only whether head fails"
    )


class Contender(BaseModel):
    """One side of an experiment, as everyone may see it."""

    name: str = Field(description="Its label `side`, else its commit, requirements or runtime")
    commit: str | None
    kind: str
    runtime: str


class PlannedSide(Contender):
    source: Source | None
    timeout_s: float
    cases: int


class PairedMetric(BaseModel):
    name: str = Field(description="With several cases, it starts with the case's name")
    case: int = 0
    unit: str = ""
    better: Better | None = None
    gates: bool = Field(default=True, description="Whether it counts in the whole verdict")
    verdict: Verdict | None = Field(default=None, description="Null until it is decided")
    ratio: float | None = Field(default=None, description="Head over base")
    low: float | None = Field(default=None, description="Null with too few rounds for a bound")
    high: float | None = None
    base: float | None = Field(default=None, description="The median of its values")
    head: float | None = None
    rounds: int = Field(default=0, description="The pairs that the interval rests on")
    error: str | None = Field(default=None, description="Why a side has no figure")
    unbuilt: bool = Field(default=False, description="That side failed before it could run")


class Round(BaseModel):
    number: int
    head_first: bool
    pairs: dict[str, tuple[float, float]] = Field(description="Base and head, by metric")


class Experiment(BaseModel):
    id: int = Field(description="Its job's, by which it is cancelled and its log is read")
    state: State
    rounds: int
    verdict: Verdict | None = Field(description="Null until it has succeeded")
    metrics: list[PairedMetric]
    threshold: float
    max_rounds: int
    max_time_s: float
    base: Contender
    head: Contender
    fidelity: str | None = Field(description="measured or simulated, once it has run")
    confidence: float = Field(description="That the intervals of all gating metrics hold at once")
    spent_s: float
    notes: list[str]
    bisection_id: int | None
    focus: Focus | None = Field(
        default=None, description="With one, `same` only means nearer to base than to its ratio"
    )
    job: Job

    @property
    def is_regression(self) -> bool:
        return self.verdict in ("slower", "broken")
