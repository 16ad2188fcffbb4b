"""Child processes that are restarted when they die, and never outlive their parent."""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from threading import Thread

from ttbench.errors import Conflict, Unavailable

log = logging.getLogger(__name__)

_RESTART_PAUSE_S = 2
_ORPHAN_S = 5


class Child:
    """A `ttbench` command. Its standard input is a tether: the child writes there once it is
    ready, and ends when the other side closes, as it does however the parent dies."""

    def __init__(
        self, name: str, args: Sequence[str], env: Mapping[str, str], fds: Sequence[int] = ()
    ) -> None:
        self.name = name
        self._command = [sys.executable, "-m", "ttbench_cli", *args, "--supervised"]
        self._env, self._fds = {**os.environ, "PYTHONSAFEPATH": "1", **env}, fds
        self._start()

    def _start(self) -> None:
        self._tether, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=sys.stderr,
                env=self._env,
                pass_fds=self._fds,
                start_new_session=True,  # Ctrl-C is for the parent, which stops them in order
            )
        self._started_at = time.monotonic()

    def is_ready(self, seconds: float) -> bool:
        """Raises if the child ended instead. It has then printed why."""
        if not select.select([self._tether], [], [], seconds)[0]:
            return False
        if not self._tether.recv(1, socket.MSG_PEEK):
            raise Unavailable(f"{self.name} did not start")
        return True

    def revive(self) -> None:
        if self.process.poll() is None or time.monotonic() - self._started_at < _RESTART_PAUSE_S:
            return
        log.warning("%s ended with status %d; restarting it", self.name, self.process.returncode)
        self._tether.close()
        self._start()

    def await_end(self) -> None:
        self.process.wait()
        self._tether.close()


def await_ready(children: Sequence[Child]) -> None:
    waiting = list(children)
    while waiting := [child for child in waiting if not child.is_ready(0.02)]:
        pass


def supervise(commands: Mapping[str, Sequence[str]]) -> None:
    """Run the named commands until a signal, or until each has ended with success."""
    interrupt_on_sigterm()
    children = [Child(name, args, {}) for name, args in commands.items()]
    try:
        while unfinished := [child for child in children if child.process.poll() != 0]:
            for child in unfinished:
                child.revive()
            time.sleep(0.2)
    except KeyboardInterrupt:
        pass
    finally:
        stop(children)


def stop(children: Sequence[Child], *, now: bool = False) -> None:
    """A first SIGTERM lets a worker finish its case. A second, or another Ctrl-C, stops it."""
    while running := [child for child in children if child.process.poll() is None]:
        for child in running:
            child.process.terminate()
        try:
            for child in running:
                child.process.wait(0.2 if now else None)
        except (KeyboardInterrupt, subprocess.TimeoutExpired):
            now = True
    for child in children:
        child.await_end()


def interrupt_on_sigterm() -> None:
    """Make SIGTERM and a closed terminal unwind as Ctrl-C does, even in a background job."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def tether() -> Callable[[], None]:
    """In a child: end when the parent does. Returns the call that says this child is ready."""

    def end_with_parent() -> None:
        with suppress(ConnectionError):
            os.read(0, 1)
        deadline = time.monotonic() + _ORPHAN_S
        while time.monotonic() < deadline:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.2)
        os._exit(1)  # an executor's guard then ends it

    def say_ready() -> None:
        with suppress(ConnectionError):
            os.write(0, b"!")

    Thread(target=end_with_parent, daemon=True).start()
    return say_ready


def listen(host: str, port: int) -> socket.socket:
    """The API's socket. A parent that holds it keeps the port while the API restarts."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise Conflict(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
