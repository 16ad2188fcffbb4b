import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ttbench.analysis import LineChange, detect_changes, detect_line_changes
from ttbench.errors import InvalidInput

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SEEDS = range(10)
TWO_HOSTS = [1, 1.25]
FOUR_CHIPS = [1, 1.03, 0.98, 1.01]
MANY_CHIPS = np.exp(np.random.default_rng(99).normal(0, 0.02, 100))


def turns(count, chips, block=1):
    return np.arange(count) // block % chips


def at_random(count, chips, seed):
    return np.random.default_rng([seed, 1]).integers(chips, size=count)


def changes(chips, offsets, seed, steps=(), noise=0.02, per_host=1):
    """The changes of a line. A step is its index, its ratio, and its chip or None."""
    chips = np.asarray(chips)
    values = np.take(offsets, chips) * np.random.default_rng(seed).lognormal(0, noise, len(chips))
    for index, ratio, chip in steps:
        values[index:] *= ratio if chip is None else np.where(chips[index:] == chip, ratio, 1)
    return detect_line_changes(values.tolist(), [name(chip, per_host) for chip in chips])


def name(chip, per_host=1):
    return f"host{chip // per_host}/{chip % per_host}"


def summary(found):
    return [(change.index, change.ratio, change.chip) for change in found]


def near(index, ratio, chip=None, points=1):
    device = None if chip is None else name(chip)
    return pytest.approx(index, abs=points), pytest.approx(ratio, rel=0.03), device


@pytest.mark.parametrize("block", [1, 5, 14, 20])
def test_hosts_that_take_turns_give_no_change(block):
    for seed in SEEDS:
        assert changes(turns(100, 2, block), TWO_HOSTS, seed) == []


@pytest.mark.parametrize("block", [1, 5, 14, 20])
@pytest.mark.parametrize("index", [40, 47])
def test_a_step_on_both_hosts_is_found_once(block, index):
    for seed in SEEDS:
        found = changes(turns(100, 2, block), TWO_HOSTS, seed, [(index, 1.1, None)])
        assert summary(found) == [near(index, 1.1)]


