"""Users, their tokens and their logins."""

import re
import time
from collections.abc import Iterator
from typing import Any

from ttbench.client.calls import Calls, Outage, segment
from ttbench.errors import Unavailable
from ttbench.models.logins import ApprovedLogin, Identity, LoginLink, LoginRequest
from ttbench.models.users import AuditEntry, IssuedToken, Token, User

_LOGIN_POLL_S = 1


class UserCalls(Calls):
    def me(self) -> User:
        return User.model_validate_json(self._request("GET", "/me").content)

    def users(self) -> list[User]:
        return list(self._items(User, "/users", {}))

    def add_user(
        self, name: str, *, expires_in_s: float | None = None, **settings: Any
    ) -> IssuedToken:
        """`settings` are `admin`, `commands`, `weight`, `max_queued` and `max_devices`."""
        query = {"expires_in_s": expires_in_s}
        reply = self._request("POST", "/users", query, json={"name": name, **settings})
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

    def add_token(
        self, user: str, *, rotate: bool = False, expires_in_s: float | None = None
    ) -> IssuedToken:
        """With `rotate`, the user's other tokens stop working."""
        query = {"rotate": rotate, "expires_in_s": expires_in_s}
        reply = self._request("POST", f"/users/{segment(user)}/tokens", query)
        return IssuedToken.model_validate_json(reply.content)

    def revoke_tokens(self, user: str, token_id: int | None = None) -> None:
        """Revoke one of the user's tokens, or all."""
        which = "" if token_id is None else f"/{token_id}"
        self._request("DELETE", f"/users/{segment(user)}/tokens{which}")

    def invite_user(
        self, name: str, *, email: str | None = None, subject: str | None = None
    ) -> Identity:
        """Say who may sign in as this user, who is added if need be."""
        body = {"email": email, "subject": subject}
        reply = self._request("PUT", f"/users/{segment(name)}/identity", json=body)
        return Identity.model_validate_json(reply.content)

    def unlink_user(self, name: str) -> None:
        """Let nobody sign in as this user. Their tokens go on working."""
        self._request("DELETE", f"/users/{segment(name)}/identity")

    def identities(self) -> list[Identity]:
        return list(self._items(Identity, "/identities", {}))

    def audit(self, *, limit: int | None = None) -> Iterator[AuditEntry]:
        return self._items(AuditEntry, "/audit", {}, limit)

    def login_link(self) -> str:
        """A URL that logs a browser in as this user: once, and within 15 minutes."""
        reply = self._request("POST", "/login-links")
        return self.url + LoginLink.model_validate_json(reply.content).path

    def request_login(self, host: str) -> LoginRequest:
        """Ask for a token, with none. Someone who is logged in must type its `code` at its `url`.
        `host` names this machine in their list of tokens."""
        body = {"host": re.sub(r"[^A-Za-z0-9._-]", "-", host)[:64]}
        no_token = {"Authorization": ""}  # TTBENCH_TOKEN may be that of another service
        reply = self._request("POST", f"{self.url}/login/requests", json=body, headers=no_token)
        request = LoginRequest.model_validate_json(reply.content)
        return request.model_copy(update={"url": request.url or f"{self.url}/approve"})

    def await_login(self, request: LoginRequest) -> IssuedToken:
        """The token once the request is approved, or `Unauthorized` once it has expired."""
        headers, outage = {"Authorization": f"Bearer {request.secret}"}, Outage()
        while True:
            try:
                reply = self._request("POST", f"{self.url}/login/requests/token", headers=headers)
            except Unavailable as error:
                outage.wait_or_raise(error)
                continue
            if (token := reply.json()) is not None:
                return IssuedToken.model_validate(token)
            outage = Outage()
            time.sleep(_LOGIN_POLL_S)

    def approve_login(self, code: str) -> ApprovedLogin:
        """Give a token of this user's to whoever's request has this code."""
        reply = self._request("POST", "/login-approvals", json={"code": code})
        return ApprovedLogin.model_validate_json(reply.content)
