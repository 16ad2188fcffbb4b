"""Logins to the dashboard."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class LoginRow(Table):
    """A secret that stands in for a token, until either ends."""

    __tablename__ = "logins"

    digest: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]  # "code", of a link, or "cookie"
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime] = mapped_column(index=True)
