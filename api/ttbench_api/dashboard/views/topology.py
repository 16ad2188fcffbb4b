"""The chips and their links."""

from typing import Any

from pydantic import BaseModel

from ttbench.models.common import Text
from ttbench.topology.descriptor import bundles
from ttbench.topology.drawing import draw
from ttbench.topology.merge import host_bundles
from ttbench_api.dashboard.filters import Parameters, read
from ttbench_store.database import Database
from ttbench_store.devices import topology


class _Wanted(BaseModel):
    cluster: Text | None = None
    host: Text | None = None


def show(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(_Wanted, parameters)
    with database.read() as session:
        found, _ = topology.read(session, wanted.cluster, wanted.host)
    between = [
        (*hosts, len(links), [f"{a}-{b}" for a, b in bundles(links)])
        for hosts, links in host_bundles(found).items()
    ]
    return {"topology": found, "drawing": draw(found), "host": wanted.host, "between": between}
