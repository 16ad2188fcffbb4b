"""Jobs that bring a user's code: who may run and read them, where they go, and running again."""

from dataclasses import replace

import pytest

from tests.support.own_code import command, serve, upload
from tests.support.queue import CARD, CASE, Queue
from ttbench import Client
from ttbench.errors import Conflict, Forbidden, InvalidInput, NotFound
from ttbench.models.results import Metric
from ttbench_store import attempts
from ttbench_store.jobs import storage

SECRET = "hf_0123456789"
OTHER_TTNN = {"cases": [CASE], "source": {"requirements": ["ttnn==0.80.0"]}}
LONG = [index * 7919 % 100_003 for index in range(1100)]


@pytest.fixture
def queue(service):
    return Queue(service.database)


@pytest.fixture
def post(queue):
    return queue.add_device(commands=True)


@pytest.fixture
def ann(service):
    with Client(service.url, service.add_user("ann", commands=True)) as client:
        yield client


@pytest.fixture
def bob(service):
    with Client(service.url, service.add_user("bob")) as client:
        yield client


def series(client, job):
    return [result.series for result in client.results(job_id=job.id, include_all=True)]


# Privacy


def test_only_the_owner_and_admins_read_or_rerun_it(service, queue, post, ann):
    parent = ann.submit(command(target={"each": True}))
    serve(queue, post, left={"out.txt": b"out"})
    spatter = ann.submit(OTHER_TTNN)
    parts = ["log", "output", "spec", "artifacts", "artifacts/0?path=out.txt"]
    with service.http_as(service.add_user("bob", commands=True)) as bob:
        for job_id in (parent.id, *parent.children, spatter.id):
            replies = [bob.get(f"/v1/jobs/{job_id}/{part}") for part in parts]
            for reply in [*replies, bob.post(f"/v1/jobs/{job_id}/rerun")]:
                assert reply.status_code == 403, reply.url
                assert "only ann or an admin" in reply.json()["detail"]
    for part in parts:
        assert service.http.get(f"/v1/jobs/{parent.children[0]}/{part}").status_code == 200
    assert [piece.text for piece in ann.output(parent.children[0]) if piece.stream] == ["hello\n"]


def test_a_job_without_own_code_stays_everyones(queue, post, ann, bob):
    job = ann.submit({"cases": [CASE], "source": {}})
    queue.finish(post, queue.claim(post))
    assert not job.own_code and "succeeded" in bob.log(job.id)
    assert bob.rerun(job.id).user == "bob"


def test_values_of_variables_are_in_nothing_that_others_read(service, queue, post, ann):
    body = command(env={"TOKEN": SECRET})
    ran, failed, waiting = (ann.submit(body) for _ in range(3))
    serve(queue, post, output=SECRET, metrics=[Metric(name="rate", value=5, unit="tokens/s")])
    serve(queue, post, output=SECRET, status=3)
    service.client.cancel(service.client.rerun(ran.id).id)
    (result,) = ann.results(job_id=ran.id)
    assert result.config["env"] == ["TOKEN"] and ann.job(failed.id).exit_status == 3
    routes = [
        *(f"/v1/{name}?include=all" for name in ("results", "series", "changes")),
        *(f"/v1/jobs/{job.id}" for job in (ran, failed, waiting)),
        *(f"/v1/series/{metric.series}" for metric in result.metrics),
        f"/v1/jobs/{ran.id}/events",
        f"/v1/compare?base={ran.id}&head={failed.id}&include=all",
        "/v1/jobs?places=true", "/v1/queue", "/v1/export", "/v1/export?format=csv", "/v1/labels",
        "/v1/devices", "/v1/audit", "/metrics",
    ]  # fmt: skip
    for route in routes:  # these say the same to everyone who may read them
        reply = service.http.get(route)
        assert reply.status_code == 200 and SECRET not in reply.text, route
    assert SECRET in ann.log(ran.id) and ann.spec(ran.id)["cases"] == body["cases"]


# Rights and lanes


def test_any_source_needs_the_right(post, bob):
    for body in (command(), OTHER_TTNN):
        with pytest.raises(Forbidden, match="ttbench user set bob --commands"):
            bob.submit(body)
    assert list(bob.jobs()) == []


def test_only_a_command_takes_files_or_setup(post, ann):
    for source in ({"setup": ["make"]}, {"files": "0" * 64}):
        with pytest.raises(InvalidInput, match="a spatter job takes only `requirements`"):
            ann.submit({"cases": [CASE], "source": source})


def test_a_worker_without_commands_passes_over_own_code(queue, post, ann):
    plain = queue.add_device("plain/cpu")
    own = [ann.submit(body).id for body in (command(), OTHER_TTNN)]
    usual = ann.submit([CASE])
    claim = queue.claim(plain)
    assert claim.job_id == usual.id
    queue.finish(plain, claim)
    assert not queue.read(attempts.has_work, plain) and queue.claim(plain) is None
    queue.write(attempts.hand_back, queue.claim(post), "a test")
    assert queue.claim(plain) is None and queue.claim(post).job_id == own[0]


def test_a_job_waits_when_its_worker_comes_back_without_commands(queue, post, ann):
    job = ann.submit(command())
    assert queue.claim(queue.add_device()) is None
    assert ann.job(job.id).waiting == "no registered device can run it any more"


