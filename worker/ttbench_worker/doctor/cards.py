"""Checks of the driver, the chips and the host memory that they need."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ttbench_worker.devices import sysfs
from ttbench_worker.devices.locks import chip_lock
from ttbench_worker.devices.sysfs import Chip, read, read_number, system_path
from ttbench_worker.doctor.finding import Finding, fault, ok, warning
from ttbench_worker.doctor.folders import can_create_in, mounts

_OLDEST_DRIVER = 2
_GET_DRIVER = "# Install the kernel driver from https://github.com/tenstorrent/tt-kmd"
_OLDEST_FIRMWARE = {"wormhole": (18, 3), "blackhole": (18, 5)}
_GET_FIRMWARE = "# Flash a newer bundle with https://github.com/tenstorrent/tt-flash"
_SET_LOCK_FOLDER = (
    "# Set TTBENCH_LOCK_FOLDER, for every worker of this host, to a folder that all can write"
)
_HEARTBEAT_WAIT_S = 1
_HUGE_MOUNT = "dev/hugepages-1G"
_HUGE_COUNT = "sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages"


def check_cards(chips: Sequence[Chip]) -> list[Finding]:
    if not (sysfs.chips() or sysfs.addresses_on_bus()):
        return [fault("cards", "there is no Tenstorrent card on the PCI bus")]
    findings = list(_check_driver())
    silent = _without_heartbeat(chips)
    for chip in chips:
        findings += _check_chip(chip, beating=chip not in silent)
    if chips:
        findings += [*_check_host_memory(chips), _check_lock_folder(chips[0])]
    return findings


def _check_driver() -> Iterator[Finding]:
    version, bound = sysfs.driver_version(), {chip.address for chip in sysfs.chips()}
    major = re.match(r"\d+", version or "")
    if version is None:
        yield fault("driver", "the driver is not loaded", _GET_DRIVER, "sudo modprobe tenstorrent")
        return
    if major and int(major[0]) < _OLDEST_DRIVER:
        yield fault("driver", f"driver {version} is older than {_OLDEST_DRIVER}.0.0", _GET_DRIVER)
    else:
        yield ok("driver", f"driver {version}")
    if unbound := [address for address in sysfs.addresses_on_bus() if address not in bound]:
        detail = f"the driver has not taken {', '.join(unbound)}"
        yield (warning if bound else fault)("driver", detail, "sudo dmesg | grep -i tenstorrent")


def _check_chip(chip: Chip, *, beating: bool) -> Iterator[Finding]:
    name = f"chip {chip.address}"
    if chip.arch is None:
        yield fault("chip", f"{name} is neither a Wormhole nor a Blackhole")
        return
    firmware = sysfs.sensors(chip)["firmware"]
    if chip.card and firmware:
        yield ok("chip", f"{name} (tt:{chip.number}) is a {chip.card}, firmware {firmware}")
    else:
        yield warning("firmware", f"{name} does not give its card type or firmware version")
    found, least = re.match(r"(\d+)\.(\d+)", str(firmware)), _OLDEST_FIRMWARE[chip.arch]
    # Bundles were numbered 80.x before 18.2.
    if found and not least <= (int(found[1]), int(found[2])) < (80, 0):
        detail = "{} has firmware {}, and tt-metal needs {}.{} or later".format(
            name, firmware, *least
        )
        yield fault("firmware", detail, _GET_FIRMWARE)
    if error := chip.open_error():
        yield fault(
            "permissions",
            f"{name} cannot be opened: {error}",
            "# A container needs --device /dev/tenstorrent, and a Slurm job its GRES. Else:",
            f"sudo chmod a+rw {chip.node}",
        )
    else:
        yield ok("permissions", f"{chip.node} opens")
    if not beating:
        yield warning("firmware", f"{name} shows no heartbeat", f"tt-smi -r {chip.node}")
    if trips := read_number(chip.attributes / "tt_therm_trip_count"):
        yield warning("cooling", f"{name} has shut down from heat: {trips:g} since power-on")
    if holders := chip.holders():
        yield warning(
            "in use", f"{name} is open in {', '.join(map(sysfs.describe_process, holders))}"
        )


def _without_heartbeat(chips: Sequence[Chip]) -> set[Chip]:
    """Firmware that offers no heartbeat is not judged."""
    first = {chip: read(chip.attributes / "tt_heartbeat") for chip in chips}
    silent = {chip for chip in chips if first[chip] is not None}
    deadline = time.monotonic() + _HEARTBEAT_WAIT_S
    while silent and time.monotonic() < deadline:
        time.sleep(0.05)
        silent = {chip for chip in silent if read(chip.attributes / "tt_heartbeat") == first[chip]}
    return silent


def _check_host_memory(chips: Sequence[Chip]) -> Iterator[Finding]:
    bare = [c for c in chips if not (read(c.pci / "iommu_group/type") or "").startswith("DMA")]
    if not bare:
        yield ok("huge pages", "none are needed, as the IOMMU translates")
        return
    yield _check_huge_mount()
    needed = sum(2 if chip.card == "n300" else 1 for chip in bare)
    reserved = int(read_number(system_path(_HUGE_COUNT)) or 0)
    detail = f"huge pages of 1 GiB: {reserved} reserved, {needed} needed with no translating IOMMU"
    if reserved < needed:
        yield fault(
            "huge pages", detail, f"echo {4 * len(sysfs.chips())} | sudo tee /{_HUGE_COUNT}"
        )
    else:
        yield ok("huge pages", detail)


def _check_huge_mount() -> Finding:
    point = Path("/", _HUGE_MOUNT)
    mount = next((mount for mount in reversed(mounts()) if mount.point == point), None)
    if not (mount and mount.system == "hugetlbfs" and "pagesize=1024M" in mount.options):
        return fault(
            "huge pages",
            f"pages of 1 GiB are not mounted at {point}, and no IOMMU translates",
            f"sudo mkdir -p {point}",
            f"sudo mount -t hugetlbfs -o pagesize=1G,mode=0777 hugetlbfs {point}",
        )
    if not os.access(system_path(_HUGE_MOUNT), os.W_OK):
        return fault("huge pages", f"{point} cannot be written", f"sudo chmod a+rwx {point}")
    return ok("huge pages", f"mounted at {point}")


def _check_lock_folder(chip: Chip) -> Finding:
    folder = chip_lock(chip.address).path.parent
    if not can_create_in(folder):
        return fault("locks", f"{folder} cannot be written", _SET_LOCK_FOLDER)
    if _logind_removes_ipc():  # the driver's own locks are in /dev/shm, wherever ours are
        detail = "logind may delete a chip's locks in /dev/shm when the user who made them logs out"
        return warning("locks", detail, "# Set RemoveIPC=no in /etc/systemd/logind.conf")
    return ok("locks", str(folder))


def _logind_removes_ipc() -> bool:
    """It does by default, where it runs. The last file to set it wins."""
    if not system_path("run/systemd/seats").is_dir():
        return False
    drop_ins = {
        file.name: file
        for top in ("usr/lib", "run", "etc")
        for file in system_path(f"{top}/systemd/logind.conf.d").glob("*.conf")
    }
    files = [system_path("etc/systemd/logind.conf"), *(drop_ins[name] for name in sorted(drop_ins))]
    text = "\n".join(read(file) or "" for file in files)
    values = re.findall(r"(?m)^\s*RemoveIPC\s*=\s*(\w+)", text) or ["yes"]
    return values[-1].lower() not in ("no", "false", "off", "0")
