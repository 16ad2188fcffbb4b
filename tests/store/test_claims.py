from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.queue import CARD, CASE
from ttbench.errors import LimitReached
from ttbench.models.jobs import JobFilter
from ttbench_store import attempts, workers
from ttbench_store.devices import service as devices
from ttbench_store.jobs import queue as waiting
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs.queue import idle_devices_for
from ttbench_store.upkeep import recover
from ttbench_store.users import service as users


def run_next(queue, registration, seconds=0):
    claim = queue.claim(registration)
    queue.finish(registration, claim, seconds)
    return claim.job_id


def test_a_second_users_job_starts_ahead_of_five_hundred(queue):
    registration, plan = queue.add_device(), queue.plan()
    with queue.database.write() as session:
        for _ in range(500):
            jobs.submit(session, "ann", plan, fleet=[])
    running = queue.claim(registration)
    theirs = queue.submit("bob")
    assert queue.read(waiting.page, 1).items[0].job_id == theirs
    queue.finish(registration, running)
    assert queue.claim(registration).job_id == theirs


def test_device_time_follows_the_weights(queue):
    queue.add_user("cat", weight=2)
    registration, used, length = queue.add_device(), {"ann": 0, "cat": 0}, {"ann": 3, "cat": 10}
    for user in used:
        queue.submit(user)
    for _ in range(40):
        claim = queue.claim(registration)
        queue.finish(registration, claim, length[claim.user])
        used[claim.user] += length[claim.user]
        queue.submit(claim.user)
    assert used["cat"] / used["ann"] == pytest.approx(2, rel=0.1)


def test_running_time_counts_before_the_job_ends(queue):
    one, two = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    queue.submit("bob")
    run_next(queue, one, seconds=50)
    queue.submit("ann")
    queue.age(queue.claim(one).job_id, claimed_at=100)
    queue.submit("ann")
    assert queue.submit("bob") == queue.claim(two).job_id


def test_priority_orders_a_users_own_jobs(queue):
    registration = queue.add_device()
    low, plain, high = (queue.submit(priority=p) for p in (-1, 0, 5))
    assert [run_next(queue, registration) for _ in range(3)] == [high, plain, low]


def test_a_job_goes_only_to_its_class_device_and_runtime(queue):
    plain = queue.add_device("a/cpu")
    nightly = queue.add_device("b/cpu", runtimes=("default", "nightly"))
    card = queue.add_device("a/card", CARD)
    for target in ({"runtime": "nightly"}, {"device": "b/cpu"}):
        job_id = queue.submit(target=target)
        assert queue.claim(plain) is queue.claim(card) is None
        assert run_next(queue, nightly) == job_id


def test_racing_workers_take_each_job_once(queue):
    registrations = [queue.add_device(f"h{n}/cpu") for n in range(4)]
    submitted = [queue.submit(user) for user in ["ann", "bob"] * 12]

    def work(registration):
        taken = []
        while claim := queue.claim(registration):
            queue.finish(registration, claim)
            taken.append(claim.job_id)
        return taken

    with ThreadPoolExecutor(4) as pool:
        assert sorted(job for taken in pool.map(work, registrations) for job in taken) == submitted


def test_limits_on_queued_jobs_and_devices_hold(queue):
    queue.add_user("cat", max_queued=2, max_devices=1)
    one, two = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    queue.submit("cat"), queue.submit("cat")
    with pytest.raises(LimitReached, match="limit of 2"):
        queue.submit("cat")
    held = queue.claim(one)
    assert queue.claim(two) is None
    assert "limit of 1 devices" in queue.read(waiting.page, 5).items[0].reason
    queue.finish(one, held)
    assert queue.claim(two)


