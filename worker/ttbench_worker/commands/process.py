"""One command and all that it starts: in a sandbox, or without one where the operator says so."""

import json
import math
import os
import select
import signal
import site
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Thread
from typing import Any

import psutil

import ttbench
import ttbench_backend
from ttbench_worker.commands.caps import Caps, Watch
from ttbench_worker.commands.sandbox import DENIED_CALLS, Mount, Sandbox
from ttbench_worker.errors import NoSandbox

OWN_PACKAGES = [Path(package.__path__[0]) for package in (ttbench, ttbench_backend)]

_STARTER = Path(ttbench_backend.__file__).with_name("starter.py")
_START_S = 60
_LOOK_EVERY_S = 0.1
_KILL_WAIT_S = 30  # a process that is stuck in a driver never ends, but runs no more of its code
_REPORT_BYTES = 1024


@dataclass(frozen=True, kw_only=True)
class Confinement:
    sandbox: Sandbox
    readable: Sequence[Path]
    mounts: Sequence[Mount]
    caps: Caps
    watch: Watch | None


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]
    folder: Path
    stdout: int
    stderr: int
    passed: Sequence[int] = ()  # other descriptors that it gets
    cores: Sequence[int] = ()


class CommandProcess:
    """Like a `Popen`, but it has a `returncode` only once all that it started has ended."""

    def __init__(self, command: Command, confinement: Confinement | None) -> None:
        self.returncode: int | None = None
        self.seconds: float | None = None
        self.left_processes = False  # which were killed when it ended
        self.errno: int | None = None  # why it did not start
        self.excess: str | None = None  # the cap that it was killed for
        self.deadline = math.inf  # it is killed then, even if its caller is held up
        self._ended, self._killing = Event(), False
        self._cleanup = ExitStack()
        try:
            watched = self._start(command, confinement)
        except BaseException:
            self._cleanup.close()
            raise
        watch = confinement.watch if confinement else None
        Thread(target=self._see_out, args=(watch, watched), daemon=True).start()

    @property
    def pid(self) -> int:
        return self._outer.pid

    def poll(self) -> int | None:
        return self.returncode if self._ended.is_set() else None

    def wait(self, timeout: float | None = None) -> int | None:
        self._ended.wait(timeout)
        return self.poll()

    def send_signal(self, number: int) -> None:
        """To the command's process group, as a terminal would. SIGKILL is for every process."""
        self._killing |= number == signal.SIGKILL
        with suppress(OSError):
            self._starter.send(bytes([number]))

    def stop(self, waits_s: Sequence[float]) -> None:
        """Only SIGINT lets Python close a chip, so that comes first."""
        for number, wait_s in zip((signal.SIGINT, signal.SIGTERM), waits_s, strict=True):
            self.send_signal(number)
            self.wait(wait_s)
        self.send_signal(signal.SIGKILL)
        self.wait()

    def _start(self, command: Command, confinement: Confinement | None) -> list[int]:
        self._starter, theirs = socket.socketpair()
        self._cleanup.enter_context(self._starter).settimeout(_START_S)
        with theirs, TemporaryFile() as info, TemporaryFile() as complaints:
            argv = [os.path.realpath(sys.executable), "-IS", str(_STARTER), str(theirs.fileno())]
            passed = [theirs.fileno(), command.stdout, command.stderr, *command.passed]
            if confinement:
                readable = [*_own_python(), *confinement.readable]
                passed.append(info.fileno())
                argv = confinement.sandbox.command(argv, readable, confinement.mounts, passed[-1])
            self._outer = subprocess.Popen(
                argv,
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=complaints,
                pass_fds=passed,
                start_new_session=True,
            )
            theirs.close()
            ready, watched = b"", list[int]()
            with suppress(OSError):
                self._starter.sendall(json.dumps(_plan(command, confinement)).encode() + b"\n")
                ready, watched, _, _ = socket.recv_fds(self._starter, 1, 2)
            if not ready:
                self._outer.kill()
                self._outer.wait()
                cause = os.pread(complaints.fileno(), 2**16, 0).decode(errors="replace").strip()
                raise NoSandbox(cause.rpartition("\n")[2][:300] or "the sandbox did not start")
            for descriptor in watched:
                self._cleanup.callback(os.close, descriptor)
            self._first = self.pid
            if confinement:
                self._first = json.loads(os.pread(info.fileno(), 2**16, 0))["child-pid"]
            self._is_confined = confinement is not None
        return watched

    def _see_out(self, watch: Watch | None, watched: Sequence[int]) -> None:
        report: dict[str, Any] = {}
        try:
            replies = select.poll()
            replies.register(self._starter, select.POLLIN)
            while not (self._killing or self.excess or time.monotonic() > self.deadline):
                if replies.poll(1000 * _LOOK_EVERY_S):
                    with suppress(OSError, ValueError):
                        report = json.loads(self._starter.recv(_REPORT_BYTES))
                    break
                self.excess = watch.excess(*watched) if watch else None
        finally:
            self._end_all()
            self.errno, self.seconds = report.get("errno"), report.get("seconds")
            self.left_processes = report.get("left_processes", False)
            self.returncode = report.get("status", 127 if self.errno else -signal.SIGKILL)
            self._ended.set()

    def _end_all(self) -> None:
        """bubblewrap outlives every process inside it, so its end is what is waited for."""
        with self._cleanup, suppress(psutil.Error, subprocess.TimeoutExpired):
            if self._outer.poll() is None:
                first = psutil.Process(self._first)
                for process in [] if self._is_confined else first.children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                first.kill()
                self._outer.wait(_KILL_WAIT_S)


def python_files(prefixes: Iterable[str]) -> Iterator[Path]:
    """What a Python needs of its installations. A prefix may also hold pip's passwords."""
    names = ("bin", "include", "lib", "lib64", "pyvenv.cfg")
    return (Path(prefix, name) for prefix in prefixes if prefix != "/" for name in names)


def _own_python() -> list[Path]:
    """The starter, pip and the simulator run on the worker's Python."""
    packages = [Path(folder) for folder in site.getsitepackages()]
    return [*python_files([sys.prefix, sys.base_prefix]), *packages, *OWN_PACKAGES]


def _plan(command: Command, confinement: Confinement | None) -> dict[str, Any]:
    return vars(command) | {
        "folder": str(command.folder),
        "denied": DENIED_CALLS if confinement else [],
        "limits": confinement.caps.limits if confinement else [],
    }
