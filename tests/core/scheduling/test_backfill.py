"""The policy for gangs, played through simulated time."""

import random
from collections import defaultdict
from itertools import pairwise
from statistics import median

import pytest

from benchmarks.support.gangs import FairShare, FirstCome, workload
from ttbench.backfill import Bid, Board, take_turn
from ttbench.scheduling import Candidate, Share, choose

HOSTS = 2


def test_with_no_gang_a_turn_goes_to_the_job_that_fair_share_chooses():
    rng = random.Random(1)
    for _ in range(500):
        shares = {
            user: Share(
                used_s=rng.randrange(3),
                devices=rng.randrange(3),
                max_devices=rng.choice([None, 1, 2]),
                admin=rng.random() < 0.3,
            )
            for user in "abc"
        }
        jobs = [
            Candidate(n, rng.choice("abc"), rng.randint(-1, 1)) for n in range(rng.randrange(6))
        ]
        move = take_turn("cpu", [Bid(job, 600) for job in jobs], shares, Board())
        assert (move and move.candidate) == choose(jobs, shares)


class Watched(FairShare):
    """Notes the first promise that each gang got: when its kept chips were sure to be free."""

    def __init__(self, hosts):
        super().__init__(hosts)
        self.promised = {}

    def dispatch(self):
        super().dispatch()
        for number, members in self.kept.items():
            self.promised.setdefault(number, max(self.due.get(each, 0) for each in members))


@pytest.mark.parametrize("seed", range(3))
def test_every_job_runs_on_its_own_chips_and_no_gang_starts_later_than_promised(seed):
    jobs = workload(random.Random(seed), 500, HOSTS, 0.85, batch=50)
    runs = (cluster := Watched(HOSTS)).run(jobs).runs
    assert sorted(run.job for run in runs) == sorted(jobs)
    holds = defaultdict(list)
    for run in runs:
        assert len(set(run.members)) == run.job.chips
        for member in run.members:
            holds[member].append((run.start, run.start + run.job.length))
    assert all(a[1] <= b[0] for spans in holds.values() for a, b in pairwise(spans))
    starts = {run.job: run.start for run in runs}
    assert len(cluster.promised) > 20
    assert all(starts[jobs[number]] <= due + 1e-6 for number, due in cluster.promised.items())

    def light_wait(runs):
        return median(run.start - run.job.arrival for run in runs if run.job.user >= 4)

    assert light_wait(runs) < light_wait(FirstCome(HOSTS).run(jobs).runs) / 10
