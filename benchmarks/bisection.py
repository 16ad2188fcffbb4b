"""Does a bisection name a commit that adds 5% of real CPU work, and nobody if none does?"""

import argparse
import random
import statistics
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.experiments import CORE
from benchmarks.support.tables import print_table
from tests.support.commands import command, write_files
from tests.support.stack import Embedded

SIDES, BROKEN, LOOPS, MORE = 64, 8, 10_000, 1.05
# The best of several short timings, as a benchmark would report it.
SCRIPT = """# commit {number}
from time import perf_counter

def timed():
    began, total = perf_counter(), 0
    for number in range({loops}):
        total ^= number
    return perf_counter() - began

best = min(timed() for _ in range(20))
with open("ttbench-out/metrics.jsonl", "w") as out:
    out.write('{{"metric": "loop", "unit": "s", "value": %r}}' % best)
"""


def history(client, folder, chance, planted):
    """Half of the broken commits do not build, and half fail when they run."""
    others = [n for n in range(1, SIDES - 1) if n not in (planted - 1, planted, planted + 1)]
    broken = chance.sample(others, BROKEN)
    for number in range(SIDES):
        script = SCRIPT.format(number=number, loops=round(LOOPS * MORE ** (number >= planted)))
        script += "raise SystemExit(1)" * (number in broken[::2])
        files = client.upload(write_files(folder, {"bench.py": script}))
        source = {"files": files, "setup": ["false"] * (number in broken[1::2])}
        yield command(["python", "-S", "bench.py"], source=source, labels={"side": str(number)})


def one_try(client, folder, chance, has_change):
    planted = chance.randrange(1, SIDES) if has_change else 2 * SIDES
    jobs = list(history(client, folder, chance, planted))
    began = time.perf_counter()
    found = client.bisection(client.submit_bisection(jobs).id, wait=3600)
    seconds = time.perf_counter() - began
    assert found.state == "succeeded", found.summary
    outcome = {(): "none", (str(planted),): "found"}.get(tuple(found.culprits), "wrong")
    planted_at = f"at {planted}" if has_change else "nothing"
    print(f"planted {planted_at}: {outcome} in {seconds:.0f} s. {found.summary}", flush=True)
    return outcome, len(found.steps), sum(each.rounds for each in found.experiments), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=20, help="with a planted commit")
    parser.add_argument("--unchanged", type=int, help="tries with none; by default as many")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    unchanged = args.tries if args.unchanged is None else args.unchanged
    chance, rows = random.Random(args.seed), []
    with TemporaryDirectory() as folder, Embedded(Path(folder, "stack"), f"cpu:{CORE}") as stack:
        for name, tries in (("5% more work", args.tries), ("Nothing", unchanged)):
            task = stack.client, Path(folder, "code"), chance, name != "Nothing"
            if results := [one_try(*task) for _ in range(tries)]:
                outcomes, *costs = zip(*results, strict=True)
                counts = [Counter(outcomes)[each] for each in ("found", "wrong", "none")]
                medians = [f"{statistics.median(cost):.0f}" for cost in costs]
                rows.append([name, *map(str, [tries, *counts]), *medians])
    medians = ["Median experiments", "Median rounds", "Median seconds"]
    print_table([f"Planted among {SIDES}", "Tries", "Found", "Wrong", "None", *medians], rows)


if __name__ == "__main__":
    main()
