"""The real policy beside first come, first served: 256 chips and 40 users."""

import random
from statistics import median

from benchmarks.support import gangs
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


def several_chips():
    """32 hosts of 8 chips at 85% load. Idle chips are *held* while they wait for a job's others."""
    jobs, rows = gangs.workload(random.Random(1), 30_000, CHIPS // 8, 0.85), []
    for name, policy in [("fair share", gangs.FairShare), ("first come", gangs.FirstCome)]:
        outcome = policy(CHIPS // 8).run(jobs)
        light = [run for run in outcome.runs if run.job.user >= HEAVY]
        groups = [light, *([run for run in light if run.job.chips == n] for n in (1, 2, 4, 8))]
        waits = [[run.start - run.job.arrival for run in runs] for runs in [*groups, outcome.runs]]
        times = [*map(median, waits[:-1]), max(waits[-1])]
        held = outcome.held_s / (CHIPS * jobs[-1].arrival)
        rows.append(
            [name, f"{len(outcome.runs):,}", *(f"{s:,.1f} s" for s in times), f"{held:.1%}"]
        )
    sizes = [f"of {chips}" for chips in (1, 2, 4, 8)]
    headers = ["light users' median wait", *sizes, "anyone's longest wait", "chip time held"]
    print_table(["policy", "jobs run", *headers], rows)


def main():
    one_chip()
    several_chips()


def one_chip():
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
