"""People, their tokens and logins, and what admins did."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint, false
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
    expires_at: Mapped[datetime | None]
    note: Mapped[str | None]  # which login made it


class AuditRow(Table):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    actor: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]
    details: Mapped[dict[str, Any]]


# Logins to the dashboard and from the command line.


class LoginRow(Table):
    """A secret that stands in for a token, until either ends."""

    __tablename__ = "logins"

    digest: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]  # "code", of a link, or "cookie"
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime] = mapped_column(index=True)


class IdentityRow(Table):
    """Who signs in as a user. Until they first do, it is an invitation, and has no issuer."""

    __tablename__ = "identities"

    user: Mapped[str] = mapped_column(ForeignKey("users.name"), primary_key=True)
    issuer: Mapped[str | None]
    subject: Mapped[str | None]
    email: Mapped[str | None]

    __table_args__ = (UniqueConstraint("issuer", "subject"),)


class LoginRequestRow(Table):
    """A `ttbench login` that has not fetched its token yet."""

    __tablename__ = "login_requests"

    code: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    host: Mapped[str]
    address: Mapped[str]
    expires_at: Mapped[datetime]
    # What its approver was logged in with.
    token_id: Mapped[int | None] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
