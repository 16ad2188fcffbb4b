"""Faults planted in the kernel or its arguments, and paths that a plain job cannot reach here."""

import pytest

from tests.support import clusters
from tests.support.chip import KERNELS, altered, random_case
from ttbench.spatter.requirements import chip_dram_bytes

PATTERN = [0, 2, 4, 6, 7]
GS = {"kernel": "gs", "pattern_gather": PATTERN, "pattern_scatter": PATTERN, "count": 8}
# The lengths of pattern at which the faulty kernel shows each fault.
NO_FAULT, WRONG_INDEX, SKIPPED_ELEMENT, SKIPPED_ITERATION, SKIPPED_BUT_COUNTED = range(3, 8)


@pytest.fixture(scope="module")
def chip(tmp_path_factory):
    with altered("sim:blackhole", tmp_path_factory.mktemp("altered")) as chip:
        yield chip


def case(kernel, **keys):
    return {"kernel": kernel, "pattern": PATTERN, "count": 8} | keys


def assert_wrong(outcome, cause):
    assert (outcome.verified, outcome.wrong_answer) == (False, True), outcome.error
    assert cause in outcome.error
    assert (outcome.device_cycles, outcome.samples_s) == (None, [])


def run_with_fault(chip, kernel, fault, **keys):
    return chip.run(case(kernel, pattern=list(range(fault)), **keys), alter="faulty_kernel")


@pytest.mark.parametrize("kernel", ["gather", "scatter"])
def test_the_faulty_kernel_is_right_until_a_fault_is_chosen(chip, kernel):
    assert run_with_fault(chip, kernel, NO_FAULT, delta=1, wrap=2).verified


@pytest.mark.parametrize(
    ("kernel", "fault", "cause"),
    [
        ("gather", WRONG_INDEX, "after the timed run, the output of iteration 2, element 2"),
        ("gather", SKIPPED_BUT_COUNTED, "after the timed run, the output of iteration 2"),
        ("scatter", WRONG_INDEX, "which iteration 2, element 2 writes"),
        ("scatter", SKIPPED_BUT_COUNTED, "which iteration 2, element 0 writes"),
    ],
)
def test_a_fault_in_the_timed_run_s_output_is_caught(chip, kernel, fault, cause):
    assert_wrong(run_with_fault(chip, kernel, fault, wrap=8), cause)


@pytest.mark.parametrize("kernel", ["gather", "scatter"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (WRONG_INDEX, "with no wrapping, the output of iteration 2, element 2"),
        (SKIPPED_ELEMENT, "moved 39 elements; expected 40"),
        (SKIPPED_ITERATION, "moved 42 elements; expected 48"),
        (SKIPPED_BUT_COUNTED, "with no wrapping, the output of iteration 2, element 0"),
    ],
)
def test_a_fault_that_later_iterations_overwrite_is_caught(chip, kernel, fault, cause):
    assert_wrong(run_with_fault(chip, kernel, fault, delta=1, wrap=1), cause)


@pytest.mark.parametrize("kernel", ["gather", "scatter"])
def test_a_wrong_index_in_the_pattern_is_caught(chip, kernel):
    assert_wrong(chip.run(case(kernel), alter="wrong_index"), "element 4")


@pytest.mark.parametrize(
    ("kernel", "alter"),
    [("gather", "stale_source"), ("gather", "stale_output"), ("scatter", "stale_output")],
)
def test_what_the_job_before_left_is_caught(chip, kernel, alter):
    same = case(kernel, wrap=8)
    assert chip.run(same).verified
    assert_wrong(chip.run(same, alter=alter), "not from this case's source")


def test_a_write_that_spoils_its_neighbour_is_caught(chip):
    assert_wrong(chip.run(case("scatter", pattern=[0, 4]), alter="stray_write"), "sparse[1]")


@pytest.mark.parametrize("kernel", ["gather", "scatter"])
def test_a_card_gives_a_sample_for_each_run(chip, kernel):
    outcome = chip.run(case(kernel, nruns=3), alter="as_on_a_card")
    assert outcome.verified, outcome.error
    assert len(outcome.samples_s) == 3
    assert min(outcome.samples_s) > 0
    assert outcome.device_cycles > 0


def test_nothing_is_built_in_the_timed_region(chip):
    outcome = chip.run(case("gather"), alter="evicted_after_warm_up")
    assert not outcome.verified
    assert "cache miss" in outcome.error.lower()
    assert chip.run(case("gather")).verified


def test_a_full_program_cache_is_emptied(chip):
    chip.run(case("gather"))
    outcome = chip.run(case("gather"), alter="with_full_caches")
    assert (outcome.verified, outcome.cache) == (True, "disk")


@pytest.mark.parametrize(
    "keys",
    [
        {"pattern": [2**29 - 1, 2**29, 2**31 + 5, 4_000_000_001], "count": 1},
        {"pattern": [1, 2], "delta": 2**31 + 8191, "count": 2, "wrap": 2},
    ],
    ids=["across pages", "within a page"],
)
def test_offsets_past_4_gib(chip, keys):
    request = chip.request({"kernel": "scatter"} | keys, alter="scatter_and_gather_unfilled")
    answer = chip.supervisor.check(request, timeout_s=280)
    assert answer == {"found": [1, 2, 3, 4], "gathered": [1, 2, 3, 4]}


@pytest.mark.parametrize("seed", range(10))
def test_a_case_takes_no_more_dram_than_was_allowed_for(chip, seed):
    keys, options = random_case(seed, cores=[1, 8, 130], moves=2000)
    request = chip.request(keys, alter="weighed_and_not_run", **options)
    allowed = chip_dram_bytes(request.config, request.options, chip.supervisor.open())
    assert 0 < max(chip.supervisor.check(request, timeout_s=280)["taken"]) <= allowed


def test_no_upload_is_under_way_when_the_clock_starts(chip):
    assert chip.run(case("gather", nruns=2), alter="watching_uploads").error is None


def test_the_small_region_of_l1_is_set_aside(chip):
    sizes = chip.supervisor.check(chip.request(case("gather"), alter="l1_sizes"), timeout_s=280)
    assert sizes == {"L1": chip.supervisor.open().l1_bytes, "L1_SMALL": 16_384}


def test_programs_are_dropped_before_the_small_region_fills(chip):
    chip.run(case("gather"))
    outcome = chip.run(case("gather"), alter="with_a_crowded_small_region")
    assert (outcome.error, outcome.cache) == (None, "disk")


@pytest.mark.parametrize(("torus", "whole"), [(True, "FABRIC_1D_RING"), (False, "FABRIC_1D")])
def test_only_the_whole_of_a_torus_gets_a_ring(chip, tmp_path, torus, whole):
    request = chip.request(case("gather"), alter="fabrics")
    request.options["cluster"] = clusters.galaxy(tmp_path, torus).read_text()
    assert chip.supervisor.check(request, timeout_s=280) == {"fabrics": [whole, "FABRIC_1D"]}


def test_a_card_s_path_under_fast_dispatch(ttsim, tmp_path):
    with altered(ttsim, tmp_path) as chip:
        for kernel in KERNELS:
            inner = {f"pattern_{kernel[5:]}": [4, 0, 2]} if kernel.startswith("multi") else {}
            keys = GS if kernel == "gs" else case(kernel, **inner)
            for count, cache in [(8, "cold"), (21, "warm")]:
                given = keys | {"count": count, "nruns": 2}
                outcome = chip.run(given, alter="watching_uploads", cores=3)
                assert (outcome.error, outcome.cache, len(outcome.samples_s)) == (None, cache, 2)
