"""Logins to the dashboard: the one-time codes of links, and browsers' cookies."""

import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, select, update

from ttbench.errors import Unauthorized
from ttbench.models.users import User
from ttbench_store.database import Session, now
from ttbench_store.tables.users import LoginRow, TokenRow, UserRow
from ttbench_store.users.service import USABLE_TOKEN, digest_of, new_token, refusal, to_model

CODE_LIFE = timedelta(minutes=15)
COOKIE_LIFE = timedelta(days=30)

_CODE_PREFIX = "once_"
_SIGN_IN = "sign-in to the dashboard"
_LIVE_TOKENS = select(TokenRow.id).join_from(TokenRow, UserRow).where(USABLE_TOKEN)


def issue_code(session: Session, token: str) -> tuple[str, datetime]:
    """A code that logs in once as this token, and when it expires."""
    code = _CODE_PREFIX + secrets.token_urlsafe(24)
    return code, _add(session, "code", code, _token_id(session, token), CODE_LIFE)


def log_in(session: Session, token_or_code: str, cookie: str) -> None:
    find = _spend_code if token_or_code.startswith(_CODE_PREFIX) else _token_id
    _add(session, "cookie", cookie, find(session, token_or_code), COOKIE_LIFE)


def sign_in(session: Session, name: str, cookie: str, life: timedelta) -> None:
    """Log in with a token that nobody ever sees, so that this login is listed and revoked as any
    other is."""
    token = new_token(session, name, life.total_seconds(), _SIGN_IN)
    _add(session, "cookie", cookie, token.id, COOKIE_LIFE)


def end_sign_ins(session: Session, name: str) -> None:
    _revoke_sign_ins(session, TokenRow.user == name)


def log_out(session: Session, cookies: Collection[str]) -> None:
    theirs = LoginRow.digest.in_([*map(digest_of, cookies)])
    _revoke_sign_ins(session, TokenRow.id.in_(select(LoginRow.token_id).where(theirs)))
    session.execute(delete(LoginRow).where(theirs))


def authenticate(session: Session, cookies: Collection[str]) -> User | None:
    """The user of the newest of these cookies that is still good."""
    row = session.scalar(_logged_in(session, cookies).with_only_columns(UserRow))
    return to_model(row) if row else None


def token_behind(session: Session, token: str | None, cookies: Collection[str]) -> int:
    """The id of the token that a caller sent, or else of the one that their login stands for."""
    if token is not None:
        return _token_id(session, token)
    if (found := session.scalar(_logged_in(session, cookies))) is None:
        raise Unauthorized("the login has ended")
    return int(found)


def _logged_in(session: Session, cookies: Collection[str]) -> Select[Any]:
    return (
        _LIVE_TOKENS.join(LoginRow, LoginRow.token_id == TokenRow.id)
        .where(LoginRow.digest.in_(map(digest_of, cookies)), LoginRow.kind == "cookie")
        .where(LoginRow.expires_at > now(session))
        .order_by(LoginRow.expires_at.desc())
    )


def _revoke_sign_ins(session: Session, which: ColumnElement[bool]) -> None:
    live = update(TokenRow).where(which, TokenRow.note == _SIGN_IN, TokenRow.revoked_at.is_(None))
    session.execute(live.values(revoked_at=now(session)))


def _add(session: Session, kind: str, secret: str, token_id: int, life: timedelta) -> datetime:
    time = now(session)
    session.execute(delete(LoginRow).where(LoginRow.expires_at <= time))
    row = LoginRow(digest=digest_of(secret), kind=kind, token_id=token_id, expires_at=time + life)
    session.add(row)
    return row.expires_at


def _token_id(session: Session, token: str) -> int:
    found = session.scalar(_LIVE_TOKENS.where(TokenRow.digest == digest_of(token)))
    if found is None:
        raise refusal(session, token)
    return found


def _spend_code(session: Session, code: str) -> int:
    """The lock lets only one of two who race for a code have it."""
    row = session.get(LoginRow, digest_of(code), with_for_update=True)
    usable = row and row.expires_at > now(session)
    if not (row and usable and session.scalar(_LIVE_TOKENS.where(TokenRow.id == row.token_id))):
        raise Unauthorized("the link is used up or has expired: `ttbench dashboard` prints another")
    session.delete(row)
    return row.token_id
