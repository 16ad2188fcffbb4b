"""The policy for gangs, played through simulated time."""

import random
from collections import defaultdict
from itertools import pairwise
from statistics import median

import pytest

from benchmarks.support.gangs import FairShare, FirstCome, workload

HOSTS = 2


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
