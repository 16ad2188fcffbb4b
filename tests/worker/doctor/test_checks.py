import shutil

import pytest

from tests.support.hosts import HUGE_COUNT
from tests.support.needs import need_simulator
from tests.support.supervisors import ADDRESS
from ttbench_worker.devices import sysfs
from ttbench_worker.doctor import simulator_problem
from ttbench_worker.doctor.cards import check_cards
from ttbench_worker.doctor.compiler import check_compiler
from ttbench_worker.doctor.folders import check_data_folder
from ttbench_worker.doctor.software import explain_no_ttnn

PCI = f"sys/bus/pci/devices/{ADDRESS}"
MOUNT = "hugetlbfs /dev/hugepages-1G hugetlbfs rw,relatime,pagesize=1024M 0 0"


def complaints():
    return [f"{f.status}: {f.detail}" for f in check_cards(sysfs.chips()) if f.status != "ok"]


@pytest.fixture
def box(host):
    """A healthy n300 with no IOMMU."""
    host.add_chip(0, ADDRESS, "n300")
    host.write(f"{PCI}/iommu_group/type", "identity")
    host.write("proc/mounts", MOUNT)
    host.write(HUGE_COUNT, 2)
    (host.root / "dev/hugepages-1G").mkdir()
    return host


def test_a_healthy_card_draws_no_complaint(box):
    assert complaints() == []


def test_a_logind_that_deletes_locks_is_named(box):
    box.write("run/systemd/seats/seat0", "")
    box.write("etc/systemd/logind.conf", "[Login]\n#RemoveIPC=no")
    (complaint,) = complaints()
    assert complaint.startswith("warning: logind may delete a chip's locks")
    box.write("etc/systemd/logind.conf.d/ttbench.conf", "[Login]\nRemoveIPC=no")
    assert complaints() == []
    box.write("usr/lib/systemd/logind.conf.d/vendor.conf", "[Login]\nRemoveIPC = yes")
    assert complaints() == [complaint]


def test_a_translating_iommu_needs_no_huge_pages(host):
    host.add_chip(0, ADDRESS)
    assert complaints() == []


@pytest.mark.parametrize(
    ("path", "text", "named"),
    [
        ("sys/module/tenstorrent/version", None, "fault: the driver is not loaded"),
        ("sys/module/tenstorrent/version", "1.34", "fault: driver 1.34 is older than 2.0.0"),
        ("sys/class/tenstorrent", None, f"fault: the driver has not taken {ADDRESS}"),
        (f"{PCI}/device", "0xfaca", f"fault: chip {ADDRESS} is neither a Wormhole nor"),
        ("dev/tenstorrent/0", None, f"fault: chip {ADDRESS} cannot be opened"),
        ("proc/mounts", "", "fault: pages of 1 GiB are not mounted"),
        ("proc/mounts", MOUNT.replace("1024M", "2M"), "fault: pages of 1 GiB are not mounted"),
        ("dev/hugepages-1G", None, "fault: /dev/hugepages-1G cannot be written"),
        (HUGE_COUNT, "1", "fault: huge pages of 1 GiB: 1 reserved, 2 needed"),
        (HUGE_COUNT, None, "fault: huge pages of 1 GiB: 0 reserved, 2 needed"),
        ("dev/shm", "a file", "dev/shm cannot be written"),
        ("sys/class/tenstorrent/tenstorrent!0/tt_card_type", "unknown", "its card type"),
        ("sys/class/tenstorrent/tenstorrent!0/tt_heartbeat", "7", "shows no heartbeat"),
        ("sys/class/tenstorrent/tenstorrent!0/tt_therm_trip_count", "2", "from heat: 2"),
        ("proc/driver/tenstorrent/0/pids", "47\n47\n0", "another container, process 47"),
    ],
)
def test_each_planted_fault_is_named(box, path, text, named):
    if text is not None:
        box.write(path, text)
    elif (box.root / path).is_dir():
        shutil.rmtree(box.root / path)
    else:
        (box.root / path).unlink()
    (complaint,) = complaints()
    assert named in complaint


def test_a_data_folder_on_nfs_is_named(host, tmp_path):
    home = str(tmp_path / "my home").replace(" ", r"\040")
    host.write("proc/mounts", f"a / ext4 rw 0 0\nb {home} nfs4 rw 0 0\nc {home}/fast xfs rw 0 0")
    assert "is on nfs4" in check_data_folder(tmp_path / "my home/data").detail
    assert check_data_folder(tmp_path / "my home/fast/data").status == "ok"


def test_a_missing_ttnn_is_explained():
    assert "only on Linux" in explain_no_ttnn("Darwin", "3.12").detail
    assert "only for 3.10 and 3.12" in explain_no_ttnn("Linux", "3.11").detail
    assert "ttbench[tenstorrent]" in explain_no_ttnn("Linux", "3.12").remedy[0]


def test_a_stale_runtime_root_keeps_the_simulator_from_running(monkeypatch, tmp_path):
    need_simulator()
    assert simulator_problem() is None
    monkeypatch.setenv("TT_METAL_RUNTIME_ROOT", str(tmp_path))
    assert simulator_problem() == f"TT_METAL_RUNTIME_ROOT={tmp_path} holds no tt-metal"


def test_a_compiler_that_is_missing_old_or_broken_is_named(host, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    host.write("etc/os-release", 'ID=rocky\nID_LIKE="rhel centos fedora"')
    host.write(
        "my ttnn/tt_metal/sfpi-version",
        "sfpi_repo='REPO'\nsfpi_version='7.89.0'\nsfpi_hashtype='sha256'\n"
        "sfpi_x86_64_fedora_txz_hash='00'",
    )
    ttnn = host.root / "my ttnn"
    missing = check_compiler(ttnn)
    assert (missing.status, missing.remedy[0]) == ("fault", "ttbench doctor --fix")
    assert "REPO/releases/download/7.89.0/sfpi_7.89.0_x86_64_fedora.txz" in missing.remedy[1]

    installed = host.write("my ttnn/runtime/sfpi/compiler/bin/riscv-tt-elf-g++", "")
    installed.chmod(0o755)
    installed.write_text("#!/bin/sh\necho 'g++ (tenstorrent/sfpi:6.12.0) 12.4.0'")
    assert "SFPI 6.12.0" in check_compiler(ttnn).detail
    installed.write_text("#!/bin/sh\necho libmpc.so.3 is missing >&2; exit 127")
    assert "does not run: libmpc.so.3 is missing" in check_compiler(ttnn).detail


@pytest.mark.parametrize(
    ("card", "firmware", "needed"),
    [
        ("n150", "18.3.0.0", None),
        ("n150", "18.10.0.0", None),
        ("n150", "18.2.9.0", "18.3"),
        ("n150", "80.17.0.0", "18.3"),
        ("p150a", "18.4.0.0", "18.5"),
    ],
)
def test_firmware_that_is_too_old_for_tt_metal_is_a_fault(host, card, firmware, needed):
    host.add_chip(0, ADDRESS, card)
    host.attribute(0, "tt_fw_bundle_ver", firmware)
    said = f"fault: chip {ADDRESS} has firmware {firmware}, and tt-metal needs {needed} or later"
    assert complaints() == ([said] if needed else [])
