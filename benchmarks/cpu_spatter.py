"""The CPU backend against upstream Spatter: bandwidth, and a whole suite's time and memory.

TTBENCH_SPATTER is upstream's binary (Release, OpenMP), and TTBENCH_SPATTER_SUITES its
standard-suite folder. A shared host's memory speed drifts within seconds, so for bandwidth the two
programs take turns at each case, and the ratio is the median over neighbouring runs. Costs are
measured first, with little imported, as a child's peak memory starts from that of its parent.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.support.tables import print_table
from ttbench_backend import host

# Each suite's file, and what its counts are divided by without --full.
SUITES = {
    "stream": ("basic-tests/cpu-stream.json", 1),
    "uniform-stride": ("basic-tests/cpu-ustride.json", 8),
    "amg": ("app-traces/amg.json", 1),
    "nekbone": ("app-traces/nekbone.json", 1),
}
COST_ROUNDS = 3
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass
class Run:
    rows: list  # each case's bytes and time_s
    process_s: float
    peak_bytes: int
    open_s: float = 0.0  # in an executor that is already open
    idle_bytes: int = 0


def measure(command):
    """The command's output, seconds and peak memory."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{output}")
    return output.splitlines(), time.perf_counter() - start, usage.ru_maxrss * MAXRSS_UNIT


def run_upstream(binary, file, threads):
    backend = "serial" if threads == 1 else "openmp"
    lines, *cost = measure([binary, "-v0", "-b", backend, "-t", str(threads), "-f", file])
    fields = [line.split() for line in lines if line[:1].isdigit()]
    return Run([{"bytes": int(row[1]), "time_s": float(row[2])} for row in fields], *cost)


def run_ttbench(cache, file, threads):
    module = "benchmarks.support.cpu_suite"
    lines, *cost = measure([sys.executable, "-m", module, file, str(threads), cache])
    found = json.loads(lines[-1])
    return Run(found["rows"], *cost, found["wall_s"], found["idle"])


def mb_s(row):
    return row["bytes"] / row["time_s"] / 1e6


def take_turns(device, binary, case, threads, rounds, folder):
    """One case's rows from each program. Upstream runs before and after each of ours."""
    from benchmarks.support import cpu_suite

    file = Path(folder, "case.json")
    file.write_text(json.dumps([case]))
    ours, theirs = [], []
    for turn in range(2 * rounds + 1):
        if turn % 2:
            ours += cpu_suite.run(device, [case], threads)
        elif binary:
            theirs += run_upstream(binary, file, threads).rows
    assert len({row["bytes"] for row in ours + theirs}) == 1, case
    return ours, theirs


def print_bandwidth(binary, files, threads, rounds, folder):
    from benchmarks.support import cpu_suite

    device, rows, medians = cpu_suite.open_cpu(folder), [], []
    for name, file in files.items():
        for case in json.loads(Path(file).read_bytes()):
            ours, theirs = take_turns(device, binary, case, threads, rounds, folder)
            rows.append([name, ours[0]["summary"], f"{median(map(mb_s, ours)):,.0f}", "", "", ""])
            if theirs:
                # Each neighbour by itself: in a mean of the two, one slow run would count twice.
                turns = zip(ours, pairwise(theirs), strict=True)
                ratios = [mb_s(row) / mb_s(peer) for row, peers in turns for peer in peers]
                medians.append(math.exp(median(map(math.log, ratios))))
                rows[-1][3:] = (
                    f"{median(map(mb_s, theirs)):,.0f}",
                    f"{medians[-1]:.2f}",
                    f"{min(ratios):.2f} to {max(ratios):.2f}",
                )
    device.close()
    print_table(["Suite", "Case", "ttbench MB/s", "Upstream MB/s", "Ratio", "Range"], rows)
    if medians:
        print(f"Geometric mean {geometric_mean(medians):.2f}, lowest {min(medians):.2f}.\n")


def against(ours, theirs, digits):
    ours, theirs = min(ours), min(theirs, default=None)
    return f"{ours:,.{digits}f}" + (f" ({ours / theirs:.2f}x)" if theirs else "")


def print_cost(binary, files, threads, rounds, folder):
    rows = []
    for name, file in files.items():
        ours, theirs = [], []
        for _ in range(rounds):
            ours.append(run_ttbench(folder, file, threads))
            if binary:
                theirs.append(run_upstream(binary, file, threads))
        seconds, mb = [run.process_s for run in theirs], [run.peak_bytes / 1e6 for run in theirs]
        rows.append(
            [
                name,
                f"{min(seconds):.1f}" if theirs else "",
                against((run.open_s for run in ours), seconds, 1),
                against((run.process_s for run in ours), seconds, 1),
                f"{min(mb):,.0f}" if theirs else "",
                against(((run.peak_bytes - run.idle_bytes) / 1e6 for run in ours), mb, 0),
                against((run.peak_bytes / 1e6 for run in ours), mb, 0),
            ]
        )
    times = ["Upstream s", "Open executor s", "New process s"]
    print_table(["Suite", *times, "Upstream MB", "Over idle MB", "Whole process MB"], rows)


def write_suites(source, folder, names, full):
    files = {}
    for name in names:
        path, divisor = SUITES[name]
        cases = json.loads((source / path).read_bytes())
        if not full and divisor > 1:
            cases = [case | {"count": case["count"] // divisor} for case in cases]
            name = f"{name}, 1/{divisor}"
        file = Path(folder, Path(path).name)
        file.write_text(json.dumps(cases))
        files[name] = str(file)
    return files


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="uniform-stride on 2 GB, not 250 MB")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, host.cores()}))
    arguments = parser.parse_args()
    source = Path(os.environ.get("TTBENCH_SPATTER_SUITES", "../shared/spatter/suites"))
    if not source.is_dir():
        print("not found: Spatter's suites (set TTBENCH_SPATTER_SUITES to its standard-suite)")
        return
    binary = shutil.which(os.environ.get("TTBENCH_SPATTER", ""))
    if not binary:
        print("not found: Spatter (set TTBENCH_SPATTER to a build of hpcgarage/spatter)\n")
    with tempfile.TemporaryDirectory() as folder:
        files = write_suites(source, folder, arguments.suites, arguments.full)
        parts = [
            ("Cost", print_cost, min(arguments.rounds, COST_ROUNDS)),
            ("Bandwidth", print_bandwidth, arguments.rounds),
        ]
        for title, print_part, rounds in parts:
            for threads in arguments.threads:
                team = "serial" if threads == 1 else f"{threads} threads"
                print(f"### {title}: {host.cpu_model()}, {team}\n")
                print_part(binary, files, threads, rounds, folder)


if __name__ == "__main__":
    main()
