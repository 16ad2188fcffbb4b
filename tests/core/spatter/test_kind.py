import re
from dataclasses import replace

import pytest

from tests.support.spatter_input import resolve_one
from ttbench.hardware import Description
from ttbench.kinds import series_id
from ttbench.spatter import kind
from ttbench.spatter.suites import list_suites

CPU = Description(
    backend="cpu", arch="x86_64", card="cpu", fidelity="measured", cores=4, host_memory_bytes=2**32
)
CARD = Description(
    backend="tenstorrent",
    arch="wormhole",
    card="n150",
    fidelity="measured",
    cores=64,
    host_memory_bytes=2**40,
    grid=(8, 8),
    dram_bytes=12 * 10**9,
    dram_banks=12,
    l1_bytes=1_300_000,
    dram_alignment=32,
    l1_alignment=16,
    circular_buffers=32,
)
WOLFPINE = replace(CARD, card="wolfpine", fidelity="simulated")
STREAM = {"pattern": "UNIFORM:8:1:NR"}


def settled(device, case=STREAM, **options):
    return kind.settle(resolve_one(case, **options), device)


def fit(device, case=STREAM, timeout_s=600, **options):
    return kind.fit(settled(device, case, **options), device, timeout_s)


def series(case, **options):
    resolved = settled(CARD, case, **options)
    return series_id("spatter", resolved.config, resolved.options, "measured", CARD.device_class)


def test_each_backend_keeps_only_its_own_options():
    options = {"Layout": "SLOT", "dense-buffers": True, "atomic_writes": True, "cores": None}
    assert settled(CPU, **options).options == {
        "threads": 1,
        "atomic_writes": True,
        "dense_buffers": True,
        "atomic_thread_fence": False,
    }
    assert settled(CARD, **options).options == {
        "layout": "slot",
        "coalesce": False,
        "cores": 64,
        "atomic_writes": True,
    }


@pytest.mark.parametrize(("asked", "threads"), [(2, 2), (99, 4), ("all", 4)])
def test_threads_are_clamped(asked, threads):
    assert settled(CPU, threads=asked).options["threads"] == threads


def test_wolfpine_gets_one_core_unless_asked():
    assert settled(WOLFPINE).options["cores"] == 1
    assert settled(WOLFPINE, cores="all").options["cores"] == 64
    assert settled(replace(WOLFPINE, card="ttsim")).options["cores"] == 64


def test_more_cores_than_the_grid_are_refused():
    assert fit(CARD, cores=64).refusal is None
    assert fit(CARD, cores=65).refusal == "asks for 65 cores, and the grid has 64"


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        (CPU, "bytes of host memory, and 4,294,967,296 are available"),
        (CARD, "bytes of device memory, and 12,000,000,000 are available"),
        (replace(CARD, host_memory_bytes=10**9, dram_bytes=2**40), "bytes of host memory"),
    ],
)
def test_a_case_too_large_is_refused_with_the_bytes(device, cause):
    verdict = fit(device, STREAM | {"count": 10**9})
    needed = verdict.device_bytes if "device" in cause else verdict.host_bytes
    assert f"needs {needed:,} {cause}" in verdict.refusal


@pytest.mark.parametrize(("device", "count"), [(CPU, 10**12), (CARD, 10**12), (WOLFPINE, 10**6)])
def test_the_count_that_would_fit_is_the_largest(device, count):
    refusal = fit(device, STREAM | {"count": count}).refusal
    largest = int(re.search(r"a count of (\d+) would fit", refusal)[1])
    assert fit(device, STREAM | {"count": largest}).refusal is None
    assert fit(device, STREAM | {"count": largest + 1}).refusal is not None


def test_a_chip_counts_in_32_bits():
    case = {"pattern": [0], "delta": 0, "count": 2**32}
    assert fit(CARD, case).refusal.endswith(f"32 bits; a count of {2**32 - 1} would fit")
    assert fit(CPU, case).refusal is None


def test_only_a_simulator_is_judged_by_the_timeout():
    case = STREAM | {"count": 10**5}
    assert "the timeout is 60 s" in fit(WOLFPINE, case, timeout_s=60).refusal
    assert fit(WOLFPINE, case, timeout_s=86_400).refusal is None
    assert fit(CARD, case, timeout_s=0.001).refusal is None


def test_no_count_helps_when_the_pattern_itself_is_too_wide():
    assert "not even a count of 1" in fit(CPU, {"pattern": [4 * 10**9]}).refusal


def test_shipped_suites_fit_what_they_are_for():
    for suite in list_suites():
        for device in [WOLFPINE] if suite.name.endswith("-sim") else [CPU, CARD]:
            for case in suite.cases:
                assert fit(device, case, layout="slot").refusal is None


def test_a_series_ignores_spelling_and_unused_values():
    plain = series({"pattern": [0, 2], "delta": 4, "count": 8})
    assert plain == series({"pattern": "UNIFORM:2:2:NR", "count": 8, "name": "x", "nruns": 2})
    assert plain == series({"pattern": "0,2", "delta": 4, "count": 32}, scale="1/4", threads=2)
    assert plain == series(
        {"pattern": [0, 2], "delta": 4, "count": 8, "pattern-gather": [1], "delta-gather": 1}
    )
    gs = {"kernel": "gs", "pattern-gather": [0], "pattern-scatter": [1]}
    assert series(gs) == series(gs | {"wrap": 5, "delta": 1, "pattern": [9], "seed": 1})


def test_a_series_tells_apart_all_that_changes_the_work():
    base = {"pattern": [0, 1], "pattern-gather": [0, 1], "pattern-scatter": [0, 1]}
    changes = [{}, {"pattern": [1, 0]}, {"delta": 1}, {"count": 1}, {"wrap": 2}]
    changes += [{"kernel": name} for name in ["scatter", "gs", "multigather", "multiscatter"]]
    changes += [{"kernel": "gs", key: 1} for key in ["delta-gather", "delta-scatter"]]
    changes += [{"kernel": "multigather", "pattern-gather": [1]}]
    found = [series(base | change) for change in changes]
    found += [series(base, **o) for o in [{"coalesce": True}, {"layout": "slot"}, {"cores": 1}]]
    assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    ("case", "summary"),
    [
        (STREAM, "gather UNIFORM:8:1:NR delta 8 count 1024"),
        ({"pattern": [4, 0], "wrap": 2}, "gather 4,0 delta 8 count 1024 wrap 2"),
        ({"pattern": [100] * 16}, "gather 100,100,100,100,100,100,100,...[16] delta 8 count 1024"),
        (STREAM | {"pattern-size": 2}, "gather UNIFORM:8:1:NR[2] delta 8 count 1024"),
        (
            {"kernel": "gs", "pattern-gather": [0], "pattern-scatter": "UNIFORM:1:1:3"},
            "gs 0 UNIFORM:1:1:3 delta 8/3 count 1024",
        ),
    ],
)
def test_summary(case, summary):
    assert kind.summary(resolve_one(case).config) == summary
