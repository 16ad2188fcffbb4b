import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttbench_worker.devices.cores import executor_cores, format_cores, parse_cores
from ttbench_worker.devices.specs import resolve


def shares(host, allowed, spec="tt:all"):
    devices = resolve(spec, host.settings)
    return [format_cores(executor_cores(device, set(allowed))) for device in devices]


def add_cards(host, *cpu_lists):
    for number, cpus in enumerate(cpu_lists):
        host.add_chip(number, f"0000:0{number}:00.0", cpus=cpus)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_a_list_of_cores_reads_back(cores):
    assert parse_cores(format_cores(cores)) == cores


def test_cards_divide_the_cores_of_their_own_node(host):
    add_cards(host, "0-7", "0-7", "8-15")
    assert shares(host, range(16)) == ["0-3", "4-7", "8-15"]
    assert shares(host, range(16), "tt:1,2") == ["4-15"]


def test_two_threads_of_one_core_go_to_one_card(host):
    add_cards(host, "0-7", "0-7")
    for cpu in range(8):
        siblings = f"{cpu % 4},{cpu % 4 + 4}"
        host.write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    assert shares(host, range(8)) == ["0-1,4-5", "2-3,6-7"]


def test_too_few_cores_are_shared(host):
    add_cards(host, "0-2", "0-2")
    assert shares(host, range(16)) == ["0-2", "0-2"]


def test_an_allocation_keeps_its_cores_for_its_own_cards(host):
    add_cards(host, "0-7", "0-7")
    host.node(0).unlink()
    assert shares(host, range(8, 12)) == ["8-11"]


def limit_cpu(host, files):
    host.write("proc/self/cgroup", "2:cpu,cpuacct:/pod\n0::/pod/worker")
    host.write(
        "proc/self/mountinfo",
        "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        "37 36 0:33 / /sys/fs/v1 rw - cgroup cgroup rw,cpu,cpuacct",
    )
    for name, text in files.items():
        host.write(f"sys/fs/{name}", text)


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cgroup/pod/worker/cpu.max": "400000 100000"}, 4),
        ({"cgroup/pod/worker/cpu.max": "max 100000", "cgroup/pod/cpu.max": "250000 100000"}, 2),
        ({"cgroup/pod/worker/cpu.max": "50000 100000"}, 1),
        ({"v1/pod/cpu.cfs_quota_us": "300000", "v1/pod/cpu.cfs_period_us": "100000"}, 3),
        ({"v1/pod/cpu.cfs_quota_us": "-1", "v1/pod/cpu.cfs_period_us": "100000"}, 0),
        ({"cgroup/pod/worker/cpu.max": "1600000 100000"}, 0),
    ],
)
def test_the_cpu_is_pinned_to_as_many_cores_as_its_quota_fills(host, files, count):
    limit_cpu(host, files)
    (device,) = resolve("cpu", host.settings)
    cores = executor_cores(device, set(range(16, 32)))
    assert len(cores) == count and set(cores) <= set(range(16, 32))
