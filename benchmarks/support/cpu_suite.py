"""Runs a suite on the CPU backend, in a process of its own so that its memory can be measured.

Arguments: the suite's file, the threads and a cache folder. It prints its findings as JSON.
"""

import json
import secrets
import sys
import time
from pathlib import Path

import psutil

from ttbench.spatter import kind
from ttbench_backend.cpu.device import open_device
from ttbench_backend.protocol import OpenRequest, Request


def open_cpu(cache_folder):
    return open_device(OpenRequest(backend="cpu", fidelity="measured", cache_folder=cache_folder))


def run(device, cases, threads):
    suite, description = kind.resolve(cases, {"threads": threads}), device.describe()
    for case in (kind.settle(case, description) for case in suite.cases):
        request = Request(
            kind="spatter",
            config=case.config,
            options=case.options,
            seed=secrets.randbits(63),
            blobs=suite.blobs,
        )
        outcome = device.run(request)
        if not outcome.verified:
            sys.exit(outcome.error)
        summary = kind.summary(case.config)
        yield {"summary": summary, "bytes": case.bytes, "time_s": min(outcome.samples_s)}


def main(file, threads, cache_folder):
    cases = json.loads(Path(file).read_bytes())
    device = open_cpu(cache_folder)
    list(run(device, [case | {"count": 1} for case in cases], 1))  # as an open executor would be
    idle_bytes = psutil.Process().memory_info().rss
    start = time.perf_counter()
    rows = list(run(device, cases, int(threads)))
    print(json.dumps({"rows": rows, "wall_s": time.perf_counter() - start, "idle": idle_bytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
