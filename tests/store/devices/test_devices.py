from itertools import product

import pytest
from sqlalchemy import select

from ttbench.errors import Conflict, Forbidden, InvalidInput, LimitReached
from ttbench_store import workers
from ttbench_store.database import now
from ttbench_store.devices import reservations
from ttbench_store.devices import service as devices
from ttbench_store.tables.devices import DeviceRow, takes_work
from ttbench_store.upkeep import recover
from ttbench_store.users import audit
from ttbench_store.users import service as users


def test_a_reservation_withholds_the_device_is_charged_and_expires(queue):
    registration, job_id = queue.add_device(), queue.submit("bob")
    assert queue.write(reservations.reserve, "cpu", queue.ann, 600).reservation.since is None
    assert queue.claim(registration) is None
    assert queue.job(job_id).waiting == "host/cpu is reserved"
    with pytest.raises(Conflict, match="reserved by ann"):
        queue.write(reservations.reserve, "cpu", queue.bob, 60)
    with pytest.raises(Forbidden):
        queue.write(reservations.release, "cpu", queue.bob)

    queue.write(reservations.hand_over, registration.device)
    queue.age_device(registration, reserved_from=601, reserved_until=1)
    queue.write(recover)
    assert (queue.device(registration).state, queue.device(registration).reservation) == (
        "probing",
        None,
    )
    used = {user.name: user.used_s for user in queue.read(users.everyone)}
    assert used == pytest.approx({"ann": 600, "bob": 0}, abs=5)


def test_a_reservation_counts_toward_the_limit_of_devices(queue):
    cat = queue.add_user("cat", max_devices=1)
    queue.add_device("a/cpu")
    other = queue.add_device("b/cpu")
    queue.write(reservations.reserve, "a/cpu", cat, 60)
    with pytest.raises(LimitReached):
        queue.write(reservations.reserve, "b/cpu", cat, 60)
    queue.submit("cat")
    assert queue.claim(other) is None


def test_a_quarantine_outlasts_a_restart_and_resume_only_asks_for_a_probe(queue):
    queue.write(workers.set_condition, queue.add_device(), "quarantined", "it hung")
    registration = queue.add_device()
    assert queue.job(queue.submit()).waiting == "host/cpu is quarantined: it hung"
    assert queue.write(devices.resume, "cpu", "root").state == "probing"
    assert queue.claim(registration) is None
    assert queue.read(audit.page, 1).items[0].action == "device.resume"


def test_removing_a_device_fails_only_the_jobs_tied_to_it(queue):
    registration, _ = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    tied, free = queue.submit(target={"device": "a/cpu"}), queue.submit()
    with pytest.raises(InvalidInput, match="give the full name"):
        queue.write(devices.remove, "cpu", "root")
    with pytest.raises(Conflict, match="stop it first"):
        queue.write(devices.remove, "a/cpu", "root")
    queue.write(workers.leave, registration)
    queue.write(devices.remove, "a/cpu", "root")
    assert (queue.job(tied).error, queue.job(free).state) == ("a/cpu was removed", "queued")
    assert [device.name for device in queue.read(devices.all_devices)] == ["b/cpu"]


def test_two_data_folders_on_a_host_keep_names_of_their_own(queue):
    names = [queue.add_device(identity=folder).device for folder in ("one", "two", "one", "two")]
    assert names == ["host/cpu", "host/cpu~2"] * 2


def test_sql_and_the_model_agree_on_which_devices_take_work(queue):
    conditions, either = ("ready", "suspect", "busy", "quarantined"), (False, True)
    for at, (condition, drained, reserved, offline) in enumerate(
        product(conditions, *[either] * 3)
    ):
        registration = queue.add_device(f"host{at}/cpu")
        queue.age_device(registration, alive_until=60 if offline else -60)
        with queue.database.write() as session:
            row = session.get(DeviceRow, registration.device)
            row.condition, row.drained, row.reserved_by = (
                condition,
                drained,
                "ann" * reserved or None,
            )
    with queue.database.read() as session:
        by_sql = set(session.scalars(select(DeviceRow.name).where(takes_work(now(session)))))
        assert by_sql == {each.name for each in devices.all_devices(session) if each.takes_work}
    assert len(by_sql) == 2
