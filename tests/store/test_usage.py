import random
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from statistics import mean, median

import pytest

from tests.support import clusters
from tests.support.queue import CPU
from tests.support.usage import ran
from ttbench.errors import InvalidInput
from ttbench.models.usage import UsageFilter
from ttbench_store import attempts, usage
from ttbench_store.devices import reservations
from ttbench_store.devices import service as devices
from ttbench_store.users import shares

MONDAY = datetime(2026, 3, 2, tzinfo=timezone.utc)
HOUR = timedelta(hours=1)


def report(queue, **wanted):
    return queue.read(usage.report, UsageFilter(**wanted))


def use(queue, **wanted):
    return {row.key: row.chip_seconds for row in report(queue, **wanted).items}


def test_holds_count_while_they_last_and_the_same_once_they_end(queue):
    mesh, lent = queue.add_device("a/all", replace(CPU, mesh=(2, 4))), queue.add_device("b/cpu")
    job_id = queue.submit(target={"device": "a/all"}, labels={"project": "llm"})
    claim = queue.claim(mesh)
    claim = replace(claim, began=claim.began - 1000)
    queue.age(job_id, claimed_at=1000)
    queue.lend(lent, queue.bob, 9000, held_s=5000)

    def check():
        assert use(queue) == pytest.approx({"ann": 8000, "bob": 5000}, rel=0.05)
        assert use(queue, by="device") == pytest.approx({"a/all": 8000, "b/cpu": 5000}, rel=0.05)
        assert use(queue, by="label:project") == pytest.approx({"llm": 8000, None: 5000}, rel=0.05)
        total = report(queue).total
        assert (total.jobs, total.reserved_chip_seconds) == (1, pytest.approx(5000, rel=0.05))

    check()
    queue.write(attempts.hand_back, claim, "it gave way")
    queue.finish(mesh, queue.claim(mesh))
    queue.write(reservations.release, "b/cpu", queue.bob)
    queue.age_device(mesh, alive_until=1)
    queue.write(devices.remove, "a/all", "a test")
    check()


def test_a_job_of_several_chips_is_one_job_that_uses_each(queue, tmp_path):
    pair = queue.add_machine(clusters.p150(tmp_path, 2))
    queue.add_device()
    job_id = queue.submit(target={"chips": 2})
    (claim,) = filter(None, map(queue.claim, pair))
    queue.age(job_id, claimed_at=1000)
    each = pytest.approx({"lab/0": 1000, "lab/1": 1000}, rel=0.05)
    assert use(queue, by="device") == each
    queue.finish(pair[0], claim, seconds=1000)
    assert use(queue, by="device") == each
    assert report(queue).total.jobs == 1


def test_a_hold_whose_worker_is_lost_stops_at_its_lease(queue):
    device = queue.add_device()
    job_id = queue.submit()
    queue.claim(device)
    queue.age(job_id, claimed_at=500, held_until=200)
    assert use(queue) == pytest.approx({"ann": 300}, abs=1)


def test_a_probe_is_use_but_no_job(queue):
    queue.write(shares.charge, "ann", queue.add_device().device, 7, purpose="probe")
    (row,) = report(queue).items
    assert (row.chip_seconds, row.jobs, row.median_wait_s) == (pytest.approx(7), 0, None)


@pytest.mark.parametrize(("step", "hours"), [("hour", 1), ("day", 24), ("week", 168)])
def test_every_figure_agrees_with_a_plain_count(queue, step, hours):
    queue.add_device()
    dice, odd, jobs = random.Random(1), 'a."b"[0]', []
    for _ in range(40):
        start = MONDAY + dice.uniform(-40, 40) * HOUR
        length, wait = dice.choice([0.02, 900, 100_000]) * dice.random(), dice.uniform(0, 600)
        jobs.append((dice.choice(["ann", "bob"]), dice.choice("xy"), start, length, wait))
    jobs.append(("ann", "x", MONDAY, 3600, 0))  # it lies exactly on the edges of steps
    for user, value, start, length, wait in jobs:
        ran(queue, user, "host/cpu", start, length, wait, labels={odd: value})
    since, until = MONDAY - 20.5 * HOUR, MONDAY + 30.25 * HOUR

    def expected(value, first, last):
        own = [job[2:] for job in jobs if job[0] == "ann" and value in (None, job[1])]
        parts = [min(s + timedelta(seconds=n), last) - max(s, first) for s, n, _ in own]
        waits = [wait for start, _, wait in own if first <= start < last]
        figures = [f(waits) if waits else None for f in (median, mean, max)]
        seconds = sum(max(part.total_seconds(), 0) for part in parts)
        return pytest.approx([seconds, len(waits), *figures], abs=1e-4)

    def figures(row):
        return [row.chip_seconds, row.jobs, row.median_wait_s, row.mean_wait_s, row.max_wait_s]

    found = report(queue, by=f"label:{odd}", user="ann", since=since, until=until, step=step)
    assert len(found.items) == 2 and len(found.steps) > 2
    for row in [found.total, *found.items]:
        assert figures(row) == expected(row.key, since, until)
    for row in found.steps:
        edge = row.since - (row.since - MONDAY) % (hours * HOUR)
        assert row.since in (edge, since)
        assert figures(row) == expected(row.key, row.since, min(edge + hours * HOUR, until))
    assert sum(row.chip_seconds for row in found.steps) == pytest.approx(found.total.chip_seconds)
    assert sum(row.jobs for row in found.steps) == found.total.jobs
    only_x = report(queue, label=[f"{odd}=x"], user="ann", since=since, until=until)
    assert figures(only_x.total) == expected("x", since, until)


def test_any_period_is_answered_or_refused_with_the_reason(queue, monkeypatch):
    queue.add_device()
    for user in ("ann", "bob"):
        ran(queue, user, "host/cpu", MONDAY, 60, 5)
    assert use(queue, since="0001-01-01", until="9999-12-31") == {"ann": 60, "bob": 60}
    assert use(queue, until="0001-01-02", step="week") == {}
    with pytest.raises(InvalidInput, match="since: the period is empty"):
        report(queue, since=MONDAY, until=MONDAY)
    with pytest.raises(InvalidInput, match="choose a longer step"):
        report(queue, since="2020-01-01", step="hour")
    monkeypatch.setattr(usage, "MAX_ROWS", 1)
    with pytest.raises(InvalidInput, match="too large"):
        report(queue, since=MONDAY)
