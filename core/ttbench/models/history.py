"""Series, their changes, and comparisons."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ttbench.models.common import Page, Text, Time
from ttbench.models.results import Result

Unit = Literal["s", "cycles"]
Verdict = Literal["slower", "faster", "same", "too_noisy", "broken", "fixed", "failing"]


class Subject(BaseModel):
    """What was measured, in the words that tables use."""

    name: str
    kind: str
    kernel: str
    summary: str = Field(description="The configuration in a few words")
    device_class: str
    unit: Unit = Field(description="Of its values: seconds, or a simulator's cycles")


class Series(Subject):
    """Results that are comparable, across time."""

    id: str
    results: int
    latest: Result


class Point(BaseModel):
    result_id: int
    job_id: int | None
    created_at: Time
    device: str
    verified: bool
    value: float | None = Field(description="The best time, or the cycles; lower is faster")
    median_s: float | None
    worst_s: float | None
    bandwidth_mb_s: float | None
    labels: dict[str, str]


class Difference(BaseModel):
    """Something other than the figure that is not the same for two results."""

    field: str = Field(description="Such as ttnn, firmware, chip, label.KEY or option.KEY")
    base: str | None
    head: str | None


class MarkRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: Text = ""


class Mark(BaseModel):
    """A user's word that a change is expected."""

    user: str
    note: str
    created_at: Time
    job_id: int | None = Field(description="Given if all of this job's changes were marked")


class Change(Subject):
    """A lasting step in a series."""

    id: int = Field(description="The id of the first result at the new level")
    series: str
    job_id: int | None
    device: str
    created_at: Time
    before: float
    after: float
    ratio: float | None = Field(description="After over before; above 1 is slower")
    differences: list[Difference] = Field(description="From the result before the step")
    expected: Mark | None


class ChangePage(Page[Change]):
    pending: int = Field(description="Series with new results still to be analysed: ask again")


class SeriesHistory(Series):
    points: list[Point] = Field(description="Oldest first")
    total_points: int = Field(description="Before thinning")
    changes: list[Change] = Field(description="Oldest first")


class Side(BaseModel):
    """One result in a comparison."""

    result_id: int
    job_id: int | None
    case: int
    series: str
    device: str
    value: float | None
    bandwidth_mb_s: float | None
    error: str | None


class ComparedCase(Subject):
    base: Side
    head: Side
    verdict: Verdict = Field(
        description="broken: only base verifies; fixed: only head does; failing: neither does"
    )
    ratio: float | None = Field(default=None, description="Head over base; above 1 is slower")
    low: float | None = None
    high: float | None = None
    history_runs: int = Field(default=0, description="Earlier runs that the noise was taken from")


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
    compared: int = Field(description="Cases that have a ratio, or are broken")
    regressions: int = Field(description="Cases that are slower or broken")
    differences: list[SharedDifference]
    cases: list[ComparedCase]
    unmatched: list[UnmatchedCase]


class ImportReport(BaseModel):
    added: int
    duplicates: int
