import numpy as np
import pytest

from tests.support.results import CHIP, CPU, config, measurement, store, store_job
from ttbench.errors import Conflict, InvalidInput, NotFound
from ttbench.models.filters import CompareQuery
from ttbench_store.results import comparing, labels

OTHER_CHIP = CHIP | {"name": "lab/0000:02:00.0"}
FAILED = {"time_s": None, "verified": False, "error": "wrong output"}


def compare(database, base, head, **options):
    with database.read() as session:
        return comparing.compare(session, CompareQuery(base=str(base), head=str(head), **options))


def case(number, at, time_s=1e-3, **fields):
    return measurement(at, time_s, config=config(count=100 + number), **fields)


def store_history(database, noises, **fields):
    rng = np.random.default_rng(0)
    runs = [(number, at, noise) for number, noise in enumerate(noises) for at in range(30)]
    store(database, [case(n, at, 1e-3 * rng.lognormal(0, s), **fields) for n, at, s in runs])


def test_each_case_gets_its_verdict_and_the_rest_are_listed(database):
    store_history(database, [0.005] * 3)
    old, new = {"software": {"ttnn": "1"}}, {"software": {"ttnn": "2"}, "labels": {"pr": "7"}}
    base = [{}, {}, {}, {}, FAILED, FAILED]
    head = [{"time_s": 2e-3}, {"time_s": 5e-4}, {}, FAILED, {}, FAILED]
    base = [case(n, 40, **fields, **old) for n, fields in enumerate(base)] + [case(8, 40)]
    head = [case(n, 41, **fields, **new) for n, fields in enumerate(head)] + [case(9, 41)]
    found = compare(database, store_job(database, base), store_job(database, head))
    verdicts = ["slower", "faster", "same", "broken", "fixed", "failing"]
    assert [each.verdict for each in found.cases] == verdicts
    assert (found.compared, found.regressions) == (4, 2)
    slower = found.cases[0]
    assert 1 < slower.low < slower.ratio == 2 < slower.high
    assert [(each.side, each.reason) for each in found.unmatched] == [
        ("base", "not in head"),
        ("head", "not in base"),
    ]
    assert [(d.field, d.base, d.head, d.cases) for d in found.differences] == [
        ("ttnn", "1", "2", 6),
        ("label.pr", None, "7", 6),
    ]


def test_the_noise_comes_from_the_history_of_the_same_chip_before_head(database):
    store_history(database, [0.005])
    store_history(database, [0.3], device=OTHER_CHIP)
    for device, verdict in [(CHIP, "slower"), (OTHER_CHIP, "too_noisy")]:
        base = store_job(database, [case(0, 40, device=device)])
        head = store_job(database, [case(0, 41, 1.3e-3, device=device)])
        store(database, [case(0, 50 + n, 1e-3 * 3 ** (n % 2), device=device) for n in range(30)])
        (found,) = compare(database, base, head).cases
        assert (found.verdict, found.history_runs) == (verdict, 31)


@pytest.mark.parametrize(("figures", "runs"), [(50, 25), (10, 20)])
def test_a_large_suite_reads_a_shorter_history(database, monkeypatch, figures, runs):
    monkeypatch.setattr(comparing, "_HISTORY_FIGURES", figures)
    store_history(database, [0.005] * 2)
    base, head = (store_job(database, [case(0, at), case(1, at)]) for at in (40, 41))
    assert [each.history_runs for each in compare(database, base, head).cases] == [runs] * 2


def test_simulated_cycles_compare_exactly(database):
    def job(at, cycles):
        return store_job(database, [case(0, at, None, fidelity="simulated", device_cycles=cycles)])

    base = job(0, 1000)
    (same,) = compare(database, base, job(1, 1000), threshold=0).cases
    (slower,) = compare(database, base, job(2, 1001), threshold=0).cases
    assert (same.verdict, same.unit) == ("same", "cycles")
    assert (slower.verdict, slower.low, slower.ratio, slower.high) == ("slower", *[1.001] * 3)


