"""Tames the brief spikes of a series, and leaves its steps sharp."""

import numpy as np

from ttbench.analysis.robust import Floats, running_quantile

LEVEL_WINDOW = 9
"""The running median keeps a level that lasts 5 points, or 3 at either end of the series."""

_NOISE_WINDOW = 51
_UPPER_QUARTILES = 2.5


def clip_outliers(signal: Floats) -> Floats:
    """Pulls each point to within about three deviations of the running median."""
    level = running_quantile(signal, LEVEL_WINDOW, 0.5)
    distances = np.abs(signal - level)
    usual = running_quantile(distances, _NOISE_WINDOW, 0.75)
    limit = np.maximum(_UPPER_QUARTILES * usual, _tick(distances))
    return np.clip(signal, level - limit, level + limit)


def _tick(distances: Floats) -> float:
    """The resolution of a coarse timer, whose flicker is noise though most points repeat."""
    moved = distances[distances > 0]
    return float(moved.min()) if len(moved) >= max(4, len(distances) / 25) else 0.0
