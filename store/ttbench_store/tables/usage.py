"""The ledger of device time."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class ChargeRow(Table):
    """One hold of one device, written when it ends. It outlives its device and its job."""

    __tablename__ = "charges"

    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str]
    device: Mapped[str]
    purpose: Mapped[str]  # job, reservation or probe
    job_id: Mapped[int | None]
    chips: Mapped[int]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime] = mapped_column(index=True)
