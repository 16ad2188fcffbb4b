"""Checks of the file systems that a worker writes to."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ttbench_worker.devices.sysfs import read, system_path
from ttbench_worker.doctor.finding import Finding, fault, ok, warning

_NETWORK_SYSTEMS = re.compile(r"nfs\d?|cifs|smb3|lustre|gpfs|beegfs|ceph|panfs|wekafs|fuse\.sshfs")


class Mount(NamedTuple):
    point: Path
    system: str
    options: list[str]


def mounts() -> list[Mount]:
    """In the order of mounting, so a later one hides an earlier one. Empty on macOS."""
    rows = [line.split() for line in (read(system_path("proc/mounts")) or "").splitlines()]
    return [
        Mount(Path(row[1].replace(r"\040", " ")), row[2], row[3].split(","))
        for row in rows
        if len(row) > 3
    ]


def can_create_in(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def check_data_folder(folder: Path) -> Finding:
    remedy = 'export TTBENCH_DATA="/var/tmp/ttbench-$USER"  # or another folder on local disk'
    if not can_create_in(folder):
        return fault("data folder", f"{folder} cannot be written", remedy)
    if hazard := network_hazard(folder):
        return warning("data folder", hazard, remedy)
    return ok("data folder", str(folder))


def network_hazard(folder: Path) -> str | None:
    """Say so if the folder is on a network's file system."""
    above = [mount for mount in reversed(mounts()) if folder.is_relative_to(mount.point)]
    mount = max(above, key=lambda mount: len(mount.point.parts), default=None)
    if mount and _NETWORK_SYSTEMS.fullmatch(mount.system):
        return f"{folder} is on {mount.system}, where SQLite is unsafe and kernel caches race"
    return None
