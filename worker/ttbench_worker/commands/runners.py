"""Running the cases of a job that brings its own code. Both classes meet `attempt.CaseRunner`."""

import logging
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ttbench import __version__, disks
from ttbench.command.formats import read_metrics
from ttbench.errors import TTBenchError
from ttbench.hardware import Description
from ttbench.models.common import Id, Text
from ttbench.models.results import Metric
from ttbench.profiles.importing import read_left
from ttbench_backend.protocol import Cache, OpenRequest, Outcome, Request
from ttbench_store.attempts import Claim, ClaimLost, Ending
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
    ExecutorFailed,
    Interrupted,
    NoSandbox,
)
from ttbench_worker.executor.log import ExecutorLog
from ttbench_worker.executor.process import ExecutorClient, Launch

log = logging.getLogger(__name__)

_OF_THE_HOST = ("compiler", "simulator", "driver", "debugging")
_OF_A_CASE = ("kernel", "fabric", "stamps", "no_cycles")
_MAX_ERROR = 1000
_LEEWAY_S = 15  # for the executor's own deadline and signals to act first


@dataclass(frozen=True, kw_only=True)
class CommandOutcome(Outcome):
    metrics: list[Metric] = field(default_factory=list)
    ending: Ending = field(default_factory=Ending)
    needs_probe: bool = False
    unbuilt: bool = False


class SourceRunner:
    """What both share: the build, which is the first step of a claim."""

    def __init__(
        self,
        host: CommandHost,
        store: RetryingStore,
        claim: Claim,
        description: Description,
        output: LiveOutput,
        side: str = "",
    ) -> None:
        """`description` is the operator's own. A user's code is never asked what the device is.

        A `side` of an experiment copies its files only once, and keeps no artifacts.
        """
        self._side, self._is_copied = side, False
        self._host, self._store, self._claim, self._description = host, store, claim, description
        self._output, self._cleanup = output, ExitStack()
        self._build: Build | str = "it is not built"  # or the error that every case then gets

    def open(self, runtime: str, interrupted: Callable[[], bool]) -> Description:
        host, claim = self._host, self._claim
        assert claim.source is not None and claim.uploader is not None
        host.supervisor.vacate(interrupted)
        software = {"ttbench": __version__, "runtime": runtime, "source": "not built"}
        try:
            with _blaming_the_build():
                space = Workspace(host, claim, self._output, interrupted, self._side)
                self._cleanup.callback(space.close)
                self._build = Build(
                    space, self._store, claim.uploader, claim.source, claim.timeout_s
                )
                software |= self._build.software
        except BuildFailed as failure:
            self._build = str(failure)
        known = self._description.software
        of_the_host = {key: known[key] for key in _OF_THE_HOST if key in known}
        if "sfpi" in software:
            of_the_host.pop("compiler", None)
        return replace(self._description, software=of_the_host | software)

    def run(
        self, request: Request, *, timeout_s: float, runtime: str, interrupted: Callable[[], bool]
    ) -> Outcome:
        try:
            if isinstance(self._build, str):
                raise BuildFailed(self._build)
            with _blaming_the_build():
                return self._run(self._build, request, timeout_s, interrupted)
        except BuildFailed as failure:
            return CommandOutcome(verified=False, error=_short(str(failure)), unbuilt=True)

    def check(
        self, request: Request, *, timeout_s: float, runtime: str, interrupted: Callable[[], bool]
    ) -> dict[str, Any]:
        raise TypeError("a check never has a source")

    def end_process(self) -> None:
        """A command's has ended already."""

    def take_log(self) -> str:
        return ""

    def sensors(self) -> dict[str, Any]:
        return self._host.supervisor.sensors()

    def close(self) -> None:
        try:
            self._cleanup.close()
        except OSError as error:
            log.warning("could not clear up after the job: %s", error)

    def _run(
        self, build: Build, request: Request, timeout_s: float, interrupted: Callable[[], bool]
    ) -> Outcome:
        raise NotImplementedError

    def _copy(self, build: Build) -> None:
        if not (self._side and self._is_copied):
            build.fresh_copy()
        self._is_copied = True


@contextmanager
def _blaming_the_build() -> Iterator[None]:
    """A fault that a job's own files or wheels may have caused must end it, not hold it up."""
    try:
        yield
    except (BuildFailed, CaseTimedOut, ClaimLost, ExecutorFailed, Interrupted):
        raise
    except NoSandbox as error:
        log.warning("the sandbox did not start: %s", error)
        raise BuildFailed("the sandbox did not start: the worker's log says why") from None
    except Exception as error:
        if reason := disks.complaint_of_room(str(error)):
            raise ExecutorFailed(reason) from None  # it may be another job's doing, so try again
        log.exception("could not handle a job's files")
        cause = getattr(error, "strerror", None) or "the worker's log says why"
        raise BuildFailed(f"its files or wheels could not be used: {cause}") from None


