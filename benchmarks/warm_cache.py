"""A job on a warm worker, beside the same case in a process of its own, on a simulated chip."""

import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.support.tables import print_table
from tests.support.servers import Postgres, Redis
from tests.support.stack import Cluster
from ttbench.settings import Settings
from ttbench_worker.devices.specs import resolve
from ttbench_worker.doctor import simulator_problem
from ttbench_worker.executor.supervisor import (
    ExecutorSupervisor,
    SupervisorOptions,
    spatter_request,
)

CASE = {"kernel": "gather", "pattern": "UNIFORM:8:4", "count": 8}
OPTIONS = {"cores": 1}


def warm_s(stack):
    began = time.perf_counter()
    _, (result,) = stack.run({"cases": [CASE], "options": OPTIONS})
    assert result.verified
    return time.perf_counter() - began


def fresh_s(spec, folder, cache):
    """An executor alone, with no service around it: from its start to its result."""
    settings = Settings(data=folder)
    supervisor = ExecutorSupervisor(*resolve(spec, settings), settings, SupervisorOptions())
    began = time.perf_counter()
    outcome = supervisor.run(spatter_request(CASE, supervisor.open(), OPTIONS), timeout_s=600)
    took = time.perf_counter() - began
    supervisor.release()
    assert (outcome.verified, outcome.cache) == (True, cache)
    return took


def main():
    if problem := simulator_problem():
        print(f"not found: a simulator ({problem})")
        return
    if not (simulator := os.environ.get("TTBENCH_TTSIM")):
        print("not found: ttsim (set TTBENCH_TTSIM to its Blackhole libttsim.so); using Wolfpine")
    spec = f"sim:{simulator or 'blackhole'}"
    with TemporaryDirectory() as name:
        folders = [Path(name, str(number)) for number in range(3)]
        cold = median(fresh_s(spec, folder, "cold") for folder in folders)
        disk = median(fresh_s(spec, folder, "disk") for folder in folders)
        with (
            Postgres(durable=True) as postgres,
            Redis() as redis,
            Cluster(Path(name, "stack"), postgres.new_database(), redis.url) as stack,
        ):
            stack.start_worker(spec, host="one")
            warm = median([warm_s(stack) for _ in range(12)][1:])
    rows = [
        ("warm worker, submission to result", warm),
        ("fresh process, kernels on disk", disk),
        ("fresh process, compiling", cold),
    ]
    print_table(
        ["", "time", "times the warm job"], [[w, f"{s:.2f} s", f"{s / warm:.1f}"] for w, s in rows]
    )


if __name__ == "__main__":
    main()
