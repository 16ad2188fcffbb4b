"""People, their tokens and logins, and what admins did."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, false
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class UserRow(Table):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    admin: Mapped[bool]
    disabled: Mapped[bool] = mapped_column(default=False, server_default=false())
    commands: Mapped[bool] = mapped_column(default=False, server_default=false())
    weight: Mapped[float]
    max_queued: Mapped[int]
    max_devices: Mapped[int | None]
    file_bytes: Mapped[int] = mapped_column(default=0, server_default="0")  # of their chunks
    created_at: Mapped[datetime]
    # Device-seconds, decayed up to `used_at`. Jobs that still run are not in it yet.
    used_s: Mapped[float]
    used_at: Mapped[datetime]


class TokenRow(Table):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(ForeignKey("users.name"), index=True)
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]


class AuditRow(Table):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    actor: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]
    details: Mapped[dict[str, Any]]


# Logins to the dashboard.


class LoginRow(Table):
    """A secret that stands in for a token, until either ends."""

    __tablename__ = "logins"

    digest: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]  # "code", of a link, or "cookie"
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime] = mapped_column(index=True)
