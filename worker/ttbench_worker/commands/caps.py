"""Keeping one command from taking a host's memory, processes or disk.

There may be no cgroup to do it, so the sandbox is watched from outside. Each look is cheap, since
it must not disturb what is measured, and only a figure that seems over its cap is checked closely.
"""

import math
import os
import re
import resource
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ttbench import disks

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
        self._disk_used, self._written = _disk_used(folders[0]), 0.0

    def excess(self, proc: int, shm: int) -> str | None:
        """Say which cap is passed. The arguments are the sandbox's own /proc and /dev/shm."""
        caps, pids = self._caps, list(filter(str.isdecimal, os.listdir(proc)))
        statuses = [_read(proc, f"{pid}/status") for pid in pids[: caps.processes + 1]]
        if max(len(pids), _total(statuses, "Threads")) > caps.processes:
            return f"it had more than {caps.processes:,} processes and threads"
        shared = os.fstatvfs(shm)
        in_files = (shared.f_blocks - shared.f_bfree) * shared.f_frsize
        in_files += (shared.f_files - shared.f_ffree) * _PAGE_BYTES
        if _total(statuses, "VmRSS") * 1024 + in_files > caps.memory_bytes:
            # Forks share most of their pages, and mapped files can be dropped.
            shares = [_read(proc, f"{pid}/smaps_rollup") for pid in pids]
            pairs = zip(shares, statuses, strict=True)
            own = sum(_total([a], "Pss_Anon") or _total([b], "RssAnon") for a, b in pairs)
            if own * 1024 + max(in_files, _total(shares, "Pss_Shmem") * 1024) > caps.memory_bytes:
                return f"it took more than {caps.memory_bytes >> 20:,} MiB of memory"
        return self._disk_excess(proc, pids)

    def _disk_excess(self, proc: int, pids: Iterable[str]) -> str | None:
        """All that the disk gains is taken for the command's, until that seems too much."""
        before, self._disk_used = self._disk_used, _disk_used(self._folders[0])
        self._written += max(self._disk_used - before, 0)
        if self._written > (cap := self._caps.disk_bytes):
            own = size_of(self._folders, self._kept + cap) + _deleted_bytes(proc, pids)
            self._written = own - self._kept
        if self._written > cap:
            least = f"each counts as at least {_LEAST_FILE_BYTES >> 10} KiB"
            return f"its files took more than {cap >> 20:,} MiB of disk, where {least}"
        return disks.lack_of_room(self._folders[0], "the worker")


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


def _deleted_bytes(proc: int, pids: Iterable[str]) -> int:
    """Of files that are open and have no name, as temporary ones often are."""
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
    return sum(sizes.values())


def _read(proc: int, name: str) -> str:
    try:
        with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=proc), "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:  # it has ended
        return ""


def _total(texts: Iterable[str], field: str) -> int:
    pattern = re.compile(rf"\n{field}:\s+(\d+)")
    return sum(int(found[1]) for text in texts if (found := pattern.search(text)))
