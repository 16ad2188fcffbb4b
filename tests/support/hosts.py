"""A host with cards, as a tree of the files that the driver would offer."""

import os

import pytest

from ttbench.settings import Settings

_PCI_IDS = {"p": "0xb140", "n": "0x401e", "e": "0xfaca"}
HUGE_COUNT = "sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages"


class Host:
    def __init__(self, folder):
        self.root = folder / "root"
        self.settings = Settings(data=folder / "data", host_name="box")
        self.write("sys/module/tenstorrent/version", "2.10.1")
        self.write("proc/mounts", "/dev/sda1 / ext4 rw 0 0")

    def write(self, relative, text):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        return path

    def add_chip(self, number, address, card="p150a", serial=None, cpus=None):
        pci = f"sys/bus/pci/devices/{address}"
        model = "n" if card == "galaxy-wormhole" else card[0]
        self.write(f"{pci}/vendor", "0x1e52")
        self.write(f"{pci}/device", _PCI_IDS.get(model, "0xb140"))
        self.write(f"{pci}/iommu_group/type", "DMA-FQ")
        self.write(f"{pci}/hwmon/hwmon3/temp1_input", 52375)
        self.write(f"{pci}/hwmon/hwmon3/power1_input", 41000000)
        if cpus:
            self.write(f"{pci}/local_cpulist", cpus)
        self.attribute(number, "tt_card_type", card)
        self.attribute(number, "tt_serial", serial or f"{number:016X}")
        self.attribute(number, "tt_fw_bundle_ver", "19.11.0.0")
        folder = self.attribute(number, "tt_aiclk", 1350).parent
        (folder / "device").symlink_to(os.path.relpath(self.root / pci, folder))
        self.write(f"dev/tenstorrent/{number}", "")
        self.held_by(number)

    def attribute(self, number, name, value):
        return self.write(f"sys/class/tenstorrent/tenstorrent!{number}/{name}", value)

    def held_by(self, number, *pids):
        self.write(f"proc/driver/tenstorrent/{number}/pids", "\n".join(map(str, pids)))

    def node(self, number):
        return self.root / f"dev/tenstorrent/{number}"

    def renumber(self, old, new):
        """As a reset may."""
        for form in ("sys/class/tenstorrent/tenstorrent!", "dev/tenstorrent/"):
            (self.root / f"{form}{old}").rename(self.root / f"{form}{new}")
        self.held_by(new)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """No chips yet. The product sees this tree in place of the machine's /sys, /dev and /proc."""
    host = Host(tmp_path)
    for name in [name for name in os.environ if name.startswith(("TT_", "TTBENCH_"))]:
        if name != "TT_METAL_CCACHE_KERNEL_SUPPORT":  # see conftest.py
            monkeypatch.delenv(name)
    monkeypatch.setenv("TTBENCH_SYSTEM_ROOT", str(host.root))
    monkeypatch.setenv("TTBENCH_DATA", str(host.settings.data))
    return host
