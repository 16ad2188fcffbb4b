"""The lasting steps of a line whose points come from several chips.

The line's steps are fitted together with the chips' steady offsets. A step in one chip's own points
is that chip's if the other chips contradict it. From there on it counts as another chip, with an
offset of its own, and the line is fitted again.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttbench.analysis.changes import (
    LARGEST,
    MIN_END_LENGTH,
    MIN_LENGTH,
    REQUIRED_EVIDENCE,
    Step,
    additive,
    between,
    clip_outliers,
    convincing_steps,
    credible,
    find_steps,
    prune,
    ratio_of,
    sharpen,
    sides,
    stands_out,
    with_levels,
    without_gaps,
)
from ttbench.analysis.robust import Floats, Indexes, deviation, median, row_medians
from ttbench.errors import InvalidInput

_CONTRADICTION = 9.0  # three standard errors, squared
_ROUGH_EVIDENCE = REQUIRED_EVIDENCE / 2  # for a step that must still pass another test
_WITNESS_POINTS = 20  # of each chip, on each side of a step
_FEWEST_WITNESSES = 1.0  # as two chips with a run on each side: one pair may hold an outlier
_MEDIAN_VARIANCE = math.pi / 2  # over that of a mean
_OUTLIER = 4.0  # deviations; one point so far out is too little evidence, and two are enough

_VARIANCE_RATIOS = np.array([0, *4.0 ** np.arange(-1, 6), 1e5, 1e8])[:, None]  # offsets to noise
_ROUNDING = 1e-12
_LEAST_SHRINKAGE = 1e-9  # keeps the fit solvable where a step coincides with a move


@dataclass(frozen=True)
class LineChange:
    """A lasting step of a whole line, or of one of its chips."""

    index: int
    """The position in the input of the new level's first point. For a chip, one of its points."""
    earliest: int
    latest: int
    """With `earliest`, the bounds of a 99% credible interval for `index`."""
    before: float
    after: float
    """With `before`, the levels of a typical chip, or of `chip`."""
    ratio: float | None
    chip: str | None
    """None for a step of the whole line."""


def detect_line_changes(values: Sequence[float | None], chips: Sequence[str]) -> list[LineChange]:
    """The lasting steps of a line, in order. `chips` names the chip of each value.

    Chips whose names agree up to the first slash, as in `HOST/ADDRESS`, are of one host.
    """
    figures, positions = without_gaps(values)
    if len(chips) != len(values):
        raise InvalidInput(f"must name a chip for each of the {len(values)} values", field="chips")
    names = [chips[at] for at in positions.tolist()]

    def change(step: Step, before: float, after: float, chip: str | None = None) -> LineChange:
        index, earliest, latest = positions[list(step)].tolist()
        return LineChange(index, earliest, latest, before, after, ratio_of(before, after), chip)

    if len(set(names)) < 2 or len(figures) < 2 * MIN_END_LENGTH or figures.min() == figures.max():
        return [change(*found) for found in with_levels(figures, find_steps(figures))]

    line = _Line(figures, names)
    own, (steps, levels, offsets) = _fit_line_and_chips(line)
    typical = median(offsets[[points[0] for points in line.points]])
    changes = [change(*found) for found in with_levels(line.less(offsets - typical), steps)]
    for chip, step, start, end in own:
        points = line.points[chip]
        level = line.less(levels - levels[step.start])[points]
        old, new = sides(level, *np.searchsorted(points, [start, step.start, end]).tolist())
        if stands_out(old, new):
            changes.append(change(step, median(old), median(new), names[step.start]))
    return sorted(changes, key=lambda found: found.index)


class _ChipStep(NamedTuple):
    """A step in one chip's points, and the bounds of its two levels, as indexes of the line."""

    chip: int
    step: Step
    start: int
    end: int


class _Fit(NamedTuple):
    """The steps that the chips share, and each point's level and offset."""

    steps: list[Step]
    levels: Floats
    offsets: Floats


