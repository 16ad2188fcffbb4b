"""A bucket of requests for each user."""

import math
import time

from ttbench.errors import LimitReached


class RateLimit:
    """For the event loop's thread only."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, user: str, cost: float) -> None:
        now = time.monotonic()
        left, then = self._buckets.get(user, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._rate)
        if left < cost:
            raise LimitReached(
                f"{user} is past the limit of {self._rate:g} requests a second, "
                f"in bursts of {self._burst:g}",
                retry_after=math.ceil((cost - left) / self._rate),
                field="rate",
            )
        self._buckets[user] = left - cost, now
