"""A service that goes on when a standby of PostgreSQL, or a replica of Redis, takes over."""

import shutil
from contextlib import suppress

import psycopg
import pytest
import redis

from tests.support.deployment import run
from tests.support.queue import CASE
from tests.support.servers import Postgres, Redis, Sentinel, postgres_programs, until
from tests.support.stack import Cluster
from ttbench.errors import Unavailable

pytestmark = pytest.mark.timeout(900)


def standby_of(primary):
    standby = Postgres()
    shutil.rmtree(standby.folder / "data")
    copy = [postgres_programs() / "pg_basebackup", "--dbname", primary.url("postgres")]
    copy += ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
    run(*copy, cwd=standby.folder, user=standby.user)
    return standby


def test_a_promoted_standby_takes_over(redis_server, tmp_path):
    with Postgres() as primary, standby_of(primary) as standby:
        hosts = ",".join(f"{each.host}:{each.port}" for each in (standby, primary))
        with Cluster(tmp_path, f"postgresql://ttbench@{hosts}/postgres", redis_server.url) as stack:
            stack.start_worker(host="lab1")
            before, _ = stack.run([CASE])
            primary.stop()  # in an orderly stop, the standby gets all that was written
            with pytest.raises(Unavailable):
                stack.client.submit([CASE])
            with psycopg.connect(standby.url("postgres"), autocommit=True) as connection:
                connection.execute("SELECT pg_promote()")
            assert stack.run([CASE])[0].state == "succeeded"
            assert [result.verified for result in stack.results(before)] == [True]


def test_a_worker_is_woken_through_the_master_that_sentinel_chooses(postgres, tmp_path):
    with Redis() as master, Redis() as replica:
        with replica.connect() as connection:
            connection.replicaof(master.host, master.port)
            until(lambda: connection.info()["master_link_status"] == "up", "the replica")
        with Sentinel(master) as sentinel:
            address = f"{sentinel.host}:{sentinel.port}"
            url = f"sentinel://{address}/0?master_name=lab&sentinel_password={Sentinel.PASSWORD}"
            with Cluster(tmp_path, postgres.new_database(), url, lease_s=120) as stack:
                stack.start_worker(host="lab1", poll_s=10**6)  # only a wake-up brings it work
                assert stack.run([CASE])[0].state == "succeeded"
                fail_over(sentinel, replica)
                master.stop()

                def woken():  # a wake-up that is sent during the change may be lost
                    job = stack.client.submit([CASE])
                    return stack.client.job(job.id, wait=5).state == "succeeded"

                assert until(woken, "a wake-up through the new master", 240)


def fail_over(sentinel, replica):
    def has_changed():
        if connection.sentinel_master("lab")["port"] == replica.port:
            return True
        with suppress(redis.ResponseError):  # until it knows the replica, or while it is at work
            connection.execute_command("SENTINEL FAILOVER", "lab")
        return False

    with redis.Redis(sentinel.host, sentinel.port, password=Sentinel.PASSWORD) as connection:
        until(has_changed, "the failover", pause_s=1)
