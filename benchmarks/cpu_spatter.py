"""The CPU backend against upstream Spatter: bandwidth, and a whole suite's time and memory.

TTBENCH_SPATTER is upstream's binary (Release, OpenMP), and TTBENCH_SPATTER_SUITES its
standard-suite folder. A shared host's memory speed drifts within seconds, so for bandwidth the two
programs take turns at each case, and the ratio is the median over neighbouring runs. Costs are
measured first, with little imported, as a child's peak memory starts from that of its parent.

ttbench asks for huge pages and upstream does not, so every other run of upstream gets them from
glibc 2.35 or later. "Page faults left" is those runs' faults over its plain runs'. Near 100%, huge
pages made no difference: either it got none, or the host gives them to every process.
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
PEERS = ("Upstream", "Upstream with huge pages")
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
COST_ROUNDS = 3
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass
class Run:
    rows: list  # each case's bytes and time_s
    process_s: float
    peak_bytes: int
    faults: int
    open_s: float = 0.0  # in an executor that is already open
    idle_bytes: int = 0


def measure(command, environment=None):
    """The command's output, seconds, peak memory and page faults."""
    start = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=os.environ | (environment or {}), **pipes) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{output}")
    seconds = time.perf_counter() - start
    return output.splitlines(), seconds, usage.ru_maxrss * MAXRSS_UNIT, usage.ru_minflt


def run_upstream(binary, file, threads, huge_pages=False):
    backend = "serial" if threads == 1 else "openmp"
    command = [binary, "-v0", "-b", backend, "-t", str(threads), "-f", file]
    lines, *cost = measure(command, HUGE_PAGES if huge_pages else None)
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
    """ttbench's rows, and for each upstream's neighbouring runs without and with huge pages."""
    from benchmarks.support import cpu_suite

    file = Path(folder, "case.json")
    file.write_text(json.dumps([case]))
    ours, theirs = [], []
    for turn in range(2 * rounds + 1):
        if turn % 2:
            ours += cpu_suite.run(device, [case], threads)
        elif binary:
            theirs.append(run_upstream(binary, file, threads, huge_pages=bool(turn % 4)))
    assert len({row["bytes"] for row in ours + [run.rows[0] for run in theirs]}) == 1, case
    return ours, [pair[::-1] if n % 2 else pair for n, pair in enumerate(pairwise(theirs))]


def print_bandwidth(binary, files, threads, rounds, folder):
    from benchmarks.support import cpu_suite

    device, rows, medians = cpu_suite.open_cpu(folder), [], {peer: [] for peer in PEERS}
    for name, file in files.items():
        for case in json.loads(Path(file).read_bytes()):
            ours, pairs = take_turns(device, binary, case, threads, rounds, folder)
            row = [name, ours[0]["summary"], f"{median(map(mb_s, ours)):,.0f}"]
            for peer, runs in zip(PEERS, zip(*pairs, strict=True), strict=False):
                theirs = [mb_s(run.rows[0]) for run in runs]
                ratios = [mb_s(own) / other for own, other in zip(ours, theirs, strict=True)]
                medians[peer].append(math.exp(median(map(math.log, ratios))))
                span = f"{min(ratios):.2f} to {max(ratios):.2f}"
                row += f"{median(theirs):,.0f}", f"{medians[peer][-1]:.2f}", span
            if pairs:
                row.append(f"{max(huge.faults / plain.faults for plain, huge in pairs):.0%}")
            rows.append(row)
    device.close()
    of_peers = [title for peer in PEERS for title in (f"{peer} MB/s", "Ratio", "Range")]
    headers = ["Suite", "Case", "ttbench MB/s", *of_peers, "Page faults left"]
    print_table(headers[: len(rows[0])], rows)
    for peer, found in medians.items() if binary else ():
        print(f"{peer}: geometric mean {geometric_mean(found):.2f}, lowest {min(found):.2f}.\n")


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
    parser.add_argument("--no-cost", action="store_true", help="measure only bandwidth")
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
        for title, print_part, rounds in parts[arguments.no_cost :]:
            for threads in arguments.threads:
                team = "serial" if threads == 1 else f"{threads} threads"
                print(f"### {title}: {host.cpu_model()}, {team}\n")
                print_part(binary, files, threads, rounds, folder)


if __name__ == "__main__":
    main()
