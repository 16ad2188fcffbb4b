"""The real policy beside first come, first served: 256 chips, 100,000 jobs, 40 users."""

import random
from statistics import median

from benchmarks.support.fair_share import first_come, simulate
from benchmarks.support.tables import print_table
from ttbench.scheduling import Share, choose

CHIPS, JOBS, USERS, HEAVY, LOAD = 256, 100_000, 40, 4, 0.95


def workload(rng):
    """Four users send 80% of the jobs, 1,000 at a time. Lengths are log-normal about a minute."""
    batches, count = [], 0
    while count < JOBS:
        heavy = rng.random() < 0.004
        user = rng.randrange(HEAVY) if heavy else rng.randrange(HEAVY, USERS)
        size = min(1000 if heavy else 1, JOBS - count)
        batches.append((user, [rng.lognormvariate(4, 1.2) for _ in range(size)]))
        count += size
    span = sum(sum(lengths) for _, lengths in batches) / CHIPS / LOAD
    times = sorted(rng.uniform(0, span) for _ in batches)
    return [
        (t, user, s) for t, (user, lengths) in zip(times, batches, strict=True) for s in lengths
    ]


def main():
    arrivals, rows = workload(random.Random(1)), []
    for name, policy in [("fair share", choose), ("first come", first_come)]:
        shares = {user: Share(used_s=0, weight=1 + user % 2) for user in range(USERS)}
        runs = simulate(arrivals, shares, CHIPS, policy)
        row = [name, f"{len(runs):,}"]
        for heavy in (False, True):
            waits = [run.start - run.arrival for run in runs if (run.user < HEAVY) == heavy]
            row += [f"{median(waits):,.0f} s", f"{max(waits):,.0f} s"]
        rows.append([*row, f"{arrivals[-1][0]:,.0f} s"])
    waits = [
        f"{who} users' {what} wait" for who in ("light", "heavy") for what in ("median", "longest")
    ]
    print_table(["policy", "jobs run", *waits, "arrivals span"], rows)


if __name__ == "__main__":
    main()
