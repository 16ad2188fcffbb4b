"""Leases of the chips of the caller's own host."""

from collections.abc import Mapping
from typing import Any

from ttbench.client.calls import Calls
from ttbench.models.leases import Lease
from ttbench.settings import Settings


class LeaseCalls(Calls):
    def request_lease(
        self,
        seconds: float,
        *,
        chips: int = 1,
        device: str | None = None,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: int = 0,
    ) -> Lease:
        """Queue for chips. Renew the lease more often than its `silence_s`, also while it waits.
        The chips are yours while it has a `grant`."""
        body = {
            "host": host or Settings().host_name,
            "chips": chips,
            "seconds": seconds,
            "device": device,
            "labels": dict(labels or {}),
            "priority": priority,
        }
        return self._lease("POST", "/leases", json=body)

    def lease(self, lease_id: int) -> Lease:
        return self._lease("GET", f"/leases/{lease_id}")

    def renew_lease(self, lease_id: int, *, wait: float = 0) -> Lease:
        """With `wait`, the reply comes when its job changes state, or after so many seconds."""
        return self._lease("POST", f"/leases/{lease_id}/renew", params={"wait": wait})

    def end_lease(self, lease_id: int, exit_status: int | None = None) -> Lease:
        return self._lease("POST", f"/leases/{lease_id}/end", json={"exit_status": exit_status})

    def _lease(self, method: str, path: str, **request: Any) -> Lease:
        return Lease.model_validate_json(self._request(method, path, **request).content)
