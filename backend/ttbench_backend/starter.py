"""The first process in a sandbox: it sets the limits, starts commands, and says how each ended.

A worker runs this file by path, with only the standard library, and talks to it over a socket. It
first sends the limits. After that a byte is a signal to pass on, or a zero that brings the
descriptors for a command's output, and is followed by that command. JSON comes after its length.
"""

import ctypes
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, NoReturn

_GROUP_POLL_S = 0.02
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
# From libseccomp's header.
_ALLOW, _FAIL_WITH, _MASKED_EQUAL, _KEEP_SPECULATION = 0x7FFF0000, 0x00050000, 7, 7


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def _deny(calls: list[tuple[str, int, int, int]]) -> None:
    """With bubblewrap's own `--seccomp`, Linux before 5.16 turns off store speculation, which
    would slow what is being measured."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    seccomp.seccomp_attr_set(rules, _KEEP_SPECULATION, 1)  # an old library only refuses this
    for name, error, mask, value in calls:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        test = ctypes.byref(_Comparison(0, _MASKED_EQUAL, mask, value))
        if seccomp.seccomp_rule_add_array(rules, _FAIL_WITH | error, number, int(mask > 0), test):
            sys.exit(f"libseccomp cannot deny {name}")
    if seccomp.seccomp_load(rules):
        sys.exit("the kernel refused a seccomp filter")


def _prepare(plan: dict[str, Any]) -> list[int]:
    """Returns descriptors of the sandbox's /proc and /dev/shm, through which it is watched."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)  # a worker in a shell's background ignores some
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if plan["cores"]:
        os.sched_setaffinity(0, plan["cores"])
    if sys.platform == "linux":
        with open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123 - pathlib is slow to load
            score.write("1000")
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # so the command cannot get at the socket
    if not plan["denied"]:
        return []
    _deny(plan["denied"])
    for limit, wanted in plan["limits"]:
        _, ceiling = resource.getrlimit(limit)
        value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(limit, (value, value))
    return [os.open(folder, os.O_RDONLY) for folder in ("/proc", "/dev/shm")]


class _Starter:
    def __init__(self, worker: socket.socket, passed: list[int]) -> None:
        self._worker, self._passed = worker, passed
        self._commands: SimpleQueue[tuple[dict[str, Any], list[int]]] = SimpleQueue()
        self._group: int | None = None
        self._is_stopping = False

    def listen(self) -> NoReturn:
        """The worker's hanging up, however it comes, ends the command."""
        try:
            while (message := socket.recv_fds(self._worker, 1, 2))[0]:
                if number := message[0][0]:
                    self._is_stopping = True
                    self._signal(number)
                else:
                    self._commands.put((_receive(self._worker), message[1]))
        finally:
            self._signal(signal.SIGKILL)
            os._exit(0)

    def serve(self) -> NoReturn:
        while True:
            report = self._run(*self._commands.get())
            # As a sandbox's first process, it can end all the others, and nothing outside.
            while os.getpid() == 1 and _reap():
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGKILL)
                os.wait()
            self._worker.sendall(json.dumps(report).encode())

    def _run(self, plan: dict[str, Any], output: list[int]) -> dict[str, Any]:
        passed, self._passed = self._passed, []
        began = time.perf_counter()
        try:
            command = subprocess.Popen(
                plan["argv"],
                env=plan["env"],
                cwd=plan["folder"],
                stdout=output[0],
                stderr=output[1],
                pass_fds=passed,
                start_new_session=True,
            )
        except OSError as error:
            return {"errno": error.errno}
        finally:
            for descriptor in output + passed:
                os.close(descriptor)
        self._group = command.pid
        while (ended := os.wait())[0] != command.pid:  # orphans end here too
            pass
        seconds = time.perf_counter() - began
        command.returncode = os.waitstatus_to_exitcode(ended[1])
        # A script may die of a signal at once, while the program that it started closes the chip.
        while (has_children := _reap()) and self._is_stopping and self._signal(0):
            time.sleep(_GROUP_POLL_S)
        return {"status": command.returncode, "seconds": seconds, "left_processes": has_children}

    def _signal(self, number: int) -> bool:
        with suppress(OSError):
            if self._group:
                os.killpg(self._group, number)
                return True
        return False


def _reap() -> bool:
    """Whether any process is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _receive(worker: socket.socket) -> Any:
    length = int.from_bytes(worker.recv(4, socket.MSG_WAITALL), "big")
    return json.loads(worker.recv(length, socket.MSG_WAITALL))


def main() -> None:
    worker = socket.socket(fileno=int(sys.argv[1]))
    plan = _receive(worker)
    socket.send_fds(worker, [b"!"], _prepare(plan))
    starter = _Starter(worker, plan["passed"])
    Thread(target=starter.listen, daemon=True).start()
    starter.serve()


if __name__ == "__main__":
    main()
