"""Who had the devices, and how long their jobs waited."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ttbench.models.common import Text, Time
from ttbench.models.filters import LabelPair, TypedTime

Step = Literal["hour", "day", "week"]


def _grouping(by: str) -> str:
    if by not in ("user", "device") and not (by.startswith("label:") and by != "label:"):
        raise ValueError("use user, device or label:KEY")
    return by


Grouping = Annotated[Text, AfterValidator(_grouping)]


class UsageFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    by: Grouping = Field(default="user", description="user, device or label:KEY")
    since: TypedTime | None = Field(default=None, description="By default 30 days before `until`")
    until: TypedTime | None = Field(default=None, description="By default now")
    step: Step | None = Field(default=None, description="Also give each hour, day or week, in UTC")
    user: Text | None = None
    device: Text | None = None
    label: list[LabelPair] = Field(default=[], max_length=32)


class UsageRow(BaseModel):
    key: str | None = Field(description="The user, the device, or the label's value if it has one")
    since: Time = Field(description="The start of the period, or of the step")
    chip_seconds: float = 0
    reserved_chip_seconds: float = Field(default=0, description="The part that was reservations")
    jobs: int = Field(default=0, description="Those that started. The waits are theirs")
    median_wait_s: float | None = None
    mean_wait_s: float | None = None
    max_wait_s: float | None = None


class Usage(BaseModel):
    by: str
    since: Time
    until: Time
    step: Step | None
    total: UsageRow
    items: list[UsageRow] = Field(description="One for each key, the heaviest first")
    steps: list[UsageRow] = Field(description="Each key's steps that had any use, oldest first")
