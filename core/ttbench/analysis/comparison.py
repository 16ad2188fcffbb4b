"""Whether each case got faster or slower between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from ttbench.analysis.noise import HISTORY_RUNS, Groups

Verdict = Literal["faster", "slower", "same", "too_noisy"]


@dataclass(frozen=True)
class CaseSamples:
    base: Sequence[float]
    head: Sequence[float]
    history: Sequence[float | None] = ()
    exact: bool = False


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float
    high: float
    verdict: Verdict
    history_runs: int


def compare_cases(
    cases: Sequence[CaseSamples], *, threshold: float = 0.05, confidence: float = 0.95
) -> list[Estimate]:
    if not cases:
        return []
    history = Groups.of_logs([case.history[-HISTORY_RUNS:] for case in cases])
    z = NormalDist().inv_cdf(1 - (1 - confidence) / 2 / len(cases))
    spread = np.nan_to_num(history.moves().quantile(0.5)) * 1.48
    margins = np.maximum(z * spread, 0.5 / (1 + (history.sizes / 4) ** 1.5))
    estimates = []
    for case, margin, runs in zip(cases, margins, history.sizes.tolist(), strict=True):
        ratio = min(case.head) / min(case.base)
        factor = 1.0 if case.exact else float(np.exp(margin))
        low, high = ratio / factor, ratio * factor
        verdict: Verdict = "too_noisy"
        if 1 / (1 + threshold) <= ratio <= 1 + threshold:
            verdict = "same"
        elif low > 1 or high < 1:
            verdict = "slower" if low > 1 else "faster"
        estimates.append(Estimate(ratio, low, high, verdict, runs))
    return estimates
