"""Users and their tokens."""

import hashlib
import secrets
from datetime import datetime, timezone

from sqlalchemy import bindparam, select, update

from ttbench.errors import Conflict, Forbidden, NotFound
from ttbench.models.users import IssuedToken, NewUser, Token, User, UserChange
from ttbench.scheduling.policy import decayed
from ttbench_store import audit
from ttbench_store.database import Session, now, serialise
from ttbench_store.tables.users import TokenRow, UserRow

_BY_TOKEN = (
    select(UserRow)
    .join(TokenRow)
    .where(TokenRow.digest == bindparam("digest"), TokenRow.revoked_at.is_(None))
)


def add(session: Session, new: NewUser, actor: str) -> IssuedToken:
    serialise(session, "users")
    if session.get(UserRow, new.name):
        raise Conflict(f"{new.name} exists: `ttbench user token {new.name}` gives another token")
    time = now(session)
    session.add(UserRow(**new.model_dump(), created_at=time, used_s=0, used_at=time))
    session.flush()
    audit.record(session, actor, "user.add", new.name, **new.model_dump(exclude={"name"}))
    return _issue(session, new.name)


def change(session: Session, name: str, wanted: UserChange, actor: str) -> User:
    row = locked(session, name)
    values = wanted.model_dump(exclude_unset=True)
    for key, value in values.items():
        setattr(row, key, value)
    audit.record(session, actor, "user.change", name, **values)
    return to_model(row)


def everyone(session: Session) -> list[User]:
    newest_first = select(UserRow).order_by(UserRow.created_at.desc(), UserRow.name)
    return [to_model(row) for row in session.scalars(newest_first)]


def exists(session: Session, name: str) -> bool:
    return session.get(UserRow, name) is not None


def locked(session: Session, name: str) -> UserRow:
    row = session.get(UserRow, name, with_for_update={"key_share": True}, populate_existing=True)
    if row is None:
        raise NotFound(f"there is no user {name!r}")
    return row


def authenticate(session: Session, token: str) -> User | None:
    row = session.scalar(_BY_TOKEN, {"digest": digest_of(token)})
    return to_model(row) if row else None


def require_owner(caller: User, owner: str, action: str) -> None:
    if caller.name != owner and not caller.admin:
        raise Forbidden(f"only {owner} or an admin may {action}")


def issue_token(session: Session, name: str, actor: str, *, rotate: bool = False) -> IssuedToken:
    """With `rotate`, the user's other tokens stop working."""
    locked(session, name)
    if rotate:
        _revoke(session, name, None)
    token = _issue(session, name)
    audit.record(session, actor, "token.rotate" if rotate else "token.add", name, id=token.id)
    return token


def revoke_tokens(session: Session, name: str, actor: str, token_id: int | None = None) -> None:
    """Revoke one of the user's tokens, or all."""
    held = [token.id for token in tokens(session, name)]
    if token_id is not None and token_id not in held:
        raise NotFound(f"{name} has no token {token_id}")
    _revoke(session, name, token_id)
    audit.record(session, actor, "token.revoke", name, id=token_id)


def tokens(session: Session, name: str) -> list[Token]:
    if not exists(session, name):
        raise NotFound(f"there is no user {name!r}")
    query = select(TokenRow).where(TokenRow.user == name).order_by(TokenRow.id.desc())
    return [Token.model_validate(row, from_attributes=True) for row in session.scalars(query)]


def _issue(session: Session, name: str) -> IssuedToken:
    token = "ttb_" + secrets.token_urlsafe(32)
    row = TokenRow(user=name, digest=digest_of(token), created_at=now(session))
    session.add(row)
    session.flush()
    return IssuedToken(
        id=row.id, user=name, created_at=row.created_at, revoked_at=None, token=token
    )


def _revoke(session: Session, name: str, token_id: int | None) -> None:
    query = update(TokenRow).where(TokenRow.user == name, TokenRow.revoked_at.is_(None))
    if token_id is not None:
        query = query.where(TokenRow.id == token_id)
    session.execute(query.values(revoked_at=now(session)))


def digest_of(token: str) -> str:
    # A token is 256 random bits, so unlike a password it needs no slow hash.
    return hashlib.sha256(token.encode()).hexdigest()


def to_model(row: UserRow) -> User:
    user = User.model_validate(row, from_attributes=True)
    user.used_s = decayed(row.used_s, (datetime.now(timezone.utc) - row.used_at).total_seconds())
    return user
