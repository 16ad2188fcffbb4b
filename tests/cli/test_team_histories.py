"""Histories as a team makes them, read through the commands, on both databases."""

import json

import numpy as np
import pytest

from tests.support.results import CHIP, config, hour, measurement, store, store_job
from ttbench import Client

FAILED = {"time_s": None, "verified": False, "error": "wrong output"}


def chip(number):
    return CHIP | {"name": f"host{number}/0000:01:00.0"}


@pytest.fixture
def run():
    """Makes a result with 1% noise, of a commit named after its hour unless one is given."""
    rng = np.random.default_rng(1)

    def run(at, factor=1.0, *, branch="main", on=0, commit=None, labels=(), **fields):
        labels = {"branch": branch, "commit": commit or f"{branch}-{at}", **dict(labels)}
        usual = {"time_s": 1e-3 * factor * rng.lognormal(0, 0.01), "device": chip(on)}
        return measurement(at, labels=labels, **usual | fields)

    return run


@pytest.fixture
def read(ttbench):
    def read(*words):
        status, text = ttbench(*words, "--json")
        assert status == 0, text
        return json.loads(text)

    return read


def import_as(service, user, results):
    lines = [each.model_copy(update={"user": user}).model_dump_json() + "\n" for each in results]
    with Client(service.url, service.add_user(user)) as client:
        assert client.import_results(map(str.encode, lines)).added == len(lines)


