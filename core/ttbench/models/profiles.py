"""A profile op by op, two profiles side by side, and the job that repeats an op."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ttbench.models.common import Id, Text
from ttbench.models.filters import LabelPair, TypedTime
from ttbench.models.history import ImportReport
from ttbench.models.results import Result

MAX_OPS_A_PAGE = 10_000
Status = Literal["same", "changed", "added", "removed", "fused", "replaced"]


class ProfileOrigin(BaseModel):
    """What the user says about a profile that they import."""

    model_config = ConfigDict(extra="forbid")

    name: Text = Field(description="The model. Profiles with one name share their series")
    device: Text | None = Field(default=None, description="A registered one gives its class")
    card: Text | None = Field(default=None, description="Such as p150a. No file names it")
    arch: Text | None = Field(default=None, description="Else the file's, or the card's")
    created_at: TypedTime | None = Field(default=None, description="Else when first imported")
    label: list[LabelPair] = Field(default=[], max_length=32, description="KEY=VALUE")


class ProfileImport(ImportReport):
    result_ids: list[int] = Field(default=[], description="Of each profile, new or not")


class _Selection(BaseModel):
    model_config = ConfigDict(extra="forbid")

    signpost: Text | None = Field(default=None, description="The ops from it to the next signpost")
    replay: Id | None = Field(default=None, description="The ops of this replay of each trace")
    code: Text | None = Field(default=None, description="List only ops whose code holds this")
    offset: Id = 0
    limit: int = Field(default=1000, ge=0, le=MAX_OPS_A_PAGE)


class ProfileQuery(_Selection):
    sort: Literal["order", "time", "gap"] = "order"


class ProfileCompareQuery(_Selection):
    base: Id = Field(description="The id of the other profile's result")
    sort: Literal["difference", "order"] = "difference"


@dataclass(frozen=True)
class Tensor:
    """Shapes are empty where the file's cannot be read."""

    name: str  # such as INPUT_0
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    layout: str
    dtype: str
    memory: str


class OpTime(BaseModel):
    number: int = Field(description="From 1, over the whole profile")
    code: str
    size: str = Field(description="M x K x N, or else the first tensor's shape")
    time_s: float | None = Field(description="On the device. Null if it is not valid")


class ProfileOp(OpTime):
    """An op, with the rows of all its devices merged."""

    type: Literal["device", "host"]
    row: int = Field(description="The file's row that stands for it, the header being 1")
    devices: int
    fastest_s: float | None = Field(description="On the device that took least")
    host_time_s: float | None = Field(description="Of an op that ran on the host")
    gap_s: float | None = Field(description="Since the device's previous kernel ended")
    signpost: str | None
    trace: int | None
    replay: int | None
    cores: int | None
    math_fidelity: str | None
    flops: float | None = Field(description="Operations a second, on one chip")
    flops_share: float | None = Field(description="Of the peak of the cores that it used")
    bandwidth_mb_s: float | None = Field(description="To and from DRAM, on one chip")
    peak_share: float | None = Field(description="Of the card's DRAM bandwidth")
    bound: Literal["compute", "dram", "both", "neither"] | None


class OpDetail(ProfileOp):
    tensors: list[Tensor]
    attributes: dict[str, str]
    job: dict[str, Any] | None = Field(description="The op job that repeats it, if one can")
    not_carried: list[str] = Field(description="What the job leaves out, or why there is none")


class Total(BaseModel):
    """Some device ops together."""

    name: str
    ops: int
    time_s: float
    gap_s: float


class Peaks(BaseModel):
    """Of one chip."""

    cores: int
    flops: dict[str, float] = Field(description="Of all its cores, by math fidelity")
    bandwidth_mb_s: float


class RooflinePoint(BaseModel):
    """The ops that were called alike."""

    number: int = Field(description="Of the first")
    code: str
    size: str
    math_fidelity: str | None
    ops: int
    time_s: float
    flops: float
    intensity: float | None = Field(description="Operations a byte of DRAM. Null if it uses none")


class ProfileTotals(BaseModel):
    """Of the ops that `signpost` and `replay` select."""

    result: Result
    devices: int
    device_rows: int = Field(description="In the whole file, before merging")
    device_ops: int
    host_ops: int
    device_time_s: float | None
    gap_s: float
    host_time_s: float


class Profile(ProfileTotals):
    peaks: Peaks | None
    codes: list[Total] = Field(description="The longest first")
    signposts: list[Total]
    replays: list[Total]
    longest_gaps: list[ProfileOp]
    roofline: list[RooflinePoint] = Field(description="The longest first")
    notes: list[str]
    matching: int = Field(description="How many ops there are to list")
    ops: list[ProfileOp]


class Pair(BaseModel):
    """Ops that take each other's place in two profiles."""

    status: Status
    base: list[OpTime]
    head: list[OpTime]
    count: int = Field(description="In `causes`, how many pairs are alike. The ops are the first's")
    base_s: float
    head_s: float
    difference_s: float
    changes: list[str] = Field(description="How a matched op was called differently")


class CodeDifference(BaseModel):
    code: str
    base_ops: int
    head_ops: int
    base_s: float
    head_s: float
    difference_s: float


class ProfileComparison(BaseModel):
    base: ProfileTotals
    head: ProfileTotals
    difference_s: float = Field(description="Of device time. All pairs add up to it")
    causes: list[Pair] = Field(description="Alike pairs summed, the largest difference first")
    codes: list[CodeDifference]
    notes: list[str]
    matching: int = Field(description="How many pairs there are to list")
    pairs: list[Pair]
