import os
import platform
import subprocess
import sys

import pytest

from ttbench_backend import host

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
    "40 36 0:36 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("mounts", "groups", "limits", "expected"),
    [
        pytest.param(V2, "0::/", {"memory.max": "4096\n"}, 4096, id="v2 container"),
        pytest.param(V2, "0::/a", {"a/memory.max": "max\n"}, PHYSICAL, id="v2 no limit"),
        pytest.param(
            V2,
            "0::/job/step",
            {"job/step/memory.max": "max", "job/memory.max": "8192", "other/memory.max": "1"},
            8192,
            id="v2 limit on a parent",
        ),
        pytest.param(
            V1.format("/") + V2,
            "4:memory:/job\n1:cpu:/\n0::/",
            {"memory/job/memory.limit_in_bytes": "4096", "cpu/job/memory.limit_in_bytes": "1"},
            4096,
            id="v1 beside v2",
        ),
        pytest.param(
            V1.format("/docker/a\\040b"),
            "4:memory:/docker/a b",
            {"memory/memory.limit_in_bytes": "4096"},
            4096,
            id="v1 container",
        ),
        pytest.param(
            V1.format("/"),
            "4:memory:/",
            {"memory/memory.limit_in_bytes": "9223372036854771712"},
            PHYSICAL,
            id="v1 no limit",
        ),
    ],
)
def test_memory_is_the_tightest_limit(tmp_path, mounts, groups, limits, expected):
    tree(tmp_path, {"proc/self/mountinfo": mounts, "proc/self/cgroup": groups})
    tree(tmp_path / "sys/fs/cgroup", limits)
    assert host.memory_bytes(tmp_path) == expected


def test_a_host_with_no_cgroups_has_its_physical_memory(tmp_path):
    assert host.memory_bytes(tmp_path) == PHYSICAL


@pytest.mark.parametrize(
    ("cpuinfo", "model"),
    [
        ("model\t: 1\nmodel name\t: Big  Chip @ 2GHz\ncpu MHz\t: 1999.8\n\n", "Big Chip @ 2GHz"),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd4f\n", "Arm 0x41:0xd4f"),
        ("cpu\t\t: POWER9\nclock\t: 3800MHz\n", "POWER9"),
        ("", platform.machine()),
    ],
)
def test_cpu_model(tmp_path, cpuinfo, model):
    assert host.cpu_model(tree(tmp_path, {"proc/cpuinfo": cpuinfo})) == model


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_cores_are_those_of_the_affinity_mask():
    script = (
        "import os; from ttbench_backend import host\n"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(host.cores())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"
