"""A service whose disks really fill up: two small file systems in a mount namespace of its own."""

import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.support.queue import CASE, Queue
from tests.support.servers import Postgres, until
from tests.support.service import Service
from tests.support.stack import Embedded
from ttbench.errors import Unavailable
from ttbench_migrations import upgrade
from ttbench_store.database import Database

UNSHARE = ["unshare", "--map-root-user", "--mount"]
MOUNT = 'for _ in 1 2; do mount -t tmpfs -o size=16m none "$1" || exit; shift; done; exec "$@"'


class OnSmallDisks(Embedded):
    def __init__(self, folder):
        self.disks = {"database": folder / "database", "kernel cache": folder / "data/devices"}
        for disk in self.disks.values():
            disk.mkdir(parents=True)
        super().__init__(folder, "cpu", database_url=f"sqlite:///{folder}/database/ttbench.db")

    def spawn(self, *args, prefix=()):
        mounts = [*UNSHARE, "sh", "-c", MOUNT, "-", *self.disks.values()]
        return super().spawn(*args, prefix=[*mounts, *prefix])

    def disk(self, name):
        return Path(f"/proc/{self.process.pid}/root{self.disks[name]}")

    def fill(self, name, leaving=0):
        filler = self.disk(name) / "filler"
        with filler.open("ab", buffering=0) as file:
            with pytest.raises(OSError, match="No space left"):
                while True:
                    file.write(bytes(1 << 20))
            file.truncate(filler.stat().st_size - leaving)
        return filler

    @property
    def device(self):
        (device,) = self.client.devices()
        return device

    @property
    def readiness(self):
        return httpx.get(f"{self.url}/readyz")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disks")
    trial = [*UNSHARE, "mount", "-t", "tmpfs", "none", folder]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs Linux's user namespaces")
    with OnSmallDisks(folder) as stack:
        yield stack


def test_a_job_waits_for_room_for_its_kernels(stack):
    filler = stack.fill("kernel cache")
    job = stack.client.submit([CASE])
    reason = "is busy: the disk of the kernel cache is full"
    until(lambda: reason in (stack.client.job(job.id).waiting or ""), "the job to say why it waits")
    filler.unlink()
    assert stack.client.wait(job.id, timeout=120).state == "succeeded"


def test_a_job_waits_for_room_in_the_database_and_readiness_fails(stack):
    filler = stack.fill("database", leaving=1 << 20)
    job = stack.client.submit([CASE])
    stack.fill("database")
    reason = "the disk of the database is full"
    assert (stack.readiness.status_code, reason in stack.readiness.text) == (503, True)
    assert (stack.device.state, reason in stack.device.reason) == ("busy", True)
    time.sleep(2)  # in which the worker looks for work twice
    waiting = stack.client.job(job.id)
    assert (waiting.state, reason in waiting.waiting) == ("queued", True)
    filler.unlink()
    assert stack.client.wait(job.id, timeout=120).state == "succeeded"
    assert (stack.readiness.status_code, stack.device.state) == (200, "idle")


def test_a_write_that_does_not_fit_leaves_no_log_behind_to_fill_the_disk(stack):
    filler = stack.fill("database", leaving=2 << 20)
    pattern = random.Random(1).choices(range(1 << 24), k=1 << 20)
    with pytest.raises(Unavailable, match="disk is full"):
        stack.client.submit([{**CASE, "pattern": pattern, "count": 1}])
    assert (stack.disk("database") / "ttbench.db-wal").stat().st_size < 1 << 20
    assert stack.readiness.status_code == 200
    filler.unlink()


class PostgresWithASmallDisk(Postgres):
    """Its tablespace `small` is a file system that only its own mount namespace has."""

    def start(self):
        self.disk, owner, self.user = self.folder / "small", self.user, None
        self.disk.mkdir()
        options = f"size=16m,mode=700,uid=$(id -u {owner})"
        self.mount = f'mount -t tmpfs -o {options} none small && exec "$@"'
        self.drop = ["setpriv", "--reuid", owner, "--regid", owner, "--clear-groups"]
        super().start()
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{self.disk}'")
            connection.execute("CREATE DATABASE ttbench TABLESPACE small")

    def command(self):
        return ["unshare", "--mount", "sh", "-c", self.mount, "-", *self.drop, *super().command()]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a disk for PostgreSQL")
@pytest.mark.usefixtures("postgres")
def test_readiness_fails_while_postgresql_finds_its_disk_full(tmp_path):
    pattern = random.Random(1).choices(range(1 << 24), k=1 << 22)
    with PostgresWithASmallDisk() as server:
        upgrade(database := Database(url := server.url("ttbench")))
        with Service(database, url, tmp_path) as service:
            Queue(database).add_device()
            with pytest.raises(Unavailable, match="No space left"):
                service.client.submit([{**CASE, "pattern": pattern, "count": 1}])
            assert "the disk of the database is full" in service.http.get("/readyz").text
            assert [device.state for device in service.client.devices()] == ["busy"]
            until(lambda: service.http.get("/readyz").status_code == 200, "readiness")
        database.close()
