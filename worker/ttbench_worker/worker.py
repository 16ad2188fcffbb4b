"""One device's worker: it claims jobs and runs them until none is left."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Event, Lock
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.logs import current_job
from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.leases import KIND as LEASE
from ttbench_store import attempts, workers
from ttbench_store.attempts import Claim, ClaimLost
from ttbench_store.database import RetryingStore
from ttbench_store.devices import reservations
from ttbench_store.devices.meshes import HeldMesh
from ttbench_store.workers import Registration
from ttbench_worker.attempt import Attempt, CaseRunner
from ttbench_worker.commands.host import CommandHost
from ttbench_worker.commands.output import LiveOutput
from ttbench_worker.commands.runners import CommandRunner, SandboxedExecutor
from ttbench_worker.devices import specs
from ttbench_worker.errors import ExecutorFailed
from ttbench_worker.executor.supervisor import ExecutorSupervisor
from ttbench_worker.experiment import ExperimentAttempt
from ttbench_worker.health import Health, MeshHealth
from ttbench_worker.lease import LeaseAttempt
from ttbench_worker.settings import WorkerSettings

log = logging.getLogger(__name__)

_WARM_KEYS = 256
_BUSY_RETRY_S = 5


class Worker:
    def __init__(
        self,
        store: RetryingStore,
        registration: Registration,
        supervisor: ExecutorSupervisor,
        runtimes: Mapping[str, Description],
        settings: WorkerSettings,
        commands: CommandHost | None = None,
    ) -> None:
        self._store, self._registration, self._supervisor, self._settings = (
            store,
            registration,
            supervisor,
            settings,
        )
        self._runtimes, self._commands = dict(runtimes), commands
        self.health = Health(
            store, registration, supervisor, may_reset=settings.reset_command is not None
        )
        self._device_lock = Lock()
        self._stopping = Event()
        self._attempt: Attempt | None = None
        self._is_open = supervisor.is_open  # the heartbeat's thread may not ask the supervisor
        self._warm: list[str] = []
        self._active_at = time.monotonic()
        self._probed_at = float("-inf")

    @property
    def idle_s(self) -> float:
        return 0 if self._attempt else time.monotonic() - self._active_at

    def look_for_work(self) -> None:
        """Called on a wake-up, and by the timer. Calling it once too often does no harm."""
        with self._device_lock:
            while not (self._stopping.is_set() or self._store.database.full_disk()):
                if claim := self._store.write(attempts.claim, self._registration):
                    self._run(claim)
                elif not self._maintain():
                    return

    def tick(self) -> None:
        with self._device_lock:
            if self._stopping.is_set():
                return
            self._maintain()
        if self._store.read(attempts.has_work, self._registration):
            self.look_for_work()

    def beat(self) -> None:
        """Renew the leases of job and device, and pass a cancellation on."""
        if attempt := self._attempt:
            try:
                if self._store.write(attempts.renew, self._registration, attempt.claim):
                    attempt.interrupt.set()
            except ClaimLost:
                attempt.interrupt.set()
        self._store.write(
            workers.heartbeat, self._registration, is_open=self._is_open, warm=self._warm
        )

    def stop(self, grace_s: float) -> None:
        """Let the case finish if it does so in time, hand its job back, and close the device."""
        self._stopping.set()
        if not self._device_lock.acquire(timeout=grace_s):
            self.interrupt()
            self._device_lock.acquire()
        try:
            self._supervisor.release()
        finally:
            self._device_lock.release()

    def interrupt(self) -> None:
        if attempt := self._attempt:
            attempt.interrupt.set()

    def _run(self, claim: Claim) -> None:
        context = current_job.set(claim.job_id)
        log.info("started at case %d of %d", claim.next_case, claim.cases_total)
        attempt = None
        try:
            with ExitStack() as cleanup:
                try:
                    self._attempt = attempt = self._attempt_at(claim, cleanup)
                except ExecutorFailed as failure:
                    self._store.write(attempts.crash, claim, failure.cause)
                else:
                    attempt.run()
        except ClaimLost:
            log.warning("the job passed out of this worker's hands")
        finally:
            current_job.reset(context)
            self._attempt, self._active_at = None, time.monotonic()
        is_plain = type(attempt) is Attempt and attempt.runner is self._supervisor
        found = attempt.description if attempt and is_plain else None
        if found and found != self._runtimes.get(claim.runtime):
            self._runtimes[claim.runtime] = found
            self._store.write(workers.describe, self._registration, self._runtimes)
        self._report_openness(claim.programs if is_plain else [])

    def _attempt_at(self, claim: Claim, cleanup: ExitStack) -> Attempt:
        supervisor, health, commands = self._supervisor, self.health, self._commands
        if claim.mesh:
            supervisor = self._join(claim.mesh)
            cleanup.callback(supervisor.release)
            health = MeshHealth(self._store, self._registration, supervisor, may_reset=False)
            commands = commands and commands.on_mesh(supervisor)
        output = LiveOutput(self._store, claim, commands.owner if commands else None)

        def runner_for(claim: Claim, side: str = "") -> CaseRunner:
            if claim.source is None:
                return supervisor
            assert commands is not None  # or this worker would not serve that job's lane
            kind = CommandRunner if claim.kind == "command" else SandboxedExecutor
            own = self._runtimes[claim.runtime]
            description = claim.mesh.describe(own) if claim.mesh else own
            runner = kind(commands, self._store, claim, description, output, side)
            return cleanup.enter_context(closing(runner))

        shared: dict[str, Any] = {
            "store": self._store,
            "registration": self._registration,
            "health": health,
            "claim": claim,
            "time_slice_s": self._settings.time_slice_s,
            "stopping": self._stopping,
        }
        if claim.kind == LEASE:
            return LeaseAttempt(runner=supervisor, **shared)
        if claim.kind != EXPERIMENT:
            return Attempt(runner=runner_for(claim), **shared)
        return ExperimentAttempt(runner=supervisor, runner_for=runner_for, output=output, **shared)

    def _join(self, mesh: HeldMesh) -> ExecutorSupervisor:
        """It opens the mesh once every member's worker has let go of its chip."""
        try:
            device = replace(specs.joined(mesh.specs, self._settings), mesh_graph=mesh.graph)
        except InvalidInput as error:  # such as a card that has left the bus
            raise ExecutorFailed(str(error)) from None
        options = self._settings.supervisor_options
        return ExecutorSupervisor(device, self._settings, options, leader=self._supervisor)

    def _maintain(self) -> bool:
        """Close or probe the device as its state asks. True if a probe may have made it ready."""
        status, probed = self._store.read(workers.status, self._registration), False
        idle_limit = self._settings.idle_close_s
        if status.held_by:
            self._supervisor.let_go()
            self._active_at = time.monotonic()
        elif status.reserved:
            self._supervisor.close()
            if not status.handed_over:
                self._store.write(reservations.hand_over, self._registration.device)
        elif status.condition == "suspect" or (
            status.condition == "busy" and time.monotonic() - self._probed_at > _BUSY_RETRY_S
        ):
            self.health.probe()
            self._probed_at = self._active_at = time.monotonic()
            probed = True
        elif status.condition == "ready" and (reason := self._supervisor.full_disk()):
            self.health.busy(reason)
        elif status.drained or (idle_limit is not None and self.idle_s >= idle_limit):
            self._supervisor.close()
        self._report_openness([])
        return probed

    def _report_openness(self, programs: list[str]) -> None:
        """Tell the API at once what is warm here, as it chooses whom to wake by that."""
        is_open = self._supervisor.is_open
        new = [key for key in programs if key not in self._warm]
        if new or is_open != self._is_open:
            self._is_open = is_open
            self._warm = (new + self._warm)[:_WARM_KEYS] if is_open else []
            self._store.write(
                workers.heartbeat, self._registration, is_open=is_open, warm=self._warm
            )
