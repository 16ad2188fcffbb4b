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
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def memory_bytes(root: Path = _ROOT) -> int:
    """The host's memory, or the tightest cgroup limit on this process if that is less."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    files = (folder / _LIMIT_FILES[kind] for kind, folder in _cgroups(root, "memory"))
    limits = (_read(file).strip() for file in files)
    return min([physical, *(int(limit) for limit in limits if limit.isdecimal())])


def cpu_quota(root: Path = _ROOT) -> float | None:
    """How many cores' worth of time the tightest cgroup gives this process, if any limits it."""
    quotas = []
    for kind, folder in _cgroups(root, "cpu"):
        words = " ".join(_read(folder / name) for name in _QUOTA_FILES[kind]).split()
        if len(words) == 2 and words[0].isdecimal():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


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


def _cgroups(root: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """The kind and folder of this process's cgroup, and of each parent, which may be the one that
    a batch system limits."""
    groups = _own_groups(root, controller)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        mounted_group, folder = map(_unescape, mount.split()[3:5])
        if groups[kind].is_relative_to(mounted_group):
            group = groups[kind].relative_to(mounted_group)
            for level in (group, *group.parents):
                yield kind, root / folder.lstrip("/") / level


def _own_groups(root: Path, controller: str) -> dict[str, PurePosixPath]:
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    return groups


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
