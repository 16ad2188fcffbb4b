"""Holding a device with `flock`, which the kernel releases when its last holder dies."""

import fcntl
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ttbench.errors import Conflict
from ttbench_worker.devices.device import Lock
from ttbench_worker.devices.sysfs import system_path
from ttbench_worker.errors import Interrupted

_ORPHAN_WAIT_S = 15  # longer than a dead worker's executor may outlive it


def chip_lock(address: str) -> Lock:
    """By default beside the driver's own locks: whatever shares those shares ours."""
    folder = Path(os.environ.get("TTBENCH_LOCK_FOLDER") or system_path("dev/shm"))
    return Lock(folder / f"ttbench-{address}.lock", f"chip {address}")


def acquire(
    locks: Iterable[Lock], wait_s: float = 0, interrupted: Callable[[], bool] = lambda: False
) -> list[int]:
    """Take all the locks or none, and return their descriptors. A live holder gets `wait_s`."""
    patient_until = time.monotonic() + wait_s
    descriptors: list[int] = []
    try:
        for lock in locks:
            descriptors.append(_open(lock.path))
            _take(descriptors[-1], lock, patient_until, interrupted)
    except BaseException:
        release(descriptors)
        raise
    return descriptors


def release(descriptors: Iterable[int]) -> None:
    """The files stay: removing one would let two processes lock two files of one name."""
    for descriptor in descriptors:
        os.close(descriptor)


def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    # In a sticky folder, Linux refuses a plain O_CREAT on another user's file.
    with suppress(FileExistsError):
        descriptor = os.open(path, flags | os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o666)
        return descriptor
    return os.open(path, flags | os.O_RDWR)


def _take(
    descriptor: int, lock: Lock, patient_until: float, interrupted: Callable[[], bool]
) -> None:
    deadline = max(time.monotonic() + _ORPHAN_WAIT_S, patient_until)
    while not _try_lock(descriptor, lock):
        text = os.pread(descriptor, 9, 0).strip()
        pid = int(text) if text.isdigit() else None
        if interrupted():
            raise Interrupted("the wait for a chip was stopped")
        if pid and _is_running(pid) and time.monotonic() >= patient_until:
            raise Conflict(f"{lock.subject} is held by another worker (process {pid})")
        if time.monotonic() > deadline:
            raise Conflict(f"{lock.subject} is held by another worker or its executor")
        time.sleep(0.02)
    os.pwrite(descriptor, b"%-9d" % os.getpid(), 0)


def _try_lock(descriptor: int, lock: Lock) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if lock.shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
