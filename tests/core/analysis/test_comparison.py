import math

import numpy as np
import pytest

from ttbench.analysis import CaseSamples, Estimate, compare_cases, comparison
from ttbench.errors import InvalidInput

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STEADY = np.exp(0.01 * np.random.default_rng(0).standard_normal(30)).tolist()


def verdicts(cases, **settings):
    return [estimate.verdict for estimate in compare_cases(cases, **settings)]


def case(ratio, history=()):
    return CaseSamples([1.01, 1.0, 1.02], [ratio, 1.01 * ratio, 3 * ratio], history)


def test_with_no_history_only_large_changes_are_called():
    cases = [case(2), case(0.5), case(1.01), case(1.3)]
    assert verdicts(cases) == ["slower", "faster", "too_noisy", "too_noisy"]


def test_same_needs_an_interval_that_rules_out_a_large_change():
    cases = [case(1.01, STEADY), case(1.01, STEADY[:5])]
    assert verdicts(cases) == ["same", "too_noisy"]
    assert verdicts(cases, threshold=1) == ["same", "same"]


@pytest.mark.parametrize("count", [1, 2, 5, 6, 3400])
@pytest.mark.parametrize("history", [[], [1.0], [1.0, 2.0], STEADY])
def test_one_doubling_is_caught_from_single_samples(count, history):
    others = np.exp(0.05 * np.random.default_rng(0).standard_normal(count - 1))
    found = verdicts([CaseSamples([1.0], [head], history) for head in [2.0, *others]])
    assert found[0] == "slower"
    assert history == STEADY or "slower" not in found[1:]


@pytest.mark.parametrize(
    "history",
    [
        STEADY,
        STEADY * 9,
        [*(3 * figure for figure in STEADY[:15]), *STEADY[15:]],
        [*STEADY[:15], 5.0, *STEADY[15:]],
        [None, math.nan, 0.0, *STEADY],
    ],
    ids=["steady", "long", "step", "outlier", "gaps"],
)
def test_a_quiet_history_shows_small_changes(history):
    assert verdicts([case(1.1, history)]) == ["slower"]


def test_two_builds_that_take_turns_are_not_noise():
    turns = [figure * (2 - index % 2) for index, figure in enumerate(STEADY)]
    assert verdicts([case(2, turns)]) == ["slower"]


def test_a_history_of_spikes_excuses_another():
    spiky = [figure * (1.3 if index % 7 == 3 else 1) for index, figure in enumerate(STEADY)]
    assert verdicts([case(1.3, spiky), case(2, spiky)]) == ["too_noisy", "slower"]


def test_scattered_samples_widen_the_interval():
    assert verdicts([CaseSamples([1, 3, 4], [1.2, 3, 4], STEADY)]) == ["too_noisy"]
    assert verdicts([CaseSamples([1, 3, 4], [1.0, 3, 4], STEADY)]) == ["too_noisy"]


def test_more_cases_widen_the_interval():
    one, many = (compare_cases([case(1, STEADY)] * count)[0] for count in (1, 1000))
    assert many.low < one.low < one.ratio == 1 < one.high < many.high
    assert one.history_runs == 30


@pytest.mark.parametrize("count", [1, 4, 30])
def test_reruns_on_a_machine_with_two_speeds_rarely_fail(count):
    rng = np.random.default_rng(count)
    shape = (61, count)
    runs = np.where(rng.random(shape) < 0.2, 1.4, 1) * np.exp(0.03 * rng.standard_normal(shape))
    failures = sum(
        "slower" in verdicts([CaseSamples([x[run - 1]], [x[run]], x[:run]) for x in runs.T])
        for run in range(1, len(runs))
    )
    assert failures <= 3


