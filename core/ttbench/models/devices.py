"""Devices, as the service lists them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ttbench.hardware import Description
from ttbench.models.common import Time

DeviceState = Literal[
    "idle", "running", "probing", "busy", "reserved", "drained", "quarantined", "offline"
]
MAX_RESERVATION_S = 86_400
TAKING_WORK = ("idle", "running", "probing")


class Reservation(BaseModel):
    user: str
    since: Time | None = Field(description="Null until the worker has let go of the chip")
    until: Time


class ReservationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    seconds: float = Field(gt=0, le=MAX_RESERVATION_S)


class Device(BaseModel):
    name: str
    host: str
    spec: str
    aliases: list[str] = Field(description="Other spellings that `target.device` takes")
    backend: Literal["cpu", "tenstorrent"]
    arch: str
    card: str
    fidelity: Literal["measured", "simulated", "mock"]
    device_class: str
    state: DeviceState = Field(description="`busy` means that another process holds the chip")
    reason: str | None
    job_id: int | None
    kept_for: int | None = Field(default=None, description="A waiting job that needs it")
    pool: str | None = Field(
        default=None, description="The same for devices whose workers can open one another's chips"
    )
    is_open: bool
    runtimes: dict[str, dict[str, str]] = Field(description="Each one's software versions")
    reservation: Reservation | None
    drained: bool = Field(default=False, description="True also while another state hides it")
    commands: bool = Field(default=False, description="Whether its worker runs users' own code")
    no_commands: str | None = Field(default=None, description="Why not, if it was asked to")
    slow: str | None = Field(
        default=None, description="How it lags the other chips of its class, if it does"
    )
    description: Description
    registered_at: Time
    warnings: list[str] = Field(default=[], description="Only in the reply to a reservation")

    @property
    def takes_work(self) -> bool:
        return self.state in TAKING_WORK
