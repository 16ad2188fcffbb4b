"""Webhooks, and the log of what was sent to them."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ttbench.models.common import Text, Time
from ttbench.text import storable

Event = Literal[
    "job.ended", "experiment.ended", "bisection.ended", "change.found", "device.quarantined"
]
EVENTS: tuple[Event, ...] = get_args(Event)
TEST_EVENT = "webhook.test"

Format = Literal["json", "slack"]


class NewWebhook(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: Annotated[str, Field(max_length=2048, repr=False), AfterValidator(storable)]
    name: Text = Field(default="", description="Tells it from others on the same host")
    format: Format = "json"
    events: list[Event] = Field(
        default=[], max_length=20, description="By default all, with quarantines only for an admin"
    )
    branches: list[Text] = Field(
        default=[],
        max_length=20,
        description="Only changes on these branches. `main` also stands for `master`",
    )
    only_problems: bool = Field(
        default=False, description="Only failures, regressions and quarantines"
    )


class Webhook(BaseModel):
    id: int
    user: str
    name: str
    origin: str = Field(description="Its URL's scheme, host and port. The rest is never shown")
    format: str
    events: list[str]
    branches: list[str]
    only_problems: bool
    stopped: bool = Field(description="Its receiver answered 410. A test that passes restarts it")
    waiting: int = Field(description="Deliveries that will still be tried")
    created_at: Time


class IssuedWebhook(Webhook):
    secret: str = Field(repr=False, description="Signs its messages. Shown this once")


class Delivery(BaseModel):
    id: int
    webhook_id: int
    message_id: str = Field(description="The header `webhook-id`, the same at every attempt")
    event: str
    text: str
    path: str = Field(description="Of its page in the dashboard")
    data: dict[str, Any]
    state: Literal["waiting", "delivered", "failed"]
    attempts: int
    status: int | None = Field(description="The HTTP status that the last attempt got")
    error: str | None = Field(description="Why the last attempt failed")
    created_at: Time
    due_at: Time | None = Field(description="When it is next tried, while it waits")
    ended_at: Time | None
