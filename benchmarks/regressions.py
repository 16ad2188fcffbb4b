"""How `ttbench compare --fail-on-regression` judges real runs on this machine's CPU.

    python -m benchmarks.regressions [--rounds 20]

A round runs a suite twice and compares the two jobs, in one store whose history grows. In a slowed
round, the second job runs under a build that does all of the timed work twice.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.support import slow_build
from benchmarks.support.tables import print_table
from tests.support.stack import Embedded

SLOWED_ROUNDS = 5
# Each suite's count at stride 1, and its strides. Each stride is gathered and scattered.
SUITES = {"short": (2**14, [1, 4]), "long": (2**21, [1]), "wide": (2**17, [1, 2, 4, 8, 16])}


def suite(count, strides):
    cases = [
        {"kernel": kernel, "pattern": f"UNIFORM:8:{stride}:NR", "count": count // stride}
        for kernel in ("gather", "scatter")
        for stride in strides
    ]
    return {"cases": cases, "options": {"threads": 1}}


def run(stack, body):
    job, _ = stack.run(body)
    if job.state != "succeeded":
        sys.exit(f"job {job.id} {job.state}: {job.error}")
    return job.id


def judge(stack, body, runtime="default"):
    """The exit status of one comparison, and its cases."""
    base, head = run(stack, body), run(stack, body | {"target": {"runtime": runtime}})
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


def measure(stack, rounds):
    for name, (count, strides) in SUITES.items():
        body = suite(count, strides)
        yield row(f"{name}, twice", [judge(stack, body) for _ in range(rounds)])
        yield row(f"{name}, slowed", [judge(stack, body, "slow") for _ in range(SLOWED_ROUNDS)])
        unseen = [suite(count + 16 * (1 + turn), strides) for turn in range(SLOWED_ROUNDS)]
        yield row(f"{name}, slowed, no history", [judge(stack, each, "slow") for each in unseen])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    headers = ["Comparison", "Median run (ms)", "Failed the gate", "Ratios: least, median, most"]
    with tempfile.TemporaryDirectory() as folder:
        runtimes = json.dumps({"slow": slow_build.make(Path(folder, "slow"))})
        with Embedded(folder, "cpu", runtimes=runtimes) as stack:
            print_table([*headers, "Verdicts of cases"], measure(stack, rounds))


if __name__ == "__main__":
    main()
