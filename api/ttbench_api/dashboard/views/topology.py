"""The chips and their links."""

from typing import Any

from pydantic import BaseModel

from ttbench.models.common import Text
from ttbench.topology.drawing import draw
from ttbench_api.dashboard.filters import Parameters, read
from ttbench_store.database import Database
from ttbench_store.devices import topology


class _Wanted(BaseModel):
    cluster: Text | None = None


def show(database: Database, parameters: Parameters) -> dict[str, Any]:
    with database.read() as session:
        found, _ = topology.read(session, read(_Wanted, parameters).cluster)
    return {"topology": found, "drawing": draw(found)}
