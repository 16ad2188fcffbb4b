import json

from tests.support.queue import Queue
from ttbench_cli.commands import devices
from ttbench_store import attempts


def test_a_host_is_drained_whole_and_waited_for(service, ttbench, monkeypatch):
    queue = Queue(service.database)
    busy, idle, _ = (queue.add_device(name) for name in ("a/0", "a/1", "ab/0"))
    job_id, claim = queue.submit("admin", target={"device": "a/0"}), queue.claim(busy)
    queue.submit("admin")

    def worker_gives_way(_seconds):
        assert queue.read(attempts.reason_to_yield, busy, claim, 60) == "a/0 was drained"
        queue.write(attempts.hand_back, claim, "drained")

    with monkeypatch.context() as patch:
        patch.setattr(devices, "sleep", worker_gives_way)
        status, output = ttbench("devices", "drain", "--host", "a", "--wait")
    assert status == 0
    assert output == f"a/0 is drained\na/1 is drained\nwaiting for a/0: job {job_id}\n"
    assert queue.claim(idle) is None and service.client.device("ab/0").state == "idle"

    resumed = json.loads(ttbench("devices", "resume", "--host", "a", "--json")[1])
    assert [device["state"] for device in resumed] == ["idle", "idle"]
    assert [each.action for each in service.client.audit(limit=2)] == ["host.resume", "host.drain"]
    assert "no device is on 'c'" in ttbench("devices", "drain", "--host", "c")[1]
    for words in ([], ["a/0", "--host", "a"]):
        assert "either" in ttbench("devices", "drain", *words)[1]
