"""Logins to the dashboard and from the command line, and who signs in as whom."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from ttbench.models.common import Text, Time

_Email = Annotated[
    str, StringConstraints(pattern=r"^[!-~]+@[!-~]+$", max_length=254, to_lower=True)
]


class LoginLink(BaseModel):
    path: str = Field(repr=False, description="Opened on the service's URL, it logs in once")
    expires_at: Time


class Invitation(BaseModel):
    """Who may sign in as a user."""

    model_config = ConfigDict(extra="forbid")

    email: _Email | None = Field(default=None, description="The provider must have verified it")
    subject: Text | None = Field(default=None, description="The provider's own id for them")

    @model_validator(mode="after")
    def _one_of_the_two(self) -> "Invitation":
        if (self.email is None) == (self.subject is None) or self.subject == "":
            raise ValueError("give either an email or a subject")
        return self


class Identity(BaseModel):
    user: str
    issuer: str | None = Field(description="Null until they first sign in")
    subject: str | None
    email: str | None


class LoginRequest(BaseModel):
    """A command line's request for a token."""

    code: str = Field(description="What its user types at `url`")
    url: str | None = Field(description="Null for `/approve` at the service's own address")
    secret: str = Field(repr=False, description="It fetches the token, once that is approved")
    expires_at: Time


class LoginApproval(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: Text


class ApprovedLogin(BaseModel):
    host: str = Field(description="What the machine that asked calls itself")
    address: str = Field(description="Where its request came from")
