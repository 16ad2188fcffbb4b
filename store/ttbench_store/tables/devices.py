"""Devices, the workers that serve them, and how they are wired."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, ForeignKey, false
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class DeviceRow(Table):
    __tablename__ = "devices"

    name: Mapped[str] = mapped_column(primary_key=True)
    identity: Mapped[str] = mapped_column(unique=True)  # the lock that its worker holds
    host: Mapped[str]
    spec: Mapped[str]
    aliases: Mapped[list[Any]]
    device_class: Mapped[str]
    description: Mapped[dict[str, Any]]
    runtimes: Mapped[dict[str, Any]]  # name to its software versions
    pool: Mapped[str | None]  # shared by devices whose workers can open one another's chips
    registered_at: Mapped[datetime]
    commands: Mapped[bool] = mapped_column(default=False, server_default=false())
    no_commands: Mapped[str | None]  # why its sandbox does not work

    worker: Mapped[str]  # new at each start; a worker that finds another here has been replaced
    alive_until: Mapped[datetime]
    condition: Mapped[str]  # as its worker finds it: ready, suspect, busy or quarantined
    reason: Mapped[str | None]
    is_open: Mapped[bool]
    warm: Mapped[list[Any]]  # the programs that the open device ran last

    drained: Mapped[bool]
    reserved_by: Mapped[str | None] = mapped_column(ForeignKey("users.name"))
    reserved_s: Mapped[float | None]
    reserved_from: Mapped[datetime | None]  # set when the worker has let go of the chip
    reserved_until: Mapped[datetime | None]
    reserved_monotonic: Mapped[float | None]  # `reserved_from`, by its worker's monotonic clock
    # Who had it on a lease, and pays while their processes still hold it. A probe ends that.
    borrower: Mapped[str | None]
    borrower_paid_at: Mapped[datetime | None]

    @property
    def withheld(self) -> bool:
        """Whether people have taken it out of service."""
        return self.drained or self.reserved_by is not None


def takes_work(time: datetime | ColumnElement[datetime]) -> ColumnElement[bool]:
    """`Device.takes_work` as SQL. A test sees that the two agree."""
    sound = DeviceRow.condition.in_(["ready", "suspect"])
    return (
        (DeviceRow.alive_until > time)
        & sound
        & ~DeviceRow.drained
        & DeviceRow.reserved_by.is_(None)
    )


class MeshRow(Table):
    """Devices that one job can take together."""

    __tablename__ = "meshes"

    id: Mapped[int] = mapped_column(primary_key=True)
    host: Mapped[str]
    device_class: Mapped[str] = mapped_column(index=True)  # of the whole
    devices: Mapped[list[Any]]
    shape: Mapped[list[Any]]
    graph: Mapped[str]


class TurnRow(Table):
    """A user's latest run of reservations of a device, which count toward one limit."""

    __tablename__ = "turns"

    device: Mapped[str] = mapped_column(
        ForeignKey("devices.name", ondelete="CASCADE"), primary_key=True
    )
    user: Mapped[str] = mapped_column(ForeignKey("users.name"), primary_key=True)
    held_s: Mapped[float]  # of the reservations that have ended
    ended_at: Mapped[datetime]


# An operator's cluster descriptor.


class ClusterRow(Table):
    __tablename__ = "clusters"

    name: Mapped[str] = mapped_column(primary_key=True)
    descriptor: Mapped[str]  # YAML
