"""How other people's requests fare while the API has a crowd waiting, or a huge body to read."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil

from benchmarks.support.tables import print_table
from tests.support.queue import CASE
from tests.support.servers import Postgres, Redis
from tests.support.stack import Cluster, descendants

WAITERS = 500
INDICES, ELEMENTS = 8_400_000, 1_120_000  # the size of LANL's xRAGE traces
REFUSED = {
    "UNIFORM:99999999999:1": json.dumps([{"pattern": "UNIFORM:99999999999:1"}]),
    "a huge LAPLACIAN": json.dumps([{"pattern": "LAPLACIAN:99999999:99999:99999"}]),
    "count times delta past 2^64": json.dumps([{**CASE, "delta": 2**62, "count": 5}]),
    "JSON nested 190,000 deep": "[" * 190_000 + "]" * 190_000,
}


def request_s(cluster):
    began = time.perf_counter()
    cluster.client.devices()
    return time.perf_counter() - began


def api_mb(cluster):
    """With the processes that read for it, their shared pages counted once."""
    total = 0
    for process in [psutil.Process(cluster.api.pid), *descendants(cluster.api)]:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 1e6


def watch(cluster, busy):
    times, peak = [], 0
    while busy(len(times)):
        times.append(request_s(cluster))
        peak = max(peak, api_mb(cluster))
    return median(times), max(times), peak


def with_a_crowd(cluster):
    cluster.client.drain_device("cpu")
    job = cluster.client.submit([CASE])
    with ExitStack() as sockets:
        for path in ["?wait=300", "/events"] * (WAITERS // 2):
            line = sockets.enter_context(socket.create_connection(("127.0.0.1", cluster.port)))
            head = f"Host: x\r\nAuthorization: Bearer {cluster.token}"
            line.sendall(f"GET /v1/jobs/{job.id}{path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        time.sleep(5)
        figures = watch(cluster, lambda count: count < 200)
    cluster.client.resume_device("cpu")
    return figures


def with_a_trace(cluster):
    pattern = np.random.default_rng(1).integers(0, ELEMENTS, INDICES).tolist()
    body = json.dumps([{"kernel": "gather", "pattern": pattern, "count": 1}]).encode()
    with ThreadPoolExecutor(1) as pool:
        submission = pool.submit(cluster.client.submit, body)
        figures = watch(cluster, lambda _: not submission.done())
    (result,) = cluster.results(cluster.client.wait(submission.result().id))
    assert (result.verified, result.bytes) == (True, 8 * INDICES)
    return figures


def refusal(cluster, body):
    headers, before = {"Authorization": f"Bearer {cluster.token}"}, api_mb(cluster)
    reply = httpx.post(f"{cluster.url}/v1/jobs", content=body, headers=headers)
    growth = api_mb(cluster) - before
    return [
        str(reply.status_code),
        f"{reply.elapsed.total_seconds() * 1000:.0f} ms",
        f"{growth:+.0f} MB",
    ]


def main():
    with (
        TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        Cluster(folder, postgres.new_database(), redis.url) as cluster,
    ):
        cluster.start_worker(host="one")
        cluster.run([CASE])
        refusals = [[name, *refusal(cluster, body)] for name, body in REFUSED.items()]
        quiet = watch(cluster, lambda count: count < 200)
        loads = {
            "nothing else": quiet,
            f"{WAITERS} clients waiting or streaming": with_a_crowd(cluster),
            "a pattern of 8.4 million indices coming in": with_a_trace(cluster),
        }
        redis.stop()
        began = time.perf_counter()
        job = cluster.client.submit([CASE])
        without_redis = time.perf_counter() - began
        assert cluster.client.wait(job.id).state == "succeeded"
    rows = [
        [
            name,
            f"{usual * 1000:.1f} ms",
            f"{usual / quiet[0]:.2f}",
            f"{worst * 1000:.0f} ms",
            f"{mb:.0f} MB",
        ]
        for name, (usual, worst, mb) in loads.items()
    ]
    print_table(
        ["`GET /devices` with", "median", "ratio", "slowest", "the API's peak memory"], rows
    )
    print_table(["refusing", "status", "time", "the API's memory"], refusals)
    print(f"With Redis down, a submission got its 202 in {without_redis * 1000:.0f} ms, and ran.\n")


if __name__ == "__main__":
    main()
