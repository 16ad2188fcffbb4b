"""The client's calls about users, made on the database itself."""

import os
from typing import Any

from pydantic import BaseModel

from ttbench.models.logins import Identity, Invitation
from ttbench.models.users import AuditEntry, IssuedToken, Lifetime, NewUser, Token, User, UserChange
from ttbench.settings import Settings
from ttbench.validation import validate
from ttbench_cli.terminal import complain
from ttbench_cli.upgrading import upgrade
from ttbench_migrations import require_current
from ttbench_store.database import Database
from ttbench_store.users import audit, disabling, identities
from ttbench_store.users import service as users


class _Expiry(BaseModel):
    expires_in_s: Lifetime | None


class LocalAccounts:
    def __init__(self, settings: Settings) -> None:
        if not (settings.database_url or settings.database_file.exists()):
            complain(f"making a new database in {settings.data}; TTBENCH_DATA names another folder")
        self._settings, self._database = settings, Database(settings.database)
        (require_current if settings.database_url else upgrade)(self._database)
        self._actor = f"uid {os.getuid()} on {settings.host_name}"

    def close(self) -> None:
        self._database.close()

    def users(self) -> list[User]:
        with self._database.read() as session:
            return users.everyone(session)

    def add_user(
        self, name: str, *, expires_in_s: float | None = None, **settings: Any
    ) -> IssuedToken:
        validate(_Expiry, {"expires_in_s": expires_in_s})
        new = validate(NewUser, {"name": name, **settings})
        with self._database.write() as session:
            return users.add(session, new, self._actor, expires_in_s)

    def change_user(self, name: str, **settings: Any) -> User:
        with self._database.write() as session:
            wanted = validate(UserChange, settings)
            return users.change(session, name, wanted, self._actor)

    def disable_user(self, name: str) -> User:
        with self._database.write() as session:
            return disabling.disable(session, name, self._actor)

    def enable_user(self, name: str) -> User:
        with self._database.write() as session:
            return disabling.enable(session, name, self._actor)

    def tokens(self, user: str) -> list[Token]:
        with self._database.read() as session:
            return users.tokens(session, user)

    def add_token(
        self, user: str, *, rotate: bool = False, expires_in_s: float | None = None
    ) -> IssuedToken:
        validate(_Expiry, {"expires_in_s": expires_in_s})
        with self._database.write() as session:
            holder = users.authenticate(session, self._settings.read_token())
            issued = users.issue_token(
                session, user, self._actor, rotate=rotate, expires_in_s=expires_in_s
            )
        if rotate and holder and holder.name == user:  # or commands would lose the running `up`
            self._settings.write_token(issued.token)
        return issued

    def revoke_tokens(self, user: str, token_id: int | None = None) -> None:
        with self._database.write() as session:
            users.revoke_tokens(session, user, self._actor, token_id)

    def invite_user(
        self, name: str, *, email: str | None = None, subject: str | None = None
    ) -> Identity:
        invitation = validate(Invitation, {"email": email, "subject": subject})
        with self._database.write() as session:
            return identities.invite(session, name, invitation, self._actor)

    def unlink_user(self, name: str) -> None:
        with self._database.write() as session:
            identities.unlink(session, name, self._actor)

    def identities(self) -> list[Identity]:
        with self._database.read() as session:
            return identities.everyone(session)

    def audit(self, *, limit: int) -> list[AuditEntry]:
        with self._database.read() as session:
            return audit.page(session, limit).items
