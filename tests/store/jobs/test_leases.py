from datetime import timedelta

import pytest

from tests.support import clusters
from ttbench.errors import Forbidden, InvalidInput, LimitReached, NotFound
from ttbench.models.leases import Grant, LeaseRequest
from ttbench.submission.leases import plan_lease
from ttbench_store import upkeep, workers
from ttbench_store.devices import reservations
from ttbench_store.devices import service as devices
from ttbench_store.jobs import leases, specs
from ttbench_store.jobs import queue as queues
from ttbench_store.tables.jobs import LeaseRow
from ttbench_store.users import shares

GRANT = Grant(environment={"TT_VISIBLE_DEVICES": "0000:01:00.0"})


@pytest.fixture
def pair(queue, tmp_path):
    queue.add_machine(clusters.p150(tmp_path, 2), "other")
    return queue.add_machine(clusters.p150(tmp_path, 2))


def ask(queue, user="ann", max_s=3600, **asked):
    fleet = queue.read(devices.all_devices)
    plan = plan_lease(LeaseRequest(**{"host": "LAB", **asked}), fleet, max_s)
    return queue.write(leases.create, user, plan, 60)


def lent(queue, worker):
    job_id = ask(queue)
    queue.write(leases.lend, claim := queue.claim(worker), GRANT)
    assert claim.job_id == job_id
    return job_id


def fall_silent(queue, job_id):
    with queue.database.write() as session:
        session.get(LeaseRow, job_id).heard_at -= timedelta(seconds=61)


def test_a_lease_waits_behind_a_lighter_user_and_says_where_it_stands(queue, pair):
    queue.write(shares.charge, "ann", "lab/0", 1000)
    job_id, lighter = ask(queue, device="lab/0"), queue.submit("bob", target={"device": "lab/0"})
    place = queue.read(leases.get, job_id, queue.ann).job.queue
    assert (place.position, place.reason) == (2, "it waits its turn for a device on lab")
    assert place.estimated_run_s == 1800
    assert queue.claim(pair[1]) is None
    claim = queue.claim(pair[0])
    assert claim.job_id == lighter
    queue.finish(pair[0], claim)
    assert queue.claim(pair[0]).job_id == job_id


def test_a_lease_is_only_for_its_own_host_and_within_the_limit(queue, pair):
    with pytest.raises(InvalidInput, match=r"no worker serves laptop.*lab, other"):
        ask(queue, host="laptop")
    job = queue.job(ask(queue, chips=2, seconds=9000))
    assert job.timeout_s == 3600 and "lowered to 3,600 s" in job.warnings[0]
    assert queue.claim(pair[0]).mesh.devices == ("lab/0", "lab/1")


def test_only_its_owner_sees_renews_or_ends_it(queue, pair):
    job_id = lent(queue, pair[0])
    for call, *more in [(leases.get,), (leases.renew,), (leases.end, 0)]:
        with pytest.raises(Forbidden):
            queue.write(call, job_id, queue.bob, *more)
    lease = queue.read(leases.get, job_id, queue.ann)
    assert lease.grant == GRANT and 1700 < lease.left_s <= 1800
    queue.write(leases.end, job_id, queue.ann, 3)
    lease = queue.read(leases.get, job_id, queue.ann)
    assert (lease.job.state, lease.job.exit_status, lease.grant) == ("succeeded", 3, None)
    assert queue.device(pair[0]).state == "probing"


def test_silence_ends_a_lease_that_runs_and_one_that_waits(queue, pair):
    running, waiting, answering = lent(queue, pair[0]), ask(queue), ask(queue)
    for job_id in (running, waiting, answering):
        fall_silent(queue, job_id)
    queue.write(leases.renew, answering, queue.ann)
    queue.write(upkeep.recover)
    errors = [queue.job(each).error for each in (running, waiting, answering)]
    assert errors == ["its client did not answer for 60 s"] * 2 + [None]


def test_a_lease_that_loses_its_worker_queues_again_only_if_it_had_not_begun(queue, pair):
    begun, not_begun = lent(queue, pair[0]), ask(queue)
    queue.claim(pair[1])
    for job_id in (begun, not_begun):
        queue.age(job_id, held_until=1)
    queue.write(upkeep.recover)
    assert [queue.job(each).state for each in (begun, not_begun)] == ["failed", "queued"]


def test_a_chip_that_is_still_held_stays_charged_until_a_probe_passes(queue, pair):
    def found_busy(is_held):
        queue.age_device(pair[0], borrower_paid_at=100)
        queue.write(workers.set_condition, pair[0], "busy", "it is held", is_held=is_held)
        return queue.used_s("ann")

    queue.write(leases.end, lent(queue, pair[0]), queue.ann, 0)
    assert found_busy(is_held=True) == pytest.approx(100, abs=10)
    assert "since the lease of ann" in queue.device(pair[0]).reason
    assert found_busy(is_held=False) == pytest.approx(100, abs=10)  # as by a frozen worker
    assert found_busy(is_held=True) == pytest.approx(200, abs=10)
    queue.write(workers.set_condition, pair[0], "ready", None)
    assert found_busy(is_held=True) == pytest.approx(200, abs=10)


def test_a_past_lease_says_nothing_of_how_long_a_job_takes_and_cannot_be_rerun(queue, pair):
    queue.write(leases.end, job_id := lent(queue, pair[0]), queue.ann, 0)
    queue.submit(cases=3)
    assert queue.read(queues.page, 1).items[0].estimated_run_s is None
    with pytest.raises(NotFound, match="ttbench shell"):
        queue.read(specs.spec_of, job_id)


def test_a_renewal_does_not_wait_for_news_while_the_chips_are_being_handed_over(queue, pair):
    job_id = ask(queue)
    assert queue.write(leases.renew, job_id, queue.ann).state == "queued"
    claim = queue.claim(pair[0])
    assert queue.write(leases.renew, job_id, queue.ann) is None
    queue.write(leases.lend, claim, GRANT)
    assert queue.write(leases.renew, job_id, queue.ann).state == "running"


@pytest.mark.parametrize("asked", [{"chips": 2}, {"device": "lab/0"}])
def test_a_waiting_lease_ends_anothers_run_of_reservations(queue, pair, asked):
    queue.lend(pair[0], queue.ann, 100, 100)
    queue.write(reservations.release, "lab/0", queue.ann)
    ask(queue, "bob", **asked)
    with pytest.raises(LimitReached, match="others wait for it"):
        queue.write(reservations.reserve, "lab/0", queue.ann, 100, 100)
