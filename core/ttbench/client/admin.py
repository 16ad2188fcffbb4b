"""Calls about devices and users."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ttbench.client.http import Connection
from ttbench.models.devices import Device
from ttbench.models.users import AuditEntry, IssuedToken, Token, User


class AdminCalls(Connection):
    def devices(self) -> list[Device]:
        return list(self._items(Device, "/devices", {}))

    def device(self, name: str) -> Device:
        """By its name, or by a SPEC that only one device has."""
        return self._device("GET", name)

    def reserve_device(self, name: str, seconds: float) -> Device:
        """The device is yours once its `reservation.since` is set. Its `warnings` say if you got
        less time than you asked for."""
        return self._device("POST", name, "/reserve", json={"seconds": seconds})

    def release_device(self, name: str) -> Device:
        return self._device("POST", name, "/release")

    def drain_device(self, name: str) -> Device:
        return self._device("POST", name, "/drain")

    def resume_device(self, name: str) -> Device:
        return self._device("POST", name, "/resume")

    def remove_device(self, name: str) -> None:
        self._request("DELETE", f"/devices/{_segment(name)}")

    def me(self) -> User:
        return User.model_validate_json(self._request("GET", "/me").content)

    def users(self) -> list[User]:
        return list(self._items(User, "/users", {}))

    def add_user(self, name: str, **settings: Any) -> IssuedToken:
        """`settings` are `admin`, `weight`, `max_queued` and `max_devices`."""
        reply = self._request("POST", "/users", json={"name": name, **settings})
        return IssuedToken.model_validate_json(reply.content)

    def change_user(self, name: str, **settings: Any) -> User:
        reply = self._request("PATCH", f"/users/{_segment(name)}", json=settings)
        return User.model_validate_json(reply.content)

    def disable_user(self, name: str) -> User:
        """End the user's jobs and reservations, and refuse their tokens. Their results stay."""
        reply = self._request("POST", f"/users/{_segment(name)}/disable")
        return User.model_validate_json(reply.content)

    def enable_user(self, name: str) -> User:
        reply = self._request("POST", f"/users/{_segment(name)}/enable")
        return User.model_validate_json(reply.content)

    def tokens(self, user: str) -> list[Token]:
        return list(self._items(Token, f"/users/{_segment(user)}/tokens", {}))

    def add_token(self, user: str, *, rotate: bool = False) -> IssuedToken:
        """With `rotate`, the user's other tokens stop working."""
        reply = self._request("POST", f"/users/{_segment(user)}/tokens", {"rotate": rotate})
        return IssuedToken.model_validate_json(reply.content)

    def revoke_tokens(self, user: str, token_id: int | None = None) -> None:
        """Revoke one of the user's tokens, or all."""
        which = "" if token_id is None else f"/{token_id}"
        self._request("DELETE", f"/users/{_segment(user)}/tokens{which}")

    def audit(self, *, limit: int | None = None) -> Iterator[AuditEntry]:
        return self._items(AuditEntry, "/audit", {}, limit)

    def _device(self, method: str, name: str, action: str = "", **request: Any) -> Device:
        reply = self._request(method, f"/devices/{_segment(name)}{action}", **request)
        return Device.model_validate_json(reply.content)


def _segment(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape").replace(".", "%2E")
