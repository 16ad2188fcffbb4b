"""Running the cases of a job that brings its own code. Both classes meet `attempt.CaseRunner`."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from ttbench import __version__, disks
from ttbench.command.formats import read_metrics
from ttbench.errors import TTBenchError
from ttbench.hardware import Description
from ttbench.models.common import Id, Text
from ttbench.models.results import Metric
from ttbench_backend.protocol import Cache, OpenRequest, Outcome, Request
from ttbench_store.attempts import Claim, Ending
from ttbench_store.database import RetryingStore
from ttbench_worker.commands.artifacts import find_artifacts, store_artifacts
from ttbench_worker.commands.build import Build
from ttbench_worker.commands.host import CommandHost
from ttbench_worker.commands.output import LiveOutput
from ttbench_worker.commands.process import CommandProcess
from ttbench_worker.commands.workspace import Workspace
from ttbench_worker.errors import (
    BuildFailed,
    CaseTimedOut,
    DiskFull,
    ExecutorFailed,
    Interrupted,
    NoSandbox,
)
from ttbench_worker.executor.log import ExecutorLog
from ttbench_worker.executor.process import ExecutorClient, Launch

log = logging.getLogger(__name__)

_OF_THE_HOST = ("compiler", "simulator", "driver", "debugging")
_OF_A_CASE = ("kernel", "fabric")
_MAX_ERROR = 4000
_LEEWAY_S = 15  # for the executor's own deadline and signals to act first


@dataclass(frozen=True, kw_only=True)
class CommandOutcome(Outcome):
    metrics: list[Metric] = field(default_factory=list)
    ending: Ending = field(default_factory=Ending)
    needs_probe: bool = False


class SourceRunner:
    """What both share: the build, which is the first step of a claim."""

    def __init__(
        self, host: CommandHost, store: RetryingStore, claim: Claim, description: Description
    ) -> None:
        """`description` is the operator's own. A user's code is never asked what the device is."""
        self._host, self._store, self._claim, self._description = host, store, claim, description
        self._space: Workspace | None = None
        self._build: Build | None = None
        self._failure = ""  # of the build, which is then every case's error

    def open(self, runtime: str, interrupted: Callable[[], bool]) -> Description:
        host, claim, known = self._host, self._claim, self._description.software
        assert claim.source is not None and claim.uploader is not None
        if reason := host.supervisor.full_disk():
            raise DiskFull(reason)
        if host.device.kind != "cpu":
            host.supervisor.close()
        software = {"ttbench": __version__, "runtime": runtime, "source": "not built"}
        try:
            with self._blaming_the_build():
                output = LiveOutput(self._store, claim, host.owner)
                self._space = space = Workspace(host, claim, output, interrupted)
                deadline = time.monotonic() + claim.timeout_s
                self._build = Build(space, self._store, claim.uploader, claim.source, deadline)
                software |= self._build.software
        except BuildFailed as failure:
            self._failure = str(failure)
        if "sfpi" in software:
            known = {key: value for key, value in known.items() if key != "compiler"}
        of_the_host = {key: known[key] for key in _OF_THE_HOST if key in known}
        return replace(self._description, software=of_the_host | software)

    def run(
        self, request: Request, *, timeout_s: float, runtime: str, interrupted: Callable[[], bool]
    ) -> Outcome:
        if not (self._space and self._build):
            return CommandOutcome(verified=False, error=self._failure)
        try:
            with self._blaming_the_build():
                return self._run(self._space, self._build, request, timeout_s, interrupted)
        except BuildFailed as failure:
            return CommandOutcome(verified=False, error=str(failure))

    def check(
        self, request: Request, *, timeout_s: float, runtime: str, interrupted: Callable[[], bool]
    ) -> dict[str, Any]:
        raise TypeError("a check never has a source")

    def take_log(self) -> str:
        return ""

    def sensors(self) -> dict[str, Any]:
        return self._host.supervisor.sensors()

    def close(self) -> None:
        try:
            if self._space:
                self._space.close()
        except OSError as error:
            log.warning("could not clear up after the job: %s", error)

    def _run(
        self,
        space: Workspace,
        build: Build,
        request: Request,
        timeout_s: float,
        interrupted: Callable[[], bool],
    ) -> Outcome:
        raise NotImplementedError

    @contextmanager
    def _blaming_the_build(self) -> Iterator[None]:
        """Only a full disk makes the job wait. Any other fault would meet it on every try."""
        try:
            yield
        except NoSandbox as error:
            log.warning("the sandbox did not start: %s", error)
            raise BuildFailed("the sandbox did not start: the worker's log says why") from None
        except OSError as error:
            if reason := disks.complaint_of_room(str(error)):
                self._require_room(reason)
            log.warning("%s", error)
            raise BuildFailed(f"its files could not be made ready: {error.strerror}") from None

    def _require_room(self, reason: str) -> None:
        """A job whose own files fill the disk is at fault itself."""
        self.close()
        self._space = self._build = None
        self._failure = f"its files do not fit on the worker: {reason}"
        if self._host.supervisor.full_disk():
            raise DiskFull(reason)


class CommandRunner(SourceRunner):
    def _run(
        self,
        space: Workspace,
        build: Build,
        request: Request,
        timeout_s: float,
        interrupted: Callable[[], bool],
    ) -> Outcome:
        config, out = request.config, build.fresh_copy()
        env = space.device_environment(build.packages) | config["env"]
        ended = space.run(config["argv"], env, time.monotonic() + timeout_s, with_chip=True)
        left = find_artifacts(out)
        error, metrics = f"the command {ended.error}" if ended.error else left.excess, []
        simulated = self._description.fidelity != "measured"
        if not error:
            directions = {"lower": config["lower"], "higher": config["higher"]}
            try:
                reading = read_metrics(left.files, simulated=simulated, **directions)
                metrics = reading.metrics
                left.warnings += reading.warnings
            except TTBenchError as fault:
                error = str(fault)
        elif left.excess and ended.error:
            left.warnings.append(left.excess)
        artifacts = store_artifacts(self._store, self._claim, left)
        return CommandOutcome(
            verified=not error,
            error=error,
            samples_s=[ended.seconds] if ended.seconds else [],
            metrics=metrics,
            ending=Ending(exit_status=ended.status, artifacts=artifacts, warnings=left.warnings),
            needs_probe=ended.error is not None,
        )


# Spatter and ops on a user's ttnn.


class _Reply(BaseModel):
    """An outcome from an executor that has run the user's code, and so may say anything."""

    model_config = ConfigDict(strict=True)

    verified: bool
    error: Annotated[str, Field(max_length=_MAX_ERROR)] | None
    cache: Cache | None
    samples_s: list[Annotated[float, Field(ge=1e-12, le=1e9)]] = Field(max_length=100_000)
    device_cycles: Id | None
    cores: Id | None
    max_abs_error: float | None
    pcc: float | None
    operations: Id | None
    software: dict[Text, Text] = Field(max_length=8)


