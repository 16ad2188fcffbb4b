"""Who goes next, as pure functions.

The policy is fair share: the next job goes to the user with the least recent use for their weight.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ttbench.models.devices import Device

HALF_LIFE_S = 7 * 86_400

Precedence = tuple[int, float, float, int]

_KEPT = "kept for a job of several chips"
_UNKNOWN_RUN_S = 1.0  # orders the jobs that history knows nothing of, and is never reported


@dataclass(kw_only=True)
class Share:
    """A user's standing. Jobs that still run, and reservations, count in both figures."""

    used_s: float
    devices: int = 0
    weight: float = 1
    max_devices: int | None = None
    admin: bool = False

    @property
    def room(self) -> float:
        """How many more devices the user may take."""
        return math.inf if self.max_devices is None else self.max_devices - self.devices

    @property
    def at_limit(self) -> bool:
        return self.room < 1


class Candidate(NamedTuple):
    """A job that a user would run next."""

    job_id: int
    user: str
    priority: int = 0

    @property
    def own_order(self) -> tuple[int, int]:
        """Its place among one user's jobs."""
        return -self.priority, self.job_id


def decayed(used_s: float, elapsed_s: float) -> float:
    return float(used_s * 0.5 ** (max(elapsed_s, 0) / HALF_LIFE_S))


def _precedence(candidate: Candidate, share: Share) -> Precedence:
    """The order between different users' jobs. The lowest goes first."""
    urgency = max(candidate.priority, 0) if share.admin else 0
    return -urgency, share.used_s / share.weight, share.devices / share.weight, candidate.job_id


def ranked(candidates: Iterable[Candidate], shares: Mapping[str, Share]) -> Iterator[Candidate]:
    """The best claim first. A user may have several candidates, one from each lane."""
    by_user = defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: candidate.own_order):
        by_user[candidate.user].append(candidate)
    return heapq.merge(*by_user.values(), key=lambda each: _precedence(each, shares[each.user]))


def choose(candidates: Iterable[Candidate], shares: Mapping[str, Share]) -> Candidate | None:
    """The job with the best claim, of those whose users may have another device. With no gang
    about, this is what `ttbench.backfill.take_turn` gives."""
    allowed = (each for each in ranked(candidates, shares) if not shares[each.user].at_limit)
    return next(allowed, None)


# A lane names the devices that may claim a waiting job. A job waits in exactly one.


def class_lane(device_class: str, runtime: str) -> str:
    return f"class {device_class} {runtime}"


def device_lane(device: str, runtime: str) -> str:
    return f"device {device} {runtime}"


def gang_lane(device_class: str, runtime: str, host: str | None, device: str | None) -> str:
    """For jobs that take their devices together. No device serves it alone."""
    return f"gang {device_class} {runtime} {host} {device}"


def own_code_lane(lane: str) -> str:
    """The part of a lane's devices whose workers run users' own code."""
    return f"own code, {lane}"


def lanes_served_by(
    device: str, device_class: str | None, runtimes: Collection[str], commands: bool
) -> list[str]:
    """With no class, those that no other device serves."""
    lanes = [device_lane(device, runtime) for runtime in runtimes]
    if device_class:
        lanes += [class_lane(device_class, runtime) for runtime in runtimes]
    return [*lanes, *map(own_code_lane, lanes)] if commands else lanes


# Why a job waits.


def lanes_of(device: Device) -> list[str]:
    return lanes_served_by(device.name, device.device_class, device.runtimes, device.commands)


def why_waiting(lane: str, devices: Sequence[Device]) -> str:
    able = [device for device in devices if lane in lanes_of(device)]
    if not able:
        return "no registered device can run it any more"
    if any(device.state == "idle" and not device.kept_for for device in able):
        return "a device is free, and takes it unless its user is at their limit of devices"
    if len(able) == 1:
        (device,) = able
        job_id = {"running": device.job_id, "idle": device.kept_for}.get(device.state)
        state = "kept for" if device.state == "idle" else device.state
        return f"{device.name} is {state}{f' job {job_id}' if job_id else ''}" + (
            f": {device.reason}" if device.reason else ""
        )
    counts = Counter(_KEPT if device.state == "idle" else device.state for device in able)
    return "no device is free: " + ", ".join(f"{n} {state}" for state, n in counts.most_common())


# Playing the policy forward, to say in what order and when waiting jobs will start.


class Waiting(NamedTuple):
    candidate: Candidate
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


_UserQueue = deque[Waiting]  # one user's jobs in one lane, in their order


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
            holders[number] = job.candidate.user
            heapq.heappush(endings, (time + _or_guess(job.run_s), number))

    yield from (Start(job, None, job.rough) for job in queue.left())


class _Pool:
    """The jobs that some devices choose among. It gives what `choose` would, but ranks a
    user again only after their jobs or share have changed."""

    def __init__(self, lines: Iterable[_UserQueue]) -> None:
        self.lines: dict[str, list[_UserQueue]] = defaultdict(list)
        for line in lines:
            self.lines[line[0].candidate.user].append(line)
        self.changed = set(self.lines)
        self._ranked: dict[str, tuple[Precedence, _UserQueue]] = {}

    def best_line(self, shares: Mapping[str, Share]) -> _UserQueue | None:
        while self.changed:
            user = self.changed.pop()
            lines = [line for line in self.lines[user] if line]
            if lines and not shares[user].at_limit:
                first = min(lines, key=lambda line: _own_order(line[0]))
                self._ranked[user] = _precedence(first[0].candidate, shares[user]), first
            else:
                self._ranked.pop(user, None)
        return min(self._ranked.values())[1] if self._ranked else None


class _Queue:
    """The waiting jobs and their users' shares, as the forecast uses them up."""

    def __init__(
        self, waiting: Iterable[Waiting], slots: Sequence[Slot], shares: Mapping[str, Share]
    ) -> None:
        self._shares = {user: replace(share) for user, share in shares.items()}
        self._lanes: dict[str, dict[str, _UserQueue]] = defaultdict(lambda: defaultdict(deque))
        for job in sorted(waiting, key=_own_order):
            self._lanes[job.lane][job.candidate.user].append(job)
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
        self._count(job.candidate.user, 1, _or_guess(job.run_s))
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
    return job.candidate.own_order


def _or_guess(seconds: float | None) -> float:
    return _UNKNOWN_RUN_S if seconds is None else seconds
