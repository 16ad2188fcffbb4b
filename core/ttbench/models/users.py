"""Users, their tokens, and the record of what admins did."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from ttbench.models.common import Time

UserName = Annotated[str, Field(pattern=r"^\w[\w.@+-]{0,63}$")]
Weight = Annotated[float, Field(ge=0.001, le=1000)]
Limit = Annotated[int, Field(ge=1, le=10**9)]
Lifetime = Annotated[float, Field(ge=1, le=3650 * 86_400)]  # of a token, in seconds


class NewUser(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: UserName
    admin: bool = False
    weight: Weight = 1
    max_queued: Limit = 1000
    max_devices: Limit | None = Field(default=None, description="Null for no limit")
    commands: bool = False


class UserChange(BaseModel):
    """What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    admin: bool = False
    weight: Weight = 1
    max_queued: Limit = 1000
    max_devices: Limit | None = None
    commands: bool = False


class User(BaseModel):
    name: str
    admin: bool
    weight: float
    max_queued: int
    max_devices: int | None
    commands: bool = Field(default=False, description="May run their own code, as any admin may")
    disabled: bool = Field(default=False, description="Their tokens and logins are refused")
    used_s: float = Field(
        description="Device-seconds, halving every 7 days. Devices that they hold now count too"
    )
    created_at: Time


class Token(BaseModel):
    id: int
    user: str
    created_at: Time
    revoked_at: Time | None
    expires_at: Time | None = Field(default=None, description="Null if it never expires")
    note: str | None = Field(default=None, description="Which login made it, if one did")


class IssuedToken(Token):
    token: str = Field(repr=False, description="Shown this once: only its digest is stored")


class AuditEntry(BaseModel):
    id: int
    at: Time
    actor: str
    action: str
    subject: str
    details: dict[str, Any]
