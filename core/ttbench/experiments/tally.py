"""From an experiment's rounds to its verdicts."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from statistics import median

from ttbench.analysis import paired
from ttbench.analysis.paired import Interval
from ttbench.errors import InvalidInput
from ttbench.history.comparison import direction
from ttbench.models.experiments import (
    MAX_PAIRED_METRICS,
    ExperimentSettings,
    Focus,
    PairedMetric,
    Round,
)
from ttbench.models.history import Verdict
from ttbench.models.results import Metric

_ORDER: tuple[Verdict, ...] = (
    "broken",
    "slower",
    "failing",
    "too_noisy",
    "fixed",
    "faster",
    "same",
)
_FAILED: dict[tuple[bool, bool], Verdict] = {
    (False, True): "broken",
    (True, False): "fixed",
    (True, True): "failing",
}
_WALL_TIME, _OUTCOME = "wall_time", "outcome"
_NO_RATIO = 200.0  # stands for the log ratio of a figure and zero, and is beyond any real one
_OUTLIER, _LEAST_OUTLIERS = 0.25, 3
_SHOWN_NAMES = 10


@dataclass(frozen=True)
class Run:
    """One case of one side, in one round."""

    metrics: Sequence[Metric] = ()
    error: str | None = None
    unbuilt: bool = False


@dataclass
class Tally:
    settings: ExperimentSettings
    cases: Sequence[str]  # their names
    exact: bool  # the figures are the same every time, as a simulator's cycles are
    focus: Focus | None = None
    metrics: list[PairedMetric] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fidelity: str = "measured"

    @property
    def open_cases(self) -> Collection[int]:
        """Those that are still worth running. A case that has failed is not."""
        if not self.rounds:
            return range(len(self.cases))
        return sorted({metric.case for metric in self.metrics if not metric.error})

    @property
    def is_decided(self) -> bool:
        return bool(self.rounds) and all(each.verdict for each in self.metrics if each.gates)

    @property
    def verdict(self) -> Verdict:
        found = {metric.verdict for metric in self.metrics if metric.gates}
        return next((verdict for verdict in _ORDER if verdict in found), "too_noisy")

    def add(self, runs: dict[int, tuple[Run, Run]], *, head_first: bool) -> Round:
        """Add base and head of each open case. The first round says what the metrics are, and
        raises `InvalidInput` if none can give a verdict."""
        if not self.rounds:
            self._list_metrics(runs)
        pairs, by_case = {}, defaultdict(list)
        for metric in self.metrics:
            by_case[metric.case].append(metric)
        for case, sides in runs.items():
            base, head = ({self._name(case, m.name): m for m in run.metrics} for run in sides)
            if any(run.error for run in sides) and not any(m.gates for m in by_case[case]):
                by_case[case].append(self._add_outcome(case))  # it counts, whatever is named
            for metric in by_case[case]:
                old, new = base.get(metric.name), head.get(metric.name)
                if metric.error:
                    continue
                if any(run.error for run in sides):
                    _fail(metric, *sides, is_first_round=not self.rounds)
                elif old and new and old.unit == new.unit == metric.unit:
                    pairs[metric.name] = old.value, new.value
                elif old:
                    metric.verdict = "broken"
                    metric.error = f"head gives it in {new.unit!r}" if new else "head lacks it"
        self.rounds.append(Round(number=len(self.rounds), head_first=head_first, pairs=pairs))
        return self.rounds[-1]

    def review(self, *, is_out_of_time: bool = False, refresh: bool = False) -> bool:
        """After each round: whether the experiment ends. Between looks, only `refresh` brings the
        intervals up to date."""
        rounds = len(self.rounds)
        is_last = self.exact or is_out_of_time or rounds >= self.settings.max_rounds
        if is_last or refresh or paired.is_look(rounds) or self.is_decided:
            self.estimate(is_last=is_last)
        if ends := is_last or self.is_decided:
            self.finish()
        return ends

    def estimate(self, *, is_last: bool) -> None:
        """Bring the intervals up to date. Only a look, or the last round, can decide a verdict."""
        is_last = is_last or self.exact
        decides = is_last or paired.is_look(len(self.rounds))
        error = paired.error_at(len(self.rounds), self.settings.max_rounds, is_last=is_last)
        error /= max(sum(metric.gates for metric in self.metrics), 1)
        for metric in self.metrics:
            if (pairs := self._pairs(metric)) and not metric.error:
                found = paired.signed_rank_interval([_log_ratio(*pair) for pair in pairs], error)
                if self.exact:
                    found = Interval(*[found.estimate] * 3)
                verdict = self._judge(metric, found) if decides else None
                if verdict or not metric.verdict:  # a verdict stays with the interval that gave it
                    _describe(metric, found, pairs, verdict)

    def finish(self) -> None:
        for metric in self.metrics:
            metric.verdict = metric.verdict or "too_noisy"
            if metric.gates and metric.verdict in ("same", "faster") and not self.focus:
                self._note_outliers(metric)

    def _note_outliers(self, metric: PairedMetric) -> None:
        """The estimate is of the usual run, and would hide a slowdown that comes now and then."""
        sign = 1 if metric.better == "lower" else -1
        worse = [sign * _log_ratio(*pair) for pair in self._pairs(metric)]
        limit = math.log1p(max(_OUTLIER, self.settings.threshold))
        in_head, in_base = sum(w > limit for w in worse), sum(w < -limit for w in worse)
        if in_head >= _LEAST_OUTLIERS and not in_base:
            self.notes.append(
                f"{metric.name}: head was over {math.expm1(limit):.0%} worse in {in_head} of "
                f"{len(worse)} rounds, and base in none. The verdict is about the usual run."
            )

    def _pairs(self, metric: PairedMetric) -> list[tuple[float, float]]:
        return [each.pairs[metric.name] for each in self.rounds if metric.name in each.pairs]

    def _judge(self, metric: PairedMetric, found: Interval) -> Verdict | None:
        if self.focus and metric.gates:
            return _nearer_end(metric, found, self.focus.ratio)
        limit = math.log1p(self.settings.threshold)
        if (found.low > 0 or found.high < 0) and abs(found.estimate) > limit:
            return direction(metric.better, rose=found.estimate > 0)
        return "same" if -limit <= found.low and found.high <= limit else None

    def _name(self, case: int, metric: str) -> str:
        return f"{self.cases[case]}: {metric}" if len(self.cases) > 1 else metric

    def _add_outcome(self, case: int) -> PairedMetric:
        """An entry with no figure, for whether the case passes."""
        self.metrics.append(PairedMetric(name=self._name(case, _OUTCOME), case=case))
        return self.metrics[-1]

    def _list_metrics(self, runs: dict[int, tuple[Run, Run]]) -> None:
        only_in_head = []
        for case, (base, head) in runs.items():
            given = head.metrics if base.error else base.metrics
            listed = [
                PairedMetric(name=self._name(case, m.name), case=case, unit=m.unit, better=m.better)
                for m in given
            ]
            directed = [m for m in given if m.better and m.name != _WALL_TIME]
            for metric, own in zip(listed, given, strict=True):
                is_wanted = own.name != _WALL_TIME or not directed
                if self._wanted:
                    is_wanted = any(_matches(each, metric.name, own.name) for each in self._wanted)
                metric.gates = is_wanted and metric.better is not None
            self.metrics += listed
            hunts = self.focus is not None and self.focus.ratio is None
            if (base.error or head.error or hunts) and not any(m.gates for m in listed):
                self._add_outcome(case)
            names = {each.name for each in given}
            only_in_head += [self._name(case, m.name) for m in head.metrics if m.name not in names]
        if only_in_head:
            self.notes.append(f"Only head has {_some(only_in_head)}.")
        self._require_something_to_judge()

    @property
    def _wanted(self) -> Sequence[str]:
        if self.focus:
            return [self.focus.metric] if self.focus.ratio else []
        return self.settings.metrics

    def _require_something_to_judge(self) -> None:
        names = [metric.name for metric in self.metrics]
        if len(names) > MAX_PAIRED_METRICS:
            raise InvalidInput(f"an experiment takes up to {MAX_PAIRED_METRICS:,} metrics in all")
        if not any(metric.gates for metric in self.metrics):
            there = f"There are: {_some(names)}" if names else "A simulator gives no times or rates"
            which = "that is named" if self._wanted else "of base's"
            raise InvalidInput(f"no metric {which} is known to be better lower or higher. {there}")
        for wanted in self._wanted:
            if not any(_matches(wanted, name, name.partition(": ")[2]) for name in names):
                self.notes.append(f"No metric matches {wanted!r}.")


def case_names(names: Iterable[str]) -> list[str]:
    """With a number for each that repeats an earlier one."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return distinct


