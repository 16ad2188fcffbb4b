"""An operator's cluster descriptor."""

from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class ClusterRow(Table):
    __tablename__ = "clusters"

    name: Mapped[str] = mapped_column(primary_key=True)
    descriptor: Mapped[str]  # YAML
