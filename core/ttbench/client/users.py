"""Users, their tokens and their logins."""

from collections.abc import Iterator
from typing import Any

from ttbench.client.calls import Calls, segment
from ttbench.models.logins import LoginLink
from ttbench.models.users import AuditEntry, IssuedToken, Token, User


class UserCalls(Calls):
    def me(self) -> User:
        return User.model_validate_json(self._request("GET", "/me").content)

    def users(self) -> list[User]:
        return list(self._items(User, "/users", {}))

    def add_user(self, name: str, **settings: Any) -> IssuedToken:
        """`settings` are `admin`, `commands`, `weight`, `max_queued` and `max_devices`."""
        reply = self._request("POST", "/users", json={"name": name, **settings})
        return IssuedToken.model_validate_json(reply.content)

    def change_user(self, name: str, **settings: Any) -> User:
        reply = self._request("PATCH", f"/users/{segment(name)}", json=settings)
        return User.model_validate_json(reply.content)

    def disable_user(self, name: str) -> User:
        """End the user's jobs and reservations, and refuse their tokens. Their results stay."""
        reply = self._request("POST", f"/users/{segment(name)}/disable")
        return User.model_validate_json(reply.content)

    def enable_user(self, name: str) -> User:
        reply = self._request("POST", f"/users/{segment(name)}/enable")
        return User.model_validate_json(reply.content)

    def tokens(self, user: str) -> list[Token]:
        return list(self._items(Token, f"/users/{segment(user)}/tokens", {}))

    def add_token(self, user: str, *, rotate: bool = False) -> IssuedToken:
        """With `rotate`, the user's other tokens stop working."""
        reply = self._request("POST", f"/users/{segment(user)}/tokens", {"rotate": rotate})
        return IssuedToken.model_validate_json(reply.content)

    def revoke_tokens(self, user: str, token_id: int | None = None) -> None:
        """Revoke one of the user's tokens, or all."""
        which = "" if token_id is None else f"/{token_id}"
        self._request("DELETE", f"/users/{segment(user)}/tokens{which}")

    def audit(self, *, limit: int | None = None) -> Iterator[AuditEntry]:
        return self._items(AuditEntry, "/audit", {}, limit)

    def login_link(self) -> str:
        """A URL that logs a browser in as this user: once, and within 15 minutes."""
        reply = self._request("POST", "/login-links")
        return self.url + LoginLink.model_validate_json(reply.content).path
