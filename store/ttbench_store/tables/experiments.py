"""Experiments and their rounds."""

from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from ttbench_store.schema import Table


class ExperimentRow(Table):
    """What a job of the kind `experiment` has beside its own row."""

    __tablename__ = "experiments"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    sides: Mapped[list[Any]]
    settings: Mapped[dict[str, Any]]
    focus: Mapped[dict[str, Any] | None]
    bisection_id: Mapped[int | None] = mapped_column(index=True)
    seed: Mapped[int]  # of the order within its rounds

    device: Mapped[str | None]  # where its rounds ran
    fidelity: Mapped[str | None]
    spent_s: Mapped[float] = mapped_column(default=0)
    metrics: Mapped[list[Any]] = mapped_column(default=list)
    notes: Mapped[list[Any]] = mapped_column(default=list)
    verdict: Mapped[str | None]


class RoundRow(Table):
    """One run of each side. Rounds are no results, so they are in no line."""

    __tablename__ = "rounds"

    job_id: Mapped[int] = mapped_column(ForeignKey("experiments.job_id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    head_first: Mapped[bool]
    pairs: Mapped[dict[str, Any]]
