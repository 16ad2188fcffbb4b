"""A result: one case of one job."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from ttbench.hardware import DEFAULT_RUNTIME
from ttbench.models.common import Labels, Time

Better = Literal["lower", "higher"]
Verification = Literal["reference", "self", "imported", "none"]
SERVICE = "service"
"""The origin of ttbench's own runs, which are everyone's."""
COMMAND = "command"
"""The kind of a user's own command, and of imported files of metrics."""
PROFILE = "profile"
"""The kind of an imported profile."""
NAMED_KINDS = (COMMAND, PROFILE)
"""Their series go by the result's name, as what they run changes along a line."""


class ResultDevice(BaseModel):
    """The device that gave a result, and its condition then."""

    name: str
    host: str | None = None
    backend: str = Field(description="Such as cpu or tenstorrent")
    arch: str
    card: str
    mesh: tuple[int, int] = (1, 1)
    firmware: str | None = None
    clock_mhz: float | None = Field(default=None, description="Read when the case ended")
    temperature_c: float | None = None
    power_w: float | None = None
    neighbours: int | None = Field(default=None, description="Other jobs that ran on the host")
    host_load: float | None = Field(default=None, description="The load average of a minute")


class Metric(BaseModel):
    """One named figure of a result."""

    name: str
    value: float
    unit: str = Field(description="Times are in `s`, and a simulator's count in `cycles`")
    better: Better | None = Field(default=None, description="Null where it is not known")
    samples: list[float] = []
    series: str | None = Field(default=None, description="Given by the service")


class Retraction(BaseModel):
    """A user's word that a result is bad. No line, comparison or flag reads it."""

    user: str
    note: str = ""
    created_at: Time


class Measurement(BaseModel):
    """A result before it is stored."""

    job_id: int | None = None
    case: int = 0
    kind: str
    name: str = ""
    labels: Labels = {}
    user: str
    created_at: Time
    config: dict[str, Any]
    options: dict[str, Any] = {}
    verified: bool = Field(description="The case ran, and no check found it wrong")
    verification: Verification | None = Field(
        default=None,
        description="Who checked the output: ttbench against a `reference`, the user's own code "
        "(`self`), whoever made the `imported` file, or `none`. Given by the service",
    )
    error: str | None = None
    fidelity: Literal["measured", "simulated"]
    cache: Literal["warm", "disk", "cold"] | None = None
    bytes: int
    samples_s: list[float] = []
    time_s: float | None = Field(default=None, description="The best sample")
    bandwidth_mb_s: float | None = Field(default=None, description="MB is 10^6 bytes")
    device_cycles: int | None = None
    cores: int | None = None
    max_abs_error: float | None = None
    pcc: float | None = None
    flops: float | None = Field(default=None, description="Operations a second, at `time_s`")
    peak_share: float | None = Field(default=None, description="Of the card's DRAM bandwidth")
    device: ResultDevice
    software: dict[str, str] = {}
    imported: bool = False
    metrics: list[Metric] = Field(default=[], description="Its time or cycles first, then others")
    retracted: Retraction | None = None
    profile: str | None = Field(
        default=None, description="The digest of its profile, if any. An export has the data here"
    )

    @property
    def kernel_time_s(self) -> float | None:
        """A card's time without dispatch, from its cycles and its clock."""
        if self.fidelity != "measured" or not (self.device_cycles and self.device.clock_mhz):
            return None
        return self.device_cycles / (self.device.clock_mhz * 1e6)


class Result(Measurement):
    id: int
    series: str
    kernel: str = Field(default="", description="Spatter's kernel, or the op's name")
    summary: str = Field(default="", description="The configuration in a few words")
    branch: str | None = Field(default=None, description="The label `branch`, else `ref`")
    runtime: str = DEFAULT_RUNTIME
    origin: str = Field(default=SERVICE, description="`service`, `source:USER` or `import:USER`")


def verification_of(
    kind: str, backend: str, *, imported: bool, own_code: bool = False
) -> Verification:
    """This follows from what every result stores, so it needs no column of its own."""
    if imported:
        return "imported"
    if own_code or kind == COMMAND:
        return "self"
    # For an op, the CPU times the NumPy reference itself.
    return "none" if (kind, backend) == ("op", "cpu") else "reference"