@pytest.mark.parametrize("nights", [60, 300])
def test_a_nightly_on_any_of_32_chips_shows_its_step_and_nothing_else(nights):
    for seed in SEEDS:
        chips = at_random(nights, 32, seed)
        assert changes(chips, MANY_CHIPS, seed) == []
        found = changes(chips, MANY_CHIPS, seed, [(nights // 2, 1.1, None)])
        assert summary(found) == [near(nights // 2, 1.1, points=2)]


@pytest.mark.parametrize("per_host", [1, 60])
def test_a_step_is_found_where_no_chip_runs_twice(per_host):
    found = changes(range(60), MANY_CHIPS, 0, [(30, 1.2, None)], per_host=per_host)
    assert summary(found) == [near(30, 1.2)]


@pytest.mark.parametrize("count", [24, 32, 48, 64])
def test_the_first_rounds_over_the_chips_of_two_hosts_give_no_change(count):
    offsets = MANY_CHIPS[:32] * np.repeat(TWO_HOSTS, 16)
    for seed in SEEDS:
        assert changes(turns(count, 32), offsets, seed, per_host=16) == []


@pytest.mark.parametrize(("offsets", "block"), [(TWO_HOSTS, 1), (TWO_HOSTS, 10), (FOUR_CHIPS, 1)])
def test_a_chip_that_slows_has_the_change(offsets, block):
    chips = turns(80, len(offsets), block)
    first = 40 + chips[40:].tolist().index(1)
    for seed in SEEDS:
        (found,) = changes(chips, offsets, seed, [(40, 1.3, 1)])
        assert summary([found]) == [near(first, 1.3, 1, points=0)]
        assert found.before == pytest.approx(offsets[1], rel=0.03)


def test_a_few_runs_of_another_chip_show_that_the_line_stayed():
    chips = np.isin(np.arange(80), [5, 15, 25, 35, 70]).astype(int)
    for seed in SEEDS:
        assert summary(changes(chips, TWO_HOSTS, seed, [(50, 1.3, 0)])) == [near(50, 1.3, 0)]


def test_a_chip_that_recovers_has_two_changes():
    found = changes(turns(1200, 4), FOUR_CHIPS, 0, [(601, 1.3, 1), (625, 1 / 1.3, 1)])
    assert summary(found) == [near(601, 1.3, 1), near(625, 1 / 1.3, 1)]


def test_steps_of_the_line_and_of_a_chip_are_told_apart():
    steps = [(50, 1.1, None), (102, 1.3, 2), (150, 0.8, None)]
    for seed in SEEDS:
        found = changes(turns(200, 4), FOUR_CHIPS, seed, steps)
        assert summary(found) == [near(*step) for step in steps]


@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
@pytest.mark.parametrize(
    "chips",
    [[0] * 4 + [4] * 4, [0] * 40 + [4] * 40, [0, 1, 2, 3] * 10 + [4, 5, 6, 7] * 10],
    ids=["briefly", "one chip", "four chips"],
)
def test_a_move_to_other_chips_is_no_change(chips, noise):
    offsets = np.outer(TWO_HOSTS, FOUR_CHIPS).ravel()
    for seed in SEEDS:
        assert changes(chips, offsets, seed, noise=noise) == []


@pytest.mark.parametrize("index", [20, 40])
def test_a_move_does_not_hide_a_step_near_it(index):
    for seed in SEEDS:
        found = changes(turns(60, 2, 30), TWO_HOSTS, seed, [(index, 1.1, None)])
        assert summary(found) == [near(index, 1.1)]


def test_outliers_are_no_change_of_their_chip():
    spikes = [
        step for at in (7, 41, 45, 118) for step in [(at, 1.5, None), (at + 1, 1 / 1.5, None)]
    ]
    for seed in SEEDS:
        assert changes(turns(120, 4), FOUR_CHIPS, seed, spikes) == []


def test_the_uncertainty_holds_the_step_and_is_wider_for_a_smaller_one():
    widths = {}
    for ratio in (1.04, 1.5):
        found = [changes(turns(200, 2), TWO_HOSTS, n, [(100, ratio, None)]) for n in range(30)]
        assert sum(step.earliest <= 100 <= step.latest for (step,) in found) >= 29
        widths[ratio] = np.mean([step.latest - step.earliest for (step,) in found])
    assert widths[1.5] == 0
    assert 2 <= widths[1.04] <= 12


def test_exact_figures_give_exact_changes_and_indexes_count_gaps():
    values = [None, math.nan] + [100, 200] * 8 + [100, 260] * 8
    found = detect_line_changes(values, ["a", "b"] * 17)
    assert found == [LineChange(19, 19, 19, 200, 260, 1.3, "b")]


def test_each_value_needs_a_chip():
    with pytest.raises(InvalidInput, match="each of the 2 values"):
        detect_line_changes([1.0, 2.0], ["a"])


@st.composite
def any_lines(draw):
    figure = st.none() | st.floats() | st.sampled_from([1.0, 1.3, 2.0])
    names = st.lists(st.sampled_from("abcd"), min_size=1, max_size=4)
    parts = draw(st.lists(st.tuples(figure, figure, names, st.integers(1, 12)), max_size=6))
    points = [
        (on_a if chip == "a" else elsewhere, chip)
        for on_a, elsewhere, chips, repeats in parts
        for chip in chips * repeats
    ]
    return [value for value, _ in points], [chip for _, chip in points]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(any_lines())
def test_any_line_gives_ordered_finite_changes_at_its_own_points(line):
    values, chips = line
    found = detect_line_changes(values, chips)
    places = [(change.index, change.chip) for change in found]
    assert len(set(places)) == len(places)
    assert places == sorted(places, key=lambda place: place[0])
    for change in found:
        assert 0 < change.earliest <= change.index <= change.latest < len(values)
        assert math.isfinite(values[change.index])
        assert change.chip in (None, chips[change.index])
        assert math.isfinite(change.before) and math.isfinite(change.after)
        assert change.before != change.after


@settings(max_examples=30, deadline=None, derandomize=True)
@given(any_lines())
def test_one_chip_gives_the_changes_of_a_plain_series(line):
    values, _ = line
    found = detect_line_changes(values, ["a"] * len(values))
    assert summary(found) == [(step.index, step.ratio, None) for step in detect_changes(values)]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(1e-3, 1e3), min_size=3, max_size=3), st.integers(1, 8), st.integers(0, 99)
)
def test_no_steady_offsets_make_or_hide_a_step(offsets, block, seed):
    chips = turns(120, 3, block)
    assert changes(chips, offsets, seed) == []
    assert summary(changes(chips, offsets, seed, [(61, 1.2, None)])) == [near(61, 1.2)]
