"""Playing the policy forward, to say in what order and when waiting jobs will start."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ttbench.scheduling.policy import Head, Precedence, Share, precedence

_UNKNOWN_RUN_S = 1.0  # orders the jobs that history knows nothing of, and is never reported


class Waiting(NamedTuple):
    head: Head
    lane: str
    run_s: float | None
    rough: bool = False  # whether `run_s` rests on jobs that did other work


class Slot(NamedTuple):
    """A device that takes work, and the job that it runs now."""

    lanes: Sequence[str]
    user: str | None = None
    remaining_s: float | None = 0
    rough: bool = False


class Start(NamedTuple):
    job: Waiting
    wait_s: float | None
    rough: bool  # whether the wait or the job's own length rests on a rough or unknown length


Line = deque[Waiting]  # one user's jobs in one lane, in their order


def forecast(
    waiting: Iterable[Waiting], slots: Sequence[Slot], shares: Mapping[str, Share]
) -> Iterator[Start]:
    """Every job, in its order of starting if none is added. Those with no device come last."""
    queue = _Queue(waiting, slots, shares)
    holders = [slot.user for slot in slots]
    known = [slot.remaining_s is not None for slot in slots]
    rough_lanes = {lane for s in slots if s.rough or s.remaining_s is None for lane in s.lanes}
    endings = [(_or_guess(slot.remaining_s), number) for number, slot in enumerate(slots)]
    heapq.heapify(endings)
    idle: list[int] = []  # devices that have no job left, or only those of users at their limit

    while endings:
        time, freed = heapq.heappop(endings)
        holder, holders[freed] = holders[freed], None
        was_at_limit = holder is not None and queue.at_limit(holder)
        if holder is not None:
            queue.finish(holder)
        for number in [freed, *idle] if was_at_limit else [freed]:
            if number != freed and holder is not None and queue.at_limit(holder):
                break  # nobody else has gained the right to an idle device
            if (job := queue.start_next(number)) is None:
                idle += [freed] if number == freed else []
                continue
            if number != freed:
                idle.remove(number)
            wait_s = time if known[freed] else None
            rough = job.rough or (bool(wait_s) and job.lane in rough_lanes)
            yield Start(job, wait_s, rough)
            if rough or job.run_s is None:
                rough_lanes.update(slots[number].lanes)
            known[number] = known[freed] and job.run_s is not None
            holders[number] = job.head.user
            heapq.heappush(endings, (time + _or_guess(job.run_s), number))

    yield from (Start(job, None, job.rough) for job in queue.left())


class _Pool:
    """The jobs that some devices choose among. It gives what `policy.choose` would, but ranks a
    user again only after their jobs or share have changed."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self.lines: dict[str, list[Line]] = defaultdict(list)
        for line in lines:
            self.lines[line[0].head.user].append(line)
        self.changed = set(self.lines)
        self._ranked: dict[str, tuple[Precedence, Line]] = {}

    def best_line(self, shares: Mapping[str, Share]) -> Line | None:
        while self.changed:
            user = self.changed.pop()
            lines = [line for line in self.lines[user] if line]
            if lines and not shares[user].at_limit:
                first = min(lines, key=lambda line: _own_order(line[0]))
                self._ranked[user] = precedence(first[0].head, shares[user]), first
            else:
                self._ranked.pop(user, None)
        return min(self._ranked.values())[1] if self._ranked else None


class _Queue:
    """The waiting jobs and their users' shares, as the forecast uses them up."""

    def __init__(
        self, waiting: Iterable[Waiting], slots: Sequence[Slot], shares: Mapping[str, Share]
    ) -> None:
        self._shares = {user: replace(share) for user, share in shares.items()}
        self._lanes: dict[str, dict[str, Line]] = defaultdict(lambda: defaultdict(deque))
        for job in sorted(waiting, key=_own_order):
            self._lanes[job.lane][job.head.user].append(job)
        served = [frozenset(self._lanes.keys() & slot.lanes) for slot in slots]
        pools = {
            lanes: _Pool(line for lane in lanes for line in self._lanes[lane].values())
            for lanes in set(served)
        }
        self._pool_of_slot = [pools[lanes] for lanes in served]
        self._pools_of_user = {
            user: [pool for pool in pools.values() if user in pool.lines] for user in shares
        }

    def at_limit(self, user: str) -> bool:
        return self._shares[user].at_limit

    def start_next(self, slot: int) -> Waiting | None:
        if (line := self._pool_of_slot[slot].best_line(self._shares)) is None:
            return None
        job = line.popleft()
        self._count(job.head.user, 1, _or_guess(job.run_s))
        return job

    def finish(self, user: str) -> None:
        self._count(user, -1, 0)

    def left(self) -> list[Waiting]:
        jobs = (job for lane in self._lanes.values() for line in lane.values() for job in line)
        return sorted(jobs, key=_own_order)

    def _count(self, user: str, devices: int, used_s: float) -> None:
        self._shares[user].devices += devices
        self._shares[user].used_s += used_s
        for pool in self._pools_of_user[user]:
            pool.changed.add(user)


def _own_order(job: Waiting) -> tuple[int, int]:
    return job.head.own_order


def _or_guess(seconds: float | None) -> float:
    return _UNKNOWN_RUN_S if seconds is None else seconds
