"""Submitting jobs while parts of the service are broken, and then auditing what it stored."""

import random
import re
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise

import psutil

from tests.support.servers import Postgres, Redis, free_port, until
from tests.support.stack import Cluster, Embedded, executors
from ttbench.errors import Unavailable

LEASE_S = 4
_LOG_LINE = re.compile(r"^(\S+Z) (?:(?:resumed|attempt \d+ started) on (\S+)$)?", re.MULTILINE)


class BrokenCluster:
    """PostgreSQL, Redis, two APIs and four workers, and the ways to break them."""

    FAULTS = (
        "kill_worker",
        "kill_executor",
        "kill_api",
        "freeze_worker",
        "empty_redis",
        "restart_redis",
        "restart_postgres",
    )

    def __init__(self, cluster, postgres, redis):
        self.cluster, self.postgres, self.redis = cluster, postgres, redis
        self.workers = {f"host{n}": self._start_worker(f"host{n}") for n in range(4)}
        self.port = free_port()
        self.api, second = cluster.start_api(self.port)
        self.clients = [cluster.client, second]
        for host, process in self.workers.items():
            cluster.await_worker(process, host)

    def _start_worker(self, host):
        return self.cluster.start_worker(host=host, wait=False)

    def _busy_host(self, rng):
        """One in mid-job, if one is found within a second."""
        for _ in range(20):
            with suppress(Unavailable):
                if busy := [d.host for d in self.clients[0].devices() if d.job_id]:
                    return rng.choice(busy)
            time.sleep(0.05)
        return rng.choice(list(self.workers))

    def kill_worker(self, rng):
        host = self._busy_host(rng)
        self.workers[host].kill()
        self.workers[host].wait()
        self.workers[host] = self._start_worker(host)

    def kill_executor(self, rng):
        kill_all(executors(self.workers[self._busy_host(rng)]))

    def kill_api(self, _rng):
        self.api.kill()
        self.api.wait()
        self.api = self.cluster.spawn("api", "--port", self.port)

    def freeze_worker(self, rng):
        worker = self.workers[self._busy_host(rng)]
        worker.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_S + 4)
        worker.send_signal(signal.SIGCONT)

    def empty_redis(self, _rng):
        with self.redis.connect() as connection:
            connection.flushall()

    def restart_redis(self, _rng):
        self.redis.stop(signal.SIGKILL)
        time.sleep(1)
        self.redis.start()

    def restart_postgres(self, _rng):
        self.postgres.stop(signal.SIGQUIT)  # as in a crash: it recovers from its log
        time.sleep(1)
        self.postgres.start()

    def most_executors(self):
        """On one device, counting any that a killed worker left."""
        found = [
            p for p in psutil.process_iter(["cmdline", "cwd"]) if _is_executor(p, self.cluster)
        ]
        folders = Counter(p.info["cwd"] for p in found if p.parent() not in found)
        return max(folders.values(), default=0)


class BrokenEmbedded:
    FAULTS = ("kill_up", "kill_child", "kill_executor")

    def __init__(self, stack):
        self.stack = stack

    @property
    def clients(self):
        return [self.stack.client]

    def kill_up(self, _rng):
        self.stack.process.kill()
        self.stack.process.wait()
        self.stack.start()

    def kill_child(self, rng):
        kill_all([rng.choice(psutil.Process(self.stack.process.pid).children())])

    def kill_executor(self, _rng):
        kill_all(executors(self.stack.process))

    def most_executors(self):
        found = [p for p in psutil.process_iter(["cmdline", "cwd"]) if _is_executor(p, self.stack)]
        return len([process for process in found if process.parent() not in found])


def _is_executor(process, stack):
    ours = (process.info["cwd"] or "").startswith(str(stack.folder))
    return ours and any(word.endswith("launcher.py") for word in process.info["cmdline"] or [])


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def broken_cluster(folder):
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        cluster = Cluster(folder, postgres.new_database(), redis.url, lease_s=LEASE_S)
        yield BrokenCluster(stack.enter_context(cluster), postgres, redis)


@contextmanager
def broken_embedded(folder):
    with Embedded(folder, "cpu", lease_s=LEASE_S) as stack:
        yield BrokenEmbedded(stack)


def run(system, jobs, rounds, seed):
    """Each round brings every fault once, in a seeded order, each after a batch of new jobs.
    Returns counts of what happened, and a line for each promise that was broken."""
    rng = random.Random(seed)
    faults = [f for _ in range(rounds) for f in rng.sample(system.FAULTS, len(system.FAULTS))]
    accepted, most_executors = {}, 0
    for number, fault in enumerate(faults, 1):
        while (left := jobs * number / len(faults) - len(accepted)) > 0:
            # A batch ends with longer jobs, so that the fault finds work in progress.
            cases = [_case(rng, long=left <= 2) for _ in range(rng.randint(2, 4))]
            accepted[_submit(system, rng, cases, f"key{len(accepted)}")] = len(cases)
        getattr(system, fault)(rng)
        with suppress(psutil.NoSuchProcess):
            most_executors = max(most_executors, system.most_executors())
    client = system.clients[0]
    ended = [client.wait(job_id, timeout=240) for job_id in accepted]
    counts = {"jobs": len(accepted), "cases": sum(accepted.values()), "faults": len(faults)}
    counts["jobs retried"] = sum(job.attempts > 1 for job in ended)
    broken = audit(client, accepted, ended)
    if most_executors > 1:
        broken.append(f"{most_executors} executors held one device")
    return counts, broken


def _case(rng, long):
    kernel, count = rng.choice(["gather", "scatter"]), rng.choice([64, 2**10, 2**14])
    case = {"kernel": kernel, "pattern": "UNIFORM:8:1", "count": count}
    return case | {"count": 2**16, "nruns": 1000} if long else case


def _submit(system, rng, cases, key):
    def attempt():
        with suppress(Unavailable):
            return rng.choice(system.clients).submit(cases, idempotency_key=key).id

    return until(attempt, "an API to take a job", 200)


def audit(client, accepted, ended):
    broken = [f"job {job.id} {job.state}: {job.error}" for job in ended if job.state != "succeeded"]
    if extra := {job.id for job in client.jobs()} - accepted.keys():
        broken.append(f"a repeated submission made jobs of its own: {extra}")
    stored = Counter((result.job_id, result.case) for result in client.results() if result.verified)
    expected = Counter((job, case) for job, cases in accepted.items() for case in range(cases))
    if stored != expected:
        broken.append(f"results missing: {expected - stored}; surplus: {stored - expected}")
    return broken + overlaps({job_id: client.log(job_id) for job_id in accepted})


def overlaps(logs):
    """By its log, a job holds a device from a start to its last line before the next start."""
    holdings = defaultdict(list)
    for job_id, log in logs.items():
        for moment, device in _LOG_LINE.findall(log):
            if device:
                holdings[device].append(holding := [moment, moment, job_id])
            holding[1] = moment
    return [
        f"jobs {first[2]} and {second[2]} overlapped on {device}"
        for device, held in holdings.items()
        for first, second in pairwise(sorted(held))
        if second[0] < first[1]
    ]
