"""Fair share: the next job goes to the user with the least recent use for their weight."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

HALF_LIFE_S = 7 * 86_400

Precedence = tuple[int, float, float, int]


@dataclass(kw_only=True)
class Share:
    """A user's standing. Jobs that still run, and reservations, count in both figures."""

    used_s: float
    devices: int = 0
    weight: float = 1
    max_devices: int | None = None
    admin: bool = False

    @property
    def at_limit(self) -> bool:
        return self.max_devices is not None and self.devices >= self.max_devices


class Head(NamedTuple):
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


def precedence(head: Head, share: Share) -> Precedence:
    """The order between different users' jobs. The lowest goes first."""
    urgency = max(head.priority, 0) if share.admin else 0
    return -urgency, share.used_s / share.weight, share.devices / share.weight, head.job_id


def choose(heads: Iterable[Head], shares: Mapping[str, Share]) -> Head | None:
    """The job with the best claim. A user may have several heads, one from each lane."""
    firsts: dict[str, Head] = {}
    for head in sorted(heads, key=lambda head: head.own_order):
        if not shares[head.user].at_limit:
            firsts.setdefault(head.user, head)
    return min(firsts.values(), key=lambda head: precedence(head, shares[head.user]), default=None)
