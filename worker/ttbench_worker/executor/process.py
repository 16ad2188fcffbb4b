"""One executor process: starting it, talking to it, ending it, and saying why it failed."""

import json
import math
import os
import re
import selectors
import signal
import socket
import struct
import subprocess
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol

import ttbench
import ttbench_backend
from ttbench.hardware import Description
from ttbench_backend import protocol
from ttbench_backend.protocol import OpenRequest, Request
from ttbench_worker.devices import sysfs
from ttbench_worker.devices.device import Device
from ttbench_worker.errors import CaseTimedOut, DeviceBusy, ExecutorFailed, Interrupted
from ttbench_worker.executor.log import ExecutorLog

if TYPE_CHECKING:
    import psutil

_LAUNCHER = Path(ttbench_backend.__file__).with_name("launcher.py")
_PACKAGES = {
    package.__name__: str(Path(package.__path__[0]).parent)
    for package in (ttbench, ttbench_backend)
}
_WATCH_EVERY_S = 0.05
_FIND_CHILDREN_EVERY_S = 1
_STALLED_FRAME_S = 30
_KILL_WAIT_S = 10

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


class Child(Protocol):
    """A process whose signals reach all of its group."""

    returncode: int | None

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None, /) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...


class ProcessGroup(subprocess.Popen[bytes]):
    """The child that an operator's runtime runs in."""

    def __init__(
        self,
        environment: Mapping[str, str],
        folder: Path,
        argv: Sequence[str],
        output: int,
        passed: Sequence[int],
    ) -> None:
        super().__init__(
            argv,
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=passed,
            start_new_session=True,
        )
        with suppress(OSError):  # if the host runs out of memory all the same, this goes first
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")

    def send_signal(self, number: int) -> None:
        # Once it is reaped, its id may be another's; and its guard has ended the group.
        if self.poll() is None:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses for zombies
                os.killpg(self.pid, number)


@dataclass(frozen=True, kw_only=True)
class Launch:
    python: str
    start: Callable[[Sequence[str], int, Sequence[int]], Child]  # argv, output, other descriptors
    locks: Sequence[int]
    cores: Sequence[int]
    grace_s: float  # how long it may take to close its device, once the worker is dead
    max_memory_bytes: int


class ExecutorProcess:
    def __init__(self, launch: Launch, log: ExecutorLog) -> None:
        ours, theirs = socket.socketpair()
        # Without these, an executor that freezes in mid-frame would freeze the worker too.
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _STALLED_FRAME_S, 0))
        ours.setblocking(True)
        theirs.setblocking(True)
        self._connection = Connection(ours.detach())
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")  # see ttbench_backend.guard
        output = log.new_pipe()
        try:
            self._process = _spawn(launch, theirs.fileno(), lifeline, output)
        finally:
            theirs.close()
            os.close(lifeline)
            os.close(output)
        self._family: list[psutil.Process] = []
        self._family_found_at = -math.inf
        self._replies = selectors.DefaultSelector()
        self._replies.register(self._connection, selectors.EVENT_READ)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def ending(self) -> str:
        status = self._process.returncode
        if status is None:
            return "stopped answering, and does not die"
        if status < 0:
            return f"died of signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def resident_bytes(self) -> int:
        """With its children, such as a simulator. ttnn maps far more than it ever touches."""
        import psutil  # a light install lacks it, and `doctor` imports this module

        if time.monotonic() - self._family_found_at > _FIND_CHILDREN_EVERY_S:
            self._family_found_at = time.monotonic()
            with suppress(psutil.Error):
                executor = psutil.Process(self.pid)
                self._family = [executor, *executor.children(recursive=True)]
        total = 0
        for process in self._family:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def send(self, message: protocol.Message, blobs: Mapping[str, bytes]) -> None:
        with _socket_errors_as_eof():
            protocol.send(self._connection, message, blobs)

    def receive(self, deadline: float, watch: Callable[[], None]) -> protocol.Message:
        """Raises `TimeoutError`, what `watch` raises, or `EOFError` if the executor is gone."""
        while not self._replies.select(min(_WATCH_EVERY_S, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                raise TimeoutError
            if not self.is_running and not self._connection.poll():  # a fork of it holds the socket
                raise EOFError
            watch()
        with _socket_errors_as_eof():
            return protocol.receive_reply(self._connection)

    def stop(self, waits_s: Sequence[float], *, patience_s: float = 0) -> None:
        """Hang up, and after `patience_s` escalate. Only SIGINT lets Python close the device."""
        if self._connection.closed:
            return
        self._replies.close()
        self._connection.close()
        try:
            self._wait(patience_s)
            for number, wait_s in zip((signal.SIGINT, signal.SIGTERM), waits_s, strict=True):
                self._process.send_signal(number)
                self._wait(wait_s)
        finally:
            self._process.send_signal(signal.SIGKILL)
            self._wait(_KILL_WAIT_S)
            self._lifeline.close()

    def _wait(self, timeout_s: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)


@contextmanager
def _socket_errors_as_eof() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EOFError from error


def _spawn(launch: Launch, connection: int, lifeline: int, output: int) -> Child:
    plan = {
        "connection": connection,
        "lifeline": lifeline,
        "locks": launch.locks,
        "cores": launch.cores,
        "grace_s": launch.grace_s,
        "packages": _PACKAGES,
    }
    argv = [launch.python, "-u", "-X", "faulthandler", str(_LAUNCHER), json.dumps(plan)]
    return launch.start(argv, output, (connection, lifeline, *launch.locks))


# A conversation with one executor, and what its silences and errors mean.


class ExecutorClient:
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
        self, opening: OpenRequest, timeout_s: float, interrupted: Callable[[], bool]
    ) -> Description:
        def watch() -> None:
            _raise_if(interrupted)
            self._raise_if_waiting_for_chip()

        try:
            reply = self._exchange(vars(opening), {}, timeout_s, watch)
        except TimeoutError:
            if holder := other_holder(self._device, self.process.pid):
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

    def exchange(
        self, action: str, request: Request, timeout_s: float, interrupted: Callable[[], bool]
    ) -> protocol.Message:
        fields = {key: value for key, value in vars(request).items() if key != "blobs"}
        message = {"action": action, "request": fields}
        self._log.begin_request()
        self._fail_if_over_memory()  # short cases end before any watch, and may still leak
        try:
            reply = self._exchange(
                message, request.blobs, timeout_s, lambda: _raise_if(interrupted)
            )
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

    def _exchange(
        self,
        message: protocol.Message,
        blobs: Mapping[str, bytes],
        timeout_s: float,
        watch: Callable[[], None],
    ) -> protocol.Message:
        def watch_all() -> None:
            watch()
            self._fail_if_over_memory()

        deadline = time.monotonic() + timeout_s
        try:
            self.process.send(message, blobs)
            return self.process.receive(deadline, watch_all)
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


def other_holder(device: Device, own_pid: int | None = None) -> str | None:
    for chip in sysfs.chips():
        for pid in (chip.holders() or []) if chip.address in device.chips else []:
            if pid != own_pid and sysfs.process_name(pid) not in _MONITORS:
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
