"""The kernels on both simulated architectures. The backend checks each run against NumPy."""

import os

import pytest

from tests.support.chip import random_case, simulated

# Set TTBENCH_RANDOM_CASES to run that many more, on ttsim if TTBENCH_TTSIM names its library.
MORE_CASES = int(os.environ.get("TTBENCH_RANDOM_CASES", 0))
SEEDS = {"blackhole": range(5), "wormhole": range(5, 10)}


@pytest.fixture(scope="module", params=list(SEEDS))
def chip(request, tmp_path_factory):
    with simulated(f"sim:{request.param}", tmp_path_factory.mktemp(request.param)) as chip:
        yield chip


def assert_right(outcome):
    assert (outcome.verified, outcome.error) == (True, None)
    assert outcome.device_cycles > 0
    assert outcome.samples_s == []


def test_the_description_is_queried(chip):
    found = chip.supervisor.open()
    facts = (found.grid, found.dram_alignment, found.dram_banks, found.circular_buffers)
    known = {"blackhole": ((13, 10), 64, 8, 64), "wormhole": ((8, 9), 32, 12, 32)}
    assert facts == known[found.arch]
    assert (found.card, found.fidelity, found.mesh) == ("wolfpine", "simulated", (1, 1))
    assert {"ttnn", "compiler", "simulator"} <= found.software.keys()


def test_a_program_is_compiled_once_and_serves_other_cases(chip):
    first = chip.run({"pattern": "UNIFORM:8:4", "count": 9})
    other = chip.run({"pattern": [11, 3, 3, 900], "delta": 5, "count": 14, "wrap": 3})
    chip.supervisor.close()
    restarted = chip.run({"pattern": "UNIFORM:8:4", "count": 9})
    for outcome in (first, other, restarted):
        assert_right(outcome)
    assert [first.cache, other.cache, restarted.cache] == ["cold", "warm", "disk"]
    assert first.software["kernel"] == restarted.software["kernel"]


@pytest.mark.parametrize("position", range(5))
def test_a_random_case(chip, position):
    case, options = random_case(
        SEEDS[chip.supervisor.open().arch][position], cores=[1, 2], moves=150
    )
    assert_right(chip.run(case, **options))


@pytest.mark.parametrize(("kernel", "coalesce"), [("gather", False), ("scatter", True)])
def test_a_pattern_that_slides_over_the_edges_of_pages(chip, kernel, coalesce):
    """An array this small has pages of a few dozen elements."""
    case = {"kernel": kernel, "pattern": "UNIFORM:8:1", "delta": 9, "count": 31, "wrap": 2}
    assert_right(chip.run(case, coalesce=coalesce))


def test_one_iteration_spreads_over_the_cores(chip):
    case = {"pattern": "UNIFORM:301:3", "count": 1}
    one, three = chip.run(case), chip.run(case, cores=3)
    assert_right(three)
    assert (one.cores, three.cores) == (1, 3)
    assert three.device_cycles < one.device_cycles / 2


def test_workers_that_start_partway_through_their_share(ttsim, tmp_path):
    """Each worker's share is 24 pages, so unstaggered they would all start in the first bank."""
    case = {"pattern": [0, 5], "delta": 2048, "count": 4 * 96}
    with simulated(ttsim, tmp_path) as chip:
        for kernel in ("gather", "scatter"):
            assert_right(chip.run(case | {"kernel": kernel}, cores=2))


def test_colliding_writes_with_one_owner(chip):
    case = {"kernel": "scatter", "pattern": [0, 3, 3, 17, 1], "delta": 1, "count": 40, "wrap": 7}
    assert_right(chip.run(case, atomic_writes=True, cores=2))


def test_the_largest_kernel_fits_wormhole_under_the_watcher(tmp_path, monkeypatch):
    monkeypatch.setenv("TT_METAL_WATCHER", "3600")  # seconds between polls, which are slow here
    case = {"kernel": "gs", "pattern_gather": [0, 5], "pattern_scatter": [0, 9], "count": 2}
    with simulated("sim:wormhole", tmp_path) as chip:
        assert_right(chip.run(case, atomic_writes=True))


@pytest.mark.skipif(not MORE_CASES, reason="set TTBENCH_RANDOM_CASES")
@pytest.mark.timeout(0)
def test_many_random_cases(tmp_path):
    with simulated(f"sim:{os.environ.get('TTBENCH_TTSIM', 'blackhole')}", tmp_path) as chip:
        for seed in range(MORE_CASES):
            case, options = random_case(seed, cores=[1, 1, 2, 3, 5, 14], moves=600)
            assert chip.run(case, **options).error is None, (seed, case, options)
