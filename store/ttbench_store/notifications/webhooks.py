"""A user's webhooks and their logs. Nothing here returns a URL, and only `add` returns a secret."""

import base64
import secrets
from typing import Any

from sqlalchemy import func, select

from ttbench.errors import Conflict, NotFound
from ttbench.models.common import Page
from ttbench.models.notifications import (
    EVENTS,
    TEST_EVENT,
    Delivery,
    IssuedWebhook,
    NewWebhook,
    Webhook,
)
from ttbench.models.users import User
from ttbench_store.database import Session, now, serialise
from ttbench_store.notifications import outbox
from ttbench_store.paging import newest_first
from ttbench_store.tables.notifications import DeliveryRow, WebhookRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

MAX_WEBHOOKS = 10  # for each user


def add(session: Session, caller: User, new: NewWebhook, origin: str) -> IssuedWebhook:
    """`origin` is the scheme, host and port of its URL, which the API has checked."""
    serialise(session, f"webhooks of {caller.name}")
    held = session.execute(select(func.count()).where(WebhookRow.user == caller.name)).scalar_one()
    if held >= MAX_WEBHOOKS:
        raise Conflict(f"a user may have {MAX_WEBHOOKS} webhooks: remove one first")
    wanted = new.events or [each for each in EVENTS if caller.admin or each != "device.quarantined"]
    row = WebhookRow(
        **new.model_dump(exclude={"events"}),
        events=[each for each in EVENTS if each in wanted],
        user=caller.name,
        origin=origin,
        secret="whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
        created_at=now(session),
    )
    session.add(row)
    session.flush()
    audit.record(session, caller.name, "webhook.add", str(row.id), origin=origin)
    return IssuedWebhook(**_webhook(session, row).model_dump(), secret=row.secret)


def of_user(session: Session, user: str) -> list[Webhook]:
    query = select(WebhookRow).where(WebhookRow.user == user).order_by(WebhookRow.id.desc())
    return [_webhook(session, row) for row in session.scalars(query).all()]


def remove(session: Session, caller: User, webhook_id: int) -> None:
    """Its log and its waiting deliveries go with it."""
    row = _owned(session, caller, webhook_id, "remove this webhook", lock=True)
    audit.record(session, caller.name, "webhook.remove", str(row.id), origin=row.origin)
    session.delete(row)


def queue_test(session: Session, caller: User, webhook_id: int) -> Delivery:
    row = _owned(session, caller, webhook_id, "test this webhook", lock={"key_share": True})
    text = f"This is a test of {row.user}'s webhook {row.id}"
    data = {"webhook_id": row.id, "user": row.user}
    queued = outbox.add(session, row, TEST_EVENT, text=text, data=data, path="/webhooks")
    session.flush()
    return _delivery(queued)


def deliveries(
    session: Session, caller: User, webhook_id: int, limit: int, cursor: str | None = None
) -> Page[Delivery]:
    _owned(session, caller, webhook_id, "read this log")
    query = select(DeliveryRow).where(DeliveryRow.webhook_id == webhook_id)
    rows, following = newest_first(session, query, DeliveryRow.id, limit, cursor)
    return Page(items=list(map(_delivery, rows)), next=following)


def delivery(session: Session, caller: User, webhook_id: int, delivery_id: int) -> Delivery:
    _owned(session, caller, webhook_id, "read this log")
    row = session.get(DeliveryRow, delivery_id)
    if row is None or row.webhook_id != webhook_id:
        raise NotFound(f"webhook {webhook_id} has no delivery {delivery_id}")
    return _delivery(row)


def _owned(
    session: Session,
    caller: User,
    webhook_id: int,
    action: str,
    *,
    lock: bool | dict[str, Any] = False,
) -> WebhookRow:
    row = session.get(WebhookRow, webhook_id, with_for_update=lock or None)
    if row is None:
        raise NotFound(f"there is no webhook {webhook_id}")
    users.require_owner(caller, row.user, action)
    return row


def _webhook(session: Session, row: WebhookRow) -> Webhook:
    stored = {name: getattr(row, name) for name in Webhook.model_fields if name != "waiting"}
    return Webhook(**stored, waiting=outbox.count_waiting(session, row.id))


def _delivery(row: DeliveryRow) -> Delivery:
    return Delivery.model_validate(row, from_attributes=True)
