"""The API's memory, and other people's requests, under the largest input that the limits allow."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from benchmarks.support.tables import print_table
from tests.support.queue import CASE, CPU, Queue
from tests.support.results import measurement
from tests.support.servers import Postgres, Redis
from tests.support.stack import Cluster, descendants
from ttbench.spatter.patterns import MAX_LENGTH
from ttbench_store.database import Database
from ttbench_store.jobs import service as jobs

AT_ONCE = 4


def listed(seed):
    """As many indices as a pattern may have, in nearly as many bytes as a body may."""
    return np.random.default_rng(seed).integers(10**5, 10**6, MAX_LENGTH).tolist()


def line(hour=0, **fields):
    return json.loads(measurement(hour).model_dump_json()) | fields


def bodies():
    """Each input's route, and its lines of JSON."""
    longest = {"kernel": "gs", "count": 1}
    generated = dict.fromkeys(["pattern_gather", "pattern_scatter"], f"UNIFORM:{MAX_LENGTH}:1")
    traces = {"pattern_gather": listed(1), "pattern_scatter": listed(2)}
    inline = [{"pattern": f"UNIFORM:1024:{1000 + at}", "count": 1} for at in range(4096)]
    metrics = [{"name": f"m{at}", "value": at, "unit": "s"} for at in range(1000)]
    return {
        "generated": [[longest | generated]],
        "listed": [[{"pattern": traces["pattern_gather"], "count": 1}]],
        "inline": [inline],
        "line": [line(config=longest | traces)],
        "patterns": (line(at, config={"pattern": [*range(at, at + 1024)]}) for at in range(7000)),
        "metrics": (line(at, name=str(at), metrics=metrics) for at in range(50)),
    }


LOADS = {
    "Checks of two generated patterns of 16.8 million": [("check", "generated")] * AT_ONCE,
    "Checks of 4,096 patterns of 1,024": [("check", "inline")] * AT_ONCE,
    "Jobs of 16.8 million listed indices": [("jobs", "listed")] * AT_ONCE,
    "An import of 7,000 patterns of 1,024": [("import", "patterns")],
    "An import of 50,000 named metrics": [("import", "metrics")],
    "Two jobs, a check, and an import of two listed patterns": [
        ("jobs", "listed"),
        ("jobs", "inline"),
        ("check", "generated"),
        ("import", "line"),
    ],
    "Exports of that import": [("export", "line")] * AT_ONCE,
}


def peak_mb(cluster):
    """The sum of each process's own peak, which is at least the peak of their sum."""
    total = 0
    for pid in [cluster.api.pid, *(each.pid for each in descendants(cluster.api))]:
        with suppress(OSError, TypeError):
            total += int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return total * 1024 / 1e6


def timed(call, *args):
    began = time.perf_counter()
    call(*args)
    return time.perf_counter() - began


def request_s(cluster):
    time.sleep(0.02)
    return timed(cluster.client.devices)


def send(cluster, route, name):
    url, headers = f"{cluster.url}/v1/{route}", {"Authorization": f"Bearer {cluster.token}"}
    if route == "export":
        with httpx.stream("GET", f"{url}?kernel=gs", headers=headers, timeout=600) as reply:
            assert sum(map(len, reply.iter_raw())) > 2 * MAX_LENGTH
            return reply.status_code
    with (cluster.folder / name).open("rb") as file:
        return httpx.post(url, content=file, headers=headers, timeout=600).status_code


def under(cluster, load):
    cluster.api.terminate()  # a new API has a new peak
    cluster.api.wait()
    cluster.api, cluster.client = cluster.start_api(cluster.port)
    idle, times = median(request_s(cluster) for _ in range(50)), []
    began = time.perf_counter()
    with ThreadPoolExecutor(len(load)) as pool:
        replies = [pool.submit(send, cluster, *each) for each in load]
        while not all(reply.done() for reply in replies):
            times.append(request_s(cluster))
    return [
        ", ".join(f"{(cluster.folder / name).stat().st_size / 1e6:.0f}" for name in names(load)),
        ", ".join(sorted({str(reply.result()) for reply in replies})),
        f"{time.perf_counter() - began:.0f} s",
        f"{peak_mb(cluster):.0f} MB",
        f"{median(times) / idle:.2f}",
    ]


def names(load):
    return dict.fromkeys(name for _, name in load)


def on_each_device(cluster, queue):
    for at in range(99):
        queue.add_device(f"host{at}/cpu", replace(CPU, host_memory_bytes=2**34 + at))
    cases = [CASE | {"count": 1 + at} for at in range(2000)]
    one = partial(cluster.client.submit, cases)
    each = partial(cluster.client.submit, {"cases": cases, "target": {"each": True}})
    one_s, each_s = (median(timed(call) for _ in range(3)) for call in (one, each))
    print(
        f"2,000 cases on each of 100 devices: {each_s:.2f} s, {each_s / one_s:.1f} times one's.\n"
    )


def listing_a_long_queue(cluster, queue):
    def jobs_s():
        return median(timed(cluster.cli, "jobs") for _ in range(5))

    short_s, plan = jobs_s(), queue.plan()
    for at in range(40):
        queue.add_user(f"user{at}")
    for at in range(10_000):
        queue.write(jobs.submit, f"user{at % 40}", plan)
    long_s = jobs_s()
    print(f"`ttbench jobs`, 10,000 more queued: {long_s:.2f} s, {long_s / short_s:.1f} times.\n")


def main():
    with (
        TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        Cluster(folder, url := postgres.new_database(), redis.url) as cluster,
    ):
        (queue := Queue(Database(url))).add_device()
        for name, lines in bodies().items():
            with (cluster.folder / name).open("w") as file:
                file.writelines(json.dumps(each, separators=",:") + "\n" for each in lines)
        rows = [[name, *under(cluster, load)] for name, load in LOADS.items()]
        header = ["At once", "MB each", "status", "time", "peak memory", "others' median over idle"]
        print_table(header, rows)
        listing_a_long_queue(cluster, queue)
        on_each_device(cluster, queue)


if __name__ == "__main__":
    main()
