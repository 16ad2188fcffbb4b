"""Experiments on real CPU work, through the whole service, beside hyperfine and pytest-benchmark.

The work is a loop of Python arithmetic, and head runs more turns of it. Each tool times it in its
own way. A peer gets the median time that ttbench took for the same question.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.support.tables import print_table
from tests.support.commands import command, write_files
from tests.support.stack import Embedded

TURNS, THRESHOLD = 10_000, 0.02
# Every tool runs the work on this one core, as cores differ in speed from moment to moment.
CORE = str(max(os.sched_getaffinity(0)))
ON_CORE = ["taskset", "-c", CORE]
CHANGES = {0: 40, 0.05: 20, 0.03: 20}  # with the tries of each
FILES = {
    "work.py": """
def work(turns):
    total = 0
    for number in range(turns):
        total += number * number % 7
""",
    "bench.py": """
import sys, time
from work import work
turns, best = int(sys.argv[1]), 1e9
for _ in range(int(sys.argv[2])):
    began = time.perf_counter()
    work(turns)
    best = min(best, time.perf_counter() - began)
with open("ttbench-out/metrics.jsonl", "w") as file:
    print(f'{{"metric": "work", "value": {best}, "unit": "s"}}', file=file)
""",
    "test_work.py": """
import os
from work import work
def test_work(benchmark):
    benchmark(work, int(os.environ["TURNS"]))
""",
}
# It comes and goes, and keeps both a core and the memory busy.
NEIGHBOUR = """
import random, time
data = bytearray(64 << 20)
while True:
    until = time.monotonic() + random.expovariate(1 / 0.5)
    while time.monotonic() < until:
        bytes(data)
    time.sleep(random.expovariate(1 / 0.2))