class _Line:
    """A line's figures, with no gaps, and the points of each chip."""

    def __init__(self, figures: Floats, names: list[str]) -> None:
        chips = _numbered(names)
        self.hosts = _numbered([name.partition("/")[0] for name in names])
        self.figures, self.signal, self.chips = figures, additive(figures), chips
        self.order = np.argsort(chips, kind="stable")
        self.keys = chips[self.order] * len(chips) + self.order
        self.runs = np.bincount(chips)
        self.points = np.split(self.order, np.cumsum(self.runs)[:-1])
        # Runs of one chip differ by noise alone. Neighbours may be correlated, so others count too.
        signal, chips = self.signal[self.order], chips[self.order]
        lags = range(1, MIN_LENGTH + 1)
        moves = np.concatenate([(signal[n:] - signal[:-n])[chips[n:] == chips[:-n]] for n in lags])
        self.noise = deviation(moves) / math.sqrt(2) if len(moves) else 0.0

    def less(self, shifts: Floats) -> Floats:
        """The figures that would give a signal lower by `shifts`."""
        with np.errstate(over="ignore"):
            if self.figures.min() > 0:
                figures: Floats = self.figures * np.exp(-shifts)
            else:
                figures = self.figures - shifts * np.abs(self.figures).max()
        return figures.clip(-LARGEST, LARGEST)

    def main_witnesses(self, steps: list[Step]) -> Iterator[int]:
        """The chips that a step mostly rests on, so that it may really be theirs."""
        for start, step, end in between([step.start for step in steps], len(self.chips)):
            old = np.bincount(self.chips[start:step], minlength=len(self.runs))
            new = np.bincount(self.chips[step:end], minlength=len(self.runs))
            weights = old * new / np.maximum(old + new, 1)
            if weights.sum() - weights.max() < max(weights.max(), MIN_LENGTH):
                yield int(weights.argmax())

    def unsteady_chips(self, residuals: Floats) -> set[int]:
        """The chips with a stretch of points that stands apart from their others.

        This looks at all chips at once, and so spares most of them the search for steps.
        """
        signal, chips = residuals[self.order], self.chips[self.order]
        ranked, firsts = signal[np.lexsort((signal, chips))], np.cumsum(self.runs) - self.runs
        middles = (ranked[firsts + (self.runs - 1) // 2] + ranked[firsts + self.runs // 2]) / 2
        limit = _OUTLIER * self.noise or math.inf
        signal = (signal - middles[chips]).clip(-limit, limit)
        signal -= (np.bincount(chips, signal) / self.runs)[chips]
        sums, unsteady, width = np.append(0, np.cumsum(signal)), set(), 2
        while width < self.runs.max():
            first, last = chips[: 1 - width], chips[width - 1 :]
            variance = self.noise**2 * width * (1 - width / self.runs[first])
            apart = (sums[width:] - sums[:-width]) ** 2 > REQUIRED_EVIDENCE * variance
            unsteady.update(first[apart & (first == last) & (width < self.runs[first])].tolist())
            width += width // 2
        return unsteady

    def steps_of_chips(
        self, suspects: set[int], levels: Floats, shared: list[Step]
    ) -> list[_ChipStep]:
        """The steps that belong to one of these chips alone, given the line's levels and steps."""
        residuals = self.signal - levels

        def is_own(found: _ChipStep) -> bool:
            # At a step of the line, a chip that only moves more or less than the rest is with them.
            since, until = self._previous(found.chip, found.step.earliest), found.step.latest
            coincides = any(since < step.latest and step.earliest <= until for step in shared)
            signals = [residuals, self.signal] if coincides else [residuals]
            return all(self._contradicts(found, signal) for signal in signals)

        figures = self.less(levels - levels[0])
        return [
            found
            for chip in sorted(suspects & self.unsteady_chips(residuals))
            for found in self._candidates(chip, residuals, figures)
            if is_own(found)
        ]

    def _previous(self, chip: int, index: int) -> int:
        """A chip's last point before `index`."""
        return int(self.points[chip][np.searchsorted(self.points[chip], index) - 1])

    def _candidates(self, chip: int, residuals: Floats, figures: Floats) -> Iterator[_ChipStep]:
        """The steps of a chip's points, taken as a series."""
        if len(points := self.points[chip]) < 2 * MIN_END_LENGTH:
            return
        starts = convincing_steps(clip_outliers(residuals[points]), self.noise, _ROUGH_EVIDENCE)
        found = with_levels(figures[points], sharpen(residuals[points], starts))
        steps = [Step(*points[list(step)].tolist()) for step, _, _ in found]
        stretches = between([step.start for step in steps], len(self.chips))
        for step, (start, _, end) in zip(steps, stretches, strict=True):
            yield _ChipStep(chip, step, start, end)

    def _contradicts(self, found: _ChipStep, signal: Floats) -> bool:
        """The chip surely moved, and the others more likely stayed than moved with it."""
        chip, step, start, end = found
        # The step came at some time after the chip's last run at the old level.
        last_old = self._previous(chip, step.start)
        before, old = self._medians(signal, start, last_old + 1, backwards=True)
        after, new = self._medians(signal, step.start, end, backwards=False)
        shifts = np.nan_to_num(after - before)
        weights = old * new / np.maximum(old + new, 1) / _MEDIAN_VARIANCE
        own, own_weight = shifts[chip], weights[chip]
        weights[chip] = 0
        if not weights.any() or own**2 * own_weight <= REQUIRED_EVIDENCE * self.noise**2:
            return False
        others = np.average(shifts, weights=weights)
        variance = self.noise**2 * (1 / own_weight + 1 / weights.sum())
        return bool((own - others) ** 2 - others**2 > _CONTRADICTION * variance)

    def _medians(
        self, signal: Floats, start: int, end: int, *, backwards: bool
    ) -> tuple[Floats, Indexes]:
        """The median and number of each chip's first few points in a stretch, or its last few."""
        origins = np.arange(len(self.points))[:, None] * len(self.chips)
        first, last = (np.searchsorted(self.keys, origins + bound) for bound in (start, end))
        ranks = np.arange(_WITNESS_POINTS) + (last - _WITNESS_POINTS if backwards else first)
        inside = (first <= ranks) & (ranks < last)
        table = np.where(inside, signal[self.order.take(ranks, mode="clip")], np.nan)
        return (row_medians(table) - row_medians(-table)) / 2, inside.sum(axis=1)

    def split_at(self, own: list[_ChipStep]) -> Indexes:
        """Each point's chip, where a chip takes a new number at each step of its own."""
        chips = self.chips.copy()
        for number, (chip, step, _, _) in enumerate(own, len(self.points)):
            points = self.points[chip]
            chips[points[points >= step.start]] = number
        return chips


def _numbered(names: list[str]) -> Indexes:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def _fit_line_and_chips(line: _Line) -> tuple[list[_ChipStep], _Fit]:
    """The steps of single chips, and the fit of the line that allows for them."""
    fitted = _fit_line(line.signal, line.chips, line.hosts)
    suspects = line.unsteady_chips(line.signal - fitted.levels)
    suspects.update(line.main_witnesses(fitted.steps))
    if not suspects:
        return [], fitted
    # That fit may have taken a chip's step for the line's, so the search starts without it.
    if own := line.steps_of_chips(suspects, np.zeros(len(line.signal)), []):
        fitted = _fit_line(line.signal, line.split_at(own), line.hosts)
    if fitted.steps:  # which may have hidden a chip's step, or passed for one
        every_chip = set(range(len(line.runs)))
        earlier, own = own, line.steps_of_chips(every_chip, fitted.levels, fitted.steps)
        if not np.array_equal(line.split_at(earlier), line.split_at(own)):
            fitted = _fit_line(line.signal, line.split_at(own), line.hosts)
    return own, fitted


def _fit_line(signal: Floats, chips: Indexes, hosts: Indexes) -> _Fit:
    # Only a chip that runs again can witness a step. Where few do, their hosts stand in for them.
    # Where hosts are new each time too, every step comes with a move, and none needs a witness.
    places = next((each for each in (chips, hosts) if len(each) >= 2 * (each.max() + 1)), None)
    starts = _rough_steps(signal, chips, places)
    calm, steps = signal, []
    for _ in range(2):  # the second time, offsets owe nothing to outliers or to steps first missed
        offsets = _fit_offsets(calm, chips, starts)[1]
        adjusted = clip_outliers(signal - offsets)
        calm = adjusted + offsets
        steps = _confirm(calm, chips, convincing_steps(adjusted), places)
        earlier, starts = starts, [step.start for step in steps]
        if starts == earlier:
            break
    levels, offsets = _fit_offsets(calm, chips, starts)
    # Clipping hides the doubt that an outlier beside a step casts on its place.
    unclipped = sharpen(signal - offsets, starts)
    steps = [
        Step(step.start, min(step.earliest, other.earliest), max(step.latest, other.latest))
        for step, other in zip(steps, unclipped, strict=True)
    ]
    return _Fit(steps, levels, offsets)


def _rough_steps(signal: Floats, chips: Indexes, places: Indexes | None) -> list[int]:
    """Binary segmentation, which needs no offsets to start from."""
    steps, stretches = [], [(0, len(signal))]
    while stretches:
        start, end = stretches.pop()
        if end - start >= 2 * MIN_END_LENGTH:
            evidence = _split_evidence(signal[start:end], chips[start:end])
            if places is not None:
                evidence[_witnesses(places[start:end]) < _FEWEST_WITNESSES] = 0
            split = MIN_END_LENGTH + int(np.argmax(evidence[MIN_END_LENGTH : 1 - MIN_END_LENGTH]))
            if evidence[split] > _ROUGH_EVIDENCE:
                steps.append(start + split)
                stretches += [(start, start + split), (start + split, end)]
    return sorted(steps)


def _confirm(
    signal: Floats, chips: Indexes, starts: list[int], places: Indexes | None
) -> list[Step]:
    """Keeps the steps that no offsets explain, and places them."""

    def evidence(start: int, step: int, end: int) -> float:
        stretch = signal[start:end], chips[start:end]
        if places is not None and not _witnessed(*stretch, places[start:end], step - start):
            return 0.0
        return float(_split_evidence(*stretch)[step - start])

    steps: list[Step] = []
    kept = prune(starts, len(signal), evidence, REQUIRED_EVIDENCE)
    for _, step, end in between(kept, len(signal)):
        start = steps[-1].start if steps else 0
        first = min(step, start + (MIN_LENGTH if steps else MIN_END_LENGTH))
        last = max(step, end - (MIN_LENGTH if end < len(signal) else MIN_END_LENGTH))
        doubled = _split_evidence(signal[start:end], chips[start:end])
        steps.append(credible(doubled[first - start : last - start + 1] / 2, first))
    return steps


def _witnessed(stretch: Floats, chips: Indexes, places: Indexes, split: int) -> bool:
    """Some chips, or hosts, ran on both sides of a step, and moved by over half of its size."""
    if (weight := _witnesses(places)[split]) < _FEWEST_WITNESSES:
        return False
    is_new = np.arange(len(stretch)) >= split
    contrast = is_new - (np.bincount(places, is_new) / np.maximum(np.bincount(places), 1))[places]
    moved = contrast @ (stretch - stretch[0]) / weight
    levels = _fit_offsets(stretch, np.unique(chips, return_inverse=True)[1], [split])[0]
    size = levels[-1] - levels[0]
    return bool(moved * size > size**2 / 2)


# A mixed model of a line: each point is the line's level, plus its chip's offset, plus noise.
#
# The offsets are random effects. So a chip with many points has the offset that they show, and a
# chip with few is taken to be much like the others. Chips are numbered from 0.


def _split_evidence(stretch: Floats, chips: Indexes) -> Floats:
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


def _witnesses(chips: Indexes) -> Floats:
    """For a step at each index, the weight of the chips that ran on both sides of it.

    A chip with `a` runs before and `b` after weighs `a * b / (a + b)`.
    """
    runs = np.bincount(chips)[chips]
    gains = (runs - 2 * _earlier_runs(chips) - 1) / runs
    weights: Floats = np.round(np.cumsum(gains) - gains, 9)
    return weights


def _fit_offsets(signal: Floats, chips: Indexes, steps: list[int]) -> tuple[Floats, Floats]:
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
