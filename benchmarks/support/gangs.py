"""The real policy for jobs of several chips, driven through simulated time."""

import heapq
import itertools
import math
from collections import defaultdict, deque, namedtuple

from ttbench.backfill import Bid, Board, take_turn
from ttbench.scheduling import Candidate, Share, decayed

Job = namedtuple("Job", "arrival user chips length limit")
Run = namedtuple("Run", "job start members")
Outcome = namedtuple("Outcome", "runs held_s")
_SHAPES = {2: [(1, 2), (2, 1)], 4: [(2, 2)], 8: [(2, 4)]}


def meshes_of(hosts):
    """Each host has 8 chips in 2 rows."""
    return {
        chips: [
            tuple(
                f"{host}/{row}{column}"
                for row in range(top, top + rows)
                for column in range(left, left + columns)
            )
            for host in range(hosts)
            for rows, columns in shapes
            for top in range(3 - rows)
            for left in range(5 - columns)
        ]
        for chips, shapes in _SHAPES.items()
    }


class Cluster:
    def __init__(self, hosts):
        self.meshes = meshes_of(hosts)
        self.devices = [device for mesh in self.meshes[8] for device in mesh]
        self.due, self.kept, self.endings, self.runs = {}, {}, [], []
        self.clock = self.held_s = 0

    def run(self, jobs):
        """`jobs` are in order of arrival."""
        coming = deque(enumerate(jobs))
        self.shares = {job.user: Share(used_s=0) for job in jobs}
        while coming or self.endings:
            arrival = coming[0][1].arrival if coming else math.inf
            self._advance(min(arrival, self.endings[0][0] if self.endings else math.inf))
            while self.endings and self.endings[0][0] <= self.clock:
                _, _, job, members = heapq.heappop(self.endings)
                self.shares[job.user].devices -= job.chips
                for member in members:
                    del self.due[member]
            while coming and coming[0][1].arrival <= self.clock:
                self.submit(*coming.popleft())
            self.dispatch()
        return Outcome(self.runs, self.held_s)

    def start(self, job, members):
        self.shares[job.user].devices += job.chips
        self.due |= dict.fromkeys(members, self.clock + job.limit)
        heapq.heappush(self.endings, (self.clock + job.length, len(self.runs), job, members))
        self.runs.append(Run(job, self.clock, members))

    def idle(self):
        return [device for device in self.devices if device not in self.due]

    def _advance(self, time):
        passed, self.clock = time - self.clock, time
        for share in self.shares.values():
            share.used_s = decayed(share.used_s, passed) + share.devices * passed
        self.held_s += passed * sum(m not in self.due for kept in self.kept.values() for m in kept)


class FairShare(Cluster):
    """Each idle device takes its turn, as its worker would, until none has anything to do."""

    def __init__(self, hosts):
        super().__init__(hosts)
        self.lanes = defaultdict(deque)

    def submit(self, number, job):
        bid = Bid(Candidate(number, job.user), job.limit, self.meshes.get(job.chips))
        self.lanes[job.user, job.chips].append((bid, job))

    def dispatch(self):
        while any(self._turn(device) for device in self.idle() if self.lanes):
            pass

    def _turn(self, device):
        firsts = {lane[0][0].candidate: lane[0] for lane in self.lanes.values()}
        board = Board({name: due - self.clock for name, due in self.due.items()}, self.kept)
        before = dict(self.kept)
        move = take_turn(device, [bid for bid, _ in firsts.values()], self.shares, board)
        if move:
            job = firsts[move.candidate][1]
            self.lanes[job.user, job.chips].popleft()
            if not self.lanes[job.user, job.chips]:
                del self.lanes[job.user, job.chips]
            self.start(job, move.members)
        return move or before != self.kept


class FirstCome(Cluster):
    """Jobs start in order of arrival, each on the first chips that suit it."""

    def __init__(self, hosts):
        super().__init__(hosts)
        self.line = deque()

    def submit(self, _number, job):
        self.line.append(job)

    def dispatch(self):
        while self.line:
            idle = self.idle()
            meshes = self.meshes.get(self.line[0].chips) or [(device,) for device in idle]
            members = next((mesh for mesh in meshes if self.due.keys().isdisjoint(mesh)), None)
            if members is None:
                self.kept = {0: idle}  # all of them wait for the first in line
                return
            self.start(self.line.popleft(), members)
        self.kept = {}


def workload(rng, count, hosts, load, *, users=40, heavy_users=4, batch=250):
    """Heavy users send 80% of the jobs, in batches. Of every 100 jobs, 85 take one chip, 8 take
    two, 5 four and 2 eight. Lengths are log-normal about a minute."""

    def job(user):
        chips, length = rng.choices([1, 2, 4, 8], [85, 8, 5, 2])[0], rng.lognormvariate(4, 1.2)
        return Job(0, user, chips, length, length * rng.uniform(1, 3))

    batches = [
        [job(user) for _ in range(batch)]
        for user in rng.choices(range(heavy_users), k=int(0.8 * count) // batch)
    ]
    light = count - len(batches) * batch
    batches += [[job(user)] for user in rng.choices(range(heavy_users, users), k=light)]
    rng.shuffle(batches)
    span = sum(each.chips * each.length for each in itertools.chain(*batches)) / (8 * hosts * load)
    times = sorted(rng.uniform(0, span) for _ in batches)
    return [j._replace(arrival=t) for t, jobs in zip(times, batches, strict=True) for j in jobs]
