"""Whether each case of a suite got faster or slower between two runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from ttbench.analysis.robust import MAD_TO_SIGMA, Floats, row_medians
from ttbench.errors import InvalidInput

Verdict = Literal["faster", "slower", "same", "too_noisy"]

_RULED_OUT = 0.2  # the change that `same` must rule out, unless the threshold is larger
_LOG_LIMIT = 300.0  # keeps ratios and their intervals finite, whatever the figures

HISTORY_RUNS = 50
"""How many of a series' latest runs a comparison reads."""

# These constants are frozen, and a test pins them. They were tuned on one noisy machine, and tuning
# them again would only fit another. The answer to noise is paired runs, in which base and head take
# turns on one chip.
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

# These are frozen too, for the same reason.
FEWEST_RUNS = 4
_RUNS_TO_NARROW = 8
_RESTLESS_RUN = 0.085  # the standard deviation of one run
# Past runs may be of other builds, so they can only scale a margin by so much.
_NARROWEST, _WIDEST = 0.5, 1.2


@dataclass(frozen=True)
class CaseSamples:
    """One case in two runs. Lower figures are better."""

    base: Sequence[float]
    head: Sequence[float]
    history: Sequence[float | None] = ()
    """The best figure of each run before head, oldest first. Base may be among them."""
    exact: bool = False
    """The figures do not vary from run to run, as with simulated cycles."""


@dataclass(frozen=True)
class Estimate:
    """Head's best figure over base's, with its interval. Above 1 is slower."""

    ratio: float
    low: float
    high: float
    verdict: Verdict
    history_runs: int
    """How many past runs went into the interval."""


def compare_cases(
    cases: Sequence[CaseSamples], *, threshold: float = 0.05, confidence: float = 0.95
) -> list[Estimate]:
    """An estimate for each case. Pass a whole suite: `confidence` is for all intervals together."""
    if not 0 <= threshold < math.inf:
        raise InvalidInput("must be 0 or more, such as 0.05 for 5%", field="threshold")
    if not 0 < confidence < 1:
        raise InvalidInput("must be between 0 and 1, such as 0.95", field="confidence")
    if not cases:
        return []
    base, base_spread = _summarise([case.base for case in cases], "base")
    head, head_spread = _summarise([case.head for case in cases], "head")
    with np.errstate(over="ignore", under="ignore"):
        ratios = np.clip(head / base, math.exp(-_LOG_LIMIT), math.exp(_LOG_LIMIT))

    margins, runs = np.zeros((2, len(cases))), np.zeros(len(cases), dtype=int)
    if noisy := [index for index, case in enumerate(cases) if not case.exact]:
        histories = [cases[index].history for index in noisy]
        chance, runs[noisy] = _between_runs(
            np.log(base[noisy]), np.log(ratios[noisy]), histories, confidence
        )
        margins[:, noisy] = np.maximum(chance, np.hypot(base_spread, head_spread)[noisy])
    rise, fall = np.exp(np.minimum(margins, _LOG_LIMIT))
    intervals = np.column_stack([ratios, ratios / rise, ratios * fall]).tolist()
    return [
        Estimate(ratio, low, high, _verdict(ratio, low, high, threshold), count)
        for (ratio, low, high), count in zip(intervals, runs.tolist(), strict=True)
    ]


def _summarise(runs: list[Sequence[float]], side: str) -> tuple[Floats, Floats]:
    """Each run's best sample, and the log ratio of its median to that."""
    best, middle = [], []
    for index, samples in enumerate(runs):
        usable = sorted(sample for sample in samples if 0 < sample < math.inf)
        if not usable:
            raise InvalidInput("needs a positive, finite sample", field=f"cases[{index}].{side}")
        best.append(float(usable[0]))
        middle.append(float(usable[(len(usable) - 1) // 2]))
    return np.array(best), np.log(middle) - np.log(best)


def _verdict(ratio: float, low: float, high: float, threshold: float) -> Verdict:
    if max(ratio, 1 / ratio) <= 1 + threshold:
        return "same" if max(high, 1 / low) <= 1 + max(threshold, _RULED_OUT) else "too_noisy"
    if low <= 1 <= high:
        return "too_noisy"
    return "slower" if ratio > 1 else "faster"


# How far each case's ratio may stray by chance. All in logarithms, for a whole suite at once.


def _between_runs(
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
    both_ways = [_upward_margins(margins, sign * log_base, sign * history, z) for sign in (1, -1)]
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


# Margins on a restless machine, from where base lies among its series' runs. All in logarithms.
#
# A ratio holds the noise of two runs. The history shows whether base was a lucky or an unlucky one,
# which leaves mostly the noise of head.


def _upward_margins(margins: Floats, base: Floats, history: Floats, z: float) -> Floats:
    """How far head may lie above base by chance. A row of `history` is a case's runs, and NaN."""
    runs = np.isfinite(history).sum(axis=1)
    known = runs >= FEWEST_RUNS
    if not known.any():
        return margins
    margin, base, history, runs = margins[known], base[known], history[known], runs[known]
    level, own = row_medians(history), np.nanstd(history, axis=1, ddof=1)
    # Noise often has its longer tail on one side, and a few runs can look steady by luck.
    rises = np.fmax(history - level[:, None], 0)
    spread = np.maximum(own, np.sqrt(2 * (rises**2).sum(axis=1) / (runs - 1)))
    spread = np.maximum(spread, np.median(spread))
    highest = np.maximum(np.nanmax(history, axis=1), base)
    top = np.maximum(highest + spread, level + z * spread * (1 + 1 / runs))
    # The more cases of base lie above their levels together, the likelier a recent step is.
    top += max(float(np.median(base - level)), 0) * len(base) / (len(base) + 1)
    narrowest = np.where((own >= _RESTLESS_RUN) & (runs >= _RUNS_TO_NARROW), _NARROWEST, 1)
    widest = np.where(np.maximum(own, np.median(own)) >= _RESTLESS_RUN, _WIDEST, 1)
    found = margins.copy()
    found[known] = np.clip(top - base, narrowest * margin, widest * margin)
    return found
