"""Series, their changes, and comparisons."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ttbench.hardware import DEFAULT_RUNTIME
from ttbench.models.common import Id, Page, Text, Time
from ttbench.models.results import SERVICE, Better, Result

Unit = str
Direction = Literal["slower", "faster", "changed"]
Verdict = Literal[Direction, "same", "too_noisy", "broken", "fixed", "failing"]
MAX_RETRACTED = 10_000  # results that one request may name
_ADVISORY = "It is the `wall_time` of a command that has other metrics, so it is no regression"


class Subject(BaseModel):
    """What was measured, in the words that tables use."""

    name: str
    kind: str
    kernel: str
    summary: str = Field(description="The configuration in a few words")
    device_class: str
    unit: Unit = Field(description="Of its values, such as `s` or a simulator's `cycles`")
    metric: str = Field(default="time", description="Such as `time`, `cycles` or `wall_time`")
    better: Better | None = "lower"
    fidelity: str = Field(default="measured", description="measured or simulated")


class Series(Subject):
    """Results that are comparable, across time."""

    id: str
    results: int = Field(description="Those that match the filter, and are in a line")
    latest: Result = Field(description="The newest of those")
    value: float | None = Field(default=None, description="The figure of `latest`")


class Lineage(BaseModel):
    """What tells the lines of a series apart."""

    branch: str | None = Field(default=None, description="The label `branch`, else `ref`")
    runtime: str = DEFAULT_RUNTIME
    origin: str = Field(default=SERVICE, description="`service`, `source:USER` or `import:USER`")


class Line(Lineage):
    """The results of a series that tell one story."""

    id: str
    main: bool = Field(description="Whether its branch is the main one")
    results: int
    devices: list[str]
    last_at: Time


class Point(BaseModel):
    """A run, or the runs of one commit on one chip within a day."""

    result_id: int = Field(description="Of its first run")
    job_id: int | None
    created_at: Time
    device: str
    verified: bool
    value: float | None = Field(description="The metric's value: the median, of several runs")
    median_s: float | None
    worst_s: float | None
    bandwidth_mb_s: float | None
    labels: dict[str, str]
    line: str = ""
    ordered_at: Time | None = Field(default=None, description="`commit_time`, else `created_at`")
    commit: str | None = None
    runs: int = 1
    max_abs_error: float | None = None
    pcc: float | None = None


class Difference(BaseModel):
    """Something other than the figure that is not the same for two results."""

    field: str = Field(description="Such as ttnn, firmware, chip, label.KEY or option.KEY")
    base: str | None
    head: str | None
    offset: int = Field(
        default=0, description="In a change: how many points after the step it came, or before"
    )


class MarkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: Text = ""


class Mark(BaseModel):
    """A user's word that a change is expected."""

    user: str
    note: str
    created_at: Time
    job_id: int | None = Field(description="Given if all of this job's changes were marked")


class Explanation(BaseModel):
    """What the service learnt by running again the sides of the schedule that feeds a line."""

    state: Literal["running", "confirmed", "not_reproduced", "inconclusive", "not_tried"]
    summary: str = Field(description="The outcome in a sentence, or why there is none")
    culprit: str | None = Field(description="The full commit id, or the side")
    suspects: list[str] = Field(description="Where no one side could be blamed")
    schedule: str
    bisection_id: int | None


class Change(Subject, Lineage):
    """A lasting step in a line."""

    id: int = Field(description="It stays the same when new results move the step")
    series: str
    job_id: int | None
    device: str
    created_at: Time
    before: float
    after: float
    ratio: float | None = Field(description="After over before")
    differences: list[Difference] = Field(description="What else changed at the step, or near")
    expected: Mark | None = Field(description="The first of its marks")
    result_id: int | None = Field(default=None, description="The first result at the new level")
    line: str = ""
    ordered_at: Time | None = Field(default=None, description="The first result's, as in a point")
    scope: Literal["line", "chip"] = Field(default="line", description="`chip`: only on `device`")
    verdict: Direction = Field(default="slower", description="`changed` where `better` is null")
    commit: str | None = Field(default=None, description="That of the first result")
    commits: list[str] = Field(default=[], description="Those at which the step may be, in order")
    marks: list[Mark] = Field(default=[], description="Oldest first")
    vanished: bool = Field(default=False, description="Later results no longer show this step")
    advisory: bool = Field(default=False, description=_ADVISORY)
    explanation: Explanation | None = Field(
        default=None, description="Null unless a schedule feeds its line"
    )


class ChangePage(Page[Change]):
    pending: int = Field(description="Lines with new results still to be analysed: ask again")


class SeriesHistory(Series):
    points: list[Point] = Field(description="By `ordered_at`, oldest first")
    total_points: int = Field(description="Before thinning")
    changes: list[Change] = Field(description="Oldest first")
    lines: list[Line] = Field(
        default=[], description="All that match the filter, whatever `line` chooses; main first"
    )


class Side(Lineage):
    """One result in a comparison."""

    result_id: int
    job_id: int | None
    case: int
    series: str
    device: str
    value: float | None
    bandwidth_mb_s: float | None
    peak_share: float | None = Field(default=None, description="Of its device's peak bandwidth")
    error: str | None


class ComparedCase(Subject):
    base: Side
    head: Side
    verdict: Verdict = Field(
        description="broken: only base verifies; fixed: only head does; failing: neither does; "
        "changed: it moved, and which way is better is not known"
    )
    ratio: float | None = Field(default=None, description="Head over base")
    low: float | None = None
    high: float | None = None
    history_runs: int = Field(default=0, description="Earlier runs that the noise was taken from")
    detectable: float | None = Field(
        default=None, description="The least worsening that would have been called: 0.65 is 65%"
    )
    advisory: bool = Field(default=False, description=_ADVISORY)


class UnmatchedCase(Subject):
    side: Literal["base", "head"]
    result: Side
    reason: str


class SharedDifference(Difference):
    cases: int = Field(description="How many of the compared cases differ in this way")


class Comparison(BaseModel):
    base: str
    head: str
    threshold: float
    confidence: float = Field(description="Of the intervals, all together")
    counts: dict[Verdict, int]
    compared: int = Field(description="Cases that verify on both sides, or are broken")
    regressions: int = Field(description="Cases that are slower or broken, and not advisory")
    differences: list[SharedDifference]
    cases: list[ComparedCase]
    unmatched: list[UnmatchedCase]
    notes: list[str] = Field(default=[], description="How base was chosen, and what is not known")


class RetractRequest(BaseModel):
    """Give `result_ids` or `job_id`."""

    model_config = ConfigDict(extra="forbid")

    result_ids: list[Id] = Field(default=[], max_length=MAX_RETRACTED)
    job_id: Id | None = None
    note: Text = ""
    undo: bool = Field(default=False, description="Bring retracted results back")

    @model_validator(mode="after")
    def _one_subject(self) -> "RetractRequest":
        if bool(self.result_ids) == (self.job_id is not None):
            raise ValueError("give either results' ids or a job's")
        return self


class RetractReport(BaseModel):
    changed: int
    unchanged: int = Field(description="Results that were in that state already")


class ImportReport(BaseModel):
    added: int
    duplicates: int
    warnings: list[str] = []