def test_previous_is_the_last_verified_result_on_the_same_chip_if_there_is_one(database):
    store(database, [case(0, 0, 1e-3), case(0, 1, 2e-3), case(0, 2, **FAILED)])
    store(database, [case(0, 3, 3e-3, device=OTHER_CHIP), case(1, 3, 4e-3, device=OTHER_CHIP)])
    head = store_job(database, [case(0, 5), case(0, 6), case(1, 7), case(2, 8)])
    store(database, [case(0, 9, 9e-3)])
    found = compare(database, "previous", head)
    assert [each.base.value for each in found.cases] == [2e-3, 2e-3, 4e-3]
    assert [each.result.case for each in found.unmatched] == [3]
    assert [(d.field, d.cases) for d in found.differences] == [("chip", 1)]
    assert [each.head.value for each in compare(database, head, "previous").cases][-1] == 4e-3


def test_a_label_gives_each_case_s_newest_result_and_never_head_itself(database):
    main = {"labels": {"branch": "main"}}
    store(database, [case(0, 0, 1e-3, **main), case(0, 1, 2e-3, **main), case(1, 1, **main)])
    store(database, [case(n, 2, 3e-3, device=OTHER_CHIP, **main) for n in range(2)])
    head = store_job(database, [case(0, 3, 4e-3, labels={"branch": "main", "commit": "abc"})])
    for side in (head, "label:commit=abc"):
        found = compare(database, "label:branch=main", side)
        assert [(each.base.value, each.head.value) for each in found.cases] == [(2e-3, 4e-3)]
        assert [each.result.value for each in found.unmatched] == [3e-3]
    assert compare(database, "label:branch=none", head).compared == 0


def test_a_label_reaches_past_its_latest_results_for_what_they_lack(database, monkeypatch):
    monkeypatch.setattr(labels, "_LATEST_RUNS", 3)
    main = {"labels": {"branch": "main"}}
    store(database, [case(n, at, at * 1e-3, **main) for n in range(3) for at in (1, 2)])
    store(database, [case(n, 3, 9e-3) for n in range(4)])
    store(database, [case(0, at, 5e-3, device=OTHER_CHIP, **main) for at in range(4, 12)])
    head = store_job(database, [case(n, 12, **main) for n in range(2)])
    found = compare(database, "label:branch=main", head)
    assert [each.base.value for each in found.cases] == [2e-3, 2e-3]
    assert [(each.side, each.result.value) for each in found.unmatched] == [("base", 2e-3)]


def test_other_devices_are_compared_only_on_request_and_never_with_a_simulator(database):
    chip = store_job(database, [case(0, 0, options={"cores": 130})])
    cpu = store_job(database, [case(0, 1, 4e-3, device=CPU, options={"threads": 2})])
    simulated = store_job(database, [case(0, 2, None, fidelity="simulated", device_cycles=9)])
    refused = compare(database, chip, cpu)
    assert refused.compared == 0 and "across" in refused.unmatched[0].reason
    found = compare(database, chip, cpu, across=True)
    assert found.cases[0].ratio == 4
    assert {d.field for d in found.differences} == {
        "chip",
        "card",
        "option.cores",
        "option.threads",
    }
    mixed = compare(database, chip, simulated, across=True)
    assert mixed.compared == 0 and "simulated" in mixed.unmatched[0].reason


def test_a_side_that_is_missing_or_unfinished_is_refused(database):
    running = store_job(database, [case(0, 0)], state="running")
    with pytest.raises(Conflict, match=f"head: job {running} is running"):
        compare(database, "previous", running)
    with pytest.raises(NotFound, match="base: there is no job 99"):
        compare(database, 99, "previous")
    with pytest.raises(InvalidInput, match="only one side"):
        compare(database, "previous", "previous")
