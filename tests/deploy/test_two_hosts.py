"""Two network namespaces, joined by a link that is cut and restored."""

import ctypes
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.deployment import run
from tests.support.needs import need, need_program
from tests.support.queue import CASE
from tests.support.servers import Postgres, Redis, postgres_programs, until
from tests.support.stack import Cluster, executors

NEAR, FAR = "192.0.2.1", "192.0.2.2"


@contextmanager
def host():
    """The id of a process that holds a new namespace. Both go when this process does."""
    command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        need(holder.stdout.readline(), "run where network namespaces can be made")
        yield str(holder.pid)


def on(pid):
    return ["nsenter", "--target", pid, "--net"]


@contextmanager
def inside(pid):
    """Move this thread, and so its new sockets and children, to that host."""
    setns = ctypes.CDLL(None).setns
    with (
        Path("/proc/thread-self/ns/net").open() as home,
        Path(f"/proc/{pid}/ns/net").open() as away,
    ):
        assert setns(away.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), 0) == 0


class SharedRedis(Redis):
    def command(self):
        return [*super().command(), "--protected-mode", "no"]


class SharedPostgres(Postgres):
    def start(self):
        (self.folder / "data/pg_hba.conf").write_text("host all all samenet trust\n")
        super().start()


@pytest.fixture
def cluster(tmp_path):
    need(sys.platform == "linux" and os.geteuid() == 0, "run as root, on Linux")
    need_program("ip", "iproute2")
    need_program("redis-server")
    need(postgres_programs(), "install PostgreSQL")
    with host() as near, host() as far, inside(near):
        run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", far)
        for pid, address in [(near, NEAR), (far, FAR)]:
            run(*on(pid), "ip", "address", "add", f"{address}/24", "dev", "wire")
            run(*on(pid), "ip", "link", "set", "wire", "up")
        with (
            SharedPostgres(NEAR) as postgres,
            SharedRedis(NEAR) as redis,
            Cluster(tmp_path, postgres.new_database(), redis.url) as cluster,
        ):
            near_worker = cluster.start_worker(host="near", wait=False)
            cluster.far_worker = cluster.start_worker(host="far", prefix=on(far), lease_s=4)
            cluster.await_worker(near_worker, "near")
            cluster.set_link = lambda state: run(*on(far), "ip", "link", "set", "wire", state)
            yield cluster


def hosts_of(cluster, job):
    assert cluster.client.wait(job.id, timeout=200).state == "succeeded"
    results = cluster.results(job)
    assert all(result.verified for result in results)
    return [result.device.host for result in results]


def test_a_cut_link_loses_nothing(cluster):
    client = cluster.client
    assert sorted(
        hosts_of(cluster, client.submit({"cases": [CASE], "target": {"each": True}}))
    ) == ["far", "near"]

    # The far host takes a job, and finishes its first case only once the link is down.
    (executor,) = executors(cluster.far_worker)
    executor.suspend()
    cluster.cli("devices", "drain", "near/cpu", check=True)
    taken_over = client.submit([CASE] * 3)
    until(lambda: client.job(taken_over.id).state == "running", "the far host to take the job")
    cluster.set_link("down")
    executor.resume()
    cluster.cli("devices", "resume", "near/cpu", check=True)
    waiting = client.submit({"cases": [CASE] * 2, "target": {"device": "far/cpu"}})
    assert hosts_of(cluster, taken_over) == ["near"] * 3
    assert client.job(waiting.id).state == "queued"

    cluster.set_link("up")
    assert hosts_of(cluster, waiting) == ["far"] * 2
    assert hosts_of(cluster, taken_over) == ["near"] * 3  # the far host's late result is refused
    assert client.job(taken_over.id).attempts == 2
