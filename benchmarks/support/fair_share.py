"""The real scheduling policy, driven through simulated time."""

import heapq
from collections import deque, namedtuple

from ttbench.scheduling import Candidate, choose, decayed

Run = namedtuple("Run", "user arrival start length")


def first_come(candidates, _shares):
    return min(candidates, default=None)


def simulate(arrivals, shares, chips, policy=choose):
    """Run `(time, user, seconds)` jobs, given in order of time. Use grows while a job runs."""
    lines = {user: deque() for user in shares}
    coming, endings, runs, clock = deque(enumerate(arrivals)), [], [], 0
    while coming or endings:
        time = min(
            coming[0][1][0] if coming else float("inf"), endings[0][0] if endings else float("inf")
        )
        for share in shares.values():
            share.used_s = decayed(share.used_s, time - clock) + share.devices * (time - clock)
        clock = time
        while endings and endings[0][0] <= clock:
            shares[heapq.heappop(endings)[1]].devices -= 1
        while coming and coming[0][1][0] <= clock:
            number, (arrival, user, length) = coming.popleft()
            lines[user].append((Candidate(number, user), arrival, length))
        while len(endings) < chips and (
            candidate := policy([q[0][0] for q in lines.values() if q], shares)
        ):
            _, arrival, length = lines[candidate.user].popleft()
            shares[candidate.user].devices += 1
            heapq.heappush(endings, (clock + length, candidate.user))
            runs.append(Run(candidate.user, arrival, clock, length))
    return runs