RESTLESS = np.random.default_rng(0).uniform(1, 2, 20).tolist()


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (1.0, 1.78, "too_noisy"),  # base was lucky, and head is like many runs before it
        (1.95, 1.1, "too_noisy"),
        (1.9, 3.0, "slower"),  # base was unlucky, and no run was ever as slow as head
        (1.05, 0.55, "faster"),
    ],
)
def test_a_restless_history_shows_whether_base_was_lucky(base, head, verdict):
    (found,) = compare_cases([CaseSamples([base], [head], RESTLESS)])
    assert found.verdict == verdict
    assert found.low < found.ratio < found.high


def test_only_a_series_own_long_unrest_narrows_its_margin():
    steady_among_restless = [case(1.5, STEADY[:5]), case(1, RESTLESS), case(1, RESTLESS)]
    assert verdicts(steady_among_restless)[0] == "too_noisy"
    assert verdicts([case(1.45, [0.83, 0.83, 1, 1])]) == ["too_noisy"]


def test_noise_with_a_long_tail_rarely_fails():
    rng, failures = np.random.default_rng(0), 0
    for _ in range(400):
        runs = np.exp(rng.exponential(0.1, (10, 21)))
        failures += "slower" in verdicts([CaseSamples([x[-2]], [x[-1]], x[:-1]) for x in runs])
    assert failures <= 28  # with no allowance for the longer tail, about 40


@pytest.mark.parametrize("step", [1.3, 2])
@pytest.mark.parametrize("count", [1, 4, 30])
def test_a_step_just_before_base_is_not_blamed_on_head(count, step):
    rng, failures = np.random.default_rng(count), 0
    for _ in range(100):
        runs = rng.uniform(1, 2, (count, 22))
        runs[:, -2:] *= step
        failures += "slower" in verdicts([CaseSamples([x[-2]], [x[-1]], x[:-1]) for x in runs])
    assert failures <= 5


def test_the_caution_constants_are_frozen():
    """They fit one noisy machine. If the gate is too noisy elsewhere, pair the runs instead."""

    def constants(module):
        return {name: x for name, x in vars(module).items() if isinstance(x, int | float)}

    assert constants(comparison) == {
        "_RULED_OUT": 0.2,
        "_LOG_LIMIT": 300.0,
        "HISTORY_RUNS": 50,
        "FEWEST_RUNS": 4,
        "MAD_TO_SIGMA": 1.4826,
        "_ONE_CASE_MARGIN": math.log(1.65),
        "_SMALL_SUITE_MARGIN": math.log(1.9),
        "_WIDEST_SUITE_MARGIN": math.log(2.5),
        "_SCATTER_CASES": 6,
        "_HALF_TRUST_RUNS": 7,
        "_RESTLESS": 0.12,
        "_NEAREST_TO_SIGMA": 2.6,
        "_LEAST_DEVIATION": 0.003,
        "_SPIKE_ALLOWANCE": 1.5,
        "_RUNS_TO_NARROW": 8,
        "_RESTLESS_RUN": 0.085,
        "_NARROWEST": 0.5,
        "_WIDEST": 1.2,
    }


def test_cycles_compare_exactly():
    cases = [CaseSamples([1000], [head], exact=True) for head in (1000, 1001, 999)]
    assert compare_cases(cases, threshold=0)[1] == Estimate(1.001, 1.001, 1.001, "slower", 0)
    assert verdicts(cases, threshold=0) == ["same", "slower", "faster"]
    assert verdicts(cases) == ["same"] * 3


def test_extreme_figures_give_finite_estimates():
    for estimate in compare_cases([CaseSamples([5e-324], [1e308]), CaseSamples([1e308], [5e-324])]):
        assert 0 < estimate.low <= estimate.high < math.inf


def test_no_cases():
    assert compare_cases([]) == []


@pytest.mark.parametrize(
    ("head", "settings", "field"),
    [
        ([math.nan, 0.0], {}, "cases[0].head"),
        ([1.0], {"threshold": math.nan}, "threshold"),
        ([1.0], {"confidence": 95}, "confidence"),
    ],
)
def test_bad_input_names_its_field(head, settings, field):
    with pytest.raises(InvalidInput) as raised:
        compare_cases([CaseSamples([1.0], head)], **settings)
    assert raised.value.field == field
