"""Facts about the machine that an executor runs on."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


def memory_bytes(root: Path = _ROOT) -> int:
    """The host's memory, or the tightest cgroup limit on this process if that is less."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (_read(file).strip() for file in _limit_files(root))
    return min([physical, *(int(limit) for limit in limits if limit.isdecimal())])


def cores() -> int:
    """How many cores this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    else:  # noqa: RET505 (type checkers follow only this form of a platform test)
        return os.cpu_count() or 1


def cpu_model(root: Path = _ROOT) -> str:
    """The processor's name. Series depend on it, so it holds nothing that varies over time."""
    if sys.platform == "darwin" and root == _ROOT:
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    lines = (line.partition(":") for line in _read(root / "proc/cpuinfo").splitlines())
    facts = {key.strip(): " ".join(value.split()) for key, _, value in lines}
    if "model name" not in facts and "CPU part" in facts:  # Arm gives numbers and no name
        return f"Arm {facts['CPU implementer']}:{facts['CPU part']}"
    return facts.get("model name") or facts.get("cpu") or platform.machine()


def _limit_files(root: Path) -> Iterator[Path]:
    """The limit of this process's cgroup and of each parent: a batch system limits a parent."""
    groups = _memory_groups(root)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        mounted_group, folder = map(_unescape, mount.split()[3:5])
        if groups[kind].is_relative_to(mounted_group):
            group = groups[kind].relative_to(mounted_group)
            for level in (group, *group.parents):
                yield root / folder.lstrip("/") / level / _LIMIT_FILES[kind]


def _memory_groups(root: Path) -> dict[str, PurePosixPath]:
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    return groups


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
