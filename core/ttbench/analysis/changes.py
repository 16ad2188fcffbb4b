"""The lasting steps of a series: ruptures proposes, and a likelihood ratio test decides."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttbench.analysis.evidence import step_evidence
from ttbench.analysis.outliers import clip_outliers
from ttbench.analysis.proposals import MIN_END_LENGTH, MIN_LENGTH, propose_steps
from ttbench.analysis.robust import Floats, Indexes, deviation, median
from ttbench.errors import InvalidInput

REQUIRED_EVIDENCE = 21.0
_BRIEF_LEVEL_PRICE = 50.0  # over a level's length: a few outliers together can pass for a short one
_STANDARD_ERRORS = 3.0
_SLIGHT_SHARE = 0.02
_SLIGHT_DEVIATIONS = 3.0
_TAIL_POWER, _TAIL_WIDTH = 4.0, math.sqrt(3)  # of Student's t with 3 degrees of freedom
_CLEAN_GAP = 2.0
_ROUNDING = 1e-13
LARGEST = 1e300  # beyond it, sums overflow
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


class Step(NamedTuple):
    """Where a step most likely starts, and the first and last places where it plausibly does."""

    start: int
    earliest: int
    latest: int


def detect_changes(values: Sequence[float | None] | NDArray[Any]) -> list[Change]:
    """The lasting steps of a series, in order. None, NaN and infinities count as gaps."""
    figures, positions = without_gaps(values)
    return [
        Change(int(positions[step.start]), ratio_of(before, after), before, after)
        for step, before, after in with_levels(figures, find_steps(figures))
    ]


def without_gaps(values: object) -> tuple[Floats, Indexes]:
    """The usable figures, and their positions in `values`."""
    figures = _as_series(values)
    positions = np.flatnonzero(np.abs(figures) < LARGEST)
    return figures[positions], positions


def find_steps(figures: Floats) -> list[Step]:
    """The steps that neither noise nor drift explains."""
    if len(figures) < 2 * MIN_END_LENGTH or figures.min() == figures.max():
        return []
    signal = additive(figures)
    return sharpen(signal, convincing_steps(clip_outliers(signal)))


def with_levels(figures: Floats, steps: list[Step]) -> Iterator[tuple[Step, float, float]]:
    """Each step that stands out, with the levels before and after it."""
    stretches = between([step.start for step in steps], len(figures))
    for step, stretch in zip(steps, stretches, strict=True):
        old, new = sides(figures, *stretch)
        if stands_out(old, new):
            yield step, median(old), median(new)


def ratio_of(before: float, after: float) -> float | None:
    ratio = after / before if before else math.inf
    return ratio if math.isfinite(ratio) else None


def between(steps: list[int], count: int) -> Iterator[tuple[int, int, int]]:
    """Each step of `count` points, between the start of its old level and the end of its new."""
    return zip([0, *steps], steps, [*steps[1:], count], strict=False)


def _as_series(values: object) -> Floats:
    try:
        figures = np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"must be a list of numbers ({error})", field="values") from error
    if figures.ndim != 1:
        raise InvalidInput("must be one flat list of numbers", field="values")
    return figures


def additive(figures: Floats) -> Floats:
    """Timing noise grows with the time, so logarithms even it out, where there are any."""
    if figures.min() > 0:
        return np.log(figures)
    scaled: Floats = figures / np.abs(figures).max()
    return scaled


def convincing_steps(
    signal: Floats, noise: float | None = None, required: float = REQUIRED_EVIDENCE
) -> list[int]:
    """The proposed steps that pass the likelihood ratio test, in a signal with no outliers.

    `noise` is a standard deviation known from other series, which helps where this one is short.
    """
    known = np.empty(0) if noise is None else np.full(2 * _NEARBY, noise)
    steps = propose_steps(signal)
    jitter = np.diff(signal, prepend=signal[0]) / math.sqrt(2)
    jitter[steps] = 0

    def evidence(start: int, step: int, end: int) -> float:
        start, end = max(start, step - _REACH), min(end, step + _REACH)
        if _is_clean(signal[start:step], signal[step:end]):
            return math.inf
        earlier, later = jitter[max(start - _NEARBY, 0) : start], jitter[end : end + _NEARBY]
        nearby = np.concatenate([earlier, later, known])
        price = _BRIEF_LEVEL_PRICE / min(step - start, end - step)
        return step_evidence(signal[start:end], step - start, nearby) - price

    return prune(steps, len(signal), evidence, required)


def prune(
    steps: list[int], count: int, evidence: Callable[[int, int, int], float], required: float
) -> list[int]:
    """Drops the weakest step and tests its neighbours again, until all that are left convince."""
    left = dict(zip(steps, [0, *steps], strict=False))
    right = dict(zip(steps, [*steps[1:], count], strict=False))

    def tested(step: int) -> tuple[float, int, int, int]:
        return evidence(left[step], step, right[step]), step, left[step], right[step]

    queue = sorted(tested(step) for step in steps)
    while queue and queue[0][0] < required:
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


def sharpen(signal: Floats, steps: list[int]) -> list[Step]:
    """Moves each step to the median of where it may be, giving far points little say."""
    sharp: list[Step] = []
    for _, step, end in between(steps, len(signal)):
        old, new = sides(signal, sharp[-1].start if sharp else 0, step, end)
        size = abs(median(new) - median(old)) or 1.0
        noise = deviation(np.append(old - median(old), new - median(new)))
        first = step - len(old) + min(len(old), MIN_LENGTH)
        # Tails as wide as the step place it best, but only the noise can say how sure that is.
        start = credible(_log_likelihoods(old, new, size), first).start
        width = max(_TAIL_WIDTH * noise, _ROUNDING * size)
        _, earliest, latest = credible(_log_likelihoods(old, new, width), first)
        sharp.append(Step(start, min(earliest, start), max(latest, start)))
    return sharp


def _log_likelihoods(old: Floats, new: Floats, width: float) -> Floats:
    """Of each place for the step that lets both levels last."""
    stretch = np.append(old, new)
    from_old, from_new = stretch - median(old), stretch - median(new)
    leaning = np.log(np.hypot(from_old, width) / np.hypot(from_new, width))
    first, last = min(len(old), MIN_LENGTH), len(stretch) - min(len(new), MIN_LENGTH)
    sums: Floats = np.cumsum(-_TAIL_POWER * leaning)
    return sums[first - 1 : last]


def credible(log_likelihoods: Floats, first: int) -> Step:
    """The posterior's median and 99% interval, over the places from `first` on."""
    belief = np.cumsum(np.exp(log_likelihoods - log_likelihoods.max()))
    places = first + np.searchsorted(belief, belief[-1] * np.array([0.5, 0.005, 0.995]))
    return Step(*places.tolist())


def sides(series: Floats, start: int, step: int, end: int) -> tuple[Floats, Floats]:
    """The points just before a step and just after it, within its two levels."""
    first, last = max(start, step - _LEVEL_POINTS), min(end, step + _LEVEL_POINTS)
    return series[first:step], series[step:last]


def stands_out(old: Floats, new: Floats) -> bool:
    """A last check on the figures as they were, outliers and all.

    A cluster of outliers has too wide a spread to be a level. And a long series proves many steps
    that are both small and lost in the noise, which nobody wants.
    """
    level, size = abs(median(old)), abs(median(new) - median(old))
    old_noise, new_noise = deviation(old), deviation(new)
    error = math.hypot(old_noise / math.sqrt(len(old)), new_noise / math.sqrt(len(new)))
    slight = min(_SLIGHT_SHARE * level, _SLIGHT_DEVIATIONS * max(old_noise, new_noise))
    return bool(size > max(_STANDARD_ERRORS * error, slight, _ROUNDING * level))
