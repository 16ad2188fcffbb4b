"""How `ttbench compare --fail-on-regression` judges real runs on this machine's CPU.

    python -m benchmarks.regressions [--rounds 20]

A round runs a suite twice and compares the two jobs, in one store whose history grows. For a real
slowdown, a busy loop shares the executor's core, which halves its speed. That only reaches runs
that outlast many of the scheduler's slices, so the short suite is not slowed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, nullcontext
from statistics import median

import psutil

from benchmarks.support.tables import print_table
from tests.support.stack import Embedded

SLOWED_ROUNDS = 3
_SHAPES = [("gather", 1), ("gather", 4), ("scatter", 1), ("scatter", 4)]
_LONG_SHAPES = [("gather", 1), ("scatter", 4)]  # each also runs a dozen times untimed


def suite(count, nruns, shapes):
    # With a delta of 0 the data stays in cache, so a long run needs little memory.
    cases = [
        {"kernel": kernel, "pattern": f"UNIFORM:8:{stride}", "count": count, "nruns": nruns}
        | ({"delta": 0} if count > 2**20 else {})
        for kernel, stride in shapes
    ]
    return {"cases": cases, "options": {"threads": 1}}


@contextmanager
def sharing(core):
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        psutil.Process(rival.pid).cpu_affinity([core])
        yield
    finally:
        rival.kill()
        rival.wait()


def run(stack, body):
    job, _ = stack.run(body)
    if job.state != "succeeded":
        sys.exit(f"job {job.id} {job.state}: {job.error}")
    return job.id


def judge(stack, body, slowed_core=None):
    """The exit status of one comparison, and its cases."""
    base = run(stack, body)
    with nullcontext() if slowed_core is None else sharing(slowed_core):
        head = run(stack, body)
    done = stack.cli("compare", base, head, "--fail-on-regression", "--json")
    return done.returncode, json.loads(done.stdout)["cases"]


def row(what, rounds):
    cases = [case for _, found in rounds for case in found]
    ratios = sorted(case["ratio"] for case in cases)
    verdicts = Counter(case["verdict"] for case in cases)
    return [
        what,
        f"{1000 * median(case['base']['value'] for case in cases):.3g}",
        f"{sum(status == 1 for status, _ in rounds)} of {len(rounds)}",
        f"{ratios[0]:.2f}, {median(ratios):.2f}, {ratios[-1]:.2f}",
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()),
    ]


def measure(stack, rounds, core):
    short = suite(2**14, 10, _SHAPES)
    long, unseen = (suite(count, 4, _LONG_SHAPES) for count in (2**23, 2**23 + 1))
    for name, body in [("short", short), ("long", long)]:
        yield row(f"the {name} suite, twice", [judge(stack, body) for _ in range(rounds)])
    if core is not None:
        slowed = [judge(stack, long, core) for _ in range(SLOWED_ROUNDS)]
        yield row("the long suite, then slowed", slowed)
        yield row("the same with no history", [judge(stack, unseen, core)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    core = None
    if hasattr(psutil.Process, "cpu_affinity"):
        core = psutil.Process().cpu_affinity()[-1]
    else:
        print("not found: a way to pin a process to a core (the slowdown needs Linux)")
    headers = ["Comparison", "Median run (ms)", "Failed the gate", "Ratios: least, median, most"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Embedded(folder, "cpu" if core is None else f"cpu:{core}") as stack,
    ):
        print_table([*headers, "Verdicts of cases"], measure(stack, rounds, core))


if __name__ == "__main__":
    main()