def _short(error: str) -> str:
    return textwrap.shorten(error[: 2 * _MAX_ERROR], _MAX_ERROR, placeholder=" ...")


class CommandRunner(SourceRunner):
    def _run(
        self, build: Build, request: Request, timeout_s: float, interrupted: Callable[[], bool]
    ) -> Outcome:
        config, space = request.config, build.space
        self._copy(build)
        out, env = build.empty_output(), space.device_environment(build.packages) | config["env"]
        ended = space.run_on_chip(config["argv"], env, time.monotonic() + timeout_s)
        left = find_artifacts(out)
        error, metrics = f"the command {ended.error}" if ended.error else left.excess, []
        simulated, profile = self._description.fidelity != "measured", None
        if not error:
            directions = {"lower": config["lower"], "higher": config["higher"]}
            try:
                reading = read_metrics(left.files, simulated=simulated, **directions)
                taken = {metric.name for metric in reading.metrics}
                profile, times, notes = read_left(left.files, simulated=simulated, taken=taken)
                metrics = reading.metrics + times
                left.warnings += reading.warnings + notes
            except TTBenchError as fault:
                error = str(fault)
        elif left.excess and ended.error:
            left.warnings.append(left.excess)
        artifacts = None if self._side else store_artifacts(self._store, self._claim, left)
        # A process that was killed when the command ended may have had the chip open.
        killed_on_a_card = ended.left_processes and self._host.device.kind == "card"
        return CommandOutcome(
            verified=not error,
            error=error,
            samples_s=[ended.seconds] if ended.seconds else [],
            metrics=metrics,
            ending=Ending(
                exit_status=ended.status,
                artifacts=artifacts,
                warnings=left.warnings,
                profile=profile,
            ),
            needs_probe=ended.error is not None or killed_on_a_card,
        )


# Spatter and ops on a user's ttnn.


class _Reply(BaseModel):
    """An outcome from an executor that has run the user's code, and so may say anything."""

    model_config = ConfigDict(strict=True)

    verified: bool
    error: Annotated[str, AfterValidator(_short)] | None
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
        self.end_process()
        super().close()

    def _run(
        self, build: Build, request: Request, timeout_s: float, interrupted: Callable[[], bool]
    ) -> Outcome:
        if not (self._client and self._client.process.is_running):
            self._client = self._start(build)
            try:
                with self._distrusting(self._host.settings.open_timeout_s):
                    opening = self._opening(build.space)
                    self._client.open(opening, self._host.settings.open_timeout_s, interrupted)
            except ExecutorFailed as failure:  # the job's other cases would fail alike
                self._build = failure.cause
                raise
        with self._distrusting(timeout_s):
            reply = self._client.exchange("run", request, timeout_s, interrupted)
            if "error" in reply:
                return Outcome(verified=False, error=_short(reply["error"]))
            checked = _Reply.model_validate(reply["value"])
        checked.software = {
            key: text for key, text in checked.software.items() if key in _OF_A_CASE
        }
        checked.error = None if checked.verified else checked.error or "it gave no reason"
        return Outcome(**checked.model_dump())

    def _start(self, build: Build) -> ExecutorClient:
        self.end_process()
        self._copy(build)
        space = build.space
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

    def _opening(self, space: Workspace) -> OpenRequest:
        device = self._host.device
        return OpenRequest(
            backend=device.backend,
            fidelity=device.fidelity,
            card=device.card,
            cache_folder=str(space.root / "kernels"),
        )

    @contextmanager
    def _distrusting(self, timeout_s: float) -> Iterator[None]:
        """Whatever the executor sends or prints, and however slowly, only this case fails."""
        process = self._process
        assert process is not None
        waits_s = sum(self._host.supervisor.stop_waits_s) + _LEEWAY_S
        process.deadline = time.monotonic() + timeout_s + waits_s
        try:
            yield
        except (Interrupted, CaseTimedOut):
            self.end_process()
            raise
        except Exception as fault:
            self.end_process()
            cause = fault.cause if isinstance(fault, ExecutorFailed) else "its reply is malformed"
            error = f"the executor was stopped, as {process.excess}" if process.excess else cause
            raise ExecutorFailed(_short(error), final=True) from None

    def end_process(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()
