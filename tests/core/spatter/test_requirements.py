import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chip import random_case
from ttbench.hardware import Description
from ttbench.spatter import kind, requirements


def blackhole(card):
    return Description(
        backend="tenstorrent",
        arch="blackhole",
        card=card,
        fidelity="measured" if card == "p150a" else "simulated",
        cores=130,
        host_memory_bytes=2**40,
        dram_bytes=32 * 2**30,
        dram_banks=8,
        dram_alignment=64,
    )


def settled(case, options, device):
    found = kind.settle(kind.resolve([case], options).cases[0], device)
    return found.config, found.options


@pytest.mark.parametrize("kernel", ["gather", "scatter"])
@pytest.mark.parametrize(("layout", "factor"), [("packed", 1), ("slot", 8)])
def test_a_case_needs_little_more_than_its_array(kernel, layout, factor):
    card = blackhole("p150a")
    case = {"kernel": kernel, "pattern": "UNIFORM:8:1", "count": 2**20}
    array = factor * 8 * 8 * 2**20
    needed = requirements.chip_dram_bytes(*settled(case, {"layout": layout}, card), card)
    assert array < needed <= 1.05 * array


@given(st.integers(0, 1000), st.integers(0, 40), st.sampled_from(["ttsim", "wolfpine"]))
def test_needs_grow_with_the_count(seed, power, card):
    """The count that would fit is found by bisection."""
    device = blackhole(card)
    config, options = settled(*random_case(seed, cores=[1, 130], moves=100), device)
    fewer, more = (config | {"count": count} for count in (2**power, 2**power * 3 // 2 + 1))
    for need in (
        requirements.chip_dram_bytes,
        requirements.chip_host_bytes,
        requirements.simulated_seconds,
    ):
        assert 0 < need(fewer, options, device) <= need(more, options, device)
