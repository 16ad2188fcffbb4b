"""The lasting steps of a series: ruptures proposes, and a likelihood ratio test decides."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttbench.analysis.robust import Floats, Indexes, deviation, median, running_quantile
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

MIN_LENGTH = 5
"""The points that a level must last."""
MIN_END_LENGTH = 3
"""The same for a series' first and last levels, which may go on beyond it."""

_PENALTY = 10.0
_BLOCK = 300  # PELT is quadratic where nothing changes, so it sees one block at a time
_CONTEXT = 50

_LEVEL_WINDOW = 2 * MIN_LENGTH - 1  # the widest running median that keeps every lasting level
_NOISE_WINDOW = 51
_UPPER_QUARTILES = 2.0

_CORRELATIONS = np.array([0, 0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])
_SLOPE_PRICE = 12.0
_LEAST_VARIANCE = 1e-12
_LEVEL, _SLOPE, _STEP, _SIGNAL = range(4)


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
    steps = _propose_steps(signal)
    jitter = np.diff(signal, prepend=signal[0]) / math.sqrt(2)
    jitter[steps] = 0

    def evidence(start: int, step: int, end: int) -> float:
        start, end = max(start, step - _REACH), min(end, step + _REACH)
        if _is_clean(signal[start:step], signal[step:end]):
            return math.inf
        earlier, later = jitter[max(start - _NEARBY, 0) : start], jitter[end : end + _NEARBY]
        nearby = np.concatenate([earlier, later, known])
        price = _BRIEF_LEVEL_PRICE / min(step - start, end - step)
        return _step_evidence(signal[start:end], step - start, nearby) - price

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


# Where a series may have a step: too many places rather than too few.


def _propose_steps(signal: Floats) -> list[int]:
    """Indexes in order, far enough from each other and from the ends for every level to last."""
    pad = MIN_LENGTH - MIN_END_LENGTH
    padded = np.pad(signal, pad, mode="reflect")
    proposed = _exact_steps(padded)
    for start in range(0, len(padded), _BLOCK):
        first = max(start - _CONTEXT, 0)
        found = (first + step for step in _pelt(padded[first : start + _BLOCK + _CONTEXT]))
        proposed += [step for step in found if start <= step < start + _BLOCK]
    steps = [0]
    for step in sorted(proposed):
        if step - steps[-1] >= MIN_LENGTH:
            steps.append(step)
    return [step - pad for step in steps[1:]]


def _pelt(block: Floats) -> list[int]:
    from ruptures import KernelCPD  # takes about a second, so not at the top

    size = np.ptp(block)
    if size == 0:
        return []
    scaled = (block - block[0]) / size
    noise = max(np.median(np.abs(np.diff(scaled))), 1e-4)
    search = KernelCPD(kernel="linear", min_size=MIN_LENGTH)
    return [int(end) for end in search.fit_predict(scaled / noise, pen=_PENALTY)[:-1]]


def _exact_steps(signal: Floats) -> list[int]:
    """Where one repeated value gives way to another, by however little."""
    moves = np.flatnonzero(np.diff(signal)) + 1
    lasting = np.diff([0, *moves, len(signal)]) >= MIN_LENGTH
    return [int(move) for move in moves[lasting[:-1] & lasting[1:]]]


# Tames the brief spikes of a series, and leaves its steps sharp.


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


# How much better a step explains a stretch of a series than noise or drift does.


def _step_evidence(stretch: Floats, split: int, nearby_noise: Floats) -> float:
    """Twice the log likelihood ratio of a step at `split` to no step.

    Each side of the ratio takes the correlation between neighbours (AR(1)) that suits it best, and
    may buy a slope. `nearby_noise` steadies the variance of a short stretch.
    """
    size = np.ptp(stretch)
    if size == 0:
        return 0.0
    count = len(stretch)
    outside = np.sum(np.square(nearby_noise / size)) + _LEAST_VARIANCE

    def misfit(products: Floats) -> float:
        squares = np.maximum(products[:, _SIGNAL, _SIGNAL], 0) + outside
        freedom = count + len(nearby_noise) - 2
        return float(np.min(freedom * np.log(squares) - np.log1p(-(_CORRELATIONS**2))))

    def best_misfit(products: Floats) -> float:
        return min(misfit(products), misfit(_fit(products, _SLOPE)) + _SLOPE_PRICE)

    time = np.arange(count)
    columns = [np.ones(count), time / count, time >= split, (stretch - stretch[0]) / size]
    flat = _fit(_whitened_products(np.array(columns)), _LEVEL)
    return best_misfit(flat) - best_misfit(_fit(flat, _STEP))


def _whitened_products(columns: Floats) -> Floats:
    """For each correlation, the columns' inner products after the Prais-Winsten transform."""
    rho = _CORRELATIONS[:, None, None]
    lagged = columns[:, 1:] @ columns[:, :-1].T
    inner = columns[:, 1:-1] @ columns[:, 1:-1].T
    products: Floats = columns @ columns.T - rho * (lagged + lagged.T) + rho**2 * inner
    return products


def _fit(products: Floats, column: int) -> Floats:
    """The inner products of what is left once least squares has taken out one column."""
    shared = products[:, column]
    explained: Floats = shared[:, :, None] * shared[:, None, :] / shared[:, column, None, None]
    return products - explained