def test_cards_that_run_no_commands_do_not_send_a_job_to_the_cpu(queue, post, ann):
    queue.add_device("lab/0000:01:00.0", CARD)
    with pytest.raises(InvalidInput, match=r"On lab/0000:01:00\.0, .* without --commands"):
        ann.submit(command())
    queue.add_device("lab/0000:02:00.0", CARD, no_commands="install bubblewrap")
    with pytest.raises(InvalidInput, match="install bubblewrap"):
        ann.submit(command())
    assert ann.submit(command(target={"device": "cpu"})).device == post.device
    queue.add_device("lab/0000:03:00.0", replace(CARD, card="p100"), commands=True)
    assert ann.submit(command()).device_class == "blackhole/p100"


def test_a_spec_means_any_of_its_devices_that_run_commands(queue, post, ann):
    queue.add_device("plain/cpu")
    other = queue.add_device("other/cpu", commands=True)
    job = ann.submit(command(target={"device": "cpu"}))
    assert job.device is None and queue.claim(other).job_id == job.id
    each = ann.submit(command(target={"each": True}))
    assert {ann.job(child).device for child in each.children} == {"host/cpu", "other/cpu"}
    assert each.warnings == ["plain/cpu is left out: the worker was started without --commands"]


def test_jobs_whose_right_was_withdrawn_fail_and_hold_nobody_up(service, queue, post, ann):
    own = [ann.submit(body) for body in (command(), OTHER_TTNN, command(target={"each": True}))]
    usual = ann.submit([CASE])
    service.client.change_user("ann", commands=False)
    assert queue.claim(post).job_id == usual.id
    assert [ann.job(job.id).state for job in own] == ["failed"] * 3
    assert "ttbench user set ann --commands" in ann.job(own[0].id).error
    with pytest.raises(Forbidden):
        ann.rerun(own[0].id)


# Specs and reruns

MIXED = {"kernel": "gs", "pattern-gather": [599, 511], "pattern-scatter": "UNIFORM:2:700:NR"}
PATTERNS = ["UNIFORM:8:4:NR", "UNIFORM:2000:3", "5,9000,1", [5, 9000, 1], LONG]
SPATTER = [
    {"pattern": pattern, "count": 64} | changes
    for pattern in PATTERNS
    for changes in ({}, {"boundary": 600}, {"compress": True}, {"pattern-size": 2})
]
FOLDED = [
    case | {"boundary": 600, "compress": True, "count": 4}
    for case in ({"pattern": [599, 511]}, {"pattern": [599, *LONG]}, MIXED)
]
SWEEP = {"sweep": {"inputs.*.shape": [[64, 64], [32, 32]], "op": ["multiply", "add"]}}
JOBS = [
    {"cases": SPATTER + FOLDED, "labels": {"commit": "c1"}, "priority": 3, "timeout_s": 77},
    {"cases": SPATTER[::4], "options": {"scale": "1/4", "compress": True, "threads": "all"}},
    {"kind": "op", "cases": [{"op": "add", "inputs": [{"shape": [32, 32]}] * 2, **SWEEP}]},
    OTHER_TTNN,
]


def test_a_rerun_and_a_submitted_spec_measure_the_same_series(queue, post, ann):
    for body in JOBS:
        seen, job = [], ann.submit(body)
        for again in (ann.rerun, lambda id: ann.submit(ann.spec(id)), None):
            queue.finish(post, queue.claim(post))
            configs = [result.config | {"typed": None} for result in ann.results(job_id=job.id)]
            kept = job.model_dump(include={"labels", "priority", "timeout_s", "own_code"})
            seen.append((series(ann, job), configs, kept))
            job = again and again(job.id)
        assert seen[0][0] and seen[0] == seen[1] == seen[2]


def test_a_childs_rerun_is_for_its_own_device(queue, post, ann):
    queue.add_device("other/cpu")
    parent = ann.submit({"cases": [{"pattern": LONG, "count": 4}], "target": {"each": True}})
    assert ann.spec(parent.id)["cases"][0]["pattern"] == LONG
    assert len(ann.rerun(parent.id).children) == 2
    for child in parent.children:
        again = ann.rerun(child)
        assert (again.device, again.children, again.parent_id) == (ann.job(child).device, [], None)


def test_a_long_pattern_that_was_freed_cannot_be_run_again(queue, post, ann):
    job = ann.cancel(ann.submit([{"pattern": LONG, "count": 4}]).id)
    queue.write(storage.free_blobs)
    with pytest.raises(NotFound, match="submit its file"):
        ann.rerun(job.id)


def test_an_admin_reruns_anothers_command_from_their_files(service, queue, post, ann):
    source = {"files": upload(queue, "ann", {"bench.py": b"pass"}), "setup": ["make"]}
    body = command(source, env={"MODE": "fast"}, labels={"branch": "main"})
    job, first = ann.submit(body), serve(queue, post)
    assert ann.spec(job.id) == body
    with Client(service.url, service.add_user("root", admin=True)) as root:
        again = root.rerun(job.id)
        with pytest.raises(Conflict, match=f"job {again.id} still needs"):
            ann.delete_files()
        claim = serve(queue, post, left={"out.txt": b"out"})
        assert (claim.user, claim.uploader, claim.source) == ("root", "ann", first.source)
        assert series(root, again) == series(ann, job) and len(root.artifacts(again.id)) == 1
        service.client.change_user("root", admin=False, commands=True)
        with pytest.raises(Forbidden, match="only ann or an admin"):
            root.rerun(again.id)
    ann.delete_files()
    with pytest.raises(InvalidInput, match="ann has no files"):
        service.client.rerun(job.id)
