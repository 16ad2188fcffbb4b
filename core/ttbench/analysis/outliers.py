"""Tames the brief spikes of a series, and leaves its steps sharp."""

import numpy as np

from ttbench.analysis.proposals import MIN_LENGTH
from ttbench.analysis.robust import Floats, running_quantile

_LEVEL_WINDOW = 2 * MIN_LENGTH - 1  # the widest running median that keeps every lasting level
_NOISE_WINDOW = 51
_UPPER_QUARTILES = 2.0


def clip_outliers(signal: Floats) -> Floats:
    """Pulls each point to within about two deviations of the running median."""
    level = running_quantile(signal, _LEVEL_WINDOW, 0.5)
    distances = np.abs(signal - level)
    usual = running_quantile(distances, _NOISE_WINDOW, 0.75)
    limit = np.maximum(_UPPER_QUARTILES * usual, _tick(distances))
    return np.clip(signal, level - limit, level + limit)


def _tick(distances: Floats) -> float:
    """The resolution of a coarse timer, whose flicker is noise though most points repeat."""
    moved = distances[distances > 0]
    return float(moved.min()) if len(moved) >= max(4, len(distances) / 25) else 0.0
