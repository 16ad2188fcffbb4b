import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.fair_share import simulate
from ttbench.scheduling import (
    HALF_LIFE_S,
    Candidate,
    Share,
    Slot,
    Waiting,
    choose,
    decayed,
    forecast,
)

USERS = st.sampled_from(["ann", "bob", "cat"])
SHARES = st.fixed_dictionaries(
    dict.fromkeys(
        ["ann", "bob", "cat"],
        st.builds(
            Share,
            used_s=st.floats(0, 1e6),
            weight=st.sampled_from([0.5, 1, 2]),
            max_devices=st.sampled_from([None, 1, 2]),
        ),
    )
)
HEADS = st.lists(
    st.builds(Candidate, st.integers(1, 999), USERS, st.integers(-2, 2)),
    unique_by=lambda h: h.job_id,
)


def test_use_halves_in_seven_days():
    assert HALF_LIFE_S == 7 * 24 * 3600
    assert decayed(80, 3 * HALF_LIFE_S) == pytest.approx(10)


def test_only_an_admins_priority_goes_past_other_people():
    candidates = [Candidate(1, "ann"), Candidate(2, "bob", priority=9)]
    assert choose(candidates, {"ann": Share(used_s=1), "bob": Share(used_s=99)}).user == "ann"
    assert (
        choose(candidates, {"ann": Share(used_s=1), "bob": Share(used_s=99, admin=True)}).user
        == "bob"
    )


def test_an_admins_low_priority_costs_no_place():
    candidates = [Candidate(1, "ann"), Candidate(2, "bob", priority=-9)]
    assert (
        choose(candidates, {"ann": Share(used_s=9), "bob": Share(used_s=1, admin=True)}).user
        == "bob"
    )


@given(HEADS, SHARES)
def test_the_choice_is_the_first_job_of_the_least_served_user(candidates, shares):
    chosen = choose(candidates, shares)
    assert chosen == choose(candidates[::-1], shares)
    assert (chosen is None) == (not candidates)
    for candidate in candidates:
        ours, theirs = shares[chosen.user], shares[candidate.user]
        assert ours.used_s / ours.weight <= theirs.used_s / theirs.weight
        if candidate.user == chosen.user:
            assert (chosen.priority, -chosen.job_id) >= (candidate.priority, -candidate.job_id)


def test_a_user_at_their_limit_is_passed_over():
    shares = {"ann": Share(used_s=0, devices=2, max_devices=2), "bob": Share(used_s=99)}
    assert choose([Candidate(1, "ann"), Candidate(2, "bob")], shares).user == "bob"
    assert choose([Candidate(1, "ann")], shares) is None


@given(HEADS, SHARES, st.integers(0, 4), st.data())
def test_a_forecast_starts_each_job_once_and_in_order_of_time(candidates, shares, chips, data):
    lanes, lengths = st.sampled_from(["served", "unserved"]), st.floats(0, 100)
    jobs = [Waiting(candidate, data.draw(lanes), data.draw(lengths)) for candidate in candidates]
    starts = list(forecast(jobs, [Slot(["served"])] * chips, shares))
    assert sorted(start.job for start in starts) == sorted(jobs)
    waits = [start.wait_s for start in starts if start.wait_s is not None]
    assert waits == sorted(waits)
    assert len(waits) == (sum(job.lane == "served" for job in jobs) if chips else 0)


def test_a_forecast_gives_no_wait_behind_a_job_of_unknown_length():
    jobs = [Waiting(Candidate(n, "ann"), "a", s) for n, s in enumerate([5, None, 5])]
    starts = forecast(jobs, [Slot(["a"], "ann", 2)], {"ann": Share(used_s=0, devices=1)})
    assert [start.wait_s for start in starts] == [2, 7, None]


@pytest.mark.parametrize("lengths", [(1, 50), (50, 1), (7, 7)])
def test_weights_of_two_and_one_share_time_so_whatever_the_job_lengths(lengths):
    shares = {"ann": Share(used_s=0, weight=2), "bob": Share(used_s=0)}
    length = dict(zip(shares, lengths, strict=True))
    arrivals = [(0, user, length[user]) for user in shares for _ in range(6000 // length[user])]
    runs = [run for run in simulate(arrivals, shares, chips=3) if run.start < 2000]
    used = {user: sum(run.length for run in runs if run.user == user) for user in shares}
    assert used["ann"] / used["bob"] == pytest.approx(2, rel=0.1)


@given(HEADS, SHARES, st.data())
def test_a_forecast_starts_what_the_policy_would_choose(candidates, shares, data):
    served = [["class", "a"], ["class", "b"], ["class", "c"]]
    lanes, lengths = st.sampled_from(["class", "a", "b"]), st.floats(0, 100)
    jobs = {
        candidate: Waiting(candidate, data.draw(lanes), data.draw(lengths))
        for candidate in candidates
    }
    starts = list(forecast(jobs.values(), [Slot(each) for each in served], shares))

    expected, idle = [], []
    endings = [(0, number, None) for number in range(len(served))]
    while endings:
        endings.sort()
        time, freed, holder = endings.pop(0)
        if holder:
            shares[holder].devices -= 1
        for number in [freed, *idle]:
            if candidate := choose([h for h in jobs if jobs[h].lane in served[number]], shares):
                job = jobs.pop(candidate)
                shares[candidate.user].devices += 1
                shares[candidate.user].used_s += job.run_s
                expected.append((job, time))
                endings.append((time + job.run_s, number, candidate.user))
                idle = [each for each in idle if each != number]
            elif number == freed:
                idle.append(number)
    assert [(start.job, start.wait_s) for start in starts] == expected
