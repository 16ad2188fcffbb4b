"""What keeps one user from taking the API's memory, its threads, or a device for days."""

import json
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from tempfile import gettempdir

import psutil
import pytest

from tests.support.queue import CASE, Queue
from tests.support.results import measurement
from tests.support.servers import until
from tests.support.service import Service
from ttbench import Client
from ttbench.errors import LimitReached, TooLarge, Unavailable

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def service(database, database_url, tmp_path):
    limits = {"reader_memory_bytes": "100MiB", "quota_bytes": "1MB", "max_timeout_s": 300}
    with Service(database, database_url, tmp_path, **limits) as service:
        Queue(database).add_device()
        yield service


def test_a_timeout_over_the_ceiling_is_lowered_with_a_warning(service):
    week = {"cases": [CASE], "timeout_s": 7 * 86_400}
    job = service.client.submit(week)
    assert job.timeout_s == 300
    assert job.warnings == service.client.check(week).warnings
    assert "timeout_s is lowered from 604800 to 300" in job.warnings[0]
    unasked = service.client.submit([CASE])
    assert (unasked.timeout_s, unasked.warnings) == (300, [])


def test_large_work_is_done_within_the_limit_of_memory_or_refused(service):
    """As Python objects, these 3 million indices would not fit."""
    indices, bob = list(range(3_000_000)), Client(service.url, service.add_user("bob"))
    job, same = [{"pattern": indices, "count": 1}], [{"pattern": "UNIFORM:3000000:1", "count": 1}]
    listed = service.client.check(job).cases[0].config["pattern"]
    assert listed == service.client.check(same).cases[0].config["pattern"]
    with pytest.raises(TooLarge, match="more than the 104,857,600 bytes of memory"):
        service.client.submit([{"pattern": "UNIFORM:16777216:1", "count": 1}])
    with pytest.raises(LimitReached, match=r"12,000,\d+ more would pass the limit of 1,000,000"):
        bob.submit(job)
    assert bob.submit(same).state == "queued"

    for child in multiprocessing.active_children():  # as the kernel might, short of memory
        child.kill()
        child.join()
    line = json.loads(measurement().model_dump_json()) | {"config": {"pattern": indices}}
    assert service.http.post("/v1/import", content=json.dumps(line)).json()["added"] == 1
    assert service.http.get("/v1/export").json()["config"]["pattern"] == indices


def test_a_job_that_is_too_large_does_not_end_anothers_import(service):
    lines = "".join(measurement(at).model_dump_json() + " " * 2**20 + "\n" for at in range(12))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(service.http.post, "/v1/import", content=lines)
        while not reply.done():
            with pytest.raises(TooLarge):
                service.client.submit([{"pattern": "UNIFORM:16777216:1", "count": 1}])
    assert reply.result().json()["added"] == 12


def test_a_child_that_is_killed_is_an_outage_and_no_refusal(service):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(service.client.check, [{"pattern": "UNIFORM:1000000:1", "count": 1}])
        until(multiprocessing.active_children, "the child")[0].kill()
        with pytest.raises(Unavailable, match="was stopped, perhaps after storing some"):
            reply.result()


def test_imports_that_wait_hold_no_thread(service):
    def send(number):
        line = measurement(number).model_dump_json()
        padding = " " * (300_000 if number % 2 else 0)
        return service.http.post("/v1/import", content=line + padding).json()

    def received():
        files = [each.path for each in psutil.Process().open_files()]
        return len({path for path in files if path.startswith(f"{gettempdir()}/ttbench-upload-")})

    with ThreadPoolExecutor(90) as pool:
        with service.database.write() as session:
            session.connection()  # every import now waits for this writer, or for another import
            replies = pool.map(send, range(90))
            deadline = time.monotonic() + 20
            while received() < 90:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            assert list(service.client.jobs()) == []
        assert [reply["added"] for reply in replies] == [1] * 90
