from datetime import timedelta

import pytest

from tests.support.queue import CASE
from ttbench.errors import Forbidden
from ttbench.models.filters import ResultFilter
from ttbench_store import attempts, results, workers
from ttbench_store.attempts import ClaimLost
from ttbench_store.devices import service as devices
from ttbench_store.jobs import lifecycle
from ttbench_store.jobs import service as jobs
from ttbench_store.upkeep import Janitor, recover


def results_of(queue, job_id):
    page = queue.read(results.page, ResultFilter(job_id=job_id), 100, None)
    return sorted(page.items, key=lambda result: result.case)


def lose(queue, registration, claim):
    """Let the lease run out, and pass the probe that follows."""
    queue.age(claim.job_id, claimed_at=2, held_until=1)
    queue.write(recover)
    assert queue.device(registration).state == "probing"
    queue.write(workers.set_condition, registration, "ready", None)


def test_a_failed_case_has_no_figure_and_does_not_stop_the_rest(queue):
    registration, job_id = queue.add_device(), queue.submit(cases=2)
    claim = queue.claim(registration)
    queue.record(registration, claim, 0, verified=False)
    assert queue.job(job_id).state == "running"
    queue.record(registration, claim, 1)
    job = queue.job(job_id)
    assert (job.state, job.error) == ("failed", "1 of 2 cases failed; case 0: wrong")
    wrong, right = results_of(queue, job_id)
    assert (wrong.time_s, wrong.bandwidth_mb_s, wrong.samples_s) == (None, None, [])
    assert right.bandwidth_mb_s == pytest.approx(8 * 8 * 4 / 1e-3 / 1e6)


def test_a_worker_that_lost_its_lease_can_write_nothing(queue):
    registration, job_id = queue.add_device(), queue.submit(cases=3)
    stale = queue.claim(registration)
    queue.record(registration, stale, 0)
    queue.record(registration, stale, 0)  # as after a commit whose reply was lost
    first_start = queue.job(job_id).started_at
    lose(queue, registration, stale)
    fresh = queue.claim(registration)
    for write in (
        lambda: queue.record(registration, stale, 1),
        lambda: queue.write(attempts.renew, registration, stale),
        lambda: queue.write(attempts.hand_back, stale, "stale"),
        lambda: queue.write(attempts.crash, stale, "stale"),
    ):
        with pytest.raises(ClaimLost):
            write()
    queue.finish(registration, fresh)
    job = queue.job(job_id)
    assert (job.state, job.attempts, job.started_at) == ("succeeded", 2, first_start)
    assert [result.case for result in results_of(queue, job_id)] == [0, 1, 2]


def test_expiry_alone_takes_nothing_from_a_worker(queue):
    registration, job_id = queue.add_device(), queue.submit()
    claim = queue.claim(registration)
    queue.age(job_id, claimed_at=2, held_until=1)
    queue.record(registration, claim)
    assert queue.job(job_id).state == "succeeded"


def test_a_restarted_worker_requeues_its_predecessors_job_and_replaces_it(queue):
    old, job_id = queue.add_device(), queue.submit()
    queue.claim(old)
    new = queue.add_device()
    assert (queue.job(job_id).state, queue.device(new).state) == ("queued", "probing")
    with pytest.raises(workers.Replaced):
        queue.claim(old)


def test_lost_leases_are_bounded_and_progress_resets_the_count(queue):
    registration, job_id = queue.add_device(), queue.submit(cases=2)
    for _ in range(9):
        lose(queue, registration, queue.claim(registration))
    claim = queue.claim(registration)
    queue.record(registration, claim)
    for _ in range(9):
        lose(queue, registration, claim)
        claim = queue.claim(registration)
    assert queue.job(job_id).state == "running"
    lose(queue, registration, claim)
    assert queue.job(job_id).error == "lost its worker 10 times in case 1"


def test_the_third_crash_fails_a_job_and_yields_count_for_nothing(queue):
    registration, job_id = queue.add_device(), queue.submit()
    for _ in range(12):
        queue.write(attempts.hand_back, queue.claim(registration), "yielding")
    for _ in range(3):
        assert queue.job(job_id).state == "queued"
        queue.write(attempts.crash, queue.claim(registration), "it died\nlast words\0")
    job = queue.job(job_id)
    assert (job.state, job.attempts) == ("failed", 3)
    assert job.error == "it died\nlast words\\x00 (3 executors died in a row)"


def test_a_requeue_honours_a_pending_cancel_and_the_first_end_wins(queue):
    registration, job_id = queue.add_device(), queue.submit()
    claim = queue.claim(registration)
    with pytest.raises(Forbidden):
        queue.write(jobs.cancel, job_id, queue.bob)
    assert queue.write(jobs.cancel, job_id, queue.ann).state == "running"
    assert queue.write(attempts.renew, registration, claim) is True
    lose(queue, registration, claim)
    assert queue.job(job_id).state == "cancelled"

    done = queue.submit()
    queue.finish(registration, queue.claim(registration))
    assert queue.write(jobs.cancel, done, queue.ann).state == "succeeded"


def test_a_parent_is_the_sum_of_a_child_for_each_chip(queue):
    registrations = [queue.add_device(f"h/cpu:{n}") for n in range(2)]
    parent = queue.submit(cases=2, target={"each": True})
    children = [queue.job(child) for child in queue.job(parent).children]
    assert sorted(child.device for child in children) == ["h/cpu:0", "h/cpu:1"]
    held = [queue.claim(registration) for registration in registrations]
    queue.finish(registrations[0], held[0])
    job = queue.job(parent)
    assert (job.state, job.progress.done, job.progress.total) == ("running", 2, 4)
    queue.finish(registrations[1], held[1])
    assert queue.job(parent).state == "succeeded"
    assert len(results_of(queue, parent)) == 4
    assert results_of(queue, held[0].job_id)[0].device.neighbours == 1

    parent = queue.submit(target={"each": True})
    assert queue.write(jobs.cancel, parent, queue.ann).state == "cancelled"
    assert queue.claim(registrations[0]) is None


def test_each_leaves_a_lost_chip_out_and_says_why_a_child_waits(queue):
    drained, lost = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    queue.write(devices.drain, drained.device, "root")
    queue.write(workers.leave, lost)
    parent = queue.job(queue.submit(target={"each": True}))
    assert (len(parent.children), parent.waiting) == (1, "a/cpu is drained")
    assert parent.warnings == ["b/cpu is left out: it is offline"]


def test_a_job_on_another_host_is_no_neighbour(queue):
    registrations = [queue.add_device(f"{host}/cpu") for host in "ab"]
    job_id, _ = queue.submit(), queue.submit()
    held = [queue.claim(registration) for registration in registrations]
    queue.finish(registrations[0], held[0])
    assert results_of(queue, job_id)[0].device.neighbours == 0


def test_a_log_is_bounded_and_expires_while_results_stay(queue):
    registration, job_id = queue.add_device(), queue.submit(cases=[CASE] * 3)
    claim = queue.claim(registration)
    for number in range(3):
        queue.record(registration, claim, number, output="x" * 700_000)
    Janitor(queue.database, keep_logs=timedelta(days=1)).sweep()
    log = queue.read(lifecycle.read_log, job_id)
    assert len(log) < lifecycle.MAX_OUTPUT_LENGTH + 1000
    assert "left out" in log and "case 2\n" in log and log.endswith("succeeded\n")
    Janitor(queue.database, keep_logs=timedelta(microseconds=1)).sweep()
    assert queue.read(lifecycle.read_log, job_id) == ""
    assert len(results_of(queue, job_id)) == 3
