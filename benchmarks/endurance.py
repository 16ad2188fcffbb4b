"""Memory and caches over 10,000 varied jobs, with a share of them on a simulated chip."""

import os
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.support.tables import print_table
from tests.support.stack import Embedded, executors
from ttbench_worker.doctor import simulator_problem

ROUNDS, JOBS_A_ROUND = 10, 1000
KERNELS = ("gather", "scatter", "gs", "multigather", "multiscatter")


def varied_job(rng, simulated):
    length = rng.randint(1, 6 if simulated else 300)
    case = {
        "kernel": rng.choice(KERNELS),
        "pattern": [rng.randrange(5000) for _ in range(length)],
        "pattern-gather": rng.sample(range(length), length),
        "pattern-scatter": rng.sample(range(length), length),
        "count": rng.randint(1, 4 if simulated else 500),
        "wrap": rng.randint(1, 3),
        "nruns": rng.randint(1, 3),
    }
    options = {"cores": rng.randint(1, 2), "layout": rng.choice(["packed", "slot"])}
    return {
        "cases": [case],
        "target": {"fidelity": "simulated" if simulated else "measured"},
        "options": options if simulated else {},
        "labels": {"run": str(rng.random())},
    }


def footprint(stack):
    """Resident megabytes of each process, and megabytes of each kernel cache."""
    sizes = {}
    for child in psutil.Process(stack.process.pid).children():
        words = child.cmdline()
        name = "API" if "api" in words else words[words.index("--device") + 1].partition(":")[0]
        sizes[name if name == "API" else f"{name} worker"] = child.memory_info().rss
        for executor in executors(child):
            sizes[f"{name} executor"] = executor.memory_info().rss
    files = Path(stack.settings["data"], "devices").glob("*/cache/**/*")
    sizes["kernel caches on disk"] = sum(file.stat().st_size for file in files if file.is_file())
    return {name: size / 1e6 for name, size in sizes.items()}


def main():
    rng, ttsim = random.Random(1), os.environ.get("TTBENCH_TTSIM")
    if problem := simulator_problem():
        print(f"not found: a simulator ({problem})")
    specs = ["cpu"] if problem else ["cpu", f"sim:{ttsim or 'blackhole'}"]
    every = 20 if ttsim else 200
    with TemporaryDirectory() as folder, Embedded(folder, *specs) as stack:
        footprints = []
        for _ in range(ROUNDS):
            for number in range(JOBS_A_ROUND):
                stack.client.submit(varied_job(rng, not problem and number % every == 0))
            for job in [*stack.client.jobs(state="queued"), *stack.client.jobs(state="running")]:
                stack.client.wait(job.id)
            footprints.append(footprint(stack))
        failed = [job.error for job in stack.client.jobs(state="failed")]
    first, middle, last = footprints[1], footprints[ROUNDS // 2], footprints[-1]
    rows = [
        [
            name,
            *(f"{each[name]:.0f}" for each in (first, middle, last)),
            f"{last[name] / first[name]:.2f}",
        ]
        for name in last
    ]
    print_table(["MB", "2,000 jobs", "6,000", "10,000", "last / first"], rows)
    assert not failed, failed


if __name__ == "__main__":
    main()
