"""The lasting steps of a line whose points come from several chips.

A step in one chip's own points is that chip's if the other chips contradict it. From there on the
chip counts as another, with an offset of its own. The line's steps are then fitted with the offsets.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttbench.analysis.changes import (
    LARGEST,
    REQUIRED_EVIDENCE,
    Step,
    additive,
    between,
    convincing_steps,
    credible,
    find_steps,
    prune,
    ratio_of,
    sides,
    with_levels,
    without_gaps,
)
from ttbench.analysis.offsets import fit, split_evidence
from ttbench.analysis.outliers import clip_outliers
from ttbench.analysis.proposals import MIN_END_LENGTH, MIN_LENGTH
from ttbench.analysis.robust import Floats, Indexes, deviation, row_medians
from ttbench.errors import InvalidInput

_CONTRADICTION = 9.0  # three standard errors, squared
_ROUGH_EVIDENCE = REQUIRED_EVIDENCE / 2
_WITNESS_POINTS = 20  # of each chip, on each side of a step
_MEDIAN_VARIANCE = math.pi / 2  # over that of a mean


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
    """The lasting steps of a line, in order. `chips` names the chip of each value."""
    figures, positions = without_gaps(values)
    if len(chips) != len(values):
        raise InvalidInput(f"must name a chip for each of the {len(values)} values", field="chips")
    numbers: dict[str, int] = {}
    numbered = np.array([numbers.setdefault(chips[at], len(numbers)) for at in positions])

    def change(step: Step, before: float, after: float, chip: str | None = None) -> LineChange:
        index, earliest, latest = positions[list(step)].tolist()
        return LineChange(index, earliest, latest, before, after, ratio_of(before, after), chip)

    if len(numbers) < 2 or len(figures) < 2 * MIN_END_LENGTH or figures.min() == figures.max():
        return [change(*found) for found in with_levels(figures, find_steps(figures))]

    line = _Line(figures, numbered)
    own = [step for step in line.steps_of_chips() if line.contradicts(step, line.signal)]
    while True:
        steps, levels, offsets = _fit_line(line.signal, line.split_at(own))
        # Several steps of the line, seen through one chip's few points, can pass for the chip's.
        kept = [step for step in own if line.contradicts(step, line.signal - levels)]
        if len(kept) == len(own):
            break
        own = kept

    typical = np.median(offsets[[points[0] for points in line.points]])
    changes = [change(*found) for found in with_levels(line.less(offsets - typical), steps)]
    for chip, step, start, end in own:
        points = line.points[chip]
        level = line.less(levels - levels[step.start])[points]
        old, new = sides(level, *np.searchsorted(points, [start, step.start, end]).tolist())
        name = chips[positions[step.start]]
        changes.append(change(step, float(np.median(old)), float(np.median(new)), name))
    return sorted(changes, key=lambda found: found.index)


class _ChipStep(NamedTuple):
    """A step in one chip's points, and the bounds of its two levels, as indexes of the line."""

    chip: int
    step: Step
    start: int
    end: int


class _Line:
    """A line's figures, with no gaps, and the points of each chip."""

    def __init__(self, figures: Floats, chips: Indexes) -> None:
        self.figures, self.signal, self.chips = figures, additive(figures), chips
        self.order = np.argsort(chips, kind="stable")
        self.keys = chips[self.order] * len(chips) + self.order
        self.points = np.split(self.order, np.cumsum(np.bincount(chips))[:-1])
        moves = np.diff(self.signal[self.order])[np.diff(chips[self.order]) == 0]
        self.noise = deviation(moves) / math.sqrt(2) if len(moves) else 0.0

    def less(self, shifts: Floats) -> Floats:
        """The figures that would give a signal lower by `shifts`."""
        with np.errstate(over="ignore"):
            if self.figures.min() > 0:
                return np.minimum(self.figures * np.exp(-shifts), LARGEST)
            return np.clip(self.figures - shifts * np.abs(self.figures).max(), -LARGEST, LARGEST)

    def steps_of_chips(self) -> Iterator[_ChipStep]:
        """The steps of each chip's points, taken as a series."""
        for chip, points in enumerate(self.points):
            figures = self.figures[points]
            found = with_levels(figures, find_steps(figures))
            steps = [Step(*points[list(step)].tolist()) for step, _, _ in found]
            stretches = between([step.start for step in steps], len(self.chips))
            for step, (start, _, end) in zip(steps, stretches, strict=True):
                yield _ChipStep(chip, step, start, end)

    def contradicts(self, found: _ChipStep, signal: Floats) -> bool:
        """The chip surely moved, and the others more likely stayed than moved with it."""
        chip, step, start, end = found
        # The step came at some time after the chip's last run at the old level.
        last_old = self.points[chip][np.searchsorted(self.points[chip], step.start) - 1]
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


def _fit_line(signal: Floats, chips: Indexes) -> tuple[list[Step], Floats, Floats]:
    """The steps that the chips share, and each point's level and offset."""
    starts = _rough_steps(signal, chips)
    calm, steps = signal, []
    for _ in range(2):  # the second time, offsets owe nothing to outliers or to steps first missed
        offsets = fit(calm, chips, starts)[1]
        adjusted = clip_outliers(signal - offsets)
        calm = adjusted + offsets
        steps = _confirm(calm, chips, convincing_steps(adjusted))
        starts = [step.start for step in steps]
    return steps, *fit(calm, chips, starts)


def _rough_steps(signal: Floats, chips: Indexes) -> list[int]:
    """Binary segmentation, which needs no offsets to start from."""
    steps, stretches = [], [(0, len(signal))]
    while stretches:
        start, end = stretches.pop()
        if end - start >= 2 * MIN_END_LENGTH:
            evidence = split_evidence(signal[start:end], chips[start:end])
            split = MIN_END_LENGTH + int(np.argmax(evidence[MIN_END_LENGTH : 1 - MIN_END_LENGTH]))
            if evidence[split] > _ROUGH_EVIDENCE:
                steps.append(start + split)
                stretches += [(start, start + split), (start + split, end)]
    return sorted(steps)


def _confirm(signal: Floats, chips: Indexes, starts: list[int]) -> list[Step]:
    """Keeps the steps that no offsets explain, and places them."""

    def evidence(start: int, step: int, end: int) -> float:
        stretch = signal[start:end], chips[start:end]
        if not _witnessed(*stretch, step - start):
            return 0.0
        return float(split_evidence(*stretch)[step - start])

    steps: list[Step] = []
    for _, step, end in between(prune(starts, len(signal), evidence), len(signal)):
        start = steps[-1].start if steps else 0
        first = min(step, start + (MIN_LENGTH if steps else MIN_END_LENGTH))
        last = max(step, end - (MIN_LENGTH if end < len(signal) else MIN_END_LENGTH))
        doubled = split_evidence(signal[start:end], chips[start:end])
        steps.append(credible(doubled[first - start : last - start + 1] / 2, first))
    return steps


def _witnessed(stretch: Floats, chips: Indexes, split: int) -> bool:
    """Some chips ran on both sides of a step, and they moved by more than half of its size."""
    is_new = np.arange(len(stretch)) >= split
    turn = is_new - (np.bincount(chips, is_new) / np.maximum(np.bincount(chips), 1))[chips]
    levels = fit(stretch, np.unique(chips, return_inverse=True)[1], [split])[0]
    size = levels[-1] - levels[0]
    return bool(turn @ (stretch - stretch[0]) * size > turn @ turn * size**2 / 2)
