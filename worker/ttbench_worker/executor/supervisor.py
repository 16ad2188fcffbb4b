"""A device as its worker holds it: the locks, and an executor that is replaced when need be."""

import secrets
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from ttbench import __version__, disks
from ttbench.errors import Conflict, InvalidInput
from ttbench.hardware import DEFAULT_RUNTIME, Description
from ttbench.kinds import get_kind
from ttbench.settings import Settings
from ttbench_backend import host, protocol
from ttbench_backend.protocol import OpenRequest, Outcome, Request
from ttbench_worker.devices import builds, environment, locks, reset, sysfs
from ttbench_worker.devices.cores import allowed_cores, executor_cores
from ttbench_worker.devices.device import Device, file_name
from ttbench_worker.devices.kernel_cache import KernelCache
from ttbench_worker.errors import CaseTimedOut, ChipInUse, DeviceBusy, DiskFull, ExecutorFailed
from ttbench_worker.executor.log import ExecutorLog
from ttbench_worker.executor.process import ExecutorClient, Launch, ProcessGroup, other_holder

_CARD_WAITS_S = (60.0, 15.0)
_OTHER_WAITS_S = (0.5, 0.5)
_CARD_GRACE_S = 10
_MEMORY_SHARE = 0.8
_NOTICE_S = 15  # for another worker to see that it should let go of a chip, and begin to

_PROBE_CASES = [
    {"kernel": kernel, "pattern": "UNIFORM:8:3", "delta": 24, "count": 4, "nruns": 1}
    for kernel in ("gather", "scatter")
]


@dataclass(frozen=True, kw_only=True)
class SupervisorOptions:
    runtimes: Mapping[str, str] = field(default_factory=dict)  # name to Python
    open_timeout_s: float = 300
    stop_waits_s: tuple[float, float] | None = None  # after SIGINT and SIGTERM; None suits the kind
    max_memory_bytes: int | None = None  # None is a share of the host's memory
    probe_timeout_s: float = 120
    reset_command: str | None = None
    reset_timeout_s: float = 180


@dataclass(frozen=True)
class _Open:
    client: ExecutorClient
    runtime: str
    build: builds.Build
    cache: KernelCache
    description: Description


def _never() -> bool:
    return False


