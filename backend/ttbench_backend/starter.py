"""The first process in a sandbox: it sets the limits, starts the command, and says how it ended.

A worker runs this file by path, with only the standard library, and talks to it over a socket:
a plan as a line of JSON, then a byte for each signal to pass on. When it exits, Linux ends every
other process in the sandbox.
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
from threading import Event, Thread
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


def _run(plan: dict[str, Any], groups: list[int], stopping: Event) -> dict[str, Any]:
    began = time.perf_counter()
    try:
        command = subprocess.Popen(
            plan["argv"],
            env=plan["env"],
            cwd=plan["folder"],
            stdout=plan["stdout"],
            stderr=plan["stderr"],
            pass_fds=plan["passed"],
            start_new_session=True,
        )
    except OSError as error:
        return {"errno": error.errno}
    finally:
        for descriptor in {plan["stdout"], plan["stderr"], *plan["passed"]}:
            os.close(descriptor)
    groups.append(command.pid)
    while (ended := os.wait())[0] != command.pid:  # orphans end here too
        pass
    seconds = time.perf_counter() - began
    # A script may die of a signal at once, while the program that it started closes the chip.
    while (has_children := _reap()) and stopping.is_set() and _signal(command.pid, 0):
        time.sleep(_GROUP_POLL_S)
    status = os.waitstatus_to_exitcode(ended[1])
    return {"status": status, "seconds": seconds, "left_processes": has_children}


def _reap() -> bool:
    """Whether any process is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _signal(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _pass_signals_on(worker: socket.socket, groups: list[int], stopping: Event) -> NoReturn:
    """The worker's hanging up, however it comes, ends the command."""
    number = b"\0"
    while number:
        try:
            number = worker.recv(1)
        except OSError:
            number = b""
        stopping.set()
        for group in groups:
            _signal(group, number[0] if number else signal.SIGKILL)
    os._exit(0)


def main() -> None:
    worker = socket.socket(fileno=int(sys.argv[1]))
    with worker.makefile("rb") as lines:
        plan = json.loads(lines.readline())
    socket.send_fds(worker, [b"!"], _prepare(plan))
    groups: list[int] = []
    stopping = Event()
    Thread(target=_pass_signals_on, args=(worker, groups, stopping)).start()
    worker.sendall(json.dumps(_run(plan, groups, stopping)).encode() + b"\n")


if __name__ == "__main__":
    main()
