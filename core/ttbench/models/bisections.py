"""Bisections: experiments, one after another, that find the side at which something changed."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from ttbench.models.common import Labels, Time
from ttbench.models.experiments import Contender, Experiment, ExperimentSettings
from ttbench.models.history import Verdict
from ttbench.models.jobs import FINAL_STATES, State

MAX_SIDES = 1000
MAX_EXPERIMENTS = 100
MAX_BISECTION_BYTES = 8 * 2**20

Purpose = Literal["ends", "middle", "confirm", "rest"]


class BisectionRequest(ExperimentSettings):
    """The settings are those of each experiment."""

    jobs: list[dict[str, Any] | list[Any]] = Field(
        min_length=2,
        max_length=MAX_SIDES,
        description="From the good end to the bad, each as `POST /jobs` takes it",
    )
    labels: Labels = Field(default={})
    priority: int = Field(default=0, ge=-1000, le=1000)
    budget_s: float | None = Field(
        default=None, gt=0, le=30 * 86_400, description="Device time in all, with builds"
    )


class Step(BaseModel):
    """Why an experiment was run. `base` and `head` are places in `sides`, from 0."""

    experiment_id: int
    purpose: Purpose = Field(description="`rest` looks at a range that was passed over")
    base: int
    head: int


class Bisection(BaseModel):
    """A side is given by its full commit id, or by its name if no commit tells it apart."""

    id: int
    user: str
    state: State
    summary: str = Field(description="The outcome, or how far it has come, in one sentence")
    culprit: str | None = Field(description="The confirmed side that changed the most")
    culprits: list[str] = Field(description="Every confirmed side, in order")
    suspects: list[str] = Field(description="Sides among which a change is not yet pinned down")
    skipped: list[str] = Field(description="Sides that did not build or run")
    verdict: Verdict | None = Field(description="Of the last side against the first")
    metric: str | None = Field(description="The one that is followed")
    ratio: float | None = Field(description="Of that metric, the last side over the first")
    error: str | None
    waiting: str | None = Field(description="Why its next experiment has not started")
    sides: list[Contender]
    steps: list[Step] = Field(description="One for each experiment")
    experiments: list[Experiment] = Field(description="Oldest first. A list leaves them out")
    device_class: str
    labels: dict[str, str]
    priority: int
    threshold: float
    budget_s: float | None
    spent_s: float = Field(description="Device time of the experiments that have ended")
    submitted_at: Time
    finished_at: Time | None

    @property
    def ended(self) -> bool:
        return self.state in FINAL_STATES
