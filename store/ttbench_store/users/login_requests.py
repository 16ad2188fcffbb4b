"""`ttbench login`: a command line asks for a token, and someone who is logged in approves.

The command line keeps a long secret, and shows a short code. Its user types the code into the
dashboard, on any machine. The token is made only when the secret comes back for it.
"""

import re
import secrets
from datetime import timedelta

from sqlalchemy import delete, func, select

from ttbench.errors import LimitReached, NotFound, Unauthorized
from ttbench.models.logins import ApprovedLogin, LoginRequest
from ttbench.models.users import IssuedToken
from ttbench_store.database import Session, now, serialise
from ttbench_store.tables.users import LoginRequestRow, TokenRow, UserRow
from ttbench_store.users import service as users

LIFE = timedelta(minutes=10)
MAX_WAITING = 10_000
MAX_WAITING_AN_ADDRESS = 100

_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # they spell no word, and none looks like a digit
_CODE_LENGTH = 8


def add(session: Session, host: str, address: str, approve_url: str | None) -> LoginRequest:
    serialise(session, "login requests")
    time = now(session)
    session.execute(delete(LoginRequestRow).where(LoginRequestRow.expires_at <= time))
    theirs = func.count().filter(LoginRequestRow.address == address)
    waiting, from_there = session.execute(select(func.count(), theirs)).one()
    if waiting >= MAX_WAITING or from_there >= MAX_WAITING_AN_ADDRESS:
        refusal = "too many logins wait for approval: try again in a few minutes"
        raise LimitReached(refusal, retry_after=60)
    code = _new_code()
    while session.get(LoginRequestRow, code):
        code = _new_code()
    secret = "ask_" + secrets.token_urlsafe(32)
    asker = {"host": host, "address": address, "digest": users.digest_of(secret)}
    session.add(LoginRequestRow(code=code, expires_at=time + LIFE, **asker))
    shown = f"{code[:4]}-{code[4:]}"
    return LoginRequest(code=shown, secret=secret, url=approve_url, expires_at=time + LIFE)


def approve(session: Session, typed_code: str, token_id: int) -> ApprovedLogin:
    code = re.sub(r"[\s-]", "", typed_code).upper()
    row = session.get(LoginRequestRow, code, with_for_update=True)
    if row is None or row.expires_at <= now(session) or row.token_id is not None:
        raise NotFound("no login waits with this code: check it, or run `ttbench login` again")
    row.token_id = token_id
    return ApprovedLogin(host=row.host, address=row.address)


def is_waiting(session: Session, secret: str) -> bool:
    """A look that takes no lock, for a command line that keeps asking."""
    return _found(session, secret, lock=False).token_id is None


def claim(session: Session, secret: str, life: timedelta) -> IssuedToken:
    """The token of an approved request, once."""
    row = _found(session, secret, lock=True)
    usable = select(TokenRow).join(UserRow).where(TokenRow.id == row.token_id, users.USABLE_TOKEN)
    if (approver := session.scalar(usable)) is None:
        raise Unauthorized("the login that approved this one has ended: run `ttbench login` again")
    session.delete(row)
    return users.issue_token(
        session,
        approver.user,
        approver.user,
        expires_in_s=life.total_seconds(),
        note=f"ttbench login on {row.host}, from {row.address}",
        made_with=approver.id,
    )


def _found(session: Session, secret: str, *, lock: bool) -> LoginRequestRow:
    query = select(LoginRequestRow).where(LoginRequestRow.digest == users.digest_of(secret))
    row = session.scalar(query.with_for_update() if lock else query)
    if row is None or row.expires_at <= now(session):
        raise Unauthorized("the code has expired or is used up: run `ttbench login` again")
    return row


def _new_code() -> str:
    return "".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH))
