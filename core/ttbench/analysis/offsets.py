"""A mixed model of a line: each point is the line's level, plus its chip's offset, plus noise.

The offsets are random effects. So a chip with many points has the offset that they show, and a chip
with few is taken to be much like the others. Chips are numbered from 0.
"""

import numpy as np

from ttbench.analysis.robust import Floats, Indexes, median

_VARIANCE_RATIOS = np.array([0, *4.0 ** np.arange(-1, 6), 1e5, 1e8])[:, None]  # offsets to noise
_ROUNDING = 1e-12
_LEAST_SHRINKAGE = 1e-9  # keeps the fit solvable where a step coincides with a move


def split_evidence(stretch: Floats, chips: Indexes) -> Floats:
    """For a step at each index, twice the log likelihood ratio to no step.

    Each side of the ratio takes the variance of the offsets that suits it best.
    """
    count, size = len(stretch), np.ptp(stretch)
    if size == 0:
        return np.zeros(count)
    signal = (stretch - stretch.mean()) / size
    runs = np.bincount(chips)
    # Generalised least squares takes this share of a chip's sum from each of its points.
    shares = (_VARIANCE_RATIOS / (1 + _VARIANCE_RATIOS * runs))[:, chips]
    level, left = 1 - shares * runs[chips], signal - shares * np.bincount(chips, signal)[chips]
    weight = level.sum(axis=1, keepdims=True)
    left -= level * left.sum(axis=1, keepdims=True) / weight
    squares = (left * signal).sum(axis=1, keepdims=True)

    def before(terms: Floats) -> Floats:
        sums: Floats = np.cumsum(terms, axis=1) - terms
        return sums

    information = before(1 - shares * (2 * _earlier_runs(chips) + 1)) - before(level) ** 2 / weight
    explained = before(left) ** 2 / np.maximum(information, _ROUNDING)
    price = np.log1p(_VARIANCE_RATIOS * runs).sum(axis=1, keepdims=True)

    def misfit(squares: Floats) -> Floats:
        least: Floats = np.min((count - 2) * np.log(np.maximum(squares, _ROUNDING)) + price, axis=0)
        return least

    return misfit(squares) - misfit(squares - explained)


def witnesses(chips: Indexes) -> Floats:
    """For a step at each index, the weight of the chips that ran on both sides of it.

    A chip with `a` runs before and `b` after weighs `a * b / (a + b)`.
    """
    runs = np.bincount(chips)[chips]
    gains = (runs - 2 * _earlier_runs(chips) - 1) / runs
    weights: Floats = np.round(np.cumsum(gains) - gains, 9)
    return weights


def fit(signal: Floats, chips: Indexes, steps: list[int]) -> tuple[Floats, Floats]:
    """Each point's level and offset, for a line that has these steps."""
    segments: Indexes = np.searchsorted(steps, np.arange(len(signal)), side="right")
    middles: Floats = np.array([median(part) for part in np.split(signal, steps)])
    signal = signal - middles[segments]
    cells = np.unique(segments * len(signal) + chips, return_inverse=True)[1]
    noise = _variance_within(signal, cells)
    spread = _variance_within(signal, segments) - noise
    if spread <= _ROUNDING * noise:
        return middles[segments], np.zeros(len(signal))
    runs = np.zeros((len(middles), chips.max() + 1))
    np.add.at(runs, (segments, chips), 1)
    shares = 1 / (runs.sum(axis=0) + max(noise / spread, _LEAST_SHRINKAGE))
    sums = np.bincount(chips, signal)
    # Henderson's equations, with the offsets eliminated.
    levels = np.linalg.solve(
        np.diag(runs.sum(axis=1)) - (runs * shares) @ runs.T,
        np.bincount(segments, signal) - runs @ (shares * sums),
    )
    # The offset of a lone run would only copy its noise, and make any step look clean.
    offsets = np.where(runs.sum(axis=0) > 1, shares * (sums - levels @ runs), 0)
    return (middles + levels)[segments], offsets[chips]


def _variance_within(signal: Floats, groups: Indexes) -> float:
    means = np.bincount(groups, signal) / np.bincount(groups)
    return float(np.sum((signal - means[groups]) ** 2)) / max(len(signal) - len(means), 1)


def _earlier_runs(chips: Indexes) -> Indexes:
    """For each point, how many of its chip's come before it."""
    order = np.argsort(chips, kind="stable")
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(chips)) - np.searchsorted(chips[order], chips[order])
    return earlier