class ExecutorSupervisor:
    """Meets `attempt.CaseRunner`, for one thread at a time."""

    def __init__(
        self,
        device: Device,
        settings: Settings,
        options: SupervisorOptions,
        leader: "ExecutorSupervisor | None" = None,
    ) -> None:
        """With a `leader`, the device is a mesh of that one's and others' chips. Their workers
        keep the locks, and all meshes that one worker leads share a folder."""
        self.device, self._leader = device, leader
        own_folder = settings.data / "devices" / file_name(device.name)
        self.folder: Path = leader.folder / "mesh" if leader else own_folder
        self.environment: dict[str, str] = {}  # the latest executor's
        self._options = options
        self.pythons = {DEFAULT_RUNTIME: sys.executable} | builds.find_pythons(options.runtimes)
        self.max_memory_bytes = options.max_memory_bytes or int(_MEMORY_SHARE * host.memory_bytes())
        usual_waits_s = _CARD_WAITS_S if device.kind == "card" else _OTHER_WAITS_S
        self.stop_waits_s = options.stop_waits_s or usual_waits_s
        command = options.reset_command
        self._reset_words = None if command is None else reset.parse_command(command)
        self._log = ExecutorLog(self.folder / "logs" / "executor.log")
        self._locks: list[int] = []
        self._use_locks: list[int] = []
        self._open: _Open | None = None
        self._caches: dict[str, KernelCache] = {}  # each runtime's latest

    @property
    def runtimes(self) -> list[str]:
        return list(self.pythons)

    @property
    def executor_pid(self) -> int | None:
        process = self._open.client.process if self._open else None
        return process.pid if process and process.is_running else None

    @property
    def is_open(self) -> bool:
        return self.executor_pid is not None

    @property
    def mesh_graph(self) -> Path | None:
        """The file that has the device's `mesh_graph`, once its chips are taken."""
        return self.folder / "graph" / "mesh.textproto" if self.device.mesh_graph else None

    def hold(self) -> None:
        """Take the device's locks, or raise `Conflict` naming what is held."""
        if not (self._locks or self._leader):
            self._locks = locks.acquire(self.device.locks)

    def let_go(self) -> None:
        """Leave the chips to a mesh, until the device is next opened."""
        self.close()
        locks.release(self._use_locks)
        self._use_locks = []

    def release(self) -> None:
        self.let_go()
        locks.release(self._locks)
        self._locks = []

    def open(
        self, runtime: str = DEFAULT_RUNTIME, interrupted: Callable[[], bool] = _never
    ) -> Description:
        """Call this between jobs: only here is a build that changed on disk taken up."""
        self._require_room()
        if self._open and self._open.build.changed:
            self.close()
        return self._opened(runtime, interrupted).description

    def close(self) -> None:
        """Stop the executor, and keep the locks."""
        opened, self._open = self._open, None
        if opened:
            opened.client.close()

    end_process = close

    def vacate(self, interrupted: Callable[[], bool] = _never) -> None:
        """Leave the chip to a user's code, or raise `DeviceBusy`. In a sandbox, ttnn would not see
        the lock of another process that holds it."""
        self._require_room()
        if self.device.kind != "cpu":
            self.close()
        self._take_chips(interrupted)
        self._require_unheld()

    def run(
        self,
        request: Request,
        *,
        runtime: str = DEFAULT_RUNTIME,
        timeout_s: float,
        interrupted: Callable[[], bool] = _never,
    ) -> Outcome:
        reply = self._exchange("run", request, runtime, timeout_s, interrupted)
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
        reply = self._exchange("check", request, runtime, timeout_s, interrupted)
        return dict(reply.get("value", reply))

    def probe(self) -> str | None:
        """Say why a small gather or scatter failed. A busy chip raises `DeviceBusy` instead."""
        try:
            if not self.is_open:
                self._take_chips(_never)
                self._require_unheld()
            description = self.open()
            for case in _PROBE_CASES if self.device.kind != "mock" else []:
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

    def library(self) -> Path:
        """The folder of the default runtime's ttnn."""
        return builds.locate(sys.executable, "ttnn", environment.inherited(own_python=True))

    def full_disk(self) -> str | None:
        """Say so if there is no room to compile kernels."""
        return disks.lack_of_room(self.folder, "the kernel cache")

    def sensors(self) -> dict[str, Any]:
        """Those of the first chip, which runs single-chip jobs."""
        is_card = self.device.kind == "card"
        return sysfs.sensors(sysfs.find_chip(self.device.chips[0]) if is_card else None)

    def take_log(self) -> str:
        return self._log.take()

    def _exchange(
        self,
        action: str,
        request: Request,
        runtime: str,
        timeout_s: float,
        interrupted: Callable[[], bool],
        *,
        may_retry: bool = True,
    ) -> protocol.Message:
        """A failure is the case's own only if the disk has room and the kernel cache is sound."""
        opened = self._opened(runtime, interrupted)
        try:
            reply = opened.client.exchange(action, request, timeout_s, interrupted)
        except (ExecutorFailed, CaseTimedOut) as failure:
            self.close()
            self._require_room(str(failure))
            if not (may_retry and opened.cache.inspect()):
                raise
        except BaseException:
            self.close()
            raise
        else:
            answer = reply.get("value", reply)
            if not (error := answer.get("error") or answer.get("reason")):
                if answer.get("cache") == "cold":
                    opened.cache.inspect()  # for the new kernels' checksums
                return reply
            self._require_room(error)
            if not (may_retry and opened.cache.inspect()):
                return reply
            self.close()
        # The next executor's start sets the damaged cache aside.
        return self._exchange(action, request, runtime, timeout_s, interrupted, may_retry=False)

    def _take_chips(self, interrupted: Callable[[], bool]) -> None:
        """Wait until the worker that has them, if another does, has closed them."""
        if self._use_locks:
            return
        if self._leader:  # only now, as closing may take longer than a claim lasts unrenewed
            self._leader.let_go()
        wait_s = _NOTICE_S + sum(self.stop_waits_s)
        try:
            self._use_locks = locks.acquire(self.device.use_locks, wait_s, interrupted)
        except Conflict as conflict:
            raise ChipInUse(str(conflict)) from None
        if self.mesh_graph and self.device.mesh_graph:
            self.mesh_graph.parent.mkdir(parents=True, exist_ok=True)
            self.mesh_graph.write_text(self.device.mesh_graph)

    def _require_unheld(self) -> None:
        if holder := other_holder(self.device):
            raise DeviceBusy(f"{self.device.name} is held by {holder}")

    def _require_room(self, error: str = "") -> None:
        if reason := self.full_disk() or disks.complaint_of_room(error):
            self.close()  # ttnn remembers a kernel that it failed to build
            raise DiskFull(reason)

    def _opened(self, runtime: str, interrupted: Callable[[], bool]) -> _Open:
        if runtime not in self.pythons:
            raise InvalidInput(f"there is no runtime {runtime!r}; use {', '.join(self.pythons)}")
        if not (self._open and self.is_open and self._open.runtime == runtime):
            self.hold()
            self.close()
            try:
                self._take_chips(interrupted)
                self._open = self._start(runtime, interrupted)
            except OSError as error:
                self._require_room(str(error))
                raise ExecutorFailed(f"the executor could not start: {error}") from error
            except ExecutorFailed as failure:
                self._require_room(str(failure))
                raise
        return self._open

    def _start(self, runtime: str, interrupted: Callable[[], bool]) -> _Open:
        device, python = self.device, self.pythons[runtime]
        is_card = device.kind == "card"
        library = "numba" if device.kind == "cpu" else "ttnn"
        base = environment.inherited(own_python=python == sys.executable)
        installed = builds.locate(python, library, base)
        build = builds.read_build(installed, base, self.folder / "digests")
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        cache = self._sound_cache(runtime, build)
        self.environment = environment.for_device(
            device, base, library=build.folder, cache=cache.folder, logs=logs
        )
        if self.mesh_graph:
            self.environment |= {environment.MESH_GRAPH: str(self.mesh_graph)}
        launch = Launch(
            python=python,
            start=partial(ProcessGroup, self.environment, logs),
            locks=[*self._locks, *self._use_locks],
            cores=executor_cores(device, allowed_cores()),
            grace_s=_CARD_GRACE_S if is_card else 0,
            max_memory_bytes=self.max_memory_bytes,
        )
        client = ExecutorClient(device, launch, self._log, self.stop_waits_s)
        opening = OpenRequest(
            backend=device.backend,
            fidelity=device.fidelity,
            card=device.card,
            cache_folder=str(cache.folder),
        )
        found = client.open(opening, self._options.open_timeout_s, interrupted)
        if self._leader and prod(found.mesh) < len(device.chips):
            client.close()
            raise ExecutorFailed(f"ttnn opened only {prod(found.mesh)} chips of {device.name}")
        cache.inspect()  # for the firmware's checksums
        software = {"ttbench": __version__, "runtime": runtime, f"{library}_digest": build.digest}
        if is_card and (driver := sysfs.driver_version()):
            software["driver"] = driver
        if device.backend == "tenstorrent" and (tools := environment.debugging(self.environment)):
            software["debugging"] = tools
        description = replace(found, software=found.software | software)
        if ceiling := self._options.max_memory_bytes:  # so that a larger case is refused at once
            description = replace(
                description, host_memory_bytes=min(description.host_memory_bytes, ceiling)
            )
        return _Open(client, runtime, build, cache, description)

    def _sound_cache(self, runtime: str, build: builds.Build) -> KernelCache:
        cache = self._caches.get(runtime)
        if cache is None or cache.folder.name != build.digest:
            cache = self._caches[runtime] = KernelCache(self.folder, build.digest)
        cache.prepare(len(self.pythons))
        if damaged := cache.inspect():
            cache.set_aside()
            self._log.note(f"the kernel cache is set aside and rebuilt, as {damaged} is damaged")
        return cache


# Small cases that show whether a device gives right answers.


def spatter_request(
    case: Mapping[str, object], description: Description, options: Mapping[str, object]
) -> Request:
    """The case as a job would send it to this device."""
    kind = get_kind("spatter")
    suite = kind.resolve([case], options)
    settled = kind.settle(suite.cases[0], description)
    return Request(
        kind="spatter",
        config=settled.config,
        options=settled.options,
        seed=secrets.randbits(63),
        blobs=suite.blobs,
    )
