"""Logins to the dashboard: the one-time codes of links, and browsers' cookies."""

import secrets
from collections.abc import Collection
from datetime import datetime, timedelta

from sqlalchemy import delete, select

from ttbench.errors import Unauthorized
from ttbench.models.users import User
from ttbench_store.database import Session, now
from ttbench_store.tables.users import LoginRow, TokenRow, UserRow
from ttbench_store.users.service import USABLE_TOKEN, digest_of, to_model

CODE_LIFE = timedelta(minutes=15)
COOKIE_LIFE = timedelta(days=30)

_CODE_PREFIX = "once_"
_LIVE_TOKENS = select(TokenRow.id).join(UserRow).where(USABLE_TOKEN)


def issue_code(session: Session, token: str) -> tuple[str, datetime]:
    """A code that logs in once as this token, and when it expires."""
    code = _CODE_PREFIX + secrets.token_urlsafe(24)
    return code, _add(session, "code", code, _token_id(session, token), CODE_LIFE)


def log_in(session: Session, token_or_code: str, cookie: str) -> None:
    find = _spend_code if token_or_code.startswith(_CODE_PREFIX) else _token_id
    _add(session, "cookie", cookie, find(session, token_or_code), COOKIE_LIFE)


def log_out(session: Session, cookies: Collection[str]) -> None:
    session.execute(delete(LoginRow).where(LoginRow.digest.in_(map(digest_of, cookies))))


def authenticate(session: Session, cookies: Collection[str]) -> User | None:
    """The user of the newest of these cookies that is still good."""
    row = session.scalar(
        select(UserRow)
        .join(TokenRow)
        .join(LoginRow)
        .where(LoginRow.digest.in_(map(digest_of, cookies)), LoginRow.kind == "cookie")
        .where(LoginRow.expires_at > now(session), USABLE_TOKEN)
        .order_by(LoginRow.expires_at.desc())
    )
    return to_model(row) if row else None


def _add(session: Session, kind: str, secret: str, token_id: int, life: timedelta) -> datetime:
    time = now(session)
    session.execute(delete(LoginRow).where(LoginRow.expires_at <= time))
    row = LoginRow(digest=digest_of(secret), kind=kind, token_id=token_id, expires_at=time + life)
    session.add(row)
    return row.expires_at


def _token_id(session: Session, token: str) -> int:
    query = select(TokenRow.id, UserRow.disabled).join(UserRow).where(TokenRow.revoked_at.is_(None))
    found = session.execute(query.where(TokenRow.digest == digest_of(token))).first()
    if found is None:
        raise Unauthorized("the token is unknown or revoked")
    if found.disabled:
        raise Unauthorized("the token's user is disabled")
    return int(found.id)


def _spend_code(session: Session, code: str) -> int:
    """The lock lets only one of two who race for a code have it."""
    row = session.get(LoginRow, digest_of(code), with_for_update=True)
    usable = row and row.expires_at > now(session)
    if not (row and usable and session.scalar(_LIVE_TOKENS.where(TokenRow.id == row.token_id))):
        raise Unauthorized("the link is used up or has expired: `ttbench dashboard` prints another")
    session.delete(row)
    return row.token_id
