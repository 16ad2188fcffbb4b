"""What an idle device does next, when some jobs need several devices at once.

Such a job is a *gang*. When a gang's turn comes, the mesh that is sure to be free first is *kept*
for it. Another job may fill the gap on a kept device only if it is sure to end before the last of
that mesh is free, so a gang never waits longer than the timeouts of the jobs that it found there.
This is the EASY backfilling of batch schedulers, in the order of fair share.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ttbench.scheduling import Candidate, Share, ranked

Members = tuple[str, ...]  # the devices of a mesh. The worker of the first leads


class Bid(NamedTuple):
    """A user's first job in a lane."""

    candidate: Candidate
    limit_s: float  # the longest that it can still run
    meshes: Sequence[Members] | None = None  # for a gang, those that are in service
    only_on: str | None = None  # for any other job, the device that it is tied to


class Move(NamedTuple):
    candidate: Candidate
    members: Members


@dataclass
class Board:
    """What the devices do now. `take_turn` changes what is kept."""

    busy: dict[str, float] = field(default_factory=dict)  # the longest until each is free
    kept: dict[int, Members] = field(default_factory=dict)  # by the gang's id

    def free_in_s(self, members: Members) -> float:
        return max(self.busy.get(member, 0) for member in members)

    def is_idle(self, members: Members) -> bool:
        return self.busy.keys().isdisjoint(members)

    def kept_for_others(self, job_id: int) -> list[Members]:
        return [members for other, members in self.kept.items() if other != job_id]

    def has_gap(self, bid: Bid, members: Members) -> bool:
        """Whether the job could run there now, and delay no gang."""
        return self.is_idle(members) and all(
            bid.limit_s <= self.free_in_s(kept)
            for kept in self.kept_for_others(bid.candidate.job_id)
            if not set(kept).isdisjoint(members)
        )


def take_turn(
    device: str, bids: Iterable[Bid], shares: Mapping[str, Share], board: Board
) -> Move | None:
    """The job that the idle device starts, if any. Gangs with a better claim get chips kept."""
    by_candidate = {bid.candidate: bid for bid in bids}
    room = {user: share.room for user, share in shares.items()}
    spoken_for: set[str] = set()  # devices that a job with a better claim is tied to
    for candidate in ranked(by_candidate, shares):
        bid = by_candidate[candidate]
        if bid.meshes is None:
            if room[candidate.user] < 1:
                continue
            if bid.only_on not in (None, device):
                spoken_for.add(bid.only_on)
            elif board.has_gap(bid, (device,)):
                return Move(candidate, (device,))
            continue
        kept = board.kept.pop(candidate.job_id, None)
        if not bid.meshes:
            continue
        if (width := len(bid.meshes[0])) > (shares[candidate.user].max_devices or math.inf):
            continue
        # Its user's later jobs wait with it, or they would keep their user at the limit for ever.
        room[candidate.user] -= width
        if room[candidate.user] < 0:
            continue
        meshes = [mesh for mesh in bid.meshes if mesh == kept or spoken_for.isdisjoint(mesh)]
        led = [mesh for mesh in meshes if mesh[0] == device and board.has_gap(bid, mesh)]
        if led:
            return Move(candidate, kept if kept in led else led[0])
        if best := _soonest(meshes, kept, board):
            board.kept[candidate.job_id] = best
    return None


def must_give_way(
    running: Bid, members: Members, rivals: Iterable[Bid], shares: Mapping[str, Share], board: Board
) -> Candidate | None:
    """The job that a running one should leave its devices to. Neither `shares` nor `board` may
    count the running job's own devices."""
    by_candidate = {bid.candidate: bid for bid in [*rivals, running]}
    order = list(ranked(by_candidate, shares))
    ahead = [by_candidate[each] for each in order[: order.index(running.candidate)]]
    trial = Board(board.busy, dict(board.kept))
    if move := take_turn(members[0], ahead, shares, trial):
        return move.candidate
    for bid in ahead:
        kept = trial.kept.get(bid.candidate.job_id, ())
        delayed = not set(kept).isdisjoint(members) and running.limit_s > trial.free_in_s(kept)
        if delayed or (bid.only_on in members[1:] and not shares[bid.candidate.user].at_limit):
            return bid.candidate
    return None


def _soonest(meshes: Collection[Members], kept: Members | None, board: Board) -> Members | None:
    taken = {member for members in board.kept.values() for member in members}
    free = (mesh for mesh in meshes if taken.isdisjoint(mesh))
    return min(free, key=lambda mesh: (board.free_in_s(mesh), mesh != kept), default=None)
