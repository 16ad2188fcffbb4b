"""A step of the wall clock, in either direction, while a user holds a device."""

from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select

from ttbench_store import activity, attempts, upkeep, workers
from ttbench_store.database import now
from ttbench_store.devices import reservations
from ttbench_store.jobs import queue as waiting
from ttbench_store.schema import UtcTime
from ttbench_store.tables import metadata
from ttbench_store.tables.jobs import JobRow
from ttbench_store.upkeep import recover

pytestmark = pytest.mark.parametrize("step_s", [7200, -7200])


def step_the_clock(queue, seconds):
    """PostgreSQL's clock is not ours to set. Moving every stored time the other way is the same."""
    with queue.database.write() as session:
        for table in (metadata.tables[name] for name in ("users", "devices", "jobs", "turns")):
            times = [column.name for column in table.c if isinstance(column.type, UtcTime)]
            for row in session.execute(select(table)).mappings().all():
                moved = {key: row[key] - timedelta(seconds=seconds) for key in times if row[key]}
                this = (column == row[column.name] for column in table.primary_key)
                session.execute(table.update().where(*this).values(moved))


@pytest.mark.parametrize("renewed", [True, False])
def test_a_job_is_charged_for_the_time_that_passed(queue, step_s, renewed):
    registration, job_id = queue.add_device(), queue.submit()
    claim = queue.claim(registration)
    claim = replace(claim, began=claim.began - 100)
    queue.write(attempts.renew, registration, claim)
    step_the_clock(queue, step_s)
    if renewed:
        queue.write(attempts.renew, registration, claim)
        assert queue.used_s("ann") == pytest.approx(100, abs=15)
    queue.record(registration, claim)
    run_s = queue.read(lambda session: session.get(JobRow, job_id).run_s)
    queue.submit()
    estimate = queue.read(waiting.page, 1).items[0].estimated_run_s
    assert [run_s, estimate, queue.used_s("ann")] == pytest.approx([100] * 3, abs=15)


def test_a_job_whose_worker_is_lost_is_charged_no_more_than_its_lease(queue, step_s):
    registration, job_id = queue.add_device(), queue.submit()
    queue.claim(registration)
    step_the_clock(queue, step_s)
    assert 0 <= queue.used_s("ann") <= registration.lease.total_seconds()
    queue.add_device()
    run_s = queue.read(lambda session: session.get(JobRow, job_id).run_s)
    assert 0 <= run_s <= registration.lease.total_seconds()


def test_a_reservation_keeps_its_length_and_its_charge(queue, step_s):
    registration = queue.add_device()
    queue.lend(registration, queue.ann, 3600, held_s=100)
    step_the_clock(queue, step_s)
    queue.write(workers.heartbeat, registration, is_open=False, warm=[])
    queue.write(recover)
    left = queue.device(registration).reservation.until - queue.read(now)
    assert left.total_seconds() == pytest.approx(3500, abs=15)
    queue.write(reservations.release, registration.device, queue.ann)
    assert queue.used_s("ann") == pytest.approx(100, abs=15)


def test_no_wait_is_negative(queue, step_s):
    registration, _ = queue.add_device(), queue.submit()
    step_the_clock(queue, step_s)
    queue.claim(registration)
    (wait_s,) = queue.read(activity.read, timedelta(minutes=5)).mean_waits_s.values()
    assert wait_s >= 0


def test_a_janitor_that_sees_the_step_first_takes_nothing_away(queue, step_s, monkeypatch):
    registration, lent = queue.add_device(), queue.add_device("b/cpu")
    job_id, janitor = queue.submit(), upkeep.Janitor(queue.database)
    queue.claim(registration)
    queue.lend(lent, queue.bob, 3600, held_s=100)
    janitor.sweep()
    monkeypatch.setattr(upkeep, "now", lambda session: now(session) + timedelta(seconds=step_s))
    janitor.sweep()
    assert queue.job(job_id).state == "running" and queue.device(lent).reservation
