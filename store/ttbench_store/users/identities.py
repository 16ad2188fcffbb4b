"""Which person at the identity provider is which user.

A person is their issuer and subject, which a provider never gives to anyone else. A name that the
provider suggests only ever names a new user, and an address only ever accepts an admin's
invitation. So nothing that a person can choose for themselves leads into an existing account.
"""

import re
import shlex
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import func, select

from ttbench.errors import Conflict, Forbidden, NotFound
from ttbench.models.logins import Identity, Invitation
from ttbench.models.users import NewUser
from ttbench.validation import validate
from ttbench_store.database import Session, serialise
from ttbench_store.tables.results import ResultRow
from ttbench_store.tables.users import IdentityRow, UserRow
from ttbench_store.users import audit, logins
from ttbench_store.users import service as users

_ACTOR = "sign-in by OIDC"  # with a space, so that it is no user's name
_PLAIN_NAME = re.compile(r"[a-z0-9_][a-z0-9_.+-]{0,63}")  # no letter that passes for another


@dataclass(frozen=True, kw_only=True)
class Person:
    """Someone whom the provider has vouched for."""

    issuer: str
    subject: str
    email: str | None  # only if the provider has verified it
    name: str  # what they would like to be called
    may_join: bool  # without an invitation


def sign_in(session: Session, person: Person, cookie: str, life: timedelta) -> None:
    serialise(session, "users")
    known = (IdentityRow.issuer == person.issuer) & (IdentityRow.subject == person.subject)
    row = session.scalar(select(IdentityRow).where(known)) or _first_sign_in(session, person)
    users.require_enabled(session, row.user)
    logins.sign_in(session, row.user, cookie, life)


def invite(session: Session, name: str, invitation: Invitation, actor: str) -> Identity:
    """Say who may sign in as this user, in place of whoever could. A new user gets no token."""
    serialise(session, "users")
    if not users.exists(session, name):
        users.create(session, validate(NewUser, {"name": name}), actor)
    email, subject = invitation.email, invitation.subject
    same = IdentityRow.email == email if email else IdentityRow.subject == subject
    if other := session.scalar(select(IdentityRow.user).where(same, IdentityRow.user != name)):
        advice = f"run `ttbench user unlink {other}` first"
        raise Conflict(f"{email or subject} is already {other}'s: {advice}")
    logins.end_sign_ins(session, name)
    row = session.merge(IdentityRow(user=name, issuer=None, subject=subject, email=email))
    audit.record(session, actor, "user.invite", name, **invitation.model_dump(exclude_none=True))
    return Identity.model_validate(row, from_attributes=True)


def unlink(session: Session, name: str, actor: str) -> None:
    serialise(session, "users")
    if (row := session.get(IdentityRow, name)) is None:
        raise NotFound(f"nobody signs in as {name!r}, or is invited to")
    session.delete(row)
    logins.end_sign_ins(session, name)
    audit.record(session, actor, "user.unlink", name)


def everyone(session: Session) -> list[Identity]:
    rows = session.scalars(select(IdentityRow).order_by(IdentityRow.user))
    return [Identity.model_validate(row, from_attributes=True) for row in rows]


def _first_sign_in(session: Session, person: Person) -> IdentityRow:
    waiting = select(IdentityRow).where(IdentityRow.issuer.is_(None))
    row = session.scalar(waiting.where(IdentityRow.subject == person.subject))
    if row is None and person.email:
        row = session.scalar(waiting.where(IdentityRow.email == person.email))
    if row is None:
        row = IdentityRow(user=_join(session, person))
        session.add(row)
    row.issuer, row.subject, row.email = person.issuer, person.subject, person.email
    audit.record(session, _ACTOR, "user.link", row.user, issuer=row.issuer, subject=row.subject)
    return row


def _join(session: Session, person: Person) -> str:
    """Add an ordinary user for someone who has no invitation."""
    name = person.name.lower()
    if not person.may_join:
        reason = "You have no account here"
    elif not (person.name.isascii() and _PLAIN_NAME.fullmatch(name)):
        reason = "Your provider gave no name that a user can have here"
    elif name == users.EMBEDDED_ADMIN or _is_taken(session, name):
        reason = f"The name {name} is taken"
    else:
        users.create(session, NewUser(name=name), _ACTOR)
        return name
    command = f"ttbench user invite NAME --subject={shlex.quote(person.subject)}"
    raise Forbidden(f"{reason}. Ask an admin to run: {command}")


def _is_taken(session: Session, name: str) -> bool:
    """An imported result may name someone who has no account, and its user may retract it."""
    namesakes = select(UserRow.name).where(func.lower(UserRow.name) == name)
    results = select(ResultRow.id).where(ResultRow.user == name)
    return any(session.scalar(query.limit(1)) is not None for query in (namesakes, results))
