"""Order statistics that the analyses share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

MAD_TO_SIGMA = 1.4826
"""Turns the median absolute deviation of normal noise into its standard deviation."""


def median(values: Floats) -> float:
    """As `np.median` for finite values, and several times faster on the short arrays used here."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def deviation(values: Floats) -> float:
    """The standard deviation, judged from the middle half so that outliers have no say."""
    return MAD_TO_SIGMA * median(np.abs(values - median(values)))


def row_medians(table: Floats) -> Floats:
    """The lower median along the last axis, leaving out NaN. NaN where there is nothing else."""
    middles = np.maximum(np.isfinite(table).sum(axis=-1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(table), middles, axis=-1)[..., 0]


def running_quantile(signal: Floats, window: int, share: float) -> Floats:
    """The quantile of a window centred on each point, with the series mirrored at its ends."""
    padded = np.pad(signal, window // 2, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, window)
    rank = int(share * (window - 1))
    # In pieces, as partitioning copies every window.
    pieces = np.array_split(windows, 1 + len(signal) // 4096)
    return np.concatenate([np.partition(piece, rank)[:, rank].copy() for piece in pieces])
