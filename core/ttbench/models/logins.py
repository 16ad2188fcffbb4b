"""Logins to the dashboard."""

from pydantic import BaseModel, Field

from ttbench.models.common import Time


class LoginLink(BaseModel):
    path: str = Field(repr=False, description="Opened on the service's URL, it logs in once")
    expires_at: Time
