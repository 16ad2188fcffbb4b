"""Keeping one command from taking a host's memory, processes or disk.

There may be no cgroup to do it, so the sandbox is watched from outside. Each look is cheap, since
it must not disturb what is measured, and only a figure that seems over its cap is checked closely.
"""

import math
import os
import re
import resource
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from ttbench import disks

DISK_FULL = "the worker's disk is full"

_PAGE_BYTES = resource.getpagesize()
_LEAST_FILE_BYTES = 16 << 10  # ext4 has one inode for this much, so countless empty files count too


@dataclass(frozen=True, kw_only=True)
class Caps:
    memory_bytes: int
    processes: int  # with their threads
    disk_bytes: int

    @property
    def limits(self) -> list[tuple[int, int]]:
        """What the kernel refuses at once, between two looks."""
        processes = 2 * self.processes  # so that a storm is seen to pass the cap
        return [(resource.RLIMIT_NPROC, processes), (resource.RLIMIT_FSIZE, self.disk_bytes)]


class Watch:
    def __init__(self, caps: Caps, folders: Sequence[Path], kept_bytes: int) -> None:
        """`folders` are those that it can write, which earlier jobs left `kept_bytes` in."""
        self._caps, self._folders, self._kept = caps, folders, kept_bytes
        self._written = _Estimate(lambda: _disk_used(folders[0]))
        self._shared = _Estimate(lambda: psutil.virtual_memory().shared)

    def excess(self, proc: int, shm: int) -> str | None:
        """Say which cap is passed. The arguments are the sandbox's own /proc and /dev/shm."""
        caps, pids = self._caps, list(filter(str.isdecimal, os.listdir(proc)))
        statuses = [_read(proc, f"{pid}/status") for pid in pids[: caps.processes + 1]]
        if max(len(pids), _total(statuses, "Threads")) > caps.processes:
            return f"it had more than {caps.processes:,} processes and threads"
        if self._takes_too_much_memory(proc, shm, dict(zip(pids, statuses, strict=True))):
            return f"it took more than {caps.memory_bytes >> 20:,} MiB of memory"
        if self._takes_too_much_disk(proc, pids):
            least = f"each counts as at least {_LEAST_FILE_BYTES >> 10} KiB"
            return f"its files took more than {caps.disk_bytes >> 20:,} MiB of disk, where {least}"
        return disks.lack_of_room(self._folders[0], "the worker") and DISK_FULL

    def _takes_too_much_memory(self, proc: int, shm: int, statuses: Mapping[str, str]) -> bool:
        files, cap = os.fstatvfs(shm), self._caps.memory_bytes
        inodes = (files.f_files - files.f_ffree) * _PAGE_BYTES
        if _total(statuses.values(), "VmRSS") * 1024 + self._shared.update() + inodes <= cap:
            return False
        # Forks share most of their pages, and mapped files can be dropped.
        shares = {pid: _read(proc, f"{pid}/smaps_rollup") for pid in statuses}
        own = (_total([shares[p]], "Pss_Anon") or _total([statuses[p]], "RssAnon") for p in shares)
        unnamed = _deleted_bytes(proc, statuses)[_memory_device()]
        self._shared.amount = (files.f_blocks - files.f_bfree) * files.f_frsize + unnamed
        shared = max(self._shared.amount, _total(shares.values(), "Pss_Shmem") * 1024)
        return sum(own) * 1024 + shared + inodes > cap

    def _takes_too_much_disk(self, proc: int, pids: Iterable[str]) -> bool:
        if self._written.update() > (cap := self._caps.disk_bytes):
            unnamed = _deleted_bytes(proc, pids)[self._folders[0].stat().st_dev]
            self._written.amount = size_of(self._folders, self._kept + cap) + unnamed - self._kept
        return self._written.amount > cap


class _Estimate:
    """All that a figure of the host's gains is taken for the command's, until that is measured."""

    def __init__(self, read: Callable[[], int]) -> None:
        self._read, self._last = read, read()
        self.amount = 0.0

    def update(self) -> float:
        before, self._last = self._last, self._read()
        self.amount += max(self._last - before, 0)
        return self.amount


def size_of(folders: Iterable[Path], enough: float = math.inf) -> float:
    """Counting stops past `enough`. A folder that cannot be read may hold anything."""
    total, waiting = 0, list(map(str, folders))
    while waiting and total <= enough:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        blocks = entry.stat(follow_symlinks=False).st_blocks
                        total += max(blocks * 512, _LEAST_FILE_BYTES)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    if total > enough:
                        break
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return math.inf
    return total


def _disk_used(folder: Path) -> int:
    disk = os.statvfs(folder)
    files = disk.f_files - disk.f_ffree
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + files * _LEAST_FILE_BYTES


@cache
def _memory_device() -> int:
    """Where the files of `memfd_create` are."""
    with os.fdopen(os.memfd_create("probe")) as file:
        return os.fstat(file.fileno()).st_dev


def _deleted_bytes(proc: int, pids: Iterable[str]) -> Counter[int]:
    """By device, of files that are open and have no name, as temporary ones often are."""
    sizes = {}
    for pid in pids:
        with suppress(OSError):
            folder = os.open(f"{pid}/fd", os.O_RDONLY, dir_fd=proc)
            try:
                for name in os.listdir(folder):  # noqa: PTH208 - it is a descriptor
                    with suppress(OSError):
                        if (file := os.stat(name, dir_fd=folder)).st_nlink == 0:
                            sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
            finally:
                os.close(folder)
    totals = Counter[int]()
    for (device, _), size in sizes.items():
        totals[device] += size
    return totals


def _read(proc: int, name: str) -> str:
    try:
        with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=proc), "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:  # it has ended
        return ""


def _total(texts: Iterable[str], field: str) -> int:
    pattern = re.compile(rf"\n{field}:\s+(\d+)")
    return sum(int(found[1]) for text in texts if (found := pattern.search(text)))