"""


def turns(change):
    return str(round(TURNS * (1 + change)))


def experiment(client, files, change, **settings):
    base, head = (
        command(["python", "-S", "bench.py", turns(each), 20], source={"files": files})
        for each in (0, change)
    )
    began = time.perf_counter()
    found = client.experiment(client.submit_experiment(base, head, **settings).id, wait=3600)
    return found, time.perf_counter() - began


def hyperfine(folder, change, seconds):
    """Its summary gives a ratio of means with a spread. It is called if it is past the threshold,
    and further from 1 than twice its standard error."""
    commands = [f"{sys.executable} -S bench.py {turns(each)} 200" for each in (0, change)]
    began = time.perf_counter()
    subprocess.run(commands[0].split(), cwd=folder, check=True)
    runs = max(round(seconds / 2 / (time.perf_counter() - began)), 3)
    flags = ["-N", "--runs", str(runs), "--export-json", "times.json"]
    words = [*ON_CORE, "hyperfine", *flags, *commands]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    base, head = json.loads((folder / "times.json").read_text())["results"]
    error = math.hypot(*(side["stddev"] / side["mean"] for side in (base, head))) / math.sqrt(runs)
    return _verdict(head["mean"] / base["mean"], 2 * error)


def pytest_benchmark(folder, change, seconds):
    """As `--benchmark-compare-fail=min:2%` judges, and likewise for a gain."""
    best = []
    for each in (0, change):
        flags = [f"--benchmark-max-time={seconds / 2}", "--benchmark-json=times.json", "-q"]
        env = os.environ | {"TURNS": turns(each), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        pytest = [sys.executable, "-m", "pytest", "-p", "pytest_benchmark.plugin", *flags]
        subprocess.run(ON_CORE + pytest, cwd=folder, env=env, check=True, capture_output=True)
        best.append(
            json.loads((folder / "times.json").read_text())["benchmarks"][0]["stats"]["min"]
        )
    return _verdict(best[1] / best[0], 0)


def _verdict(ratio, margin):
    if abs(math.log(ratio)) <= max(math.log1p(THRESHOLD), margin):
        return "same"
    return "slower" if ratio > 1 else "faster"


def called(verdicts, change):
    """Alarms in either direction on equal sides, and else the slowdowns that were found."""
    count = sum(each == "slower" or (not change and each == "faster") for each in verdicts)
    return f"{count} of {len(verdicts)}"


@contextmanager
def neighbours():
    """One for each core, so that the work cannot escape them."""
    with ExitStack() as cleanup:
        for _ in range(os.cpu_count()):
            process = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]))
            cleanup.callback(process.kill)
        yield


HOSTS = {"idle": ExitStack, "busy": neighbours}


def detection(client, files, folder, host, share, peer_tries):
    peers = [pytest_benchmark]
    if shutil.which("hyperfine"):
        peers.insert(0, hyperfine)
    else:
        print("not found: hyperfine")
    headers = ["Host", "More work", "ttbench", "Too noisy", "Median rounds", "Median seconds"]
    rows = []
    with HOSTS[host]():
        for change, tries in CHANGES.items():
            found, times = zip(
                *(experiment(client, files, change) for _ in range(math.ceil(tries * share))),
                strict=True,
            )
            verdicts, seconds = [each.verdict for each in found], median(times)
            theirs = [[peer(folder, change, seconds) for _ in range(peer_tries)] for peer in peers]
            rows.append(
                [
                    *(host, f"{change:.0%}", called(verdicts, change)),
                    *(str(verdicts.count("too_noisy")), f"{median(e.rounds for e in found):g}"),
                    *(f"{seconds:.1f}", *(called(each, change) for each in theirs)),
                ]
            )
            print(rows[-1], file=sys.stderr, flush=True)
    print_table([*headers, *(peer.__name__.replace("_", "-") for peer in peers)], rows)


def smallest(client, files, tries):
    rows = []
    for change in (0.01, 0.005):
        settings = {"threshold": 0, "max_time_s": 60, "max_rounds": 2000}
        found, times = zip(
            *(experiment(client, files, change, **settings) for _ in range(tries)), strict=True
        )
        verdicts, rounds = [each.verdict for each in found], median(e.rounds for e in found)
        rows.append(
            [f"{change:.1%}", called(verdicts, change), f"{rounds:g}", f"{median(times):.0f}"]
        )
    print_table(["More work", "Found within a minute", "Median rounds", "Median seconds"], rows)


def overhead(client):
    """Long and short experiments differ only by their rounds."""
    costs = []
    for _ in range(5):
        spent, runs = {}, 0
        for rounds in (1, 9):
            job = client.submit_experiment(command(["true"]), command(["true"]), max_rounds=rounds)
            spent[rounds] = (found := client.experiment(job.id, wait=60)).spent_s
            runs = found.metrics[0].base + found.metrics[0].head
        costs.append(((spent[9] - spent[1]) / 8, runs))
    whole, runs = map(median, zip(*costs, strict=True))
    print_table(
        ["A round of `true` (ms)", "Its two runs (ms)", "More (ms)"],
        [[f"{1000 * each:.1f}" for each in (whole, runs, whole - runs)]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["overhead", *HOSTS, "smallest"])
    parser.add_argument("--share", type=float, default=1, help="of the usual number of tries")
    parser.add_argument("--peer-tries", type=int, default=10)
    args = parser.parse_args()
    with TemporaryDirectory() as name, Embedded(Path(name, "stack"), f"cpu:{CORE}") as stack:
        folder = write_files(Path(name, "work"), FILES)
        files = stack.client.upload(folder)
        (folder / "ttbench-out").mkdir()
        if args.only in (None, "overhead"):
            overhead(stack.client)
        for host in HOSTS:
            if args.only in (None, host):
                detection(stack.client, files, folder, host, args.share, args.peer_tries)
        if args.only in (None, "smallest"):
            smallest(stack.client, files, tries=math.ceil(5 * args.share))


if __name__ == "__main__":
    main()
