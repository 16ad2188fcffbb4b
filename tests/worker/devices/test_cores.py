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
