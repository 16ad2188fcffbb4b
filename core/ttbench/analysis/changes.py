"""The lasting steps of a series: ruptures proposes, and a likelihood ratio test decides."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttbench.analysis.evidence import step_evidence
from ttbench.analysis.outliers import clip_outliers
from ttbench.analysis.proposals import MIN_END_LENGTH, MIN_LENGTH, propose_steps
from ttbench.analysis.robust import Floats, deviation
from ttbench.errors import InvalidInput

_REQUIRED_EVIDENCE = 21.0
_BRIEF_LEVEL_PRICE = 50.0  # over a level's length: a few outliers together can pass for a short one
_STANDARD_ERRORS = 3.0
_SLIGHT_SHARE = 0.02
_SLIGHT_DEVIATIONS = 3.0
_TAIL_POWER = (
    4.0  # makes `leaning` the log likelihood ratio under Student's t, 3 degrees of freedom
)
_CLEAN_GAP = 2.0
_ROUNDING = 1e-13
_LARGEST = 1e300  # beyond it, sums overflow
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


def detect_changes(values: Sequence[float | None] | NDArray[Any]) -> list[Change]:
    """The lasting steps of a series, in order. None, NaN and infinities count as gaps."""
    figures = _as_series(values)
    positions = np.flatnonzero(np.abs(figures) < _LARGEST)
    figures = figures[positions]
    if len(figures) < 2 * MIN_END_LENGTH or figures.min() == figures.max():
        return []
    signal = _additive(figures)
    calm = clip_outliers(signal)
    steps = _sharpen(signal, _prune(calm, propose_steps(calm)))
    changes = []
    for start, step, end in zip([0, *steps], steps, [*steps[1:], len(figures)], strict=False):
        old, new = _sides(figures, start, step, end)
        if _stands_out(old, new):
            before, after = float(np.median(old)), float(np.median(new))
            ratio = after / before if before else math.inf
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


def _prune(signal: Floats, steps: list[int]) -> list[int]:
    """Drops the weakest step and tests its neighbours again, until all that are left convince."""
    left = dict(zip(steps, [0, *steps], strict=False))
    right = dict(zip(steps, [*steps[1:], len(signal)], strict=False))
    jitter = np.diff(signal, prepend=signal[0]) / math.sqrt(2)
    jitter[steps] = 0

    def tested(step: int) -> tuple[float, int, int, int]:
        start, end = max(left[step], step - _REACH), min(right[step], step + _REACH)
        if _is_clean(signal[start:step], signal[step:end]):
            return math.inf, step, left[step], right[step]
        nearby = np.append(jitter[max(start - _NEARBY, 0) : start], jitter[end : end + _NEARBY])
        evidence = step_evidence(signal[start:end], step - start, nearby)
        shorter = min(step - start, end - step)
        return evidence - _BRIEF_LEVEL_PRICE / shorter, step, left[step], right[step]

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


def _is_clean(old: Floats, new: Floats) -> bool:
    """The gap between two levels dwarfs their ranges, which convinces however few the points."""
    gap = max(new.min() - old.max(), old.min() - new.max())
    return bool(gap > _CLEAN_GAP * max(np.ptp(old), np.ptp(new)))


def _sharpen(signal: Floats, steps: list[int]) -> list[int]:
    """Moves each step to the median of where it may be, giving far points little say."""
    sharp = [0]
    for step, end in zip(steps, [*steps[1:], len(signal)], strict=False):
        old, new = _sides(signal, sharp[-1], step, end)
        before, after = np.median(old), np.median(new)
        width = abs(after - before) or 1.0
        stretch = np.append(old, new)
        leaning = np.log(np.hypot(stretch - before, width) / np.hypot(stretch - after, width))
        first, last = min(len(old), MIN_LENGTH), len(stretch) - min(len(new), MIN_LENGTH)
        costs = np.cumsum(leaning)[first - 1 : last]
        belief = np.cumsum(np.exp(_TAIL_POWER * (costs.min() - costs)))
        sharp.append(step - len(old) + first + int(np.searchsorted(belief, belief[-1] / 2)))
    return sharp[1:]


def _sides(series: Floats, start: int, step: int, end: int) -> tuple[Floats, Floats]:
    """The points just before a step and just after it, within its two levels."""
    first, last = max(start, step - _LEVEL_POINTS), min(end, step + _LEVEL_POINTS)
    return series[first:step], series[step:last]


def _stands_out(old: Floats, new: Floats) -> bool:
    """A last check on the figures as they were, outliers and all.

    A cluster of outliers has too wide a spread to be a level. And a long series proves many steps
    that are both small and lost in the noise, which nobody wants.
    """
    level, size = abs(np.median(old)), abs(np.median(new) - np.median(old))
    old_noise, new_noise = deviation(old), deviation(new)
    error = math.hypot(old_noise / math.sqrt(len(old)), new_noise / math.sqrt(len(new)))
    slight = min(_SLIGHT_SHARE * level, _SLIGHT_DEVIATIONS * max(old_noise, new_noise))
    return bool(size > max(_STANDARD_ERRORS * error, slight, _ROUNDING * level))
