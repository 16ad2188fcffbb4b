import pytest

from ttbench.errors import InvalidInput
from ttbench.experiments.tally import Run, Tally, case_names
from ttbench.history.metrics import normalised
from ttbench.models.experiments import ExperimentSettings
from ttbench.models.results import Metric

UNITS = {"wall_time": "s", "time": "s", "rate": "tokens/s", "size": "bytes", "score": ""}
FAILS = Run(error="it crashed")


def run(**values):
    return Run([normalised(Metric(name=k, value=v, unit=UNITS[k])) for k, v in values.items()])


def tally_of(*sides, cases=("case",), exact=False, **settings):
    """Each of `sides` is a case's base and head. A side may be a function of the round."""
    tally = Tally(ExperimentSettings(**settings), cases, exact)
    while True:
        number = len(tally.rounds)
        runs = {
            case: tuple(side(number) if callable(side) else side for side in sides[case])
            for case in tally.open_cases
        }
        tally.add(runs, head_first=False)
        if tally.review():
            return tally


def verdicts(tally):
    return {metric.name: metric.verdict for metric in tally.metrics}


@pytest.mark.parametrize(
    ("base", "head", "verdict", "ratio"),
    [
        (run(time=1), run(time=1.03), "slower", 1.03),
        (run(time=1), run(time=1.01), "same", 1.01),
        (run(time=1), run(time=0.9), "faster", 0.9),
        (run(rate=100), run(rate=90), "slower", 0.9),
        (run(rate=100), run(rate=0), "slower", None),
        (run(size=0), run(size=0), "same", 1),
        (run(size=0), run(size=8), "slower", None),
    ],
)
def test_a_steady_figure_is_decided_at_the_first_look(base, head, verdict, ratio):
    tally = tally_of((base, head))
    assert (tally.verdict, len(tally.rounds)) == (verdict, 10)
    assert tally.metrics[0].ratio == (ratio and pytest.approx(ratio))


def test_too_few_rounds_give_no_bound_and_no_verdict_however_large_the_change():
    (metric,) = tally_of((run(time=1), run(time=9)), max_rounds=5).metrics
    assert (metric.verdict, metric.low, metric.high) == ("too_noisy", None, None)
    assert tally_of((run(time=1), run(time=9)), max_rounds=6).verdict == "slower"


def test_simulated_figures_need_one_round():
    tally = tally_of((run(size=100), run(size=103)), exact=True)
    (metric,) = tally.metrics
    assert (tally.verdict, len(tally.rounds), metric.low) == ("slower", 1, metric.high)


def test_wall_time_counts_only_if_it_is_named_or_alone():
    sides = run(wall_time=1, time=1, score=1), run(wall_time=2, time=1, score=2)
    usual = tally_of(sides)
    assert verdicts(usual) == {"wall_time": "slower", "time": "same", "score": "changed"}
    assert usual.verdict == "same"
    assert tally_of(sides, metrics=["wall*"]).verdict == "slower"
    assert tally_of((run(wall_time=1, score=1), run(wall_time=2, score=1))).verdict == "slower"


@pytest.mark.parametrize(
    ("base", "head", "verdict", "rounds"),
    [
        (run(time=1), FAILS, "broken", 1),
        (FAILS, run(time=1), "fixed", 1),
        (FAILS, FAILS, "failing", 1),
        (run(time=1), lambda number: run(time=1) if number < 3 else FAILS, "broken", 4),
        (run(time=1), run(size=1), "broken", 1),
        (run(time=1), Run([Metric(name="time", value=1, unit="cycles")]), "broken", 1),
    ],
)
def test_a_side_that_fails_or_lacks_a_metric_says_so(base, head, verdict, rounds):
    tally = tally_of((base, head))
    assert (tally.verdict, len(tally.rounds)) == (verdict, rounds) and tally.metrics[0].error


def test_a_failed_case_is_not_run_again_and_counts_though_another_metric_is_named():
    def fails_once(number):
        assert number == 0
        return FAILS

    sides = (run(time=1), fails_once), (run(rate=1), run(rate=2))
    tally = tally_of(*sides, cases=case_names(["a", "a"]), metrics=["rate"])
    assert verdicts(tally) == {"a: time": "broken", "a: outcome": "broken", "a #2: rate": "faster"}
    assert tally.verdict == "broken"


def test_a_case_that_fails_late_counts_though_none_of_its_metrics_gates():
    late = (run(time=1), lambda number: FAILS if number == 2 else run(time=1))
    tally = tally_of(late, (run(rate=1), run(rate=1)), cases="ab", metrics=["rate"])
    assert tally.verdict == "broken"


@pytest.mark.parametrize(("sides", "named"), [(run(time=1), ["tiem"]), (run(), [])])
def test_an_experiment_with_nothing_to_judge_is_refused(sides, named):
    with pytest.raises(InvalidInput, match="no metric"):
        tally_of((sides, sides), metrics=named)


@pytest.mark.parametrize(("fails_in", "verdict"), [(3, "failing"), (18, "slower")])
def test_a_base_that_fails_once_does_not_make_a_slower_head_a_fix(fails_in, verdict):
    def base(number):
        return FAILS if number == fails_in else run(time=1, size=100 + number % 2 * 50)

    tally = tally_of((base, lambda number: run(time=2, size=150 - number % 2 * 50)))
    assert tally.verdict == verdicts(tally)["time"] == verdict


def test_a_slowdown_in_every_fifth_run_is_noted_beside_the_verdict():
    tally = tally_of((run(time=1), lambda number: run(time=3 if number % 5 == 0 else 1)))
    assert tally.verdict == "same" and "and base in none" in tally.notes[0]