def _matches(wanted: str, *names: str) -> bool:
    return any(name == wanted or fnmatchcase(name, wanted.replace("[", "[[]")) for name in names)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN_NAMES
    return ", ".join(names[:_SHOWN_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _fail(metric: PairedMetric, base: Run, head: Run, *, is_first_round: bool) -> None:
    verdict = _FAILED[bool(base.error), bool(head.error)]
    if base.error and not is_first_round:  # it has worked, so head has fixed nothing
        verdict = "slower" if metric.verdict == "slower" else "failing"
    metric.verdict = verdict
    failures = [(side, run) for side, run in (("base", base), ("head", head)) if run.error]
    metric.error = "; ".join(f"{side}: {run.error}" for side, run in failures)
    metric.unbuilt = any(run.unbuilt for _, run in failures)


def _log_ratio(base: float, head: float) -> float:
    """Above 0 exactly when head is the greater, also for figures that are zero or negative."""
    if min(base, head) > 0 or max(base, head) < 0:
        return math.copysign(math.log(abs(head)) - math.log(abs(base)), head - base)
    return 0.0 if base == head else math.copysign(_NO_RATIO, head - base)


def _nearer_end(metric: PairedMetric, found: Interval, ratio: float | None) -> Verdict | None:
    """`same` for the end at 1. An interval that leaves out both ends shows a level between them."""
    if ratio is None:
        return None
    far = math.log(ratio)
    if found.low <= far / 2 <= found.high and any(found.low <= e <= found.high for e in (0, far)):
        return None
    return direction(metric.better, rose=far > 0) if found.estimate / far > 0.5 else "same"


def _describe(
    metric: PairedMetric,
    found: Interval,
    pairs: Sequence[tuple[float, float]],
    verdict: Verdict | None,
) -> None:
    ratios = (math.exp(each) if abs(each) < _NO_RATIO / 4 else None for each in found)
    metric.ratio, metric.low, metric.high = ratios
    metric.base, metric.head = (median(values) for values in zip(*pairs, strict=True))
    metric.verdict, metric.rounds = verdict, len(pairs)
