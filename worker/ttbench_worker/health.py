"""Deciding whether a device may take work."""

import logging
import time
from collections import deque

from ttbench_backend.protocol import Outcome
from ttbench_store import workers
from ttbench_store.database import RetryingStore
from ttbench_store.users import shares
from ttbench_store.workers import Condition, Registration
from ttbench_worker.errors import ChipInUse, DeviceBusy, DiskFull
from ttbench_worker.executor.supervisor import ExecutorSupervisor

log = logging.getLogger(__name__)

WRONG_ANSWERS = 3
AMONG_LAST = 20
_PROBE_TRIES = 3


class Health:
    def __init__(
        self,
        store: RetryingStore,
        registration: Registration,
        supervisor: ExecutorSupervisor,
        *,
        may_reset: bool,
    ) -> None:
        self._store, self._registration, self._supervisor = store, registration, supervisor
        self._may_reset = may_reset
        self._charged_to: str | None = None
        self._suspicion: str | None = None
        self._wrong: deque[bool] = deque(maxlen=AMONG_LAST)

    def suspect(self, reason: str, charged_to: str | None = None) -> None:
        """No job is claimed until a probe has passed. A user whose job made the probe necessary
        is charged its time, or jobs that time out would get more than their share."""
        self._charged_to, self._suspicion = charged_to, reason
        self._wrong.clear()
        self._set("suspect", reason)

    def busy(self, reason: str, *, is_held: bool = False) -> None:
        self._set("busy", reason, is_held=is_held)

    def probe(self) -> Condition:
        """What the probe found, before any reset."""
        user, self._charged_to, began = self._charged_to, None, time.monotonic()
        try:
            failure = self._probe_failure()
        except DeviceBusy as busy:
            self.busy(str(busy), is_held=not isinstance(busy, ChipInUse | DiskFull))
            return "busy"
        suspicion, self._suspicion = self._suspicion, None
        if failure is None:
            if user:
                device, took_s = self._registration.device, time.monotonic() - began
                self._store.write(shares.charge, user, device, took_s, purpose="probe")
            self._set("ready", None)
        else:
            self._broken(f"{failure}\nIt was probed as {suspicion}" if suspicion else failure)
        return "ready" if failure is None else "quarantined"

    def _broken(self, reason: str) -> None:
        """Quarantine the device, unless a reset is allowed and a probe then passes."""
        self._quarantine(reason)
        if not self._may_reset:
            return
        try:
            failure = self._supervisor.reset() or self._probe_failure()
        except DeviceBusy as busy:
            failure = str(busy)
        if failure is None:
            self._set("ready", None)
        else:
            self._quarantine(f"{reason}; a reset did not help: {failure}")

    def _quarantine(self, reason: str) -> None:
        self._supervisor.close()
        self._set("quarantined", reason)

    def keeps_being_wrong(self, outcome: Outcome) -> bool:
        """Count an answer. The case may be at fault and not the chip, so this only asks for a
        probe: an op can miss its tolerance, or be wrong, on every sound chip."""
        if outcome.verified or outcome.wrong_answer:
            self._wrong.append(outcome.wrong_answer)
        return sum(self._wrong) >= WRONG_ANSWERS

    def _probe_failure(self) -> str | None:
        """A wrong answer settles it. An executor that died may have been killed from outside."""
        for _ in range(_PROBE_TRIES):
            failure = self._supervisor.probe()
            if failure is None or self._supervisor.is_open:
                break
        return failure

    def _set(self, condition: Condition, reason: str | None, *, is_held: bool = False) -> None:
        log.log(
            logging.WARNING if reason else logging.INFO, "%s: %s", condition, reason or "probed"
        )
        self._store.write(
            workers.set_condition, self._registration, condition, reason, is_held=is_held
        )


class MeshHealth(Health):
    """Of a mesh, it stores nothing: after the job, each member's worker probes its own device."""

    def _set(self, condition: Condition, reason: str | None, *, is_held: bool = False) -> None:
        log.info("the mesh is %s: %s", condition, reason or "probed")
