"""One device's worker: it claims jobs and runs them until none is left."""

import logging
import time
from collections.abc import Mapping
from threading import Event, Lock

from ttbench.hardware import Description
from ttbench.logs import current_job
from ttbench_store import attempts, workers
from ttbench_store.attempts import Claim, ClaimLost
from ttbench_store.devices import reservations
from ttbench_store.workers import Post
from ttbench_worker.attempt import Attempt
from ttbench_worker.executor.supervisor import Station
from ttbench_worker.health import Health
from ttbench_worker.link import Link
from ttbench_worker.settings import WorkerSettings

log = logging.getLogger(__name__)

_WARM_KEYS = 256
_BUSY_RETRY_S = 5


class Worker:
    def __init__(
        self,
        link: Link,
        post: Post,
        station: Station,
        runtimes: Mapping[str, Description],
        settings: WorkerSettings,
    ) -> None:
        self._link, self._post, self._station, self._settings = link, post, station, settings
        self._runtimes = dict(runtimes)
        self.health = Health(link, post, station, may_reset=settings.reset_command is not None)
        self._device_lock = Lock()
        self._stopping = Event()
        self._attempt: Attempt | None = None
        self._is_open = station.is_open  # the heartbeat's thread may not ask the station
        self._warm: list[str] = []
        self._active_at = time.monotonic()
        self._probed_at = float("-inf")

    @property
    def idle_s(self) -> float:
        return 0 if self._attempt else time.monotonic() - self._active_at

    def look_for_work(self) -> None:
        """Called on a wake-up, and by the timer. Calling it once too often does no harm."""
        with self._device_lock:
            while not (self._stopping.is_set() or self._link.database.full_disk()):
                if claim := self._link.write(attempts.claim, self._post):
                    self._run(claim)
                elif not self._tend():
                    return

    def tick(self) -> None:
        with self._device_lock:
            if self._stopping.is_set():
                return
            self._tend()
        if self._link.read(attempts.has_work, self._post):
            self.look_for_work()

    def beat(self) -> None:
        """Renew the leases of job and device, and pass a cancellation on."""
        if attempt := self._attempt:
            try:
                if self._link.write(attempts.renew, self._post, attempt.claim):
                    attempt.interrupt.set()
            except ClaimLost:
                attempt.interrupt.set()
        self._link.write(workers.heartbeat, self._post, is_open=self._is_open, warm=self._warm)

    def stop(self, grace_s: float) -> None:
        """Let the case finish if it does so in time, hand its job back, and close the device."""
        self._stopping.set()
        if not self._device_lock.acquire(timeout=grace_s):
            self.interrupt()
            self._device_lock.acquire()
        try:
            self._station.release()
        finally:
            self._device_lock.release()

    def interrupt(self) -> None:
        if attempt := self._attempt:
            attempt.interrupt.set()

    def _run(self, claim: Claim) -> None:
        self._attempt = attempt = Attempt(
            link=self._link,
            post=self._post,
            station=self._station,
            health=self.health,
            claim=claim,
            time_slice_s=self._settings.time_slice_s,
            stopping=self._stopping,
        )
        context = current_job.set(claim.job_id)
        log.info("started at case %d of %d", claim.next_case, claim.cases_total)
        try:
            attempt.run()
        except ClaimLost:
            log.warning("the job passed out of this worker's hands")
        finally:
            current_job.reset(context)
            self._attempt, self._active_at = None, time.monotonic()
        if attempt.description and attempt.description != self._runtimes.get(claim.runtime):
            self._runtimes[claim.runtime] = attempt.description
            self._link.write(workers.describe, self._post, self._runtimes)
        self._report_openness(claim.programs)

    def _tend(self) -> bool:
        """Close or probe the device as its state asks. True if a probe may have made it ready."""
        orders, probed = self._link.read(workers.orders, self._post), False
        idle_limit = self._settings.idle_close_s
        if orders.reserved:
            self._station.close()
            if not orders.handed_over:
                self._link.write(reservations.hand_over, self._post.device)
        elif orders.condition == "suspect" or (
            orders.condition == "busy" and time.monotonic() - self._probed_at > _BUSY_RETRY_S
        ):
            self.health.probe()
            self._probed_at = self._active_at = time.monotonic()
            probed = True
        elif orders.condition == "ready" and (reason := self._station.full_disk()):
            self.health.busy(reason)
        elif orders.drained or (idle_limit is not None and self.idle_s >= idle_limit):
            self._station.close()
        self._report_openness([])
        return probed

    def _report_openness(self, programs: list[str]) -> None:
        """Tell the API at once what is warm here, as it chooses whom to wake by that."""
        is_open = self._station.is_open
        new = [key for key in programs if key not in self._warm]
        if new or is_open != self._is_open:
            self._is_open = is_open
            self._warm = (new + self._warm)[:_WARM_KEYS] if is_open else []
            self._link.write(workers.heartbeat, self._post, is_open=is_open, warm=self._warm)
