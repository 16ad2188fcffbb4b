"""A device as its worker holds it: the locks, and an executor that is replaced when need be."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ttbench import __version__
from ttbench.errors import InvalidInput
from ttbench.hardware import DEFAULT_RUNTIME, Description
from ttbench.settings import Settings
from ttbench_backend import wire
from ttbench_backend.protocol import Opening, Outcome, Request
from ttbench_worker.devices import builds, environment, locks, reset, sysfs
from ttbench_worker.devices.cores import allowed_cores, executor_cores
from ttbench_worker.devices.device import Device, file_name
from ttbench_worker.executor.log import ExecutorLog
from ttbench_worker.executor.process import Launch
from ttbench_worker.executor.session import Session
from ttbench_worker.failures import CaseTimedOut, ExecutorFailed
from ttbench_worker.probe import PROBE_CASES, spatter_request

_CARD_WAITS_S = (60.0, 15.0)
_OTHER_WAITS_S = (0.5, 0.5)
_CARD_GRACE_S = 10


@dataclass(frozen=True, kw_only=True)
class StationOptions:
    runtimes: Mapping[str, str] = field(default_factory=dict)  # name to Python
    open_timeout_s: float = 300
    stop_waits_s: tuple[float, float] | None = None  # after SIGINT and SIGTERM; None suits the kind
    probe_timeout_s: float = 120
    reset_command: str | None = None
    reset_timeout_s: float = 180


@dataclass(frozen=True)
class _Open:
    session: Session
    runtime: str
    build: builds.Build
    description: Description


def _never() -> bool:
    return False


class Station:
    """For one thread at a time. Failures are those of `ttbench_worker.failures`."""

    def __init__(self, device: Device, settings: Settings, options: StationOptions) -> None:
        self.device = device
        self.folder = settings.data / "devices" / file_name(device.name)
        self.environment: Mapping[str, str] = {}  # the latest executor's
        self._options = options
        self._pythons = {DEFAULT_RUNTIME: sys.executable} | builds.find_pythons(options.runtimes)
        command = options.reset_command
        self._reset_words = None if command is None else reset.parse_command(command)
        self._log = ExecutorLog(self.folder / "logs" / "executor.log")
        self._locks: list[int] = []
        self._open: _Open | None = None

    @property
    def runtimes(self) -> list[str]:
        return list(self._pythons)

    @property
    def executor_pid(self) -> int | None:
        process = self._open.session.process if self._open else None
        return process.pid if process and process.is_running else None

    @property
    def is_open(self) -> bool:
        return self.executor_pid is not None

    def hold(self) -> None:
        """Take the device's locks, or raise `Conflict` naming what is held."""
        self._locks = self._locks or locks.acquire(self.device.locks)

    def release(self) -> None:
        self.close()
        locks.release(self._locks)
        self._locks = []

    def open(
        self, runtime: str = DEFAULT_RUNTIME, interrupted: Callable[[], bool] = _never
    ) -> Description:
        """Call this between jobs: only here is a library that changed on disk taken up."""
        if self._open and self._open.build.changed:
            self.close()
        return self._opened(runtime, interrupted).description

    def close(self) -> None:
        """Stop the executor, and keep the locks."""
        opened, self._open = self._open, None
        if opened:
            opened.session.close()

    def run(
        self,
        request: Request,
        *,
        runtime: str = DEFAULT_RUNTIME,
        timeout_s: float,
        interrupted: Callable[[], bool] = _never,
    ) -> Outcome:
        reply = self._ask("run", request, runtime, timeout_s, interrupted)
        if "error" in reply:
            return Outcome(verified=False, error=reply["error"])
        return Outcome(**reply["value"])

    def check(
        self,
        request: Request,
        *,
        runtime: str = DEFAULT_RUNTIME,
        timeout_s: float,
        interrupted: Callable[[], bool] = _never,
    ) -> dict[str, Any]:
        """What the backend says of the case, or `{"error": text}` if asking it raised."""
        reply = self._ask("check", request, runtime, timeout_s, interrupted)
        return dict(reply.get("value", reply))

    def probe(self) -> str | None:
        """Say why a small gather or scatter failed. A busy chip raises `DeviceBusy` instead."""
        try:
            description = self.open()
            for case in PROBE_CASES if self.device.kind != "mock" else []:
                request = spatter_request(case, description, {})
                outcome = self.run(request, timeout_s=self._options.probe_timeout_s)
                if not outcome.verified:
                    return f"the probe's {case['kernel']} failed: {outcome.error}"
        except (ExecutorFailed, CaseTimedOut) as error:
            return f"the probe failed: {error}"
        return None

    def reset(self) -> str | None:
        """Say why the card was not reset. Only a probe can show that a reset helped."""
        if self._reset_words is None:
            return "no reset command is set"
        self.hold()
        self.close()
        return reset.reset(self.device, self._reset_words, self._options.reset_timeout_s)

    def sensors(self) -> dict[str, Any]:
        """Those of the first chip, which runs single-chip jobs."""
        is_card = self.device.kind == "card"
        return sysfs.sensors(sysfs.find_chip(self.device.chips[0]) if is_card else None)

    def take_log(self) -> str:
        return self._log.take()

    def _ask(
        self,
        action: str,
        request: Request,
        runtime: str,
        timeout_s: float,
        interrupted: Callable[[], bool],
    ) -> wire.Message:
        session = self._opened(runtime, interrupted).session
        try:
            return session.ask(action, request, timeout_s, interrupted)
        except BaseException:
            self.close()
            raise

    def _opened(self, runtime: str, interrupted: Callable[[], bool]) -> _Open:
        if runtime not in self._pythons:
            raise InvalidInput(f"there is no runtime {runtime!r}; use {', '.join(self._pythons)}")
        if not (self._open and self.is_open and self._open.runtime == runtime):
            self.hold()
            self.close()
            try:
                self._open = self._start(runtime, interrupted)
            except OSError as error:
                raise ExecutorFailed(f"the executor could not start: {error}") from error
        return self._open

    def _start(self, runtime: str, interrupted: Callable[[], bool]) -> _Open:
        device, python = self.device, self._pythons[runtime]
        is_card = device.kind == "card"
        library = "numba" if device.kind == "cpu" else "ttnn"
        base = environment.inherited(own_python=python == sys.executable)
        build = builds.read_build(builds.locate(python, library, base), self.folder / "digests")
        cache = builds.cache_folder(self.folder / "cache", build, len(self._pythons))
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        self.environment = environment.for_device(
            device, base, library=build.folder, cache=cache, logs=logs
        )
        launch = Launch(
            python=python,
            environment=self.environment,
            folder=logs,
            locks=self._locks,
            cores=executor_cores(device, allowed_cores()),
            grace_s=_CARD_GRACE_S if is_card else 0,
        )
        waits_s = self._options.stop_waits_s or (_CARD_WAITS_S if is_card else _OTHER_WAITS_S)
        session = Session(device, launch, self._log, waits_s)
        opening = Opening(
            backend=device.backend,
            fidelity=device.fidelity,
            card=device.card,
            cache_folder=str(cache),
        )
        found = session.open(opening, self._options.open_timeout_s, interrupted)
        software = {"ttbench": __version__, "runtime": runtime, f"{library}_digest": build.digest}
        if is_card and (driver := sysfs.driver_version()):
            software["driver"] = driver
        if device.backend == "tenstorrent" and (tools := environment.debugging(self.environment)):
            software["debugging"] = tools
        return _Open(session, runtime, build, replace(found, software=found.software | software))
