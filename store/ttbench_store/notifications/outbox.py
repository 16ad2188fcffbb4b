"""The outbox: an event enters it in the transaction that causes it, and any API sends it.

An API leases a whole webhook, so a receiver gets one message at a time, and a slow one holds up
only its own messages. If that API dies, its lease runs out and another sends the message again.
"""

import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import Select, bindparam, delete, exists, func, or_, select, update

from ttbench.history.lines import branch_names, is_main
from ttbench.models.notifications import TEST_EVENT, Delivery, Event
from ttbench.text import displayable
from ttbench_store.database import Session, now
from ttbench_store.tables.notifications import DeliveryRow, WebhookRow
from ttbench_store.tables.users import UserRow

MAX_WAITING = 500  # for each webhook, so that a dead one does not silence its user's others
MAX_LOGGED = 1000
KEEP_LOG = timedelta(days=30)
LEASE = timedelta(seconds=45)  # well over the time that a receiver gets
RETRY_DELAYS_S = (5, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600, 24 * 3600)

_MAX_TEXT = 500
_GONE = 410

_LISTENING = (
    select(WebhookRow)
    .join(UserRow)
    .where(~WebhookRow.stopped, ~UserRow.disabled)
    .with_for_update(read=True, key_share=True, skip_locked=True, of=WebhookRow)
)
_LISTENING_FOR_USER = _LISTENING.where(WebhookRow.user == bindparam("user"))
_ANY_WEBHOOK = select(WebhookRow.id).where(WebhookRow.user == bindparam("user")).limit(1)


def emit(
    session: Session,
    event: Event,
    *,
    text: str,
    data: Mapping[str, Any],
    path: str,
    user: str | None,
    problem: bool = True,
    branch: str | None = None,
) -> None:
    """Queue an event for every webhook that wants it. Call it in the transaction that causes it.

    `text` is one plain sentence, which may quote users' text. `data` is a few kilobytes at most,
    and may hold models and times. `path` is a page of the dashboard, such as `/jobs/7`.
    Only `user` hears of it, or everyone if that is None. `problem` is false for good news, which
    a webhook may leave out. `branch` is that of a change's line.
    """
    hooks = [hook for hook in listening(session, user) if _wants(hook, event, problem, branch)]
    for hook in hooks:
        add(session, hook, event, text=text, data=data, path=path)


def listening(session: Session, user: str | None) -> Sequence[WebhookRow]:
    """The lock keeps each from being removed before this transaction has added its delivery."""
    query = _LISTENING if user is None else _LISTENING_FOR_USER
    return session.scalars(query, {"user": user}).all()


def has_webhook(session: Session, user: str) -> bool:
    """Asked at the end of every job, so it takes no lock and flushes nothing."""
    return session.connection().scalar(_ANY_WEBHOOK, {"user": user}) is not None


def _wants(hook: WebhookRow, event: Event, problem: bool, branch: str | None) -> bool:
    if event not in hook.events or (hook.only_problems and not problem):
        return False
    if event != "change.found" or not hook.branches:
        return True
    if "main" in hook.branches and is_main(branch):
        return True
    return branch is not None and any(name in hook.branches for name in branch_names(branch))


def add(
    session: Session, hook: WebhookRow, event: str, *, text: str, data: Mapping[str, Any], path: str
) -> DeliveryRow:
    time, line = now(session), displayable(" ".join(text.split()))
    row = DeliveryRow(
        webhook_id=hook.id,
        message_id=f"msg_{secrets.token_hex(16)}",
        event=event,
        text=line if len(line) <= _MAX_TEXT else line[: _MAX_TEXT - 1] + "…",
        path=path,
        data=to_jsonable_python(data, inf_nan_mode="null"),
        created_at=time,
        due_at=time,
    )
    if count_waiting(session, hook.id) >= MAX_WAITING:
        _end(row, time, "failed", f"not sent, as {MAX_WAITING} others were waiting")
    session.add(row)
    return row


def count_waiting(session: Session, webhook_id: int) -> int:
    waits = (DeliveryRow.webhook_id == webhook_id) & DeliveryRow.due_at.is_not(None)
    return session.execute(select(func.count()).where(waits)).scalar_one()


# For the API that sends.


@dataclass(frozen=True, kw_only=True)
class Claim:
    delivery: Delivery
    number: int
    format: str
    url: str = field(repr=False)
    secret: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: int | None = None
    error: str | None = None  # None if it was delivered
    retry_after_s: float = 0


