"""A conversation with one executor, and what its silences and errors mean."""

import math
import re
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from ttbench.hardware import Description
from ttbench_backend import wire
from ttbench_backend.protocol import Opening, Request
from ttbench_worker.devices import sysfs
from ttbench_worker.devices.device import Device
from ttbench_worker.errors import CaseTimedOut, DeviceBusy, ExecutorFailed, Interrupted
from ttbench_worker.executor.log import ExecutorLog
from ttbench_worker.executor.process import ExecutorProcess, Launch

_DEVICE_TIMEOUT = "TIMEOUT: device timeout"
_CHIP_IN_USE = re.compile(r"Waiting for lock '\S*CHIP_IN_USE[^\n]*?PID: (\d+)")
# What a dying executor prints about its cause, amid tracebacks. The first that matches is used.
_SIMULATOR_FAULTS = (
    re.compile(r"stopping the tt-metal host .*? can no longer send \((.+)\), which no"),  # Wolfpine
    re.compile(r"(stopping the tt-metal host .+)"),
    re.compile(r"^\[\d+\] ERROR: (.+)", re.MULTILINE),  # ttsim
)
_LAST_WORDS = (
    re.compile(r"what\(\): +(.+(?:\ninfo:\n.+)?)"),  # a C++ exception that nothing caught
    re.compile(r"^(.*Assertion .+ failed.*)", re.MULTILINE),
    re.compile(r"^(.+)\nFatal Python error: Aborted", re.MULTILINE),
    re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception): .+)", re.MULTILINE),
)
_MAX_CAUSE_CHARACTERS = 400
_MONITORS = {"tt-smi", "tt-telemetry", "tt-toplike", "nvtop"}
_BUSY_PATIENCE_S = 2  # after the driver's own second, in case the holder is just leaving
_BRIEF_WAITS_S = (0.2, 0.2)
_CRASH_WAIT_S = 1
_CLOSE_WAIT_S = 10


class Session:
    """Whatever is raised, the executor has been stopped by then."""

    def __init__(
        self, device: Device, launch: Launch, log: ExecutorLog, waits_s: tuple[float, float]
    ) -> None:
        self._device = device
        self._log = log
        self._waits_s = waits_s
        self._max_memory_bytes = launch.max_memory_bytes
        self._busy_since = math.inf
        self.process = ExecutorProcess(launch, log)

    def open(
        self, opening: Opening, timeout_s: float, interrupted: Callable[[], bool]
    ) -> Description:
        def watch() -> None:
            _raise_if(interrupted)
            self._raise_if_waiting_for_chip()

        try:
            reply = self._ask(vars(opening), {}, timeout_s, watch)
        except TimeoutError:
            if holder := self._other_holder():
                raise DeviceBusy(f"{self._device.name} is held by {holder}") from None
            self._fail(f"{self._device.name} did not open within {timeout_s:g} s")
        if "error" in reply:
            self.close()
            self._fail(f"{self._device.name} did not open: {reply['error']}")
        facts = reply["value"]
        pairs = {key: tuple(facts[key]) for key in ("mesh", "grid") if facts[key]}
        description = Description(**facts | pairs)
        if (seen := math.prod(description.mesh)) > self._device.most_chips:
            self.close()
            self._fail(f"pinning failed: the executor of {self._device.name} sees {seen} chips")
        return description

    def ask(
        self, action: str, request: Request, timeout_s: float, interrupted: Callable[[], bool]
    ) -> wire.Message:
        fields = {key: value for key, value in vars(request).items() if key != "blobs"}
        message = {"action": action, "request": fields}
        self._log.begin_request()
        self._fail_if_over_memory()  # short cases end before any watch, and may still leak
        try:
            reply = self._ask(message, request.blobs, timeout_s, lambda: _raise_if(interrupted))
        except TimeoutError:
            raise CaseTimedOut(f"the case ran past its limit of {timeout_s:g} s") from None
        error = reply.get("error") or reply["value"].get("error") or ""
        if _DEVICE_TIMEOUT in error:
            self.process.stop(self._waits_s)
            self._fail(error)
        if reply.pop("lost", False):
            self.close()
        return reply

    def close(self) -> None:
        """How the executor ends is not looked at: ttnn may crash at exit after a clean close."""
        self.process.stop(self._waits_s, patience_s=max(self._waits_s[0], _CLOSE_WAIT_S))

    def _ask(
        self,
        message: wire.Message,
        blobs: Mapping[str, bytes],
        timeout_s: float,
        watch: Callable[[], None],
    ) -> wire.Message:
        def watch_all() -> None:
            watch()
            self._fail_if_over_memory()

        try:
            return self.process.ask(message, blobs, timeout_s, watch_all)
        except EOFError:
            self.process.stop(self._waits_s, patience_s=_CRASH_WAIT_S)
            self._fail_by_crash()
        except DeviceBusy:
            self.process.stop(_BRIEF_WAITS_S)  # it has not touched the chip
            raise
        except BaseException:
            self.process.stop(self._waits_s)
            raise

    def _fail_if_over_memory(self) -> None:
        """This is not final, since the memory may be what earlier cases left behind."""
        if (held := self.process.resident_bytes()) > self._max_memory_bytes:
            self.process.stop(_BRIEF_WAITS_S)  # it would go on growing through a longer wait
            self._fail(
                f"out of memory: the executor took {held >> 20:,} MiB, and the worker's "
                f"--max-memory allows {self._max_memory_bytes >> 20:,} MiB"
            )

    def _fail_by_crash(self) -> NoReturn:
        output, ending = self._log.recent(), f"the executor {self.process.ending}"
        if fault := _quote(_SIMULATOR_FAULTS, output):
            self._fail(f"{fault} (the simulator stopped the case)", final=True)
        words = _quote(_LAST_WORDS, output)
        self._fail(f"{words}; {ending}" if words else ending)

    def _fail(self, cause: str, *, final: bool = False) -> NoReturn:
        final = final or _DEVICE_TIMEOUT in cause + self._log.recent()
        raise ExecutorFailed(cause, output=self._log.tail(), final=final) from None

    def _raise_if_waiting_for_chip(self) -> None:
        """The driver waits for a held chip without limit, and only its log says so."""
        found = _CHIP_IN_USE.search(self._log.recent())
        if not found:
            return
        self._busy_since = min(self._busy_since, time.monotonic())
        holder = int(found[1])
        if time.monotonic() - self._busy_since > _BUSY_PATIENCE_S and self._may_hold(holder):
            raise DeviceBusy(f"{self._device.name} is held by {sysfs.describe_process(holder)}")

    def _may_hold(self, pid: int) -> bool:
        """False once the driver shows that the wait is over."""
        lists = [chip.holders() for chip in sysfs.chips() if chip.address in self._device.chips]
        return not lists or any(pids is None or {pid, 0} & set(pids) for pids in lists)

    def _other_holder(self) -> str | None:
        for chip in sysfs.chips():
            for pid in (chip.holders() or []) if chip.address in self._device.chips else []:
                if pid != self.process.pid and sysfs.process_name(pid) not in _MONITORS:
                    return sysfs.describe_process(pid)
        return None


def _quote(patterns: Sequence[re.Pattern[str]], output: str) -> str | None:
    """The last match of the first pattern that has one, as a short line."""
    for pattern in patterns:
        if found := pattern.findall(output):
            return textwrap.shorten(found[-1], _MAX_CAUSE_CHARACTERS, placeholder=" ...")
    return None


def _raise_if(interrupted: Callable[[], bool]) -> None:
    if interrupted():
        raise Interrupted("the case was stopped")
