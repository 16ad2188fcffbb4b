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


def gs(gather, scatter, deltas, count):
    patterns = {"pattern_gather": gather, "pattern_scatter": scatter}
    steps = {"delta_gather": deltas[0], "delta_scatter": deltas[1]}
    return {"kernel": "gs", "count": count} | patterns | steps


# Arrays this small have pages of a few dozen elements, so each case crosses some.
SINGLES = [0, 3, 4, 7, 7, 10, 13, 15], [1, 2, 6, 5, 9, 8, 14, 11]
# Runs that are the same and alike, the same and unlike, single, cut up, joined and staggered.
RUNS = (
    [0, 1, 2, 5, 6, 9, 11, 14, 15, 16, 17, 20, 22, 23, 26, 27, 28, 31, 32],
    [2, 3, 4, 6, 7, 11, 0, 14, 16, 17, 19, 22, 23, 24, 27, 28, 30, 31, 32],
)


@pytest.mark.parametrize(
    "case",
    [gs(*SINGLES, (17, 19), 15), gs(*SINGLES, (17, 16), 15), gs([5, 0, 2], [0, 2, 1], (1, 4), 1)],
    ids=["in every row", "in every other row", "in one row"],
)
def test_gs_whose_reads_and_writes_are_aligned_differently(chip, case):
    assert_right(chip.run(case))


@pytest.mark.parametrize(
    "case",
    [gs(*RUNS, (33, 35), 7), gs(*RUNS, (3, 34), 7), gs(*RUNS, (8, 5), 4)],
    ids=["in every row", "in every other row", "with colliding writes"],
)
def test_gs_whose_patterns_have_different_runs(chip, case):
    assert_right(chip.run(case, coalesce=True, atomic_writes=True))


@pytest.mark.parametrize("coalesce", [False, True])
def test_gs_with_full_tiles_that_follow_each_other(ttsim, tmp_path, coalesce):
    """Each RISC-V has two tiles of 4,096 elements, and the runs are longer than a transfer."""
    long = [*range(1, 1500), *range(2000, 2549)], [*range(700), *range(701, 2049)]
    with simulated(ttsim, tmp_path) as chip:
        assert_right(chip.run(gs(*long, (2551, 2050), 8), coalesce=coalesce))


@pytest.mark.parametrize(
    "inner",
    [
        [53 + 7 * k % 23 for k in range(24)],
        [3, 399, 170, 171, 3, 64],
        [*range(11, 23), 29, 9, 9, 31, 14, 15, 27],
    ],
    ids=["close together", "far apart", "in a run"],
)
@pytest.mark.parametrize(("kernel", "coalesce"), [("gather", False), ("scatter", True)])
def test_looking_up_inner_indices(chip, kernel, coalesce, inner):
    """The outer pattern has several pages, and its first 30 indices are a run."""
    outer = [*range(5, 35), *(k * 151 % 401 for k in range(370))]
    case = {"kernel": f"multi{kernel}", "pattern": outer, f"pattern_{kernel}": inner}
    assert_right(chip.run(case | {"delta": 3, "count": 3, "wrap": 2}, coalesce=coalesce))


def test_the_longest_stretch_of_an_outer_pattern_that_is_loaded_whole(ttsim, tmp_path):
    """It all but fills the read slots, which hold 8 indices each on Blackhole and 4 on Wormhole."""
    with simulated(ttsim, tmp_path) as chip:
        length = 4095 * chip.supervisor.open().dram_alignment // 8
        inner = [length - 1, *range(0, length, length // 4095)]
        case = {"kernel": "multigather", "pattern": f"UNIFORM:{length}:3", "count": 34}
        assert_right(chip.run(case | {"pattern_gather": inner}))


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
