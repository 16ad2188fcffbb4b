"""A user's webhooks, their tests and their logs."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query

from ttbench.models.common import Page, Text
from ttbench.models.notifications import Delivery, IssuedWebhook, NewWebhook, Webhook
from ttbench_api.auth import Caller
from ttbench_api.dependencies import Cursor, Limit, RowId, Store, WebhookSender
from ttbench_api.notifications.hosts import origin
from ttbench_store.notifications import webhooks
from ttbench_store.paging import slice_page
from ttbench_store.users import service as users

router = APIRouter(tags=["webhooks"])

_POLL_S = 0.2


@router.post("/webhooks", status_code=201)
def add_webhook(
    body: NewWebhook, caller: Caller, database: Store, sender: WebhookSender
) -> IssuedWebhook:
    """Its host must be one that the operator lists. The reply shows its secret, this once."""
    url = sender.hosts.check(body.url)
    with database.write() as session:
        return webhooks.add(session, caller, body, origin(url))


@router.get("/webhooks")
def list_webhooks(
    caller: Caller,
    database: Store,
    user: Text | None = None,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[Webhook]:
    """The caller's own. An admin may name another user."""
    owner = user or caller.name
    users.require_owner(caller, owner, "list these webhooks")
    with database.read() as session:
        items, following = slice_page(webhooks.of_user(session, owner), limit, cursor)
    return Page(items=items, next=following)


@router.delete("/webhooks/{id}", status_code=204)
def remove_webhook(id: RowId, caller: Caller, database: Store) -> None:
    with database.write() as session:
        webhooks.remove(session, caller, id)


@router.post("/webhooks/{id}/test", status_code=201)
async def test_webhook(
    id: RowId,
    caller: Caller,
    database: Store,
    sender: WebhookSender,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
) -> Delivery:
    """Send a test message, which is tried once, and wait up to `wait` seconds for the outcome."""
    deadline = time.monotonic() + wait
    delivery = await database.write_async(webhooks.queue_test, caller, id)
    sender.wake()
    while delivery.state == "waiting" and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_S)
        delivery = await database.read_async(webhooks.delivery, caller, id, delivery.id)
    return delivery


@router.get("/webhooks/{id}/deliveries")
def list_deliveries(
    id: RowId, caller: Caller, database: Store, limit: Limit = 50, cursor: Cursor = None
) -> Page[Delivery]:
    with database.read() as session:
        return webhooks.deliveries(session, caller, id, limit, cursor)
