"""What the host is like, as far as that could move a figure."""

import math
import re

from ttbench.text import printable
from ttbench_worker.devices.sysfs import read, read_number, system_path

_MAX_CHARACTERS = 200


def host_facts() -> dict[str, str]:
    """Settings, which stay the same until someone changes them. Those it lacks are left out."""
    facts = {
        "os": _os(),
        "os_kernel": read(system_path("proc/sys/kernel/osrelease")),
        "governor": _governor(),
        "huge_pages": _huge_pages(),
    }
    return {key: printable(value)[:_MAX_CHARACTERS] for key, value in facts.items() if value}


def host_load() -> float | None:
    """The load average of the last minute."""
    try:
        load = float((read(system_path("proc/loadavg")) or "").partition(" ")[0])
    except ValueError:
        return None
    return load if math.isfinite(load) else None


def _os() -> str | None:
    text = read(system_path("etc/os-release")) or read(system_path("usr/lib/os-release")) or ""
    found = re.search(r"^PRETTY_NAME=(.*)$", text, re.MULTILINE)
    return found[1].strip().strip("\"'") if found else None


def _governor() -> str:
    """All that are in use, so that it does not depend on the cores that a case was given."""
    files = system_path("sys/devices/system/cpu/cpufreq").glob("policy*/scaling_governor")
    return ", ".join(sorted(set(filter(None, map(read, files)))))


def _huge_pages() -> str:
    """Those that are reserved, however many are free, and the mode of transparent ones."""
    pools = {}
    for pool in system_path("sys/kernel/mm/hugepages").glob("hugepages-*kB"):
        kib = pool.name.removeprefix("hugepages-").removesuffix("kB")
        # Surplus pages come and go with the programs that use them.
        count, surplus = (read_number(pool / f"{n}_hugepages") or 0 for n in ("nr", "surplus"))
        if kib.isdecimal() and count > surplus:
            pools[int(kib)] = int(count - surplus)
    parts = [f"{pools[kib]} x {_size(kib)}" for kib in sorted(pools, reverse=True)]
    modes = read(system_path("sys/kernel/mm/transparent_hugepage/enabled")) or ""
    if chosen := re.search(r"\[(\w+)\]", modes):
        parts.append(f"transparent: {chosen[1]}")
    return ", ".join(parts)


def _size(kib: int) -> str:
    for unit, size in (("GiB", 2**20), ("MiB", 2**10)):
        if kib >= size:
            return f"{kib / size:g} {unit}"
    return f"{kib} KiB"
