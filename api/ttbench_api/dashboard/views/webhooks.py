"""The caller's webhooks, each with the end of its log."""

from typing import Any

from ttbench.models.notifications import EVENTS
from ttbench.models.users import User
from ttbench_api.dashboard.filters import Parameters
from ttbench_store.database import Database
from ttbench_store.notifications import webhooks

_DELIVERIES = 10


def show(database: Database, _parameters: Parameters, caller: User) -> dict[str, Any]:
    with database.read() as session:
        own = webhooks.of_user(session, caller.name)
        logs = [webhooks.deliveries(session, caller, each.id, _DELIVERIES) for each in own]
    return {"webhooks": list(zip(own, logs, strict=True)), "events": EVENTS}
