"""One executor process, from its start to the end of its process group."""

import json
import math
import os
import selectors
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import ttbench
import ttbench_backend
from ttbench_backend import wire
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


@dataclass(frozen=True, kw_only=True)
class Launch:
    python: str
    environment: Mapping[str, str]
    folder: Path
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
        self._link = Connection(ours.detach())
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")  # see ttbench_backend.guard
        output = log.new_pipe()
        try:
            self._process = _spawn(launch, theirs.fileno(), lifeline, output)
        finally:
            theirs.close()
            os.close(lifeline)
            os.close(output)
        with suppress(OSError):  # if the host runs out of memory all the same, this goes first
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")
        self._family: list[psutil.Process] = []
        self._family_found_at = -math.inf
        self._replies = selectors.DefaultSelector()
        self._replies.register(self._link, selectors.EVENT_READ)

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

    def ask(
        self,
        message: wire.Message,
        blobs: Mapping[str, bytes],
        timeout_s: float,
        watch: Callable[[], None],
    ) -> wire.Message:
        """Raises `TimeoutError`, `EOFError` if the executor is gone, or what `watch` raises."""
        deadline = time.monotonic() + timeout_s
        try:
            wire.send(self._link, message, blobs)
        except OSError as error:
            raise EOFError from error
        while not self._replies.select(min(_WATCH_EVERY_S, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                raise TimeoutError
            if not self.is_running and not self._link.poll():  # a fork of it holds the socket
                raise EOFError
            watch()
        try:
            return wire.receive(self._link)[0]
        except OSError as error:
            raise EOFError from error

    def stop(self, waits_s: Sequence[float], *, patience_s: float = 0) -> None:
        """Hang up, and after `patience_s` escalate. Only SIGINT lets Python close the device."""
        if self._link.closed:
            return
        self._replies.close()
        self._link.close()
        try:
            self._wait(patience_s)
            for number, wait_s in zip((signal.SIGINT, signal.SIGTERM), waits_s, strict=True):
                self._signal(number)
                self._wait(wait_s)
        finally:
            self._signal(signal.SIGKILL)
            self._wait(_KILL_WAIT_S)
            self._lifeline.close()

    def _signal(self, number: int) -> None:
        # Once it is reaped, its id may be another's; and its guard has ended the group.
        if self.is_running:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses for zombies
                os.killpg(self.pid, number)

    def _wait(self, timeout_s: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)


def _spawn(launch: Launch, link: int, lifeline: int, output: int) -> "subprocess.Popen[bytes]":
    plan = {
        "link": link,
        "lifeline": lifeline,
        "locks": launch.locks,
        "cores": launch.cores,
        "grace_s": launch.grace_s,
        "packages": _PACKAGES,
    }
    return subprocess.Popen(
        [launch.python, "-u", "-X", "faulthandler", str(_LAUNCHER), json.dumps(plan)],
        env=launch.environment,
        cwd=launch.folder,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=(link, lifeline, *launch.locks),
        start_new_session=True,
    )
