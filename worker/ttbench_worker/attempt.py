"""Running a claimed job, case by case, until it ends or has to leave the device."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Protocol

from ttbench import arrays
from ttbench.hardware import DEFAULT_RUNTIME, Description
from ttbench.kinds import Case
from ttbench_backend.protocol import Outcome, Request
from ttbench_store import attempts
from ttbench_store.attempts import Claim
from ttbench_store.database import RetryingStore
from ttbench_store.jobs import storage
from ttbench_store.workers import Registration
from ttbench_worker.commands.runners import CommandOutcome
from ttbench_worker.errors import CaseTimedOut, DeviceBusy, ExecutorFailed, Interrupted
from ttbench_worker.health import AMONG_LAST, WRONG_ANSWERS, Health
from ttbench_worker.measurement import measurement, summary

log = logging.getLogger(__name__)

_YIELD_CHECK_S = 0.25


class CaseRunner(Protocol):
    """What runs a job's cases on a device. It raises the errors of `ttbench_worker.errors`."""

    def open(self, runtime: str, interrupted: Callable[[], bool]) -> Description:
        """Get ready for a job, and describe the device as that job will see it."""

    def run(
        self, request: Request, *, timeout_s: float, runtime: str, interrupted: Callable[[], bool]
    ) -> Outcome: ...

    def check(
        self, request: Request, *, timeout_s: float, runtime: str, interrupted: Callable[[], bool]
    ) -> dict[str, Any]: ...

    def end_process(self) -> None:
        """Let go of the chip. The next case gets a new process."""

    def take_log(self) -> str:
        """What was printed since the last call."""

    def sensors(self) -> dict[str, Any]: ...


@dataclass(kw_only=True)
class Attempt:
    store: RetryingStore
    registration: Registration
    runner: CaseRunner
    health: Health
    claim: Claim
    time_slice_s: float
    stopping: Event  # leave after this case
    interrupt: Event = field(default_factory=Event)  # leave now
    description: Description | None = None
    _checked_at: float = 0  # when it last asked whether to give way

    @property
    def device_name(self) -> str:
        return self.claim.mesh.name if self.claim.mesh else self.registration.device

    def run(self) -> None:
        """Raises `ClaimLost` if the job has passed to someone else."""
        self.runner.take_log()  # what came before is not this job's
        try:
            self._run_job()
        except Interrupted:
            self._suspect(f"job {self.claim.job_id} was stopped in mid-case")
            self._hand_back("stopped in mid-case")
        except DeviceBusy as busy:
            self.health.busy(str(busy))
            self._hand_back(str(busy))
        except ExecutorFailed as failure:
            self._suspect(f"its executor died during job {self.claim.job_id}")
            is_operators = self.claim.runtime == DEFAULT_RUNTIME and not self.claim.source
            if self.description is None and is_operators and not self.claim.mesh:
                self._hand_back(str(failure))  # none of the job ran, and the probe opens it alike
            else:
                self.store.write(attempts.crash, self.claim, failure.cause, self.runner.take_log())

    def _run_job(self) -> None:
        self.description = self.runner.open(self.claim.runtime, self.interrupt.is_set)
        self._checked_at = time.monotonic()
        for number, case in self._cases(self.claim.next_case):
            trouble = (self._check if self.claim.is_check else self._run)(number, case)
            if number + 1 == self.claim.cases_total:
                return
            if why := self._reason_to_leave(trouble):
                self._hand_back(why)
                return

    def _reason_to_leave(self, trouble: str | None = None) -> str | None:
        if self.interrupt.is_set() or self.stopping.is_set():
            return "asked to stop"
        if trouble or time.monotonic() - self._checked_at <= _YIELD_CHECK_S:
            return trouble
        self._checked_at = time.monotonic()
        return self.store.read(
            attempts.reason_to_yield, self.registration, self.claim, self.time_slice_s
        )

    def _cases(self, number: int) -> Iterator[tuple[int, Case]]:
        while batch := self.store.read(attempts.next_cases, self.claim, number):
            yield from enumerate(batch, number)
            number += len(batch)

    def _run(self, number: int, case: Case) -> str | None:
        """Record the case's result, and say why the device can run no more, if it cannot."""
        request, began = self._request(case), time.monotonic()
        try:
            outcome = self.runner.run(
                request,
                runtime=self.claim.runtime,
                timeout_s=self.claim.timeout_s,
                interrupted=self.interrupt.is_set,
            )
        except CaseTimedOut as timeout:
            self._suspect(f"a case of job {self.claim.job_id} timed out")
            self._record(number, case, Outcome(verified=False, error=str(timeout)), began)
            return "it needs a probe"
        except ExecutorFailed as failure:
            if not (failure.final or self.store.read(attempts.follows_a_crash, self.claim)):
                raise  # it may have been killed from outside, or spoilt by an earlier case
            self._suspect(f"its executor died during job {self.claim.job_id}")
            outcome = Outcome(verified=False, error=failure.cause)
            self._record(number, case, outcome, began, crashed=True)
            return "it needs a probe"
        if isinstance(outcome, CommandOutcome) and outcome.needs_probe:
            self._suspect(f"a command of job {self.claim.job_id} did not end cleanly")
            self._record(number, case, outcome, began)
            return "it needs a probe"
        self._record(number, case, outcome, began)
        if not self.claim.source and self.health.keeps_being_wrong(outcome):
            wrong = f"{WRONG_ANSWERS} of its last {AMONG_LAST} answers were wrong"
            self._suspect(f"{wrong}, the last in job {self.claim.job_id}")
            return wrong
        return None

    def _check(self, number: int, case: Case) -> None:
        try:
            answer = self.runner.check(
                self._request(case),
                runtime=self.claim.runtime,
                timeout_s=self.claim.timeout_s,
                interrupted=self.interrupt.is_set,
            )
        except ExecutorFailed as failure:
            answer = {"error": failure.cause}
        except CaseTimedOut as timeout:
            answer = {"error": str(timeout)}
        self.store.write(attempts.answer, self.claim, number, answer)

    def _request(self, case: Case) -> Request:
        digests = arrays.references(case.config).values()
        return Request(
            kind=self.claim.kind,
            config=case.config,
            options=case.options,
            seed=secrets.randbits(63),
            blobs=self.store.read(storage.blobs, digests) if digests else {},
        )

    def _record(
        self, number: int, case: Case, outcome: Outcome, began: float, *, crashed: bool = False
    ) -> None:
        assert self.description is not None
        took_s, sensors = time.monotonic() - began, self.runner.sensors()
        result = measurement(
            self.claim, number, case, outcome, self.device_name, self.description, sensors
        )
        line, output = summary(result), self.runner.take_log()
        ending = outcome.ending if isinstance(outcome, CommandOutcome) else None
        stored = self.claim, result, took_s, line, output
        self.store.write(attempts.record, *stored, crashed=crashed, ending=ending)
        log.log(logging.DEBUG if result.verified else logging.WARNING, "%s", line)

    def _suspect(self, reason: str) -> None:
        blameless = self.description is None or self.stopping.is_set()
        self.health.suspect(reason, charged_to=None if blameless else self.claim.user)

    def _hand_back(self, why: str) -> None:
        log.info("leaves the device: %s", why)
        self.store.write(attempts.hand_back, self.claim, why, self.runner.take_log())
