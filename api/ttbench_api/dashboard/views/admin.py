"""For admins: users with their limits, devices by host, and what admins did."""

from itertools import groupby
from typing import Any

from pydantic import BaseModel

from ttbench.errors import Forbidden
from ttbench.models.common import Text
from ttbench.models.users import User
from ttbench_api.dashboard import filters
from ttbench_api.dashboard.filters import Parameters
from ttbench_store.database import Database
from ttbench_store.devices import service as devices
from ttbench_store.users import audit, identities
from ttbench_store.users import service as users

_AUDIT_ROWS = 100


class _Place(BaseModel):
    cursor: Text | None = None


def show_users(database: Database, _parameters: Parameters, caller: User) -> dict[str, Any]:
    _require_admin(caller)
    with database.read() as session:
        return {
            "users": sorted(users.everyone(session), key=lambda user: (user.disabled, user.name)),
            "identities": {each.user: each for each in identities.everyone(session)},
            "tokens": users.count_usable_tokens(session),
        }


def show_devices(database: Database, _parameters: Parameters, caller: User) -> dict[str, Any]:
    _require_admin(caller)
    with database.read() as session:
        fleet = sorted(devices.all_devices(session), key=lambda device: (device.host, device.name))
    return {"hosts": {host: list(own) for host, own in groupby(fleet, lambda each: each.host)}}


def show_audit(database: Database, parameters: Parameters, caller: User) -> dict[str, Any]:
    _require_admin(caller)
    with database.read() as session:
        return {"audit": audit.page(session, _AUDIT_ROWS, filters.read(_Place, parameters).cursor)}


def _require_admin(caller: User) -> None:
    if not caller.admin:
        raise Forbidden("only an admin may see this page")
