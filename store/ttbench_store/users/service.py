"""Users and their tokens."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from sqlalchemy import bindparam, func, select, update

from ttbench.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthorized
from ttbench.models.users import IssuedToken, NewUser, Token, User, UserChange
from ttbench.scheduling import decayed
from ttbench_store.database import Session, now, serialise
from ttbench_store.schema import UtcTime
from ttbench_store.tables.users import TokenRow, UserRow
from ttbench_store.users import audit, shares

EMBEDDED_ADMIN = "admin"  # whom `ttbench up` acts as, and adds if there is no such user

# This process's clock, as asking the database's would cost every request another round trip.
_NOW = bindparam("moment", callable_=lambda: datetime.now(timezone.utc), type_=UtcTime)
_UNEXPIRED = TokenRow.expires_at.is_(None) | (TokenRow.expires_at > _NOW)
USABLE_TOKEN = TokenRow.revoked_at.is_(None) & _UNEXPIRED & ~UserRow.disabled

_BY_TOKEN = (
    select(UserRow).join(TokenRow).where(TokenRow.digest == bindparam("digest"), USABLE_TOKEN)
)


def add(
    session: Session, new: NewUser, actor: str, expires_in_s: float | None = None
) -> IssuedToken:
    create(session, new, actor)
    return new_token(session, new.name, expires_in_s)


def create(session: Session, new: NewUser, actor: str) -> None:
    """Add a user who has no token."""
    serialise(session, "users")
    if session.get(UserRow, new.name):
        raise Conflict(f"{new.name} exists: `ttbench user token {new.name}` gives another token")
    time = now(session)
    session.add(UserRow(**new.model_dump(), created_at=time, used_s=0, used_at=time))
    session.flush()
    audit.record(session, actor, "user.add", new.name, **new.model_dump(exclude={"name"}))


def change(session: Session, name: str, wanted: UserChange, actor: str) -> User:
    values = wanted.model_dump(exclude_unset=True)
    if values.get("admin") is False:
        require_another_admin(session, name)
    row = _locked(session, name)
    for key, value in values.items():
        setattr(row, key, value)
    audit.record(session, actor, "user.change", name, **values)
    return get(session, name)


def set_disabled(session: Session, name: str, *, disabled: bool) -> None:
    _locked(session, name).disabled = disabled


def require_another_admin(session: Session, name: str) -> None:
    """Refuse to take the rights of the only admin who can log in."""
    serialise(session, "users")  # or two admins could each remove the other
    able = select(UserRow.name).join(TokenRow).where(UserRow.admin, USABLE_TOKEN)
    if set(session.scalars(able)) == {name}:
        raise Conflict(f"{name} is the last admin who can log in: make another one first")


def get(session: Session, name: str) -> User:
    return _with_present_use(session, [_found(session.get(UserRow, name), name)])[0]


def everyone(session: Session) -> list[User]:
    newest_first = select(UserRow).order_by(UserRow.created_at.desc(), UserRow.name)
    return _with_present_use(session, session.scalars(newest_first).all())


def exists(session: Session, name: str) -> bool:
    return session.get(UserRow, name) is not None


def locked(session: Session, name: str) -> UserRow:
    """For adding to a user's work: they cannot be disabled before this transaction ends."""
    row = _locked(session, name)
    require_enabled(session, name)
    return row


def require_enabled(session: Session, name: str) -> None:
    """For a request that was let in just before its user was disabled."""
    if _found(session.get(UserRow, name), name).disabled:
        raise Forbidden(f"{name} is disabled")


def authenticate(session: Session, token: str) -> User | None:
    row = session.scalar(_BY_TOKEN, {"digest": digest_of(token)})
    return to_model(row) if row else None


def refusal(session: Session, token: str) -> Unauthorized:
    """Why a token does not work."""
    row = session.scalar(select(TokenRow).where(TokenRow.digest == digest_of(token)))
    if row is None or row.revoked_at:
        return Unauthorized("the token is unknown or revoked")
    if row.expires_at is None or session.get_one(UserRow, row.user).disabled:
        return Unauthorized("the token's user is disabled")
    when = f"{row.expires_at:%Y-%m-%d %H:%M} UTC"
    return Unauthorized(f"the token expired at {when}: `ttbench login` gets another")


def require_owner(caller: User, owner: str, action: str) -> None:
    if caller.name != owner and not caller.admin:
        raise Forbidden(f"only {owner} or an admin may {action}")


