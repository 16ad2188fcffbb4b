from datetime import timedelta

import pytest
from sqlalchemy import update

from ttbench.errors import LimitReached
from ttbench_store import workers
from ttbench_store.database import now
from ttbench_store.devices import reservations
from ttbench_store.tables.devices import TurnRow
from ttbench_store.upkeep import recover

LIMIT_S = 1000


def reserve(queue, user, seconds):
    """The seconds that are granted, and the warnings."""
    device = queue.write(reservations.reserve, "cpu", user, seconds, LIMIT_S)
    return round((device.reservation.until - queue.read(now)).total_seconds(), -2), device.warnings


def test_a_reservation_and_its_extensions_are_lowered_to_the_limit(queue):
    registration = queue.add_device()
    granted_s, (warning,) = reserve(queue, queue.ann, 86_400)
    assert granted_s == LIMIT_S and "lowered" in warning
    queue.lend(registration, queue.ann, LIMIT_S, held_s=600)
    assert queue.used_s("ann") == pytest.approx(600, abs=15)
    assert reserve(queue, queue.ann, LIMIT_S)[0] == 400
    assert reserve(queue, queue.ann, 200) == (200, [])

    queue.write(reservations.release, "cpu", queue.ann)
    assert reserve(queue, queue.ann, LIMIT_S) == (LIMIT_S, []), "nobody else wants the device"
    queue.write(reservations.release, "cpu", queue.ann)
    assert reserve(queue, queue.add_user("root", admin=True), 5000) == (5000, [])


def test_reserving_again_continues_the_turn_while_others_wait(queue):
    registration, job_id = queue.add_device(), queue.submit("bob")
    queue.lend(registration, queue.ann, LIMIT_S, held_s=600)
    queue.write(reservations.release, "cpu", queue.ann)
    assert reserve(queue, queue.ann, LIMIT_S)[0] == 400
    queue.lend(registration, queue.ann, 400, held_s=401)
    queue.write(recover)
    with pytest.raises(LimitReached, match="others wait") as refusal:
        reserve(queue, queue.ann, 60)
    assert refusal.value.retry_after == pytest.approx(LIMIT_S, abs=15)
    assert queue.used_s("ann") == pytest.approx(LIMIT_S, abs=15)

    assert reserve(queue, queue.bob, LIMIT_S) == (LIMIT_S, []), "each user has their own turn"
    queue.write(reservations.release, "cpu", queue.bob)
    queue.write(workers.set_condition, registration, "ready", None)
    assert queue.claim(registration).job_id == job_id
    with pytest.raises(LimitReached):
        reserve(queue, queue.ann, 60)

    rested = queue.read(now) - timedelta(seconds=LIMIT_S + 1)
    queue.write(lambda session: session.execute(update(TurnRow).values(ended_at=rested)))
    assert reserve(queue, queue.ann, LIMIT_S) == (LIMIT_S, [])
