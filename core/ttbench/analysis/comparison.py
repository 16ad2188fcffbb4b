"""Whether each case of a suite got faster or slower between two runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ttbench.analysis.margins import between_runs
from ttbench.analysis.robust import Floats
from ttbench.errors import InvalidInput

Verdict = Literal["faster", "slower", "same", "too_noisy"]

_RULED_OUT = 0.2  # the change that `same` must rule out, unless the threshold is larger
_LOG_LIMIT = 300.0  # keeps ratios and their intervals finite, whatever the figures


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
        chance, runs[noisy] = between_runs(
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
