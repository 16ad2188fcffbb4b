"""The service on PostgreSQL and Redis, with two workers."""

import json
import signal

import httpx
import pytest
from celery import Celery

from tests.support.needs import need, need_program
from tests.support.queue import CASE, ENDLESS
from tests.support.servers import Postgres, Redis, postgres_programs, until
from tests.support.stack import Cluster, cli, environment, executors
from ttbench import wakeups
from ttbench.errors import Unavailable


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need(postgres_programs(), "install PostgreSQL")
    need_program("redis-server")
    folder = tmp_path_factory.mktemp("cluster")
    with (
        Postgres() as postgres,
        Redis() as redis,
        Cluster(folder, postgres.new_database(), redis.url, lease_s=120) as cluster,
    ):
        cluster.postgres, cluster.redis = postgres, redis
        # The timer of `woken` never fires again, so only Celery can bring it work.
        cluster.workers = {
            "woken": cluster.start_worker(host="woken", poll_s=10**6, wait=False),
            "timed": cluster.start_worker(host="timed", wait=False),
        }
        for host, process in cluster.workers.items():
            cluster.await_worker(process, host)
        yield cluster


def on(host, *cases):
    return {"cases": cases, "target": {"device": f"{host}/cpu"}}


def test_each_worker_runs_a_child_of_one_job(cluster):
    job, results = cluster.run(
        {"cases": [CASE, {**CASE, "kernel": "scatter"}], "target": {"each": True}}
    )
    assert (job.state, len(job.children)) == ("succeeded", 2)
    assert (
        sorted((r.device.host, r.verified) for r in results)
        == [("timed", True)] * 2 + [("woken", True)] * 2
    )
    lines = [json.loads(line) for line in cluster.log_file.read_text().splitlines()]
    assert {job.id, *job.children} <= {line["job_id"] for line in lines}


def test_a_pickled_message_is_refused(cluster):
    with cluster.redis.connect() as connection:
        bindings = [key.decode() for key in connection.scan_iter("_kombu.binding.*")]
    app = Celery(broker=cluster.redis.url, set_as_current=False)
    app.send_task(
        wakeups.TASK, queue=bindings[0].removeprefix("_kombu.binding."), serializer="pickle"
    )
    until(lambda: "Refusing to deserialize" in cluster.log_file.read_text(), "the refusal")
    app.close()


def test_jobs_run_with_redis_down(cluster):
    cluster.redis.stop(signal.SIGKILL)
    try:
        assert cluster.run(on("timed", CASE))[0].state == "succeeded"
    finally:
        cluster.redis.start()
    assert cluster.run(on("woken", CASE))[0].state == "succeeded"


def test_a_result_outlives_an_outage_of_the_database(cluster):
    cluster.run(on("timed", CASE))
    (executor,) = executors(cluster.workers["timed"])
    executor.suspend()
    job = cluster.client.submit(on("timed", CASE))
    until(lambda: cluster.client.job(job.id).state == "running", "the job to start")
    cluster.postgres.stop(signal.SIGQUIT)
    try:
        executor.resume()
        with pytest.raises(Unavailable, match="the database is unavailable"):
            cluster.client.submit([CASE])
        assert httpx.get(f"{cluster.url}/readyz").status_code == 503
        assert httpx.get(f"{cluster.url}/healthz").status_code == 200
        until(lambda: "waiting for it" in cluster.log_file.read_text(), "a worker to notice")
    finally:
        cluster.postgres.start()
    job = cluster.client.wait(job.id, timeout=120)
    assert (job.state, job.attempts) == ("succeeded", 1)


def test_sigterm_hands_a_job_back_and_an_idle_worker_leaves(cluster):
    worker = cluster.start_worker(host="timed2", stop_grace_s=0.1)
    job = cluster.client.submit(on("timed2", ENDLESS))
    until(lambda: cluster.client.job(job.id).state == "running", "the job to start")
    worker.terminate()
    assert worker.wait(120) == 0
    assert cluster.client.job(job.id).waiting.startswith("timed2/cpu is offline")
    cluster.client.cancel(job.id)
    assert (
        cluster.start_worker("cpu", "--idle-exit", "1s", host="timed2", wait=False).wait(200) == 0
    )
    assert cluster.cli("devices", "remove", "timed2/cpu").returncode == 0


def test_an_operator_manages_users_and_lends_a_device(cluster):
    env = environment(**cluster.settings)
    token = cli("user", "add", "bob", "--weight", 2, env=env).stdout.strip()
    as_bob = environment(url=cluster.url, token=token)
    lent = cli("devices", "reserve", "timed/cpu", "--for", "30m", "--json", env=as_bob)
    assert json.loads(lent.stdout)["reservation"]["since"]
    assert executors(cluster.workers["timed"]) == []
    assert "only an admin" in cli("devices", "drain", "timed/cpu", env=as_bob).stderr
    assert cli("devices", "release", "timed/cpu", env=as_bob).returncode == 0
    assert cluster.cli("user", "rotate", "bob").stdout.strip() not in ("", token)
    assert "unknown or revoked" in cli("jobs", env=as_bob).stderr
    assert "token.rotate" in cli("audit", env=env).stdout
