"""Statistics on pairs of runs: the estimate, its interval, and when an experiment may look at it.

Each round gives a log ratio, head over base. The order within a round is random, so on equal sides
a ratio is as likely to be above 1 as below, whatever drifts. That is all that the interval needs.
"""

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95
# Each is half as much again as the one before, and even, so that both orders are as common.
_LOOKS = (10, 16, 24, 36, 54, 80, 120, 180, 270, 406, 610, 914, 1370, 2056)
_EXACT_PAIRS = 300  # past this the normal curve is used, whose tails are a little too heavy


class Interval(NamedTuple):
    estimate: float
    low: float  # infinite where there are too few pairs
    high: float


def signed_rank_interval(differences: Sequence[float], error: float) -> Interval:
    """The Hodges-Lehmann estimate, and the shifts that a two-sided signed-rank test at that level
    would accept. Both are read from the sorted means of every two differences."""
    values = np.asarray(differences, float)
    means = np.sort(np.add.outer(values, values)[np.tri(len(values), dtype=bool)]) / 2
    estimate = float(means[(len(means) - 1) // 2] + means[len(means) // 2]) / 2
    if (cut := _rejected_sums(len(values), error)) == 0:
        return Interval(estimate, -math.inf, math.inf)
    return Interval(estimate, float(means[cut - 1]), float(means[-cut]))


def _rejected_sums(pairs: int, error: float) -> int:
    """How many of the smallest sums of ranks have, together, at most half the error's chance."""
    if pairs <= _EXACT_PAIRS:
        return int(np.searchsorted(_cumulative_chances(pairs), error / 2, side="right"))
    total = pairs * (pairs + 1) / 2
    sums = NormalDist(total / 2, math.sqrt(total * (2 * pairs + 1) / 12))
    return math.floor(sums.inv_cdf(error / 2) + 0.5)


@lru_cache(maxsize=32)
def _cumulative_chances(pairs: int) -> NDArray[np.float64]:
    """Of each sum in the lower half, where every rank is counted on the toss of a coin."""
    chances = np.zeros(pairs * (pairs + 1) // 4 + 1)
    chances[0] = 1
    for rank in range(1, pairs + 1):
        chances[rank:] += chances[:-rank].copy()
        chances /= 2
    return np.cumsum(chances)


def is_look(rounds: int) -> bool:
    return rounds in _LOOKS


def error_at(rounds: int, max_rounds: int, *, is_last: bool) -> float:
    """A look's share of the error. Looking often would raise false alarms, so the early looks
    divide half of it, and the last has all that they have not used."""
    early = [look for look in _LOOKS if look < max_rounds]
    share = (1 - CONFIDENCE) / 2 / max(len(early), 1)
    return 1 - CONFIDENCE - share * sum(look < rounds for look in early) if is_last else share


def head_goes_first(seed: int, number: int) -> bool:
    """For the round of that number, from 0. Each side has gone first equally often at each look."""
    start = max((look for look in _LOOKS if look <= number), default=0)
    order = [False, True] * ((min(look for look in _LOOKS if look > number) - start) // 2)
    random.Random(f"{seed} {start}").shuffle(order)
    return order[number - start]
