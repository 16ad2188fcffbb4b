"""The lasting steps of a series."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Change:
    index: int
    ratio: float | None
    before: float
    after: float


def detect_changes(values: Sequence[float | None]) -> list[Change]:
    from ruptures import KernelCPD

    figures = np.array(values, dtype=float)
    positions = np.flatnonzero(np.isfinite(figures))
    figures = figures[positions]
    if len(figures) < 6 or np.ptp(figures) == 0:
        return []
    noise = max(float(np.median(np.abs(np.diff(figures)))), 1e-6 * np.ptp(figures))
    ends = KernelCPD(min_size=3).fit_predict((figures - figures[0]) / noise, pen=30)
    levels = [float(np.median(part)) for part in np.split(figures, ends[:-1])]
    return [
        Change(int(positions[end]), after / before if before else None, before, after)
        for end, before, after in zip(ends, levels, levels[1:], strict=False)
        if before != after
    ]
