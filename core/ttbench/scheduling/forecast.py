"""Playing the policy forward, to say in what order and when waiting jobs will start."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ttbench.scheduling.policy import Head, Share, choose

_UNKNOWN_RUN_S = 1.0  # orders the jobs that history knows nothing of, and is never reported


class Waiting(NamedTuple):
    head: Head
    lane: str
    run_s: float | None


class Slot(NamedTuple):
    """A device that takes work, and the job that it runs now."""

    lanes: Sequence[str]
    user: str | None = None
    remaining_s: float | None = 0


class Start(NamedTuple):
    job: Waiting
    wait_s: float | None


def forecast(
    waiting: Iterable[Waiting], slots: Sequence[Slot], shares: Mapping[str, Share]
) -> Iterator[Start]:
    """Every job, in its order of starting if none is added. Those with no device come last."""
    shares = {user: replace(share) for user, share in shares.items()}
    lanes = _line_up(waiting)
    holders = [slot.user for slot in slots]
    known = [slot.remaining_s is not None for slot in slots]
    endings = [(_or_guess(slot.remaining_s), number) for number, slot in enumerate(slots)]
    heapq.heapify(endings)
    blocked: list[int] = []  # idle devices whose only jobs are of users at their limit

    while endings:
        time, freed = heapq.heappop(endings)
        if (holder := holders[freed]) is not None:
            shares[holder].devices -= 1
        idle, blocked = [freed, *blocked], []
        for number in idle:
            holders[number] = None
            lines = {q[0].head: q for lane in slots[number].lanes for q in lanes[lane] if q}
            if (head := choose(lines, shares)) is None:
                blocked += [number] if lines else []
                continue
            job = lines[head].popleft()
            yield Start(job, time if known[freed] else None)
            known[number] = known[freed] and job.run_s is not None
            holders[number] = head.user
            shares[head.user].devices += 1
            shares[head.user].used_s += _or_guess(job.run_s)
            heapq.heappush(endings, (time + _or_guess(job.run_s), number))

    left = [job for lane in lanes.values() for line in lane for job in line]
    yield from (Start(job, None) for job in sorted(left, key=_own_order))


def _line_up(waiting: Iterable[Waiting]) -> dict[str, list[deque[Waiting]]]:
    """For each lane, a line of each user's jobs."""
    lines: dict[tuple[str, str], deque[Waiting]] = defaultdict(deque)
    for job in sorted(waiting, key=_own_order):
        lines[job.lane, job.head.user].append(job)
    lanes = defaultdict(list)
    for (lane, _), line in lines.items():
        lanes[lane].append(line)
    return lanes


def _own_order(job: Waiting) -> tuple[int, int]:
    return job.head.own_order


def _or_guess(seconds: float | None) -> float:
    return _UNKNOWN_RUN_S if seconds is None else seconds
