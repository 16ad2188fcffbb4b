"""Leases: chips that are lent to a person's shell, in fair turn."""

from pydantic import BaseModel, ConfigDict, Field

from ttbench.models.common import Labels, Text, Time
from ttbench.models.jobs import MAX_CHIPS, Job

KIND = "lease"


class LeaseRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    host: Text = Field(description="The caller's own, as its devices are named after it")
    chips: int = Field(default=1, ge=1, le=MAX_CHIPS)
    seconds: float = Field(default=1800, ge=1, le=7 * 86_400)
    device: Text | None = Field(default=None, description="One that must be among them")
    labels: Labels = {}
    priority: int = Field(default=0, ge=-1000, le=1000)


class LeaseEnd(BaseModel):
    model_config = ConfigDict(extra="forbid")

    exit_status: int | None = Field(default=None, ge=0, le=255)


class Grant(BaseModel):
    """What a process needs to open exactly the lent chips."""

    environment: dict[str, str]
    mesh_graph: str | None = Field(
        default=None, description="The text of a file for `TT_MESH_GRAPH_DESC_PATH` to name"
    )


class Lease(BaseModel):
    job: Job = Field(description="Its id is the lease's. While it waits, it has its `queue`")
    grant: Grant | None = Field(description="Set while the chips are lent")
    since: Time | None
    left_s: float | None = Field(description="Set while the chips are lent")
    silence_s: float = Field(description="The lease ends if it is not renewed for so long")