class SandboxedExecutor(SourceRunner):
    _client: ExecutorClient | None = None
    _process: CommandProcess | None = None
    _log: ExecutorLog | None = None

    def take_log(self) -> str:
        return self._log.take() if self._log else ""

    def close(self) -> None:
        self._stop()
        super().close()

    def _run(
        self,
        space: Workspace,
        build: Build,
        request: Request,
        timeout_s: float,
        interrupted: Callable[[], bool],
    ) -> Outcome:
        try:
            if not (self._client and self._client.process.is_running):
                self._client = self._start(space, build)
                self._open(self._client, space, interrupted)
            self._allow(timeout_s)
            reply = self._client.exchange("run", request, timeout_s, interrupted)
            if "error" in reply:
                return Outcome(verified=False, error=str(reply["error"])[:_MAX_ERROR])
            checked = _Reply.model_validate(reply["value"])
        except (Interrupted, CaseTimedOut, NoSandbox, OSError):
            self._stop()
            raise
        except Exception as fault:  # whatever it sent or printed, only this case may fail
            self._stop()
            excess = self._process and self._process.excess
            cause = fault.cause if isinstance(fault, ExecutorFailed) else "its reply is malformed"
            error = f"the executor was stopped, as {excess}" if excess else cause
            raise ExecutorFailed(error, final=True) from None
        checked.software = {
            key: text for key, text in checked.software.items() if key in _OF_A_CASE
        }
        checked.error = None if checked.verified else checked.error or "it gave no reason"
        return Outcome(**checked.model_dump())

    def _start(self, space: Workspace, build: Build) -> ExecutorClient:
        self._stop()
        build.fresh_copy()
        env, supervisor = space.device_environment(build.packages), self._host.supervisor

        def start(argv: Sequence[str], output: int, passed: Sequence[int]) -> CommandProcess:
            self._process = space.start(argv, env, [output], with_chip=True, passed=passed)
            return self._process

        launch = Launch(
            python=str(space.root / "env/bin/python"),
            start=start,
            locks=(),
            cores=(),
            grace_s=0,
            max_memory_bytes=supervisor.max_memory_bytes,
        )
        self._log = self._log or ExecutorLog(space.scratch / "executor.log")
        return ExecutorClient(self._host.device, launch, self._log, supervisor.stop_waits_s)

    def _open(
        self, client: ExecutorClient, space: Workspace, interrupted: Callable[[], bool]
    ) -> None:
        device = self._host.device
        opening = OpenRequest(
            backend=device.backend,
            fidelity=device.fidelity,
            card=device.card,
            cache_folder=str(space.root / "kernels"),
        )
        self._allow(timeout_s := self._host.settings.open_timeout_s)
        try:
            client.open(opening, timeout_s, interrupted)
        except ExecutorFailed as failure:  # the job's other cases would fail alike
            self._build, self._failure = None, failure.cause
            raise

    def _allow(self, seconds: float) -> None:
        """An executor could keep the worker waiting for ever by sending a reply slowly."""
        assert self._process is not None
        waits_s = sum(self._host.supervisor.stop_waits_s) + _LEEWAY_S
        self._process.deadline = time.monotonic() + seconds + waits_s

    def _stop(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()
