"""Webhooks, and their outbox, which is also their log."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table, partial


class WebhookRow(Table):
    __tablename__ = "webhooks"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"), index=True)
    name: Mapped[str]
    url: Mapped[str]  # a secret: whoever has a Slack URL can post to its channel
    origin: Mapped[str]  # the part of `url` that may be shown
    secret: Mapped[str]
    format: Mapped[str]
    events: Mapped[list[Any]]
    branches: Mapped[list[Any]]
    only_problems: Mapped[bool]
    stopped: Mapped[bool] = mapped_column(default=False)
    held_until: Mapped[datetime | None]  # the lease of the API that is sending to it
    claims: Mapped[int] = mapped_column(default=0)  # only the latest claim may record an outcome
    created_at: Mapped[datetime]

    __table_args__ = ({"sqlite_autoincrement": True},)  # a removed one's id must not return


class DeliveryRow(Table):
    """One event for one webhook."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    webhook_id: Mapped[int] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    message_id: Mapped[str]
    event: Mapped[str]
    text: Mapped[str]
    path: Mapped[str]
    data: Mapped[dict[str, Any]]
    state: Mapped[str] = mapped_column(default="waiting")
    attempts: Mapped[int] = mapped_column(default=0)
    status: Mapped[int | None]
    error: Mapped[str | None]
    created_at: Mapped[datetime]
    due_at: Mapped[datetime | None]  # set only while it waits
    ended_at: Mapped[datetime | None]

    __table_args__ = (
        Index("ix_deliveries_webhook", "webhook_id", "id"),
        Index("ix_deliveries_due", "webhook_id", "due_at", **partial("due_at IS NOT NULL")),
        {"sqlite_autoincrement": True},
    )
