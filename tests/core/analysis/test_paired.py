import math

import numpy as np
import pytest
from scipy.stats import wilcoxon

from benchmarks.support.simulated_experiments import NOISES, covers, raises_alarm, simulate
from ttbench.analysis import paired


@pytest.mark.parametrize("pairs", [6, 7, 10, 25, 50, 301])
@pytest.mark.parametrize("error", [0.05, 0.003])
def test_the_interval_holds_just_the_shifts_that_scipys_test_accepts(pairs, error):
    values = np.random.default_rng(pairs).standard_t(3, pairs)
    estimate, low, high = paired.signed_rank_interval(values, error)
    method = {"method": "exact"} if pairs <= 300 else {"method": "approx", "correction": True}

    def is_accepted(shift):
        return wilcoxon(values - shift, **method).pvalue > error

    means = [(a + b) / 2 for at, a in enumerate(values) for b in values[at:]]
    assert estimate == pytest.approx(np.median(means))
    if math.isinf(low):
        assert high == math.inf and is_accepted(1e6) and is_accepted(-1e6)
    else:
        assert is_accepted(low + 1e-9) and is_accepted(high - 1e-9)
        assert not is_accepted(low - 1e-9) and not is_accepted(high + 1e-9)


@pytest.mark.parametrize("max_rounds", [1, 10, 11, 200, 2000])
def test_the_looks_spend_the_whole_error_and_no_more_wherever_time_runs_out(max_rounds):
    for last in range(1, max_rounds + 1, 7):
        looks = filter(paired.is_look, range(1, last))
        early = sum(paired.error_at(look, max_rounds, is_last=False) for look in looks)
        assert early + paired.error_at(last, max_rounds, is_last=True) == pytest.approx(0.05)


def test_each_side_has_gone_first_equally_often_at_each_look():
    orders = [[paired.head_goes_first(seed, n) for n in range(200)] for seed in range(5)]
    for order in orders:
        assert all(sum(order[:look]) == look / 2 for look in filter(paired.is_look, range(200)))
    assert len(set(map(tuple, orders))) == 5


@pytest.mark.parametrize("noise", NOISES)
def test_equal_sides_seldom_raise_an_alarm_and_a_change_is_found_early(noise):
    """`benchmarks/false_alarms.py` does this with 2,000 experiments, and with 200 metrics."""
    equal = [simulate(seed, noise, threshold=0, max_rounds=40) for seed in range(300)]
    assert sum(map(raises_alarm, equal)) <= 22  # 5%, and two standard deviations
    slower = [simulate(seed, noise, ratio=1.1) for seed in range(40)]
    assert all(tally.verdict == "slower" and len(tally.rounds) <= 80 for tally in slower)
    assert sum(covers(tally, 1.1) for tally in slower) >= 38


def test_many_metrics_share_the_error():
    tallies = [simulate(seed, "heavy tails", 20, threshold=0, max_rounds=24) for seed in range(100)]
    assert sum(map(raises_alarm, tallies)) <= 9