def test_a_series_has_the_changes_of_all_its_lines_however_slow_the_analysis(
    database, run, service, monkeypatch
):
    monkeypatch.setattr("ttbench_store.results.detection._BUDGET_S", 0)
    store(database, [run(n, 1 + n // 15, branch=branch) for n in range(30) for branch in "abc"])
    (series,) = service.client.series()
    assert sorted(each.branch for each in service.client.history(series.id).changes) == list("abc")


def test_main_s_step_is_found_among_other_branches(database, run, read, ttbench):
    main = [run(4 * n, 1.25 if n >= 15 else 1) for n in range(30)]
    others = [run(4 * n + k, 0.8 + k / 5, branch=f"topic{k}") for n in range(30) for k in (1, 2, 3)]
    store(database, main + others)
    (change,) = read("changes")
    assert (change["branch"], change["commit"], change["scope"]) == ("main", "main-60", "line")
    assert (change["verdict"], change["ratio"]) == ("slower", pytest.approx(1.25, rel=0.02))
    assert read("changes", "--label", "branch=main") == read("changes", "--branch", "main")
    assert read("changes", "--branch", "main") == [change]
    assert read("changes", "--branch", "topic1") == []
    assert "main-60" in ttbench("changes")[1]
    lines = read("lines", change["series"])
    assert [(line["branch"], line["results"]) for line in lines] == [
        (branch, 30) for branch in ("main", "topic3", "topic2", "topic1")
    ]


@pytest.mark.parametrize("other", [{"branch": "slow"}, {"software": {"runtime": "nightly"}}])
def test_a_spell_of_another_branch_or_runtime_is_no_change(database, run, read, other):
    steady = [run(at) for at in [*range(25), *range(39, 64)]]
    store(database, steady + [run(at, 1.5, **other) for at in range(25, 39)])
    assert read("changes") == []


@pytest.mark.parametrize("turn", [1, 10])
def test_hosts_that_take_turns_are_no_change_and_share_a_step(database, run, read, turn):
    def runs(hours, factor):
        return [run(at, factor * 1.25**on, on=on) for at in hours for on in [at // turn % 2]]

    store(database, runs(range(65), 1))
    assert read("changes") == []
    store(database, runs(range(65, 120), 1.1))
    (change,) = read("changes")
    assert (change["commit"], change["scope"]) == ("main-65", "line")
    assert change["ratio"] == pytest.approx(1.1, rel=0.02)


def test_a_nightly_on_any_of_32_chips_shows_its_step(database, run, read):
    rng = np.random.default_rng(2)
    offsets, chips = rng.normal(1, 0.02, 32), rng.integers(32, size=60)
    runs = [run(24 * n, offsets[on] * (1.1 if n >= 30 else 1), on=on) for n, on in enumerate(chips)]
    store(database, runs)
    (change,) = read("changes")
    assert (change["commit"], change["scope"]) == ("main-720", "line")
    assert change["ratio"] == pytest.approx(1.1, rel=0.03)


@pytest.mark.parametrize("chips", [2, 4])
def test_one_chip_that_slows_is_named(database, run, read, ttbench, chips):
    store(
        database,
        [
            run(at, 1.3 if on == 1 and at >= 20 else 1, on=on)
            for at in range(40)
            for on in range(chips)
        ],
    )
    (change,) = read("changes")
    assert (change["scope"], change["device"]) == ("chip", chip(1)["name"])
    assert (change["commit"], change["ratio"]) == ("main-20", pytest.approx(1.3, rel=0.02))
    assert f"only {chip(1)['name']}" in ttbench("changes")[1]


def test_late_runs_take_their_commits_places_and_reruns_are_one_point(service, run, read):
    def of_commit(number, at, factor=None):
        labels = {"commit_time": hour(number).isoformat()}
        return run(at, factor or (1.2 if number >= 20 else 1), commit=f"c{number}", labels=labels)

    late = [of_commit(number, 100 + number) for number in range(12)]
    reruns = [of_commit(30, 60 + n / 4, 1.6) for n in range(12)]
    store(service.database, [of_commit(n, n) for n in range(12, 40) if n != 30] + reruns + late)
    (change,) = read("changes")
    assert (change["commit"], change["ratio"]) == ("c20", pytest.approx(1.2, rel=0.02))
    points = service.client.history(change["series"]).points
    assert [point.commit for point in points] == [f"c{number}" for number in range(40)]
    assert (points[30].runs, points[30].value) == (12, np.median([each.time_s for each in reruns]))


def test_imports_neither_hide_nor_fake_a_step(service, run, read, ttbench):
    store(service.database, [run(at, 1.25 if at >= 20 else 1) for at in range(40)])
    (change,) = read("changes")
    scattered = [run(n / 3, 2 ** (n % 5 - 2)) for n in range(120)]
    import_as(service, "bob", scattered)
    import_as(service, "eve", [run(at, 3) for at in range(41, 70)])
    assert read("changes") == [change]
    origins = [line["origin"] for line in read("lines", change["series"])]
    assert origins == ["service", "import:eve", "import:bob"]
    head = store_job(service.database, [run(80, 2)])
    for base in ("previous", "label:branch=main"):
        (case,) = read("compare", base, head)["cases"]
        assert (case["base"]["origin"], case["verdict"]) == ("service", "slower")


@pytest.mark.parametrize("other", [{"branch": "slow"}, {"software": {"runtime": "nightly"}}])
def test_previous_stays_in_its_line(database, run, read, other):
    store(database, [run(at) for at in range(30)])
    store_job(database, [run(30, 1.3, **other)])
    found = read("compare", "previous", store_job(database, [run(31, 1.3)]))
    assert [case["verdict"] for case in found["cases"]] == ["slower"]
    assert "same line: main" in found["notes"][0]


def test_a_new_branch_s_previous_is_main_s_and_says_so(database, run, read):
    store(database, [*(run(at) for at in range(30)), run(30, 1.3, branch="slow")])
    found = read("compare", "previous", store_job(database, [run(31, 1.3, branch="new")]))
    (case,) = found["cases"]
    assert (case["base"]["branch"], case["verdict"]) == ("main", "slower")
    assert "from the main branch" in found["notes"][0]


def test_a_label_as_base_passes_over_a_failed_run_with_a_note(database, run, ttbench):
    store(database, [run(at) for at in range(30)])
    good = store_job(database, [run(30)])
    store_job(database, [run(31, **FAILED)])
    head = store_job(database, [run(32, 1.3, branch="topic")])
    status, text = ttbench("compare", "label:branch=main", head, "--fail-on-regression")
    assert status == 1 and "slower: 1" in text and "verifies again" not in text
    assert f"failed, so base is its last good run, in job {good}" in text


def test_a_label_as_head_covers_every_chip(database, run, ttbench):
    store(database, [run(at, on=on) for at in range(30) for on in (0, 1)])
    store_job(database, [run(30, 2, on=0, branch="topic", commit="new")])
    store_job(database, [run(31, 1, on=1, branch="topic", commit="new")])
    gate = ("compare", "label:branch=main", "label:commit=new", "--fail-on-regression")
    status, text = ttbench(*gate)
    (slower,) = [line for line in text.splitlines() if line.rstrip().endswith("slower")]
    assert status == 1 and chip(0)["name"] in slower and chip(1)["name"] not in slower


def test_a_filtered_series_shows_only_what_matches(service, run, read):
    topic = [run(at + 0.5, 2, branch="topic", user="bob") for at in range(10)]
    store(service.database, topic + [run(at, 1.25 if at >= 20 else 1) for at in range(40)])
    (whole,) = read("series")
    assert whole["results"] == 50 and len(service.client.history(whole["id"]).changes) == 1
    for flag, value in [("user", "bob"), ("branch", "topic"), ("label", "branch=topic")]:
        (listed,) = read("series", f"--{flag}", value)
        assert (listed["results"], listed["value"]) == (10, topic[-1].time_s)
        page = service.client.history(whole["id"], **{flag: value})
        assert (page.results, page.value, page.changes) == (10, topic[-1].time_s, [])
        assert [point.value for point in page.points] == [each.time_s for each in topic]


@pytest.mark.parametrize("offset", [-1, 1])
def test_a_cause_one_run_from_the_step_is_shown(database, run, read, ttbench, offset):
    store(
        database,
        [
            run(at, 1.1 if at >= 20 else 1, software={"ttnn": "2" if at >= 20 + offset else "1"})
            for at in range(40)
        ],
    )
    (change,) = read("changes")
    assert {"field": "ttnn", "base": "1", "head": "2", "offset": offset} in change["differences"]
    assert f"ttnn: 1 -> 2 (1 run {'later' if offset > 0 else 'earlier'})" in ttbench("changes")[1]


def test_a_retracted_run_leaves_changes_and_comparisons_until_restored(
    database, run, read, ttbench
):
    store(database, [run(at) for at in range(30)])
    bad = store_job(database, [run(at, 1.5) for at in range(30, 45)])
    (change,) = read("changes")
    ttbench("expect", change["id"], "--note", "the fan")
    head = store_job(database, [run(45, 1.5)])
    assert ttbench("compare", "previous", head, "--fail-on-regression")[0] == 0

    assert read("retract", "--job", bad, "--note", "fan off") == {"changed": 15, "unchanged": 0}
    assert read("changes") == [] and read("series")[0]["results"] == 31
    (marked,) = read("changes", "--expected")
    assert (marked["id"], marked["vanished"]) == (change["id"], True)
    for base in ("previous", "label:branch=main"):
        assert ttbench("compare", base, head, "--fail-on-regression")[0] == 1
    status, text = ttbench("compare", bad, head, "--fail-on-regression")
    assert status == 2 and "Left out as retracted: 15 cases" in text
    assert {each["retracted"]["note"] for each in read("results", "--retracted")} == {"fan off"}
    assert ttbench("results", "--job", bad)[1].count("RETRACTED") == 15

    ids = [each["id"] for each in read("results", "--job", bad)]
    assert read("retract", *ids, "--undo") == {"changed": 15, "unchanged": 0}
    (back,) = read("changes")
    assert (back["id"], back["expected"]["note"]) == (change["id"], "the fan")


def test_a_comparison_says_what_a_young_line_could_not_show(database, run, read):
    base, head = (store_job(database, [run(at)]) for at in (50, 51))
    found = read("compare", base, head)
    blind = found["cases"][0]["detectable"]
    assert blind > 0.2 and f"under {blind:.0%} could not have been seen" in found["notes"][0]
    assert "`ttbench ab`" in found["notes"][1]
    slower = store_job(database, [run(52, (1 + blind) * 1.1)])
    assert read("compare", base, slower)["regressions"] == 1
    store(database, [run(at) for at in range(40)])
    assert read("compare", base, head)["notes"] == []


def test_an_unknown_label_or_branch_lists_those_there_are(database, run, ttbench):
    job = store_job(database, [run(0), run(1, branch="topic")])
    for words in (["results"], ["series"], ["changes"]):
        assert "values are: main, topic" in ttbench(*words, "--branch", "mian")[1]
        assert "labels are: branch, commit" in ttbench(*words, "--label", "brunch=main")[1]
    status, text = ttbench("compare", "label:branch=mian", job, "--fail-on-regression")
    assert status == 2 and "values are: main, topic" in text


def test_simulated_ops_say_why_they_have_no_figure(database, run, ttbench):
    simulated = {"time_s": None, "fidelity": "simulated"}
    base, head = (store_job(database, [run(at, **simulated)]) for at in (0, 1))
    for words in (["results"], ["series"], ["compare", base, head]):
        assert "a simulator gives no time" in ttbench(*words)[1]


@pytest.mark.parametrize("branch", ["main", "new"])
def test_running_a_slow_commit_again_does_not_pass_it(database, run, ttbench, branch):
    store(database, [run(at, on=at % 2) for at in range(40)])
    for at, on in [(40, 0), (41, 0), (42, 1)]:
        job = store_job(database, [run(at, 1.3, branch=branch, commit="bad", on=on)])
        for head in (job, "label:commit=bad"):
            assert ttbench("compare", "previous", head, "--fail-on-regression")[0] == 1


def test_the_only_commit_so_far_is_its_own_previous(database, run, read):
    first, second = (store_job(database, [run(at, commit="only")]) for at in (0, 1))
    assert read("compare", "previous", second)["cases"][0]["base"]["job_id"] == first


def test_a_chip_that_has_not_run_for_long_does_not_speak_for_its_branch(database, run, read):
    store(database, [run(0, 1.3, on=1), *(run(24 * day) for day in range(20, 60))])
    slow = store_job(database, [run(24 * 60, 1.3, branch="topic", on=1)])
    found = read("compare", "label:branch=main", slow)
    assert found["regressions"] == 1 and "Base ran on another chip" in found["notes"][-1]
    assert "ran 60 days earlier" in read("compare", "previous", slow)["notes"][1]
    steady = store_job(database, [run(24 * 60, branch="topic")])
    found = read("compare", steady, "label:branch=main")
    assert found["regressions"] == 0 and chip(1)["name"] in found["notes"][0]


def test_the_mark_on_a_small_step_does_not_excuse_a_large_one(database, run, read, ttbench):
    store(database, [run(at) for at in range(40)])
    bad = store_job(database, [run(at, 1.15) for at in range(40, 50)])
    (small,) = read("changes")
    ttbench("expect", small["id"])
    ttbench("retract", "--job", bad)
    store(database, [run(at, 2 if at >= 52 else 1) for at in range(50, 70)])
    (large,) = read("changes", "--unexpected")
    assert large["id"] != small["id"] and large["commit"] == "main-52"


def test_a_suite_that_holds_a_case_twice_keeps_its_copies_apart(database, run, read):
    for at in range(20):
        job = store_job(database, [run(at, 1.5, name="cold"), run(at, name="warm")])
    found = read("compare", "previous", job)
    assert [(case["base"]["case"], case["head"]["case"]) for case in found["cases"]] == [
        (0, 0),
        (1, 1),
    ]
    store_job(database, [run(30, commit="x", **FAILED), run(30, commit="x")])
    assert read("compare", job, "label:commit=x")["counts"]["broken"] == 1


def test_previous_prefers_the_main_branch_of_the_same_repository(database, run, read):
    def of(ref, at, factor):
        return run(at, factor, branch="", labels={"ref": ref})

    store(database, [of(f"org/{n}/refs/heads/main", at + n, n) for n in (1, 2) for at in range(20)])
    head = store_job(database, [of("org/1/refs/pull/7/merge", 30, 2)])
    (case,) = read("compare", "previous", head)["cases"]
    assert (case["base"]["branch"], case["verdict"]) == ("org/1/refs/heads/main", "slower")


def test_a_stranger_s_import_does_not_join_a_commit_under_test(service, run, read):
    other = {"config": config(count=5), "branch": "bob"}
    import_as(service, "bob", [run(0, **other), run(1, commit="x", **other | FAILED)])
    store_job(service.database, [run(0)])
    store_job(service.database, [run(1, commit="x")])
    found = read("compare", "previous", "label:commit=x")
    assert (found["compared"], found["regressions"]) == (1, 0)
