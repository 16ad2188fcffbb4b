"""Telling a full disk from other faults, for the database and for kernel caches alike."""

import os
import re
from pathlib import Path

# What a few kernels or a write-ahead log take. A small disk needs only a tenth of its size.
_ROOM_BYTES = 32 << 20
_ROOM_FILES = 200
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")


def lack_of_room(folder: Path, contents: str) -> str | None:
    """Say so if the disk that holds `folder`, or would hold it, is too full to work on."""
    try:
        disk = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
    except OSError:
        return None
    free = disk.f_bavail * disk.f_frsize
    needed = min(_ROOM_BYTES, disk.f_blocks * disk.f_frsize // 10)
    if free < needed:
        return f"the disk of {contents} is full: work goes on once {needed / 2**20:.1f} MiB is free"
    if disk.f_favail < min(_ROOM_FILES, disk.f_files // 10):
        return f"the disk of {contents} is full: it has no inodes left"
    return None


def complaint_of_room(output: str) -> str | None:
    """The system's words for a full disk, if a program printed them. A quota shows only so."""
    found = _NO_ROOM.search(output)
    return f"a disk is full: {found[0]}" if found else None
