"""How far each case's ratio may stray by chance. All in logarithms, for a whole suite at once."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from ttbench.analysis.ranges import FEWEST_RUNS, upward
from ttbench.analysis.robust import MAD_TO_SIGMA, Floats, row_medians

HISTORY_RUNS = 50
"""How many of a series' latest runs a comparison reads."""

# These constants are frozen, as are those of `ranges`, and a test pins them. They were tuned on one
# noisy machine, and tuning them again would only fit another. The answer to noise is paired runs,
# in which base and head take turns on one chip.
#
# A shared virtual machine can change speed by this much between two runs that each look steady.
_ONE_CASE_MARGIN = math.log(1.65)
_SMALL_SUITE_MARGIN = math.log(1.9)
_WIDEST_SUITE_MARGIN = math.log(2.5)
_SCATTER_CASES = 6
_HALF_TRUST_RUNS = 7
_RESTLESS = 0.12  # a machine this noisy gets the full margin, however long its history
_NEAREST_TO_SIGMA = 2.6  # from the median of `_deviations`' moves, for normal noise
_LEAST_DEVIATION = 0.003
_SPIKE_ALLOWANCE = 1.5


def between_runs(
    log_base: Floats,
    log_ratios: Floats,
    histories: Sequence[Sequence[float | None]],
    confidence: float,
) -> tuple[Floats, list[int]]:
    """A row of margins for a rise and one for a fall, and each case's number of past runs."""
    history = _log_table(histories)
    runs = np.isfinite(history).sum(axis=1)
    z = -NormalDist().inv_cdf((1 - confidence) / 2 / len(log_ratios))
    deviations = np.where(runs >= FEWEST_RUNS, _deviations(history), 0)
    spikes = deviations * _spike_size(history, deviations, int(runs.max() * (1 - confidence)))
    scatter = _scatter(log_ratios)
    blind = _without_history(log_ratios, z * scatter)

    unrest = np.maximum(deviations, max(scatter, float(np.median(deviations))))
    doubt = np.maximum(1 / (1 + (runs / _HALF_TRUST_RUNS) ** 3), (unrest / _RESTLESS) ** 2)
    caution = np.minimum(np.maximum(doubt * blind, _SPIKE_ALLOWANCE * spikes), blind)
    margins = np.maximum(z * deviations, caution)
    both_ways = [upward(margins, sign * log_base, sign * history, z) for sign in (1, -1)]
    return np.array(both_ways), runs.tolist()


def _log_table(histories: Sequence[Sequence[float | None]]) -> Floats:
    """A row for each case: its usable figures, then NaN."""
    table = np.full((len(histories), HISTORY_RUNS), np.nan)
    for row, history in zip(table, histories, strict=True):
        row[: len(history)] = history[-HISTORY_RUNS:]
    usable = np.isfinite(table) & (table > 0)
    logs = np.log(np.where(usable, table, np.nan))
    return np.take_along_axis(logs, np.argsort(~usable, axis=1, kind="stable"), axis=1)


def _scatter(log_ratios: Floats) -> float:
    """A large suite shows its noise in how its cases differ. In a small one, changes would too."""
    count = len(log_ratios)
    if count < _SCATTER_CASES:
        return 0.0
    distances = np.abs(log_ratios - row_medians(log_ratios))
    return MAD_TO_SIGMA * float(row_medians(distances)) * (1 + _SCATTER_CASES / count)


def _without_history(log_ratios: Floats, from_scatter: float) -> float:
    """The margin of a case about whose past nothing is known."""
    count = len(log_ratios)
    if abs(np.median(log_ratios)) > _ONE_CASE_MARGIN:
        return _ONE_CASE_MARGIN  # the suite moved as one, which is a single comparison
    if count < _SCATTER_CASES:
        return _SMALL_SUITE_MARGIN - (_SMALL_SUITE_MARGIN - _ONE_CASE_MARGIN) / count
    return min(max(from_scatter, _ONE_CASE_MARGIN), _WIDEST_SUITE_MARGIN)


def _deviations(history: Floats) -> Floats:
    """The standard deviation of the difference between two runs.

    Each run is set against the nearer of the two before it, so neither a step, nor an outlier, nor
    two builds that take turns count as noise.
    """
    latest = history[:, 2:]
    moves = np.minimum(np.abs(latest - history[:, 1:-1]), np.abs(latest - history[:, :-2]))
    return np.fmax(_NEAREST_TO_SIGMA * row_medians(moves), _LEAST_DEVIATION)


def _spike_size(history: Floats, deviations: Floats, forgiven: int) -> float:
    """The suite's worst brief excursion, in deviations, after leaving out the `forgiven` worst.

    Spikes are too rare for one series to show them all, so the cases pool what they have seen.
    """
    known = deviations > 0
    windows = np.lib.stride_tricks.sliding_window_view(history[known], 5, axis=1)
    spikes = np.abs(windows[..., 2] - np.median(windows, axis=2)) / deviations[known, None]
    ranked = np.sort(spikes[np.isfinite(spikes)])
    return float(ranked[-1 - forgiven]) if len(ranked) > forgiven else 0.0
