"""How the chips are wired."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from ttbench.errors import NotFound
from ttbench.models.common import Text
from ttbench.models.topology import Topology
from ttbench.topology import descriptor, hosts
from ttbench.topology.drawing import draw
from ttbench_api.auth import Admin
from ttbench_api.dependencies import Store
from ttbench_store.devices import topology

router = APIRouter(tags=["hardware"])

_Cluster = Annotated[
    Text | None, Query(description="By default the cards, else the largest mock or a simulator")
]
_Host = Annotated[Text | None, Query(description="Only this host's part of the cluster")]
_YAML = {"application/yaml": {"schema": {"type": "string"}}}


class _SvgResponse(Response):
    media_type = "image/svg+xml"


class _YamlResponse(Response):
    media_type = "application/yaml"


async def _body(request: Request) -> bytes:
    return await request.body()


@router.get("/topology")
def get_topology(store: Store, cluster: _Cluster = None, host: _Host = None) -> Topology:
    """Get the chips and their Ethernet links, merged from what each worker sees."""
    with store.read() as session:
        return topology.read(session, cluster, host)[0]


@router.get("/topology.svg", response_class=_SvgResponse)
def draw_topology(store: Store, cluster: _Cluster = None, host: _Host = None) -> str:
    """Draw the topology."""
    return draw(get_topology(store, cluster, host))


@router.get("/topology.yaml", response_class=_YamlResponse)
def get_descriptor(store: Store, cluster: _Cluster = None, host: _Host = None) -> str:
    """Get the topology as a cluster descriptor, which a mock worker can open."""
    with store.read() as session:
        _, whole = topology.read(session, cluster, host)
    if whole is None:
        raise NotFound("no worker has reported a chip")
    return descriptor.dump(whole)


@router.put("/topology", openapi_extra={"requestBody": {"required": True, "content": _YAML}})
def set_topology(
    admin: Admin,
    store: Store,
    body: Annotated[bytes, Depends(_body)],
    host: Annotated[Text | None, Query(description="The host whose file this is")] = None,
    label: Annotated[
        Text | None, Query(description="Without `host`: the name to give a host that is new")
    ] = None,
) -> Topology:
    """Describe the cards, or one host's, by this descriptor, in place of what workers report."""
    for field, name in (("host", host), ("label", label)):
        if name is not None:
            hosts.check_name(name, field)
    given = descriptor.load(body)
    with store.write() as session:
        topology.set_operator_file(session, admin.name, given, host, label)
    return get_topology(store, topology.CARDS)


@router.delete("/topology", status_code=204)
def unset_topology(admin: Admin, store: Store, host: _Host = None) -> None:
    """Go back to what workers report, or forget one host's file."""
    with store.write() as session:
        topology.unset_operator_file(session, admin.name, host)