def any_due(session: Session) -> bool:
    return session.scalar(_due(now(session)).with_only_columns(WebhookRow.id).limit(1)) is not None


def claim(session: Session, limit: int) -> list[Claim]:
    """Lease up to `limit` webhooks, each with a test, or else what has been due for longest."""
    time, claims = now(session), []
    free = _due(time).order_by(WebhookRow.held_until.nulls_first()).limit(limit)
    for hook in session.scalars(free.with_for_update(key_share=True, skip_locked=True)).all():
        if session.get_one(UserRow, hook.user).disabled:
            _give_up(session, hook, time, "not sent, as its user was disabled")
            continue
        due = select(DeliveryRow).where(
            DeliveryRow.webhook_id == hook.id, DeliveryRow.due_at <= time
        )
        order = DeliveryRow.event != TEST_EVENT, DeliveryRow.due_at, DeliveryRow.id
        row = session.scalar(due.order_by(*order).limit(1))
        if row is None:  # another API has just sent it
            continue
        hook.held_until, hook.claims = time + LEASE, hook.claims + 1
        row.attempts += 1
        delivery = Delivery.model_validate(row, from_attributes=True)
        claims.append(
            Claim(
                delivery=delivery,
                number=hook.claims,
                format=hook.format,
                url=hook.url,
                secret=hook.secret,
            )
        )
    return claims


def record(session: Session, claim: Claim, outcome: Outcome) -> None:
    """Does nothing if the webhook has been removed, or another API has taken it over."""
    hook = session.get(WebhookRow, claim.delivery.webhook_id, with_for_update={"key_share": True})
    row = session.get(DeliveryRow, claim.delivery.id)
    if hook is None or row is None or hook.claims != claim.number:
        return
    hook.held_until = time = now(session)
    row.status, row.error = outcome.status, outcome.error
    if outcome.error is None:
        hook.stopped = False
        _end(row, time, "delivered", None)
    elif outcome.status == _GONE:
        hook.stopped = True
        _end(row, time, "failed", outcome.error)
        _give_up(session, hook, time, f"not sent, as the receiver had answered {_GONE}")
    elif row.event == TEST_EVENT or row.attempts > len(RETRY_DELAYS_S):
        _end(row, time, "failed", outcome.error)
    else:
        delay_s = RETRY_DELAYS_S[row.attempts - 1] * random.uniform(1, 1.2)
        asked_s = min(outcome.retry_after_s, RETRY_DELAYS_S[-1])
        row.due_at = time + timedelta(seconds=max(delay_s, asked_s))


def prune(session: Session) -> None:
    """Delete the deliveries that have ended, once they are old or their webhook has too many."""
    old = DeliveryRow.ended_at < now(session) - KEEP_LOG
    _delete(session, select(DeliveryRow.id).where(old))
    logged = select(DeliveryRow.webhook_id).group_by(DeliveryRow.webhook_id)
    for webhook_id in session.scalars(logged.having(func.count() > MAX_LOGGED)).all():
        ended = select(DeliveryRow.id).where(
            DeliveryRow.webhook_id == webhook_id, DeliveryRow.due_at.is_(None)
        )
        surplus = ended.order_by(DeliveryRow.id.desc()).offset(MAX_LOGGED)
        _delete(session, select(DeliveryRow.id).where(DeliveryRow.id.in_(surplus)))


def _delete(session: Session, ids: Select[Any]) -> None:
    """It skips the rows that another API is deleting, so the two cannot deadlock."""
    unlocked = ids.with_for_update(skip_locked=True)
    session.execute(delete(DeliveryRow).where(DeliveryRow.id.in_(unlocked)))


def _due(time: datetime) -> Select[Any]:
    return select(WebhookRow).where(
        or_(WebhookRow.held_until.is_(None), WebhookRow.held_until <= time),
        exists().where(DeliveryRow.webhook_id == WebhookRow.id, DeliveryRow.due_at <= time),
    )


def _end(row: DeliveryRow, time: datetime, state: str, error: str | None) -> None:
    row.state, row.error, row.due_at, row.ended_at = state, error, None, time


def _give_up(session: Session, hook: WebhookRow, time: datetime, error: str) -> None:
    session.execute(
        update(DeliveryRow)
        .where(DeliveryRow.webhook_id == hook.id, DeliveryRow.due_at.is_not(None))
        .values(state="failed", error=error, due_at=None, ended_at=time)
    )
