"""Jobs that take several devices: which meshes there are, and who gets them when."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select

from tests.support import clusters
from tests.support.ops import case, tensor
from tests.support.queue import CARD, CASE
from tests.support.webhooks import store_webhook
from ttbench.errors import InvalidInput
from ttbench.experiments import report
from ttbench.models.jobs import JobFilter
from ttbench.models.users import UserChange
from ttbench.submission.checking import check_job
from ttbench.submission.experiments import plan_experiment
from ttbench.topology.meshes import find_meshes
from ttbench_store import activity, attempts, experiments, upkeep, workers
from ttbench_store.attempts import ClaimLost
from ttbench_store.devices import service as devices
from ttbench_store.jobs import gangs
from ttbench_store.jobs import queue as queues
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.notifications import DeliveryRow
from ttbench_store.users import service as users
from ttbench_store.users import shares

WORMHOLE = replace(CARD, arch="wormhole")


@pytest.fixture
def pair(queue, tmp_path):
    return queue.add_machine(clusters.p150(tmp_path, 2))


def gang(queue, user="ann", chips=2, cases=1, **job):
    return queue.submit(user, cases, target={"chips": chips, **job.pop("target", {})}, **job)


def probe(queue, registrations):
    for each in registrations:
        queue.write(workers.set_condition, each, "ready", None)


def shapes(queue):
    return Counter(mesh.shape for mesh in find_meshes(queue.read(devices.all_devices)))


def test_four_cards_make_linked_pairs_lines_of_three_and_a_square(queue, tmp_path):
    queue.add_machine(clusters.p150(tmp_path, 4))
    assert shapes(queue) == {(1, 2): 4, (1, 3): 4, (2, 2): 1}
    pairs = {m.devices for m in find_meshes(queue.read(devices.all_devices)) if m.chips == 2}
    assert ("lab/0", "lab/3") not in pairs and ("lab/0", "lab/2") in pairs


def test_the_chips_of_a_p300_or_an_n300_are_never_parted(queue, tmp_path):
    queue.add_machine(clusters.p300(tmp_path), description=replace(CARD, card="p300c"))
    found = {mesh.devices for mesh in find_meshes(queue.read(devices.all_devices))}
    assert found == {("lab/0", "lab/1"), ("lab/2", "lab/3"), tuple(f"lab/{n}" for n in range(4))}

    queue.add_machine(clusters.t3k(tmp_path), "loud", replace(WORMHOLE, card="n300"))
    n300 = {"card": "n300"}
    (two,), (four,) = (queue.plan(target=n300 | {"chips": n}).placements for n in (2, 4))
    assert (two.device_class, two.width) == ("wormhole/n300/1x2", None)
    assert (four.device_class, four.width) == ("wormhole/n300/2x2", 2)
    with pytest.raises(InvalidInput, match="with 3 chips, and linked devices make meshes of only"):
        queue.plan(target=n300 | {"chips": 3})


def test_a_galaxy_has_no_odd_mesh_and_its_whole_is_a_torus(queue, tmp_path):
    queue.add_machine(clusters.galaxy(tmp_path, torus=True), description=WORMHOLE)
    found = find_meshes(queue.read(devices.all_devices))
    assert {mesh.chips % 2 for mesh in found} == {0}
    assert [mesh.shape for mesh in found if "RING" in mesh.graph] == [(4, 8)]
    assert queue.plan(target={"chips": 8}).placements[0].device_class == "wormhole/p150a/2x4"


def test_chips_whose_workers_cannot_open_each_others_make_no_mesh(queue, tmp_path):
    for chip, (text, _) in clusters.pinned(clusters.p150(tmp_path, 2)).items():
        queue.add_device(f"lab/{chip}", replace(CARD, cluster=text), pool=f"pod {chip}")
    with pytest.raises(InvalidInput, match="no devices are linked"):
        gang(queue)


def test_a_mesh_in_the_cases_asks_for_its_chips(queue, pair):
    cases = [case("clone", tensor(32, 64, shard_dim=1), mesh=[1, 2])]
    (where,) = queue.plan(cases, kind="op").placements
    assert (where.device_class, where.width) == ("blackhole/p150a/1x2", 2)
    for target, fault in [({"chips": 1}, "need a mesh"), ({"chips": 2, "each": True}, "each")]:
        with pytest.raises(InvalidInput, match=fault):
            queue.plan(cases, kind="op", target=target)


def test_an_experiment_takes_the_chips_that_its_cases_need_and_as_many_for_each_side(queue, pair):
    one = {"kind": "op", "cases": [case("clone", tensor(32, 64))]}
    two = {"kind": "op", "cases": [case("clone", tensor(32, 64, shard_dim=1), mesh=[1, 2])]}
    fleet = queue.read(devices.all_devices)
    for base, head in [(two, two), (one, two), (two, one), (two, two | {"target": {"chips": 2}})]:
        (where,) = plan_experiment({"base": base, "head": head}, fleet).placements
        assert (where.device_class, where.width) == ("blackhole/p150a/1x2", 2)
    for base, head in [
        (one | {"target": {"chips": 1}}, two),
        (one | {"target": {"chips": 2}}, one),
    ]:
        with pytest.raises(InvalidInput, match="both sides must take as many chips"):
            plan_experiment({"base": base, "head": head}, fleet)


def test_a_gang_holds_all_its_devices_pays_for_each_and_has_each_probed(queue, pair):
    job_id = gang(queue)
    assert queue.claim(pair[1]) is None  # it only keeps them, for the first leads
    assert [queue.device(each).kept_for for each in pair] == [job_id] * 2
    assert queue.job(job_id).waiting == "it is next on lab/0, lab/1"
    claim = queue.claim(pair[0])
    assert (claim.mesh.name, claim.mesh.shape) == ("lab/0,1", (1, 2))
    assert [(d.state, d.job_id) for d in map(queue.device, pair)] == [("running", job_id)] * 2
    assert [queue.read(workers.status, each).held_by for each in pair] == [None, job_id]
    queue.submit("bob")
    assert not queue.read(attempts.has_work, pair[1]) and queue.claim(pair[1]) is None

    queue.finish(pair[0], claim, seconds=100)
    assert queue.job(job_id).members == ["lab/0", "lab/1"]
    assert [job.id for job in queue.read(jobs.page, JobFilter(device="lab/1")).items] == [job_id]
    assert queue.used_s("ann") == pytest.approx(200, abs=10)
    assert [queue.device(each).state for each in pair] == ["probing"] * 2
    probe(queue, pair)
    assert queue.claim(pair[1]).user == "bob"


def test_only_a_job_that_is_sure_to_end_in_time_fills_the_gap(queue, pair):
    running = queue.submit("bob", timeout_s=100)
    claim = queue.claim(pair[0])
    job_id = gang(queue)
    assert queue.claim(pair[1]) is None
    assert queue.job(job_id).waiting == f"it is next on lab/0, lab/1, after job {running}"

    queue.add_user("cy")  # whose claim is as good as any
    too_long = queue.submit("cy", cases=2, timeout_s=60)
    assert not queue.read(attempts.has_work, pair[1]) and queue.claim(pair[1]) is None
    assert "1 kept for a job of several chips" in queue.job(too_long).waiting
    short = queue.submit("bob", cases=2, timeout_s=40)
    assert queue.read(attempts.has_work, pair[1])
    filler = queue.claim(pair[1])
    assert filler.job_id == short
    queue.finish(pair[1], filler)
    queue.finish(pair[0], claim)
    assert queue.claim(pair[1]) is None and queue.claim(pair[0]).job_id == job_id


def test_a_gang_waits_for_its_turn_and_for_a_better_claim_on_any_member(queue, pair):
    queue.write(shares.charge, "ann", "lab/0", 1000)
    job_id = gang(queue)
    tied = queue.submit("bob", target={"device": "lab/1"})
    assert queue.claim(pair[0]) is None and queue.job(job_id).members == []
    entries = queue.read(queues.page, 10).items
    assert [(e.job_id, e.reason) for e in entries][1] == (
        job_id,
        "it waits its turn for 2 linked devices",
    )
    assert queue.claim(pair[1]).job_id == tied


def test_suites_give_way_to_a_gang_and_a_gang_to_a_job_for_any_member(queue, pair):
    queue.write(shares.charge, "bob", "lab/0", 1000)
    suites = [queue.submit("bob", cases=cases) for cases in (5, 9)]
    short, long = (queue.claim(each) for each in pair)
    job_id = gang(queue, cases=3)
    assert queue.read(attempts.reason_to_yield, pair[1], long, 60) is None
    better = f"job {job_id} has a better claim"
    assert queue.read(attempts.reason_to_yield, pair[0], short, 0) is None  # it fits the gap
    assert queue.read(attempts.reason_to_yield, pair[1], long, 0) == better
    queue.write(attempts.hand_back, long, better)
    assert queue.claim(pair[1]) is None
    assert queue.read(attempts.reason_to_yield, pair[0], short, 0) == better
    queue.write(attempts.hand_back, short, better)

    claim = queue.claim(pair[0])
    assert claim.job_id == job_id and {queue.job(each).state for each in suites} == {"queued"}
    assert queue.read(attempts.reason_to_yield, pair[0], claim, 0) is None
    queue.add_user("cy")
    tied = queue.submit("cy", target={"device": "lab/1"})
    assert f"job {tied}" in queue.read(attempts.reason_to_yield, pair[0], claim, 0)
    queue.write(devices.drain, "lab/1", "ann")
    assert queue.read(attempts.reason_to_yield, pair[0], claim, 60) == "lab/1 was drained"


def test_a_gang_does_not_starve_behind_its_users_later_jobs(queue, pair):
    queue.write(users.change, "ann", UserChange(max_devices=2), "a test")
    queue.submit()
    claim = queue.claim(pair[0])
    job_id, _later = gang(queue), queue.submit(timeout_s=1)
    assert queue.claim(pair[1]) is None
    assert "at the limit of 2" in queue.read(queues.page, 1).items[0].reason
    queue.finish(pair[0], claim)
    assert queue.claim(pair[0]).job_id == job_id
    queue.write(users.change, "bob", UserChange(max_devices=1), "a test")
    with pytest.raises(InvalidInput, match="bob may have only 1 at once"):
        gang(queue, "bob")


def test_kept_devices_are_freed_when_a_member_or_the_job_is_gone(queue, pair):
    job_id = gang(queue)
    queue.claim(pair[1])
    queue.write(devices.drain, "lab/0", "ann")
    single = queue.submit("bob")
    claim = queue.claim(pair[1])
    assert claim.job_id == single and queue.device(pair[1]).kept_for is None
    assert queue.job(job_id).waiting == "it needs 2 linked devices, and too few are in service"

    queue.write(devices.resume, "lab/0", "ann")
    assert queue.claim(pair[0]) is None and queue.device(pair[0]).kept_for == job_id
    queue.write(jobs.cancel, job_id, queue.ann)
    assert queue.device(pair[0]).kept_for is None and queue.job(job_id).members == []


def test_a_gang_moves_to_a_mesh_that_is_free_sooner_and_keeps_to_a_named_device(queue, tmp_path):
    near, far = (queue.add_machine(clusters.p150(tmp_path, 2), host) for host in ("a", "b"))
    for timeout_s in (100, 200):
        queue.submit("bob", timeout_s=timeout_s)
    queue.claim(near[1])
    claim = queue.claim(far[1])
    tied, free = gang(queue, target={"device": "a/1"}), gang(queue, "bob")
    assert queue.claim(near[0]) is None
    assert [queue.job(each).members for each in (tied, free)] == [["a/0", "a/1"], ["b/0", "b/1"]]
    queue.write(jobs.cancel, tied, queue.ann)
    assert queue.claim(near[0]) is None and queue.job(free).members == ["a/0", "a/1"]
    queue.finish(far[1], claim)
    assert queue.claim(far[0]).job_id == free


def test_a_gang_resumes_on_its_own_mesh_while_that_is_in_service(queue, tmp_path):
    square = queue.add_machine(clusters.p150(tmp_path, 4))
    job_id = gang(queue, cases=3)
    queue.record(square[0], claim := queue.claim(square[0]))
    assert claim.mesh.name == "lab/0,1"
    queue.submit("bob", target={"device": "lab/1"})
    queue.write(attempts.hand_back, claim, "bob has a better claim")
    probe(queue, square)
    assert queue.claim(square[1]).user == "bob"
    queue.write(upkeep.recover)
    assert queue.claim(square[0]) is None and queue.job(job_id).members == ["lab/0", "lab/1"]
    queue.write(devices.drain, "lab/1", "ann")
    assert queue.claim(square[0]).mesh.name == "lab/0,2"


def test_a_gang_runs_on_the_mesh_that_is_named_and_fails_when_that_is_removed(queue, tmp_path):
    square = queue.add_machine(clusters.p150(tmp_path, 4))
    _, second = (gang(queue, target={"device": "lab/0,2"}) for _ in range(2))
    anywhere = gang(queue, "bob", chips=4)
    assert len(queue.read(jobs.page, JobFilter(device="lab/2")).items) == 2
    queue.write(devices.drain, "lab/3", "ann")
    claim = queue.claim(square[0])
    assert claim.mesh.name == "lab/0,2"
    queue.finish(square[0], claim)
    queue.write(workers.leave, square[2])
    queue.write(devices.remove, "lab/2", "ann")
    assert (queue.job(second).state, queue.job(second).error) == ("failed", "lab/2 was removed")
    assert queue.job(anywhere).state == "queued"  # as for any class, another card may come
    assert all(
        "lab/2" not in mesh.devices for mesh in queue.read(activity.read, timedelta()).meshes
    )


def test_linked_cards_stand_in_for_one_device_of_them_all_that_is_offline(queue, pair):
    whole = queue.add_device("old/0,1", replace(CARD, mesh=(1, 2)))
    cases = [case("clone", tensor(32, 64, shard_dim=1), mesh=[1, 2])]
    widths = [queue.plan(cases, kind="op").placements[0].width]
    for gone in (whole, pair[0]):
        queue.write(workers.leave, gone)
        widths.append(queue.plan(cases, kind="op").placements[0].width)
    assert widths == [None, 2, None]


def test_removing_the_device_that_a_mesh_replaced_spares_the_meshs_jobs(queue, pair):
    old = queue.add_device("lab/0,1", replace(CARD, mesh=(1, 2)))
    for_the_device = queue.submit(target={"device": "lab/0,1"})
    queue.write(workers.leave, old)
    for_the_mesh = gang(queue, target={"device": "lab/0,1"})
    queue.write(devices.remove, "lab/0,1", "ann")
    assert queue.job(for_the_device).state == "failed"
    assert queue.claim(pair[0]).job_id == for_the_mesh


def test_an_experiment_is_placed_where_both_targets_hold(queue, tmp_path):
    def place(*targets):
        base, head = ({"cases": [CASE], "target": {"chips": 2} | each} for each in targets)
        plan = plan_experiment({"base": base, "head": head}, queue.read(devices.all_devices))
        return plan.placements[0].device, plan.placements[0].width

    runtimes = {"runtimes": ("default", "a", "b")}
    queue.add_machine(clusters.p150(tmp_path, 4), **runtimes)
    whole = queue.add_device("old/0,1", replace(CARD, mesh=(1, 2)), **runtimes)
    queue.submit(target={"device": whole.device})
    queue.claim(whole)
    assert place({}, {"device": "lab/0"}) == ("lab/0", 2)
    assert place({"device": "lab/0"}, {"device": "lab/2"}) == ("lab/0,2", 2)
    assert place({"device": "lab/0"}, {"device": "lab/0,2"}) == ("lab/0,2", 2)
    assert place({"runtime": "a"}, {"runtime": "b"}) == ("old/0,1", None)


def test_a_check_warns_of_chips_that_no_mesh_has(queue, pair):
    fleet = queue.read(devices.all_devices)
    two, four = (check_job({"cases": [CASE], "target": {"chips": n}}, fleet) for n in (2, 4))
    assert not two.warnings and "meshes of only 2" in four.warnings[0]


def test_an_experiments_report_and_notification_name_all_its_devices(queue, pair):
    store_webhook(queue.database, "ann", "http://127.0.0.1/")
    side = {"cases": [CASE], "target": {"chips": 2}}
    plan = plan_experiment({"base": side, "head": side}, queue.read(devices.all_devices))
    job_id = queue.write(jobs.submit, "ann", plan).id
    queue.write(experiments.fail, queue.claim(pair[0]), "it broke")
    assert " on lab/0, lab/1." in report.method(queue.read(experiments.get, job_id))
    data = queue.read(lambda session: session.scalar(select(DeliveryRow.data)))
    assert data["members"] == ["lab/0", "lab/1"]


@pytest.mark.parametrize("seed", range(2))
def test_whatever_is_lost_no_device_is_held_twice_or_left_held(queue, tmp_path, seed):
    rng, machine, held = random.Random(seed), queue.add_machine(clusters.p150(tmp_path, 4)), {}
    ids = [
        gang(queue, rng.choice(["ann", "bob"]), rng.choice([1, 1, 2, 3, 4]), timeout_s=timeout_s)
        for timeout_s in rng.choices([10, 100, 1000], k=14)
    ]
    while not all(job.ended for job in queue.read(jobs.get_many, ids)):
        worker = rng.choice(machine)
        if (claim := held.pop(worker, None)) is None:
            probe(queue, [worker])
            held |= {worker: claim} if (claim := queue.claim(worker)) else {}
        elif rng.random() < 0.25:
            queue.age(claim.job_id, held_until=1)
            queue.write(upkeep.recover)
            with pytest.raises(ClaimLost):
                queue.finish(worker, claim)
        else:
            queue.finish(worker, claim)
        holds = Counter(
            n for w, c in held.items() for n in (c.mesh.devices if c.mesh else [w.device])
        )
        assert set(holds.values()) <= {1}
        assert holds.keys() == {d.name for d in queue.read(devices.all_devices) if d.job_id}
    assert {job.state for job in queue.read(jobs.get_many, ids)} == {"succeeded"}
    assert not any(each.kept_for for each in queue.read(devices.all_devices))


def test_a_job_in_a_gap_does_not_give_way_to_one_that_could_not_take_its_place(queue, pair):
    for user, used_s in [("ann", 9000), ("bob", 3000)]:
        queue.write(shares.charge, user, "lab/0", used_s)
    queue.add_user("cy")
    queue.submit("cy", timeout_s=1800)
    queue.claim(pair[1])
    gang(queue)
    assert queue.claim(pair[0]) is None
    filler, too_long = queue.submit("bob", 20, timeout_s=30), queue.submit("cy", 10)
    claim = queue.claim(pair[0])
    assert claim.job_id == filler
    assert queue.read(attempts.reason_to_yield, pair[0], claim, 0) is None
    queue.finish(pair[0], claim)
    entries = {entry.job_id: entry for entry in queue.read(queues.page, 10).items}
    assert entries[too_long].estimated_wait_s is None


def test_the_gap_beside_an_experiment_is_as_long_as_its_budget_allows(queue, pair):
    side = {"cases": [CASE], "timeout_s": 10}
    body = {"base": side, "head": side, "max_time_s": 100}
    queue.write(jobs.submit, "bob", plan_experiment(body, queue.read(devices.all_devices)))
    queue.claim(pair[0])
    gang(queue)
    too_long, fitting = queue.submit("bob", timeout_s=170), queue.submit("ann", timeout_s=130)
    assert queue.claim(pair[1]).job_id == fitting and queue.job(too_long).state == "queued"


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_member_is_not_claimed_unprobed_if_its_gang_ends_during_the_claim(
    queue, pair, monkeypatch
):
    gang(queue)
    claim, board = queue.claim(pair[0]), gangs.Survey.board
    queue.submit("bob")
    monkeypatch.setattr(
        gangs.Survey, "board", lambda *args: queue.finish(pair[0], claim) or board(*args)
    )
    assert queue.claim(pair[1]) is None and queue.device(pair[1]).state == "probing"
