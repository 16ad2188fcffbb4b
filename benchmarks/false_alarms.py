"""In simulation: how often experiments on equal sides raise an alarm, and intervals miss."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median

from benchmarks.support.simulated_experiments import NOISES, covers, raises_alarm, simulate
from benchmarks.support.tables import print_table

EXPERIMENTS = 2000
SETTINGS = [
    *((noise, 1, ratio) for ratio in (1, 1.02) for noise in NOISES),
    ("all three", 200, 1),
]


def one(noise, metrics, ratio, seed):
    tally = simulate(seed, noise, metrics, ratio, threshold=0)
    return raises_alarm(tally), covers(tally, ratio), len(tally.rounds)


def row(pool, noise, metrics, ratio):
    outcomes = pool.map(partial(one, noise, metrics, ratio), range(EXPERIMENTS), chunksize=20)
    alarms, covered, rounds = zip(*outcomes, strict=True)
    shares = (f"{fmean(each):.1%}" for each in (alarms, covered))
    return [noise, str(metrics), str(ratio), *shares, f"{median(rounds):g}"]


def main():
    with ProcessPoolExecutor() as pool:
        print_table(
            ["Noise", "Metrics", "True ratio", "Called", "All intervals hold", "Median rounds"],
            [row(pool, *setting) for setting in SETTINGS],
        )


if __name__ == "__main__":
    main()
