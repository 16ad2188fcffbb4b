"""The meshes that each host's devices can form. They are stored, so that a claim reads no YAML."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import delete, select

from ttbench.models.devices import Device
from ttbench.topology.meshes import Mesh, find_meshes, mesh_name
from ttbench_store.database import Session, insert
from ttbench_store.tables.devices import DeviceRow, MeshRow
from ttbench_store.tables.jobs import JobRow


@dataclass(frozen=True, kw_only=True)
class HeldMesh(Mesh):
    specs: list[str]  # of its devices


def refresh(session: Session, host: str, fleet: Iterable[Device]) -> None:
    """After a device of the host was described or removed. The caller holds the lock on claims."""
    own = {device.name: device for device in fleet if device.host == host}
    rows = [
        {
            "host": host,
            "device_class": mesh.describe(own[mesh.devices[0]].description).device_class,
            "devices": list(mesh.devices),
            "shape": list(mesh.shape),
            "graph": mesh.graph,
        }
        for mesh in find_meshes(own.values())
    ]
    session.execute(delete(MeshRow).where(MeshRow.host == host))
    if rows:
        session.connection().execute(insert(session, MeshRow), rows)


def names_with(session: Session, device: str) -> list[str]:
    """Of the meshes that the device is in."""
    on_host = session.scalars(
        select(MeshRow.devices).where(MeshRow.host == device.partition("/")[0])
    )
    return [mesh_name(members) for members in on_host if device in members]


def held_by(session: Session, job: JobRow) -> HeldMesh | None:
    if not job.members or len(job.members) == 1:
        return None
    rows = session.scalars(select(MeshRow).where(MeshRow.device_class == job.device_class))
    row = next(row for row in rows if row.devices == job.members)
    named = select(DeviceRow.name, DeviceRow.spec).where(DeviceRow.name.in_(job.members))
    specs = {row.name: row.spec for row in session.execute(named)}
    return HeldMesh(
        devices=tuple(job.members),
        specs=[specs[name] for name in job.members],
        shape=(row.shape[0], row.shape[1]),
        graph=row.graph,
    )
