from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import hour
from ttbench.history.lines import commit_time, is_main, line_key, points_of

NOON = datetime(2026, 1, 31, 12, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T12:00:00Z",
        "2026-01-31T14:00:00+02:00",
        "2026-01-31 07:00:00 -0500",
        " 2026-01-31 12:00 ",
        "1769860800",
    ],
)
def test_a_commit_s_time_is_read_as_git_prints_it(text):
    assert commit_time({"commit_time": text}) == NOON


@given(
    st.sampled_from(["2026", "20260131", "01/02/2026", "0001-01-01T00:00+05:00"]) | st.text("aT:")
)
def test_a_time_that_is_unclear_is_not_guessed(text):
    assert commit_time({"commit_time": text}) is None


@pytest.mark.parametrize(
    ("labels", "branch", "main"),
    [
        ({}, None, False),
        ({"branch": "master", "ref": "topic"}, "master", True),
        ({"ref": "team/repo/refs/heads/main"}, "team/repo/refs/heads/main", True),
        ({"ref": "refs/heads/ada/main"}, "refs/heads/ada/main", False),
        ({"branch": "maintenance"}, "maintenance", False),
    ],
)
def test_the_branch_and_whether_it_is_the_main_one(labels, branch, main):
    key = line_key(labels, {}, "ada", imported=False)
    assert (key.branch, is_main(key.branch)) == (branch, main)


RUN = st.builds(
    SimpleNamespace,
    line=st.sampled_from("ab"),
    commit=st.sampled_from([None, "x", "y"]),
    platform=st.sampled_from([b"1", b"2"]),
    created_at=st.integers(0, 60).map(hour),
    value=st.sampled_from([None, 1.0, 2.0]),
)


@given(st.lists(RUN, max_size=30))
def test_points_hold_each_run_once_and_join_all_and_only_repeats(runs):
    runs.sort(key=lambda run: run.created_at)
    points = points_of(runs)
    assert sorted(id(run) for point in points for run in point) == sorted(map(id, runs))
    started = {}
    for first, *rest in points:
        if first.commit is None or first.value is None:
            assert not rest
            continue
        key = first.line, first.commit, first.platform
        for run in rest:
            assert (run.line, run.commit, run.platform) == key and run.value is not None
            assert run.created_at - first.created_at < timedelta(days=1)
        assert key not in started or first.created_at - started[key] >= timedelta(days=1)
        started[key] = first.created_at
