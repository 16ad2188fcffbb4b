"""Webhooks."""

from collections.abc import Iterator
from typing import Any

from ttbench.client.calls import JSON, LONG_POLL_S, Calls, encode
from ttbench.models.notifications import Delivery, IssuedWebhook, Webhook


class WebhookCalls(Calls):
    def add_webhook(self, url: str, **settings: Any) -> IssuedWebhook:
        """`settings` are `events`, `format`, `branches`, `only_problems` and `name`."""
        body = encode({"url": url, **settings})
        reply = self._request("POST", "/webhooks", content=body, headers=JSON)
        return IssuedWebhook.model_validate_json(reply.content)

    def webhooks(self, *, user: str | None = None) -> list[Webhook]:
        """One's own, newest first. An admin may name another user."""
        return list(self._items(Webhook, "/webhooks", {"user": user}))

    def remove_webhook(self, webhook_id: int) -> None:
        self._request("DELETE", f"/webhooks/{webhook_id}")

    def test_webhook(self, webhook_id: int, *, wait: float = 40) -> Delivery:
        """Send a test message, and give its delivery when that ends or after `wait` seconds."""
        path, patience = f"/webhooks/{webhook_id}/test", wait + LONG_POLL_S
        reply = self._request("POST", path, {"wait": wait}, timeout=patience)
        return Delivery.model_validate_json(reply.content)

    def deliveries(self, webhook_id: int, *, limit: int | None = None) -> Iterator[Delivery]:
        """A webhook's log, newest first."""
        return self._items(Delivery, f"/webhooks/{webhook_id}/deliveries", {}, limit)
