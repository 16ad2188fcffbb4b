"""The search, answered by the real tally of seeded figures."""

import math
import random

import pytest

from ttbench.experiments.bisection import Answer, Search
from ttbench.experiments.tally import Run, Tally
from ttbench.models.bisections import MAX_EXPERIMENTS
from ttbench.models.experiments import ExperimentSettings
from ttbench.models.results import Metric

SIDES = 64
UNBUILT, FAILS = Run(error="setup failed", unbuilt=True), Run(error="exit status 1")


def figure(value, better="lower"):
    return Run([Metric(name="cost", value=value, unit="s", better=better)])


def noisy(level, random_, noise=0.02):
    """Now and then a run is a third slower."""
    return figure(level * math.exp(random_.gauss(0, noise) + 0.3 * (random_.random() < 0.03)))


def bisect(run, *, sides=SIDES, exact=False, lost=(), most=MAX_EXPERIMENTS, **settings):
    """Replayed from the start after every answer, as the service does it. The experiments whose
    numbers are in `lost` fail."""
    answers = []
    while True:
        search = Search([f"c{n}" for n in range(sides)], ExperimentSettings(**settings))
        if (asked := search.replay(answers)) is None or len(answers) == most:
            assert len(answers) < MAX_EXPERIMENTS
            return search, len(answers)
        tally = Tally(asked.settings, ["case"], exact=exact, focus=asked.focus)
        while not (tally.rounds and tally.review(refresh=len(tally.rounds) == 1)):
            tally.add({0: (run(asked.base), run(asked.head))}, head_first=False)
        answer = Answer(tally.metrics, len(tally.rounds), tally.verdict)
        answers.append(Answer() if len(answers) in lost else answer)


def test_it_names_a_planted_commit_among_broken_ones_and_never_another():
    found, counts = 0, []
    for seed in range(60):
        random_ = random.Random(seed)
        planted = random_.randrange(1, SIDES)
        others = sorted({*range(1, SIDES - 1)} - {planted - 1, planted})
        broken = {side: random_.choice([UNBUILT, FAILS]) for side in random_.sample(others, 8)}

        def run(side, broken=broken, planted=planted, random_=random_):
            return broken.get(side) or noisy(1.05 if side >= planted else 1, random_)

        search, count = bisect(run)
        assert set(search.culprits) <= {planted} and search.skipped <= broken.keys()
        found, counts = found + (search.culprit == planted), [*counts, count]
    assert found >= 58 and sorted(counts)[30] <= 11


def test_nobody_is_blamed_when_nothing_changed():
    random_ = random.Random(1)
    searches = [bisect(lambda _: noisy(1, random_))[0] for _ in range(60)]
    assert not any(search.culprits for search in searches)
    assert searches[0].summary == "Nobody is blamed, as c0 and c63 are the same within 2%"
    unclear, _ = bisect(lambda _: noisy(1, random_, 0.3), max_rounds=12)
    assert unclear.verdict == "too_noisy" and "moved by between -" in unclear.summary


@pytest.mark.parametrize("sizes", [(1.05, 1.05), (1.1, 1.05), (1.05, 1.1)])
def test_both_of_two_steps_are_found(sizes):
    found = 0
    for seed in range(20):
        random_ = random.Random(seed)
        steps = dict(zip(sorted(random_.sample(range(1, SIDES), 2)), sizes, strict=True))

        def run(side, steps=steps, random_=random_):
            return noisy(math.prod(size for at, size in steps.items() if side >= at), random_, 0.01)

        search, _ = bisect(run)
        assert search.culprits.keys() <= steps.keys()
        found += search.culprits.keys() == steps.keys()
    assert found >= 19


@pytest.mark.parametrize("planted", [1, 2, 31, 62, 63])
def test_exact_figures_show_two_percent(planted):
    search, count = bisect(lambda side: figure(1021 if side >= planted else 1000), exact=True)
    assert (search.summary, search.suspects) == (f"c{planted} made cost worse (+2.1%)", [])
    assert count <= 8


def test_a_rate_that_fell_a_gain_and_a_figure_that_left_zero():
    for before, after, better, did in [
        (100, 80, "higher", "worse (-20.0%)"),
        (100, 80, "lower", "better (-20.0%)"),
        (0, 3, "lower", "worse"),
    ]:
        runs = [figure(before, better)] * 20 + [figure(after, better)] * 44
        assert bisect(runs.__getitem__, exact=True)[0].summary == f"c20 made cost {did}"


def test_a_gradual_drift_has_only_suspects():
    search, count = bisect(lambda side: figure(1.002**side), exact=True)
    assert not search.culprits and search.suspects == list(range(1, SIDES)) and count < 40
    assert search.summary.endswith("but no single side was confirmed")


def test_a_step_among_sides_that_do_not_build_has_only_suspects():
    runs = [figure(1)] * 30 + [UNBUILT] * 3 + [figure(1.1)] * 31
    search, _ = bisect(runs.__getitem__, exact=True)
    assert (search.culprit, search.suspects) == (None, [30, 31, 32, 33])
    assert search.summary.endswith("only the last could be measured")


@pytest.mark.parametrize("planted", [1, 20, 40, 63])
def test_a_failure_is_told_from_broken_builds_and_from_one_that_was_mended(planted):
    runs = [figure(1)] * planted + [FAILS] * (SIDES - planted)
    runs[15] = runs[47] = UNBUILT
    runs[31] = FAILS
    assert bisect(runs.__getitem__)[0].summary == f"c{planted} broke cost"


def test_a_broken_build_and_a_lost_metric_are_found():
    for bad, did in [(UNBUILT, "broke the build"), (Run(), "broke cost")]:
        runs = [figure(1)] * 9 + [bad] * 55
        assert bisect(runs.__getitem__)[0].summary == f"c9 {did}"


def test_a_failure_that_comes_only_now_and_then_is_not_blamed_on_a_later_side():
    found = []
    for seed in range(40):
        random_ = random.Random(seed)

        def run(side, random_=random_):
            return FAILS if side >= 22 and random_.random() < 0.5 else figure(1)

        found.append(bisect(run)[0].culprit)
    assert set(found) <= {22, None} and found.count(22) >= 36


def test_a_flaky_side_does_not_hide_a_slowdown():
    for seed in range(20):
        random_ = random.Random(seed)

        def run(side, random_=random_):
            is_failing = side == 31 and random_.random() < 0.2
            return FAILS if is_failing else noisy(1.1 if side >= 40 else 1, random_)

        assert list(bisect(run)[0].culprits) == [40]


@pytest.mark.parametrize("after", [figure(1.1), FAILS])
def test_an_experiment_that_failed_is_no_evidence(after):
    runs = [figure(1)] * 20 + [after] * 44
    for lost in range(10):
        search, _ = bisect(runs.__getitem__, exact=True, lost=[lost])
        assert search.culprit == 20 or (search.culprit is None and 20 in search.suspects)


def test_a_search_that_is_cut_short_has_the_culprit_among_its_suspects():
    runs = [figure(1)] * 20 + [figure(1.1)] * 44
    counts = []
    for most in range(1, 8):
        search, _ = bisect(runs.__getitem__, exact=True, most=most)
        assert 20 in search.suspects and search.culprit is None
        counts.append(len(search.suspects))
    assert counts == [63, 31, 16, 8, 4, 2, 1]


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5])
def test_nobody_is_blamed_for_a_benchmark_that_is_flaky_on_every_side(rate):
    random_ = random.Random(rate)

    def run(_side):
        return FAILS if random_.random() < rate else figure(1)

    assert sum(bool(bisect(run, sides=16)[0].culprits) for _ in range(100)) <= 1
