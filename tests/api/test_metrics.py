from datetime import datetime, timedelta, timezone
from threading import Event

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import clusters
from tests.support.needs import need
from tests.support.queue import CARD, CASE, Queue
from tests.support.results import measurement, store
from tests.support.servers import Postgres, postgres_programs, until
from tests.support.service import Service
from ttbench_api.routes import metrics
from ttbench_migrations import upgrade
from ttbench_store import activity, workers
from ttbench_store.database import Database

CHIP, CLASS = "lab/0000:01:00.0", "blackhole/p150a"


def scrape(service):
    """Each value by its metric's name and its labels' values, in the order of their names."""
    response = httpx.get(f"{service.url}/metrics", timeout=60)
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return {
        (
            each.name.removeprefix("ttbench_"),
            *dict(sorted(each.labels.items())).values(),
        ): each.value
        for family in text_string_to_metric_families(response.text)
        for each in family.samples
    }


@pytest.fixture(autouse=True)
def _patience_for_a_loaded_machine(monkeypatch):
    monkeypatch.setattr(metrics, "_PATIENCE_S", 50)


@pytest.fixture
def queue(service):
    queue = Queue(service.database)
    queue.add_user("ann")
    return queue


def test_the_queue_and_the_devices(service, queue):
    chip, cpu = queue.add_device(CHIP, CARD), queue.add_device()
    queue.write(workers.set_condition, cpu, "quarantined", "it failed")
    queue.age(queue.submit(), submitted_at=100)
    queue.claim(chip)
    queue.age(queue.submit(), queued_at=5000)
    queue.submit(target={"each": True})
    found = scrape(service)
    assert found["database_up",] == 1
    assert (found["queued_jobs", CLASS], found["queued_jobs", "x86_64/Test CPU"]) == (2, 0)
    assert 5000 <= found["queue_oldest_wait_seconds", CLASS] < 5060
    assert 99 < found["recent_mean_wait_seconds", CLASS] < 160
    states = {
        (key[1], key[3]) for key, value in found.items() if key[0] == "device_state" and value
    }
    assert states == {(CHIP, "running"), ("host/cpu", "quarantined")}
    assert found["device_in_use", CHIP, CLASS] == 1
    assert found["device_in_use", "host/cpu", "x86_64/Test CPU"] == 0


def test_only_recent_work_of_this_service_counts(service, queue):
    chip = queue.add_device(CHIP, CARD)
    old = queue.submit()
    queue.finish(chip, queue.claim(chip))
    queue.age(old, held_until=3600)
    queue.submit()
    queue.claim(chip)
    queue.write(workers.requeue_orphans, CHIP)
    queue.write(workers.set_condition, chip, "ready", None)
    queue.record(chip, queue.claim(chip), verified=False)
    now = datetime.now(timezone.utc)
    recent = [measurement(created_at=now, cache=cache) for cache in ("warm", "warm", "cold")]
    store(service.database, [*recent, measurement(created_at=now - timedelta(hours=1))])
    line = measurement(created_at=now, cache="disk").model_dump_json()
    assert service.client.import_results([line.encode()]).added == 1
    found = scrape(service)
    assert [found["recent_jobs", CLASS, state] for state in ("succeeded", "failed")] == [0, 1]
    assert found["recent_retried_jobs", CLASS] == 1
    assert [found["recent_cases", CHIP, CLASS, each] for each in ("verified", "failed")] == [4, 1]
    uses = [found["recent_cache_uses", cache, CHIP, CLASS] for cache in ("warm", "disk", "cold")]
    assert uses == [2, 0, 1]


def test_meshes_are_in_service_and_their_work_counts(service, queue, tmp_path):
    square = queue.add_machine(clusters.p150(tmp_path, 4))
    queue.submit(target={"chips": 2})
    queue.finish(square[0], queue.claim(square[0]))  # after which both wait for a probe
    pair = f"{CLASS}/1x2"
    queue.submit(), queue.submit(target={"chips": 2})
    found = scrape(service)
    assert [found["queued_mesh_jobs", each] for each in (CLASS, pair)] == [0, 1]
    assert [found["meshes_in_service", each] for each in (pair, f"{CLASS}/2x2")] == [1, 0]
    assert found["recent_jobs", pair, "succeeded"] == 1
    assert found["recent_cases", "lab/0,1", pair, "verified"] == 1
    assert ("recent_cases", "lab/2,3", pair, "verified") not in found


def test_no_text_of_a_user_is_shown(service, queue):
    chip = queue.add_device(CHIP, CARD)
    queue.add_user("secret")
    for _ in range(2):
        queue.submit("secret", [CASE | {"name": "secret"}], labels={"secret": "secret"})
    queue.finish(chip, queue.claim(chip))
    text = httpx.get(f"{service.url}/metrics", timeout=60).text
    assert CHIP in text and "secret" not in text


def test_scrapes_do_not_pile_up_behind_a_stalled_database(service, monkeypatch):
    readings, go_on, read = [], Event(), activity.read

    def stalled(*args):
        readings.append(args)
        go_on.wait()
        return read(*args)

    monkeypatch.setattr(activity, "read", stalled)
    monkeypatch.setattr(metrics, "_PATIENCE_S", 0.05)
    try:
        assert [scrape(service) for _ in range(3)] == [{("database_up",): 0}] * 3
        assert len(until(lambda: readings, "a reading")) == 1
    finally:
        go_on.set()
    until(lambda: scrape(service)["database_up",], "an answer")


def test_it_answers_while_the_database_is_down(tmp_path):
    need(postgres_programs(), "install PostgreSQL")
    with Postgres() as postgres:
        database = Database(url := postgres.new_database())
        upgrade(database)
        with Service(database, url, tmp_path) as service:
            postgres.stop()
            assert scrape(service) == {("database_up",): 0}
            postgres.start()
            until(lambda: scrape(service)["database_up",], "the database to be seen again")
        database.close()


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_operator_can_require_a_token_for_scrapes(database, database_url, tmp_path):
    with Service(database, database_url, tmp_path, metrics_token="s3cret") as service:
        assert httpx.get(f"{service.url}/metrics").status_code == 401
        assert service.http.get("/metrics").status_code == 401
        with service.http_as("s3cret") as prometheus:
            assert "ttbench_database_up" in prometheus.get("/metrics").text
