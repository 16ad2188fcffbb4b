"""The lasting steps of a series: ruptures proposes, and a likelihood ratio test decides."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ttbench.analysis.evidence import step_evidence
from ttbench.analysis.robust import Floats
from ttbench.analysis.outliers import clip_outliers
from ttbench.errors import InvalidInput

MIN_LENGTH = 3
_PROPOSAL_PENALTY = 10.0
_REQUIRED_EVIDENCE = 24.0
_BLOCK = 400  # PELT is quadratic where nothing changes, so it sees one block at a time
_OVERLAP = 100
_REACH = 200  # points on each side of a step that its test reads
_NEARBY = 15  # points past each end of those that help to gauge the noise
_LEVEL_POINTS = 50  # points on each side of a step that give its levels


@dataclass(frozen=True)
class Change:
    """A lasting step from one level to another."""

    index: int
    """The position in the input of the new level's first point."""
    ratio: float | None
    """`after / before`, or None where that is no finite number, as when `before` is zero."""
    before: float
    after: float


def detect_changes(values: Sequence[float | None] | NDArray[np.number]) -> list[Change]:
    """The lasting steps of a series, in order. None, NaN and infinities count as gaps."""
    figures = _as_series(values)
    positions = np.flatnonzero(np.isfinite(figures))
    figures = figures[positions]
    if len(figures) < 2 * MIN_LENGTH or figures.min() == figures.max():
        return []
    signal = clip_outliers(_additive(figures))
    steps = _sharpen(signal, _prune(signal, _propose(signal)))
    changes = []
    for start, step, end in zip([0, *steps], steps, [*steps[1:], len(figures)], strict=False):
        before, after = _levels(figures, start, step, end)
        ratio = after / before if before else math.inf
        if before != after:
            finite = ratio if math.isfinite(ratio) else None
            changes.append(Change(int(positions[step]), finite, before, after))
    return changes


def _as_series(values: object) -> Floats:
    try:
        figures = np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"must be a list of numbers ({error})", field="values") from error
    if figures.ndim != 1:
        raise InvalidInput("must be one flat list of numbers", field="values")
    return figures


def _additive(figures: Floats) -> Floats:
    """Timing noise grows with the time, so logarithms even it out, where there are any."""
    if figures.min() > 0:
        return np.log(figures)
    scaled: Floats = figures / np.abs(figures).max()
    return scaled


def _propose(signal: Floats) -> list[int]:
    """Too many steps rather than too few, at least MIN_LENGTH apart."""
    from ruptures import KernelCPD  # takes about a second, so not at the top

    proposed = _exact_steps(signal)
    for start in range(0, max(len(signal) - _OVERLAP, 1), _BLOCK - _OVERLAP):
        block = signal[start : start + _BLOCK]
        if np.ptp(block) > 0:
            noise = max(np.median(np.abs(np.diff(block))), 1e-4 * np.ptp(block))
            search = KernelCPD(kernel="linear", min_size=MIN_LENGTH)
            ends = search.fit_predict((block - block[0]) / noise, pen=_PROPOSAL_PENALTY)
            proposed += [start + int(end) for end in ends[:-1]]
    steps = [0]
    for step in sorted(proposed):
        if step - steps[-1] >= MIN_LENGTH:
            steps.append(step)
    return steps[1:]


def _exact_steps(signal: Floats) -> list[int]:
    """Where one repeated value gives way to another, by however little."""
    moves = np.flatnonzero(np.diff(signal)) + 1
    lasting = np.diff([0, *moves, len(signal)]) >= MIN_LENGTH
    return [int(move) for move in moves[lasting[:-1] & lasting[1:]]]


def _prune(signal: Floats, steps: list[int]) -> list[int]:
    """Drops the weakest step and tests its neighbours again, until all that are left convince."""
    left = dict(zip(steps, [0, *steps], strict=False))
    right = dict(zip(steps, [*steps[1:], len(signal)], strict=False))
    jitter = np.diff(signal, prepend=signal[0]) / math.sqrt(2)
    jitter[steps] = 0

    def tested(step: int) -> tuple[float, int, int, int]:
        start, end = max(left[step], step - _REACH), min(right[step], step + _REACH)
        nearby = np.append(jitter[max(start - _NEARBY, 0) : start], jitter[end : end + _NEARBY])
        return step_evidence(signal[start:end], step - start, nearby), step, left[step], right[step]

    queue = sorted(tested(step) for step in steps)
    while queue and queue[0][0] < _REQUIRED_EVIDENCE:
        _, step, start, end = heapq.heappop(queue)
        if (left.get(step), right.get(step)) != (start, end):
            continue  # tested again since, or dropped
        del left[step], right[step]
        for neighbour, bounds, bound in ((start, right, end), (end, left, start)):
            if neighbour in bounds:
                bounds[neighbour] = bound
                heapq.heappush(queue, tested(neighbour))
    return sorted(left)


def _sharpen(signal: Floats, steps: list[int]) -> list[int]:
    """Moves each step to where it best parts its two levels, giving far points little say."""
    sharp = [0]
    for step, end in zip(steps, [*steps[1:], len(signal)], strict=False):
        before, after = _levels(signal, sharp[-1], step, end)
        start = max(sharp[-1], step - _LEVEL_POINTS)
        stretch = signal[start : min(end, step + _LEVEL_POINTS)]
        width = abs(after - before) or 1.0
        leaning = np.log(np.hypot(stretch - before, width) / np.hypot(stretch - after, width))
        costs = np.cumsum(leaning)[MIN_LENGTH - 1 : -MIN_LENGTH]
        sharp.append(start + MIN_LENGTH + int(np.argmin(costs)))
    return sharp[1:]


def _levels(series: Floats, start: int, step: int, end: int) -> tuple[float, float]:
    before = series[max(start, step - _LEVEL_POINTS) : step]
    after = series[step : min(end, step + _LEVEL_POINTS)]
    return float(np.median(before)), float(np.median(after))