def require_devices(row: UserRow, width: int | None) -> None:
    """A job that takes more devices than its user may have would never start."""
    if width and width > (row.max_devices or width):
        limit = f"{row.name} may have only {row.max_devices} at once"
        raise InvalidInput(f"it takes {width} devices, and {limit}", field="target.chips")


def require_commands(user: User | UserRow) -> None:
    if not (user.commands or user.admin):
        raise Forbidden(
            f"{user.name} may not run their own code here. An admin can allow it with "
            f"`ttbench user set {user.name} --commands`"
        )


def issue_token(
    session: Session,
    name: str,
    actor: str,
    *,
    rotate: bool = False,
    expires_in_s: float | None = None,
    note: str | None = None,
    made_with: int | None = None,
) -> IssuedToken:
    """With `rotate`, the user's other tokens stop working. `made_with` is the id of the caller's
    token. Unless they are an admin, the new one ends no later, or none would ever have to end."""
    _locked(session, name)
    parent = None if made_with is None else session.get_one(TokenRow, made_with)
    is_bound = parent and not session.get_one(UserRow, parent.user).admin
    if rotate:
        _revoke(session, name, None)
    latest = parent.expires_at if parent and is_bound else None
    token = new_token(session, name, expires_in_s, note, latest)
    details = token.model_dump(mode="json", include={"id", "expires_at", "note"}, exclude_none=True)
    audit.record(session, actor, "token.rotate" if rotate else "token.add", name, **details)
    return token


def new_token(
    session: Session,
    name: str,
    expires_in_s: float | None,
    note: str | None = None,
    latest: datetime | None = None,
) -> IssuedToken:
    """A token with no entry in the audit."""
    token, time = "ttb_" + secrets.token_urlsafe(32), now(session)
    asked = None if expires_in_s is None else time + timedelta(seconds=expires_in_s)
    end = min(filter(None, [asked, latest]), default=None)
    row = TokenRow(user=name, digest=digest_of(token), created_at=time, expires_at=end, note=note)
    session.add(row)
    session.flush()
    return IssuedToken(**dict(Token.model_validate(row, from_attributes=True)), token=token)


def revoke_tokens(session: Session, name: str, actor: str, token_id: int | None = None) -> None:
    """Revoke one of the user's tokens, or all."""
    held = [token.id for token in tokens(session, name)]
    if token_id is not None and token_id not in held:
        raise NotFound(f"{name} has no token {token_id}")
    _revoke(session, name, token_id)
    audit.record(session, actor, "token.revoke", name, id=token_id)


def tokens(session: Session, name: str) -> list[Token]:
    _found(session.get(UserRow, name), name)
    query = select(TokenRow).where(TokenRow.user == name).order_by(TokenRow.id.desc())
    return [Token.model_validate(row, from_attributes=True) for row in session.scalars(query)]


def count_usable_tokens(session: Session) -> dict[str, int]:
    """By user. A disabled user's count too, as they would work again."""
    live = select(TokenRow.user, func.count()).where(TokenRow.revoked_at.is_(None), _UNEXPIRED)
    return {row[0]: row[1] for row in session.execute(live.group_by(TokenRow.user))}


def _locked(session: Session, name: str) -> UserRow:
    row = session.get(UserRow, name, with_for_update={"key_share": True}, populate_existing=True)
    return _found(row, name)


def _found(row: UserRow | None, name: str) -> UserRow:
    if row is None:
        raise NotFound(f"there is no user {name!r}")
    return row


def _with_present_use(session: Session, rows: Sequence[UserRow]) -> list[User]:
    standing = shares.of(session, [row.name for row in rows], now(session))
    return [to_model(row).model_copy(update={"used_s": standing[row.name].used_s}) for row in rows]


def _revoke(session: Session, name: str, token_id: int | None) -> None:
    query = update(TokenRow).where(TokenRow.user == name, TokenRow.revoked_at.is_(None))
    if token_id is not None:
        query = query.where(TokenRow.id == token_id)
    session.execute(query.values(revoked_at=now(session)))


def digest_of(token: str) -> str:
    # A token is 256 random bits, so unlike a password it needs no slow hash.
    return hashlib.sha256(token.encode()).hexdigest()


def to_model(row: UserRow) -> User:
    """Its `used_s` leaves out the devices that the user holds now. `get` counts those too."""
    user = User.model_validate(row, from_attributes=True)
    user.used_s = decayed(row.used_s, (datetime.now(timezone.utc) - row.used_at).total_seconds())
    return user
