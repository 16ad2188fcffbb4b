"""Tenstorrent chips as the kernel driver lists them. Nothing here needs ttnn."""

import os
from dataclasses import dataclass
from pathlib import Path

_ARCHES = {"0xb140": "blackhole", "0x401e": "wormhole"}
_VENDOR = "0x1e52"


def system_path(relative: str) -> Path:
    """A path under /sys, /dev or /proc, which a container may have mounted elsewhere."""
    return Path(os.environ.get("TTBENCH_SYSTEM_ROOT") or "/").absolute() / relative


def read(path: Path) -> str | None:
    """None where the firmware lacks the value, or the read fails, as it may around a reset."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def read_number(path: Path, per_unit: int = 1) -> float | None:
    try:
        return int(read(path) or "") / per_unit
    except ValueError:
        return None


@dataclass(frozen=True, order=True)
class Chip:
    """A chip on PCIe. Its number may change at a reset, so only its address is worth keeping."""

    address: str
    number: int

    @property
    def node(self) -> Path:
        return system_path(f"dev/tenstorrent/{self.number}")

    @property
    def attributes(self) -> Path:
        return system_path(f"sys/class/tenstorrent/tenstorrent!{self.number}")

    @property
    def pci(self) -> Path:
        return system_path(f"sys/bus/pci/devices/{self.address}")

    @property
    def arch(self) -> str | None:
        """None for an architecture that ttnn does not support."""
        return _ARCHES.get(read(self.pci / "device") or "")

    @property
    def card(self) -> str | None:
        card = read(self.attributes / "tt_card_type")
        return card if card and card != "unknown" else None

    @property
    def serial(self) -> str | None:
        """The board's, which a p300's two chips share."""
        return read(self.attributes / "tt_serial")

    def open_error(self) -> str | None:
        """Why this process may not use the chip. Only an open shows a cgroup's refusal."""
        try:
            # O_APPEND tells the driver not to raise the chip's power state for us.
            os.close(os.open(self.node, os.O_RDWR | os.O_APPEND | os.O_NONBLOCK))
        except OSError as error:
            return f"{self.node}: {error.strerror}"
        return None

    def holders(self) -> list[int] | None:
        """The processes that have the chip open, if known. 0 is one in another PID namespace."""
        text = read(system_path(f"proc/driver/tenstorrent/{self.number}/pids"))
        return None if text is None else sorted({int(p) for p in text.split() if p.isdecimal()})


def chips() -> list[Chip]:
    """Every chip that the driver has bound, by PCI address."""
    found = []
    for link in system_path("sys/class/tenstorrent").glob("tenstorrent!*/device"):
        number = link.parent.name.partition("!")[2]
        if number.isdecimal():
            found.append(Chip(link.resolve().name.lower(), int(number)))
    return sorted(found)


def find_chip(address: str) -> Chip | None:
    return next((chip for chip in chips() if chip.address == address), None)


def addresses_on_bus() -> list[str]:
    """Tenstorrent's PCI devices, with or without a driver."""
    devices = system_path("sys/bus/pci/devices").glob("*")
    return sorted(device.name for device in devices if read(device / "vendor") == _VENDOR)


def driver_version() -> str | None:
    return read(system_path("sys/module/tenstorrent/version"))


def process_name(pid: int) -> str | None:
    return read(system_path(f"proc/{pid}/comm"))


def describe_process(pid: int) -> str:
    if pid == 0:
        return "a process in another container"
    name = process_name(pid)
    return f"process {pid} ({name})" if name else f"process {pid}"


def sensors(chip: Chip | None) -> dict[str, str | float | None]:
    if chip is None:
        return dict.fromkeys(("firmware", "clock_mhz", "temperature_c", "power_w"))
    monitor = next(chip.pci.glob("hwmon/hwmon*"), chip.pci / "hwmon")
    return {
        "firmware": read(chip.attributes / "tt_fw_bundle_ver") or None,
        "clock_mhz": read_number(chip.attributes / "tt_aiclk"),
        "temperature_c": read_number(monitor / "temp1_input", 1000),
        "power_w": read_number(monitor / "power1_input", 1_000_000),
    }
