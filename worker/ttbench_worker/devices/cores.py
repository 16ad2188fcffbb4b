"""Which host cores an executor runs on."""

import os
import re
import zlib
from collections.abc import Iterable
from itertools import groupby

from ttbench_backend import host
from ttbench_worker.devices import sysfs
from ttbench_worker.devices.device import Device

_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")
_FEWEST_CORES = 2  # ttnn keeps a reader thread busy beside the one that dispatches


def parse_cores(text: str) -> set[int]:
    """Read a list such as `0-3,8`, or raise `ValueError`."""
    cores: set[int] = set()
    for part in text.split(","):
        found = _RANGE.fullmatch(part.strip())
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
        if not span:
            raise ValueError(f"{part!r} is not a core or a rising range of cores, such as 2-3")
        cores.update(span)
    return cores


def format_cores(cores: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(cores)), key=lambda pair: pair[1] - pair[0])
    spans = [[core for _, core in run] for _, run in runs]
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def allowed_cores() -> set[int]:
    """Empty where a process cannot be pinned, as on macOS."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def executor_cores(device: Device, allowed: set[int]) -> list[int]:
    """Empty means no pinning. Workers divide the host alike without having to talk."""
    if device.kind == "cpu" and not device.cores:
        return _within_quota(device, sorted(allowed))
    if device.kind != "card":
        return list(device.cores)
    nearby = {
        chip.address: (_listed(sysfs.read(chip.pci / "local_cpulist")) & allowed) or allowed
        for chip in sysfs.chips()
        if chip.address in device.chips or not chip.open_error()
    }
    cores: set[int] = set()
    for address in nearby.keys() & set(device.chips):
        rivals = [other for other in nearby if nearby[other] == nearby[address]]
        cores |= _share(nearby[address], rivals.index(address), len(rivals))
    return sorted(cores)


def _within_quota(device: Device, allowed: list[int]) -> list[int]:
    """A container's limit on CPU hides no core. With a thread on each, the executor would use up
    its time and be paused in mid-run. Containers cannot see each other, so names spread them."""
    quota = host.cpu_quota(sysfs.system_path(""))
    if quota is None or quota >= len(allowed) or not allowed:
        return []
    count = max(int(quota), 1)
    start = zlib.crc32(device.name.encode()) % (len(allowed) // count) * count
    return allowed[start : start + count]


def _share(cores: set[int], position: int, shares: int) -> set[int]:
    """One of equal parts, each of whole physical cores; or all, where parts would be too small."""
    physical = sorted({tuple(sorted(_siblings(core) & cores)) for core in cores})
    each = len(physical) // shares
    if each < _FEWEST_CORES:
        return cores
    return set().union(*physical[position * each : (position + 1) * each])


def _siblings(core: int) -> set[int]:
    path = sysfs.system_path(f"sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return _listed(sysfs.read(path)) | {core}


def _listed(text: str | None) -> set[int]:
    return parse_cores(text) if text else set()
