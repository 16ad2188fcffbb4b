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
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Thread
from typing import IO, Any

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


class Starter:
    """The process that starts commands: a sandbox's first, or one that is not confined."""

    def __init__(self, first: Command, confinement: Confinement | None) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(_START_S)
        self._is_confined = confinement is not None
        self._watch = confinement.watch if confinement else None
        self._watched: list[int] = []
        try:
            with theirs, TemporaryFile() as info, TemporaryFile() as complaints:
                self._outer = _spawn(first, confinement, theirs, info, complaints)
                theirs.close()
                if not self._greet(first, confinement):
                    self._outer.kill()
                    self._outer.wait()
                    cause = os.pread(complaints.fileno(), 2**16, 0).decode(errors="replace").strip()
                    raise NoSandbox(cause.rpartition("\n")[2][:300] or "the sandbox did not start")
                self.pid = self._first = self._outer.pid
                if confinement:
                    self._first = json.loads(os.pread(info.fileno(), 2**16, 0))["child-pid"]
        except BaseException:
            self.socket.close()
            raise

    @property
    def is_open(self) -> bool:
        return self.socket.fileno() >= 0

    def excess(self) -> str | None:
        return self._watch.excess(*self._watched) if self._watch else None

    def close(self) -> None:
        """End every process. bubblewrap outlives all that are inside it, so it is waited for."""
        with self.socket, suppress(psutil.Error, subprocess.TimeoutExpired):
            while self._watched:
                os.close(self._watched.pop())
            if self._outer.poll() is None:
                first = psutil.Process(self._first)
                for process in [] if self._is_confined else first.children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                first.kill()
                self._outer.wait(_KILL_WAIT_S)

    def _greet(self, first: Command, confinement: Confinement | None) -> bool:
        plan = {
            "cores": first.cores,
            "passed": first.passed,
            "denied": DENIED_CALLS if confinement else [],
            "limits": confinement.caps.limits if confinement else [],
        }
        try:
            self.socket.sendall(_framed(plan))
            ready, self._watched, _, _ = socket.recv_fds(self.socket, 1, 2)
        except OSError:
            return False
        return bool(ready)


class CommandProcess:
    """Like a `Popen`, but it has a `returncode` only once all that it started has ended."""

    def __init__(self, command: Command, starter: Starter, *, keep_starter: bool = False) -> None:
        """With `keep_starter`, a sandbox stays open for another command if this one ends well."""
        self.returncode: int | None = None
        self.seconds: float | None = None
        self.left_processes = False  # which were killed when it ended
        self.errno: int | None = None  # why it did not start
        self.excess: str | None = None  # the cap that it was killed for
        self.deadline = math.inf  # it is killed then, even if its caller is held up
        self.pid, self._starter, self._keeps_starter = starter.pid, starter, keep_starter
        self._ended, self._killing = Event(), False
        plan = {"argv": command.argv, "env": command.env, "folder": str(command.folder)}
        with suppress(OSError):  # a starter that has died gives no report, which shows it
            socket.send_fds(starter.socket, [b"\0"], [command.stdout, command.stderr])
            starter.socket.sendall(_framed(plan))
        Thread(target=self._see_out, daemon=True).start()

    def poll(self) -> int | None:
        return self.returncode if self._ended.is_set() else None

    def wait(self, timeout: float | None = None) -> int | None:
        self._ended.wait(timeout)
        return self.poll()

    def send_signal(self, number: int) -> None:
        """To the command's process group, as a terminal would. SIGKILL is for every process."""
        if self.poll() is None:
            self._killing |= number == signal.SIGKILL
            with suppress(OSError):
                self._starter.socket.send(bytes([number]))

    def stop(self, waits_s: Sequence[float]) -> None:
        """Only SIGINT lets Python close a chip, so that comes first."""
        was_running = self.poll() is None
        for number, wait_s in zip((signal.SIGINT, signal.SIGTERM), waits_s, strict=True):
            self.send_signal(number)
            self.wait(wait_s)
        self.send_signal(signal.SIGKILL)
        self.wait()
        if was_running:
            self._starter.close()

    def _see_out(self) -> None:
        report: dict[str, Any] = {}
        try:
            replies = select.poll()
            replies.register(self._starter.socket, select.POLLIN)
            while not (self._killing or self.excess or time.monotonic() > self.deadline):
                if replies.poll(1000 * _LOOK_EVERY_S):
                    with suppress(OSError, ValueError):
                        report = json.loads(self._starter.socket.recv(_REPORT_BYTES))
                    # Runs that are each too short for a look could fill the disk between them.
                    self.excess = self._starter.excess() if report and self._keeps_starter else None
                    break
                self.excess = self._starter.excess()
        finally:
            if not (self._keeps_starter and report.get("status") == 0 and not self.excess):
                self._starter.close()
            self.errno, self.seconds = report.get("errno"), report.get("seconds")
            self.left_processes = report.get("left_processes", False)
            self.returncode = report.get("status", 127 if self.errno else -signal.SIGKILL)
            self._ended.set()


def start(command: Command, confinement: Confinement | None) -> CommandProcess:
    return CommandProcess(command, Starter(command, confinement))


def _spawn(
    first: Command,
    confinement: Confinement | None,
    connection: socket.socket,
    info: IO[bytes],
    complaints: IO[bytes],
) -> "subprocess.Popen[bytes]":
    argv = [os.path.realpath(sys.executable), "-IS", str(_STARTER), str(connection.fileno())]
    passed = [connection.fileno(), *first.passed]
    if confinement:
        readable = [*_own_python(), *confinement.readable]
        argv = confinement.sandbox.command(argv, readable, confinement.mounts, info.fileno())
        passed.append(info.fileno())
    return subprocess.Popen(
        argv,
        env=library_path(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=complaints,
        pass_fds=passed,
        start_new_session=True,
    )


def _framed(message: object) -> bytes:
    text = json.dumps(message).encode()
    return len(text).to_bytes(4, "big") + text


def library_path() -> dict[str, str]:
    """All that the worker's own Python may need of its environment."""
    return {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}


def python_files(prefixes: Iterable[str]) -> Iterator[Path]:
    """What a Python needs of its installations. A prefix may also hold pip's passwords."""
    names = ("bin", "include", "lib", "lib64", "pyvenv.cfg")
    return (Path(prefix, name) for prefix in prefixes if prefix != "/" for name in names)


def _own_python() -> list[Path]:
    """The starter, pip and the simulator run on the worker's Python."""
    packages = [Path(folder) for folder in site.getsitepackages()]
    return [*python_files([sys.prefix, sys.base_prefix]), *packages, *OWN_PACKAGES]