def test_a_suite_yields_to_a_better_claim_that_has_waited_and_resumes_on_its_chip(queue):
    registration, other = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    suite = queue.submit("ann", cases=3)
    held = queue.claim(registration)
    queue.record(registration, held)
    queue.age(queue.submit("ann"), queued_at=100)
    rival = queue.submit("bob")
    assert queue.read(attempts.reason_to_yield, registration, held, 60) is None
    queue.age(rival, queued_at=61)
    assert (
        queue.read(attempts.reason_to_yield, registration, held, 60)
        == f"job {rival} has a better claim"
    )

    queue.write(attempts.hand_back, held, "yielding")
    assert run_next(queue, registration) == rival
    assert run_next(queue, other) != suite
    assert queue.claim(other) is None
    resumed = queue.claim(registration)
    assert (resumed.job_id, resumed.next_case, queue.job(suite).attempts) == (suite, 1, 1)


def test_a_suite_moves_within_its_class_once_its_chip_is_gone(queue):
    registration, other = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    queue.submit(cases=2)
    held = queue.claim(registration)
    queue.record(registration, held)
    queue.write(devices.drain, registration.device, "admin")
    assert "drained" in queue.read(attempts.reason_to_yield, registration, held, 60)
    queue.write(attempts.hand_back, held, "drained")
    queue.write(recover)
    assert queue.claim(registration) is None
    assert queue.claim(other).next_case == 1


def test_the_warm_device_is_woken_first_and_a_busy_one_never(queue):
    registrations = [queue.add_device(f"{host}/cpu") for host in "abc"]
    queue.submit(cases=[{**CASE, "kernel": "scatter"}])
    queue.claim(registrations[0])
    job_id = queue.submit(cases=[{**CASE, "count": 99}])
    warm = queue.plan().placements[0].programs
    for registration in registrations[1:]:
        queue.write(workers.heartbeat, registration, is_open=True, warm=warm)
        (woken,) = queue.read(idle_devices_for, [job_id])
        assert (woken[0], len(woken)) == (registration.device, 2)
        queue.write(workers.heartbeat, registration, is_open=False, warm=[])


def test_the_queue_estimates_from_history(queue):
    registration = queue.add_device()
    queue.submit()
    assert queue.read(waiting.page, 9).items[0].estimated_run_s is None
    run_next(queue, registration, seconds=100)
    queue.submit(), queue.submit(), queue.submit(cases=2)
    running = queue.claim(registration).job_id
    queue.age(running, claimed_at=40)
    first = queue.read(waiting.page, 1)
    (same,), (longer,) = first.items, queue.read(waiting.page, 1, first.next).items
    assert (same.position, longer.position) == (1, 2)
    assert same.reason == f"host/cpu is running job {running}"
    assert [same.estimated_wait_s, longer.estimated_wait_s] == pytest.approx([60, 160], abs=15)
    assert longer.estimated_run_s == pytest.approx(200, abs=15)
    assert {user.name: user.used_s > 99 for user in queue.read(users.everyone)} == {
        "ann": True,
        "bob": False,
    }


def test_an_estimate_is_rough_if_it_or_one_ahead_rests_on_other_work(queue):
    registration, card = queue.add_device(), queue.add_device("a/card", CARD)
    on_cpu, on_card = {"backend": "cpu"}, {"backend": "tenstorrent"}
    queue.submit(target=on_cpu), queue.submit(target=on_card)
    run_next(queue, registration, seconds=10), run_next(queue, card, seconds=10)
    for cases, target in [(1, on_cpu), (2, on_cpu), (1, on_cpu), (1, on_card), (1, on_card)]:
        queue.submit(cases=cases, target=target)

    def rough():
        listed = queue.read(jobs.page, JobFilter(state="queued", places=True)).items
        entries = {entry.job_id: entry for entry in queue.read(waiting.page, 9).items}
        assert {job.id: job.queue.position for job in listed} == {
            job_id: entry.position for job_id, entry in entries.items()
        }
        return [job.estimate_is_rough for job in reversed(listed)]

    assert rough() == [False, True, True, False, False]
    run_next(queue, registration)
    running = queue.claim(registration)
    assert rough() == [True, False, False]
    queue.record(registration, running)  # its own first case now tells how long it takes
    assert rough() == [False, False, False]
