"""The search of a bisection: which experiment to run next, and what those so far have shown.

It is a generator that yields questions and is sent their answers. It keeps nothing between two
experiments, since `replay` runs it again from the start over the recorded answers.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from ttbench.models.bisections import Purpose
from ttbench.models.experiments import ExperimentSettings, Focus, PairedMetric
from ttbench.models.history import Verdict

_MAX_MISSES = 3  # pairs that are not confirmed, before the search settles for suspects
_PASSING_ROUNDS = 10  # that the side before a failing one must pass
_FAILURES_TO_BLAME = 7  # which equal sides give once in 128 tries
_MAX_PATTERN = 255


@dataclass(frozen=True)
class Question:
    purpose: Purpose
    base: int
    head: int
    settings: ExperimentSettings
    focus: Focus | None = None


@dataclass(frozen=True)
class Answer:
    """An experiment that has ended. One that failed has no metrics, and is no evidence."""

    metrics: Sequence[PairedMetric] = ()
    rounds: int = 0
    verdict: Verdict | None = None


T = TypeVar("T")
Asking = Generator[Question, Answer, T]


@dataclass
class Search:
    names: Sequence[str]  # of the sides, as a sentence shows them
    settings: ExperimentSettings
    verdict: Verdict | None = None  # of the last side against the first
    ends: PairedMetric | None = None  # the metric that is followed, from the first side to the last
    culprits: dict[int, PairedMetric] = field(default_factory=dict)  # each against the side before
    skipped: set[int] = field(default_factory=set)
    answered: list[Question] = field(default_factory=list)
    _doubted: set[int] = field(default_factory=set)
    _narrowing: range = range(0)
    _misses: int = 0
    _ruled_out: str = ""
    _is_flaky: bool = False  # the first side has failed too
    _last_rounds: int = 0

    def replay(self, answers: Iterable[Answer]) -> Question | None:
        """The next question, or None once there is no more to ask. Call it once."""
        asking = self._search()
        try:
            question = next(asking)
            for answer in answers:
                self.answered.append(question)
                question = asking.send(answer)
        except StopIteration:
            self._narrowing = range(0)
            return None
        return question

    @property
    def culprit(self) -> int | None:
        return max(self.culprits, key=lambda side: _size(self.culprits[side]), default=None)

    @property
    def suspects(self) -> list[int]:
        return sorted(self._doubted.union(self._narrowing) - self.culprits.keys())

    @property
    def summary(self) -> str:
        """A sentence without its full stop, so that a reason for stopping can follow."""
        if self.ends is None:
            return self._ruled_out or "The ends are yet to be compared"
        if self._is_flaky:
            return (
                f"Nobody is blamed, as {self.ends.name} fails now and then on {self.names[0]} too"
            )
        found = [
            f"{self.names[side]} {_did(self.culprits[side])}" for side in sorted(self.culprits)
        ]
        if not (suspects := self.suspects):
            return ", and ".join(found)
        first, last = self.names[suspects[0]], self.names[suspects[-1]]
        among = f"among {len(suspects):,} sides from {first} to {last}"
        where = f"probably at {first}" if len(suspects) == 1 else among
        if found:
            return f"{', and '.join(found)}, and more changed {where}"
        if self.skipped.issuperset(suspects[:-1]) and len(suspects) > 1:
            why = ", of which only the last could be measured"
        else:
            why = "" if self._narrowing else ", but no single side was confirmed"
        return f"Something {where} {_did(self.ends)}{why}"

    def _search(self) -> Asking[None]:
        last = len(self.names) - 1
        answer = yield from self._ask(Question("ends", 0, last, self.settings))
        gating = [metric for metric in answer.metrics if metric.gates]
        for verdict in ("broken", "slower", "faster"):
            if moved := [metric for metric in gating if metric.verdict == verdict]:
                self.ends = ends = max(moved, key=_size)
                self.verdict = ends.verdict
                break
        else:
            self.verdict = answer.verdict
            self._ruled_out = f"Nobody is blamed, as {self._no_change(gating)}"
            return
        if ends.verdict == "broken":
            came_late = any(each.rounds for each in answer.metrics if each.case == ends.case)
            yield from self._find_failure(ends, 5 * answer.rounds if came_late else 1)
        elif last == 1:
            self.culprits[last] = ends
        else:
            yield from self._find_steps(0, last, ends)

    def _ask(self, question: Question) -> Asking[Answer]:
        """Once more if the experiment failed, as it does when its chip is quarantined. A middle
        side is stepped round instead, since it may be what hung the chip."""
        answer = yield question
        return answer if answer.metrics or question.purpose == "middle" else (yield question)

    def _middle(self, low: int, high: int) -> int | None:
        """If that side was skipped, the middle of the longest untried stretch instead, since
        broken sides tend to come together."""
        self._narrowing = range(low + 1, high + 1)
        if high - low > 1 and (low + high) // 2 not in self.skipped:
            return (low + high) // 2
        known = [low, *sorted(side for side in self.skipped if low < side < high), high]
        start, end = max(pairwise(known), key=lambda pair: pair[1] - pair[0])
        return (start + end) // 2 if end - start > 1 else None

    def _blame(self, low: int, high: int, found: PairedMetric) -> None:
        if high - low == 1:
            self.culprits[high] = found
        else:
            self._doubted.update(range(low + 1, high + 1))

    # A figure that moved.

    def _find_steps(self, first: int, last: int, gap: PairedMetric) -> Asking[bool]:
        """Look between two sides that differ by `gap`. True if a step was confirmed."""
        low, high = yield from self._narrow(first, last, gap)
        pair = yield from self._measure("confirm", low, high)
        if pair and pair.verdict == gap.verdict:
            self._blame(low, high, pair)
            yield from self._find_the_rest([(first, low), (high, last)], _size(gap) - _size(pair))
            return True
        # Noise led the search astray, or the pair lies on the level between two steps.
        self._misses += 1
        self._narrowing, is_found, is_level = range(first + 1, last + 1), False, True
        for start, end in ((first, low), (high, last)):
            if start == end:
                continue
            may_look = self._misses < _MAX_MISSES
            part = (yield from self._measure("rest", start, end)) if may_look else None
            is_level &= part is not None and part.verdict == "same"
            if part and part.verdict == gap.verdict:
                is_found |= yield from self._find_steps(start, end, part)
        if not is_found:
            is_in_pair = is_level and not (pair and pair.verdict == "same")
            start, end = (low, high) if is_in_pair else (first, last)
            self._doubted.update(range(start + 1, end + 1))
        return is_found

    def _narrow(self, first: int, last: int, gap: PairedMetric) -> Asking[tuple[int, int]]:
        low, high = first, last
        while (side := self._middle(low, high)) is not None:
            found = yield from self._measure("middle", first, side, gap.ratio)
            if found is None:
                self.skipped.add(side)
            elif _is_nearer_the_far_end(found, gap):
                high = side
            else:
                low = side
        return low, high

    def _find_the_rest(self, ranges: Sequence[tuple[int, int]], rest: float) -> Asking[None]:
        """`rest` is the log ratio that a confirmed step leaves unexplained."""
        assert self.ends is not None
        self._narrowing = range(0)
        least = max(math.log1p(self.settings.threshold), _size(self.ends) / 5)
        if not (self.ends.ratio and math.isfinite(rest) and rest > least):
            return
        ratio = math.exp(math.copysign(rest, math.log(self.ends.ratio)))
        for start, end in ranges:
            part = (yield from self._measure("rest", start, end, ratio)) if start < end else None
            if part and _leaves_out_one(part, ratio) and _size(part) > least:
                part = part.model_copy(update={"verdict": self.ends.verdict})
                yield from self._find_steps(start, end, part)

    def _measure(
        self, purpose: Purpose, base: int, head: int, ratio: float | None = None
    ) -> Asking[PairedMetric | None]:
        """The followed metric, unless a side fails. With `ratio`, only until it is clear whether
        head is nearer to that than to base."""
        assert self.ends is not None
        name = self.ends.name
        own = {
            "threshold": min(self.settings.threshold, math.expm1(_size(self.ends) / 4)),
            "metrics": [name if len(name) <= _MAX_PATTERN else f"{name[:_MAX_PATTERN]}*"],
        }
        focus = Focus(metric=name, ratio=ratio) if ratio else None
        question = Question(purpose, base, head, self.settings.model_copy(update=own), focus)
        for _ in range(2):  # a side that has run before, and now fails, is only flaky
            found = _named((yield from self._ask(question)), name)
            if found and not found.error:
                return found
            if found is None or (purpose == "middle" and found.verdict == "broken"):
                break
        return None

    # A case that went from verified to failing.

    def _find_failure(self, ends: PairedMetric, rounds: int) -> Asking[None]:
        """`rounds` is how many a side must pass to count as good."""
        low, high, last = 0, len(self.names) - 1, len(self.names) - 1
        while self._misses < _MAX_MISSES and not self._is_flaky:
            while not self._is_flaky and (side := self._middle(low, high)) is not None:
                if (fails := (yield from self._fails("middle", 0, side, rounds))) is None:
                    self.skipped.add(side)
                else:
                    low, high = (low, side) if fails else (side, high)
            if self._is_flaky:
                break
            is_steady = rounds == 1 and high + 1 < last
            if is_steady and (yield from self._fails("rest", 0, high + 1, rounds)) is False:
                low, high = high + 1, last  # that failure was mended, so it is another
                continue
            longer = max(2 * rounds, _PASSING_ROUNDS)
            if low and (yield from self._fails("confirm", 0, low, longer)):
                low, high, rounds = 0, low, 2 * longer  # it fails only now and then
            elif (yield from self._fails_alone(low, high, longer, is_steady=rounds == 1)):
                self._blame(low, high, ends)
                return
            elif high < last:
                low, high, rounds = high, last, longer
            else:
                break
            self._misses += 1
        if not self._is_flaky:
            self._doubted.update(range(1, last + 1))

    def _fails_alone(self, low: int, high: int, rounds: int, *, is_steady: bool) -> Asking[bool]:
        """Of two sides that both fail now and then, either is the first to do so on the toss of a
        coin. So a failure that does not come at once must come to `high` first, time after time."""
        failures = 0
        for _ in range(2 * _FAILURES_TO_BLAME):
            if (fails := (yield from self._fails("confirm", low, high, rounds))) is None:
                return False
            failures += fails
            is_steady &= fails and self._last_rounds == 1
            if is_steady or failures == _FAILURES_TO_BLAME:
                return not self._is_flaky
            if not failures:
                break
        return False

    def _fails(self, purpose: Purpose, base: int, head: int, rounds: int) -> Asking[bool | None]:
        """Whether head fails as the last side does. None if that cannot be told."""
        assert self.ends is not None
        own = {"max_rounds": min(rounds, self.settings.max_rounds), "metrics": []}
        focus = Focus(metric=self.ends.name, ratio=None)
        question = Question(purpose, base, head, self.settings.model_copy(update=own), focus)
        answer = yield from self._ask(question)
        self._last_rounds = answer.rounds
        of_its_case = (metric for metric in answer.metrics if metric.case == self.ends.case)
        found = _named(answer, self.ends.name) or next(of_its_case, None)
        if found is None or not found.error:
            return None if found is None else False
        self._is_flaky |= base == 0 and found.verdict in ("fixed", "failing")
        return (found.verdict == "broken" and found.unbuilt == self.ends.unbuilt) or None

    def _no_change(self, gating: Sequence[PairedMetric]) -> str:
        first, last = self.names[0], self.names[-1]
        verdicts: dict[Verdict | None, PairedMetric] = {each.verdict: each for each in gating}
        if not gating:
            return "the ends could not be compared"
        if "failing" in verdicts:
            return f"both {first} and {last} fail"
        if "fixed" in verdicts:
            return f"{first} fails, and {last} does not"
        if not (noisy := verdicts.get("too_noisy")):
            return f"{first} and {last} are the same within {self.settings.threshold * 100:.3g}%"
        if noisy.low is None or noisy.high is None:
            return f"{noisy.name} had too few rounds to tell {first} from {last}"
        bounds = f"between {noisy.low - 1:+.1%} and {noisy.high - 1:+.1%}"
        return f"{noisy.name} is too noisy: from {first} to {last} it moved by {bounds}"


def _named(answer: Answer, name: str) -> PairedMetric | None:
    return next((metric for metric in answer.metrics if metric.name == name), None)


def _size(metric: PairedMetric) -> float:
    """A failure, or a figure against zero, is larger than any ratio."""
    return abs(math.log(metric.ratio)) if metric.ratio and not metric.error else math.inf


def _is_nearer_the_far_end(found: PairedMetric, gap: PairedMetric) -> bool:
    if found.verdict == "too_noisy" and found.ratio and gap.ratio:
        return math.log(found.ratio) / math.log(gap.ratio) > 0.5
    return found.verdict == gap.verdict


def _leaves_out_one(found: PairedMetric, towards: float) -> bool:
    bound = found.low if towards > 1 else found.high
    return bound is not None and (bound - 1) * (towards - 1) > 0


def _did(metric: PairedMetric) -> str:
    if metric.verdict == "broken":
        return "broke the build" if metric.unbuilt else f"broke {metric.name}"
    how = "worse" if metric.verdict == "slower" else "better"
    return f"made {metric.name} {how}" + (f" ({metric.ratio - 1:+.1%})" if metric.ratio else "")
