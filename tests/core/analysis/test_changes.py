import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.support import labelled_series, seeded_series
from tests.support.needs import shared_file
from ttbench.analysis import Change, detect_changes
from ttbench.errors import InvalidInput


def indexes(values):
    return [change.index for change in detect_changes(values)]


def noisy(levels, lengths, noise=0.01):
    values = np.repeat(levels, lengths)
    return values * np.exp(noise * np.random.default_rng(0).standard_normal(len(values)))


def test_steps_have_their_first_point_and_ratio():
    up, down = detect_changes(noisy([1.0, 1.2, 0.6], 40))
    assert (up.index, down.index) == (40, 80)
    assert (up.ratio, down.ratio) == pytest.approx((1.2, 0.5), rel=0.01)


@pytest.mark.parametrize("lengths", [(3, 3), (5, 5), (40, 3), (3, 40), (298, 900), (3000, 7)])
def test_a_doubling_is_found_wherever_it_is(lengths):
    assert indexes(noisy([1.0, 2.0], lengths)) == [lengths[0]]


def test_indexes_count_the_gaps():
    assert indexes([None, 5, 5, math.nan, 5, math.inf, None, 7, 7, None, 7]) == [7]


@pytest.mark.parametrize(
    "values",
    [
        [],
        [None] * 9,
        [1, 2, 2],
        [0] * 50,
        [1, 2] * 30,
        list(range(100)),
        [1] * 20 + [2] * 4 + [1] * 20,
        [1] * 20 + [2] * 2,
        [0.3] * 9 + [0.1 + 0.2] * 9,
        100 + (np.random.default_rng(0).random(200) < 0.3),
    ],
)
def test_nothing_lasting_gives_no_change(values):
    assert detect_changes(values) == []


def test_any_lasting_step_of_an_exact_series_counts():
    cycles = [10**9] * 10 + [10**9 + 1] * 5 + [2 * 10**9] * 5 + [2 * 10**9 - 1] * 3
    assert indexes(cycles) == [10, 15, 20]


@pytest.mark.parametrize(("before", "after", "ratio"), [(0, 1, None), (1, 0, 0), (-1, -2, 2)])
def test_zero_and_negative_levels(before, after, ratio):
    assert detect_changes([before] * 9 + [after] * 9) == [Change(9, ratio, before, after)]


def test_an_outlier_does_not_move_a_step():
    values = noisy([1.0, 0.8], 15)
    values[10] = 0.5
    assert indexes(values) == [15]


@pytest.mark.parametrize("noise", seeded_series.NOISES.values(), ids=seeded_series.NOISES)
def test_noise_and_drift_raise_few_alarms(noise):
    assert sum(bool(indexes(seeded_series.make(noise, seed, 0)[0])) for seed in range(40)) <= 1


def test_a_small_step_is_found_under_heavy_tails():
    series = [seeded_series.make(seeded_series.heavy_tails, seed, 0.05) for seed in range(50)]
    hits = [indexes(values) == pytest.approx([index], abs=3) for values, index in series]
    assert sum(hits) >= 49


@pytest.mark.parametrize("name", ["runs1", "runs3", "runs5"])
def test_real_series_give_their_labels(name):
    values, labels = labelled_series.performance(shared_file("series"))[name]
    assert indexes(values) == pytest.approx(labels, abs=labelled_series.TOLERANCE)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.none() | st.floats(), st.integers(1, 9)), max_size=10))
def test_any_figures_give_ordered_finite_changes(runs):
    values = [value for value, length in runs for _ in range(length)]
    changes = detect_changes(values)
    found = [change.index for change in changes]
    assert found == sorted(set(found))
    for change in changes:
        assert math.isfinite(values[change.index])
        assert change.before != change.after
        assert change.ratio is None or math.isfinite(change.ratio)


@pytest.mark.parametrize("values", [["fast"], [[1, 2], [3, 4]], 3, [10**400]])
def test_what_is_no_series_is_refused(values):
    with pytest.raises(InvalidInput, match="values"):
        detect_changes(values)


def test_the_slow_libraries_load_only_when_needed():
    code = "import sys, ttbench.analysis; print({'scipy', 'ruptures'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
