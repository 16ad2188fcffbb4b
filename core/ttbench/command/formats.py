"""The figures in files that benchmark programs write."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ttbench.models.results import Metric


@dataclass(frozen=True)
class Reading:
    metrics: list[Metric]
    warnings: list[str]


def read_metrics(
    files: Mapping[str, Path],
    *,
    simulated: bool,
    lower: Collection[str] = (),
    higher: Collection[str] = (),
) -> Reading:
    """The metrics of those files that are in a known format. The keys are names to show."""
    return Reading(metrics=[], warnings=[])
