"""What `ttbench run` adds: to a command's start, to a large checkout's, and to a figure."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats

from benchmarks.support.tables import print_table
from tests.support.commands import command
from tests.support.stack import TTBENCH, Embedded, environment

RUNS, PAIRS = 11, 60
FILES, FILE_BYTES = 20_000, 8000
WORK = {
    "Python arithmetic": "sum(n * n for n in range(100_000))",
    "NumPy, 8 MB arrays": "numpy.add(big, big, out=out)",
    "System calls": "[os.getppid() for _ in range(20_000)]",
}
SCRIPT = """
import json, os, timeit, numpy
big, out = numpy.ones(2**20), numpy.ones(2**20)
print(json.dumps([min(timeit.repeat(code, number=1, repeat=30, globals=globals())) for code in {}]))
"""


def timed(stack, *args, cwd):
    began = time.perf_counter()
    done = stack.cli(*args, cwd=cwd, check=True)
    return time.perf_counter() - began, done


def trivial(stack, folder):
    folder.mkdir()
    commands = [("jobs",), ("run", "--", "true")]
    _warm_up, *rounds = [
        [timed(stack, *c, cwd=folder)[0] for c in commands] for _ in range(RUNS + 1)
    ]
    jobs, run = map(statistics.median, zip(*rounds, strict=True))
    print_table(
        ["Command", f"Median of {RUNS} (s)", "Against `ttbench jobs`"],
        [
            ["`ttbench jobs`", f"{jobs:.2f}", ""],
            ["`ttbench run -- true`", f"{run:.2f}", f"{run - jobs:+.2f} s, {run / jobs:.1f} times"],
        ],
    )


def until_started(stack, folder):
    """Seconds until the command's first output, and what was said of the upload."""
    began, env = time.perf_counter(), environment(url=stack.url, token=stack.token)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TTBENCH, "run", "echo", "go"], cwd=folder, env=env, **pipes) as run:
        assert run.stdout.readline() == "go\n"
        took = time.perf_counter() - began
        sent = next(line.strip() for line in run.communicate()[1].splitlines() if "sent" in line)
    while any(stack.settings["data"].glob("devices/*/scratch/*")):
        time.sleep(0.05)
    return took, sent


def large_checkout(stack, folder):
    for number in range(FILES):
        (file := folder / f"d{number % 20}/e{number % 1000}/f{number}.cpp").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(os.urandom(FILE_BYTES))
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for step in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "Start"]):
        subprocess.run([*git, *step], check=True)
    first, again, copies = until_started(stack, folder), [], []
    for number in range(5):
        file.write_bytes(os.urandom(FILE_BYTES))
        again.append(until_started(stack, folder))
        began = time.perf_counter()
        subprocess.run([*git, "checkout-index", "-a", f"--prefix={folder}-{number}/"], check=True)
        copies.append(time.perf_counter() - began)
    second, copy = statistics.median(took for took, _ in again), statistics.median(copies)
    print_table(
        [f"{FILES:,} files", "Starts after (s)", "Against `git checkout-index`", "Upload"],
        [
            ["First run", f"{first[0]:.1f}", f"{first[0] / copy:.1f}", first[1]],
            [
                "One file changed, median of 5",
                f"{second:.1f}",
                f"{second / copy:.1f}",
                again[-1][1],
            ],
        ],
    )


def figures(stack):
    script = SCRIPT.format(list(WORK.values()))

    def inside():
        job = stack.client.wait(stack.client.submit(command(["python", "-c", script])).id)
        return next(p.text for p in stack.client.output(job.id) if p.stream == "stdout")

    def outside():
        return subprocess.check_output([sys.executable, "-c", script])

    logs = []
    for _ in range(PAIRS):
        times = {side: json.loads(side()) for side in random.sample([inside, outside], 2)}
        logs.append(np.log(times[inside]) - np.log(times[outside]))
    rows = []
    for name, own in zip(WORK, np.transpose(logs), strict=True):
        low, high = np.exp(stats.bootstrap([own], np.median, method="basic").confidence_interval)
        rows.append([name, f"{np.exp(np.median(own)):.4f}", f"{low:.4f} to {high:.4f}"])
    print_table(["Work", f"Inside over outside, median of {PAIRS} pairs", "95% interval"], rows)


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with TemporaryDirectory() as folder, Embedded(Path(folder, "stack"), "cpu") as stack:
        trivial(stack, Path(folder, "empty"))
        large_checkout(stack, Path(folder, "large"))
        figures(stack)


if __name__ == "__main__":
    main()
