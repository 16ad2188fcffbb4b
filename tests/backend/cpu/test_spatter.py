"""The CPU backend as the executor uses it."""

import os
import time
import weakref

import numpy as np
import pytest
from hypothesis import given, settings

from tests.support.cpu import KERNELS, case, cases
from ttbench.spatter import kind, requirements
from ttbench_backend.cpu.device import open_device
from ttbench_backend.cpu.memory import Arena
from ttbench_backend.protocol import OpenRequest


def opened(folder):
    return open_device(OpenRequest(backend="cpu", fidelity="measured", cache_folder=str(folder)))


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    device = opened(tmp_path_factory.mktemp("cache"))
    yield device
    device.close()


def assert_verified(cpu, request):
    outcome = cpu.run(request)
    assert (outcome.verified, outcome.error) == (True, None)
    assert len(outcome.samples_s) == request.config["nruns"]
    assert min(outcome.samples_s) > 0


def test_the_kernels_digest_has_the_name_that_a_chip_gives_it(cpu):
    assert cpu.run(case("gather")).software.keys() == {"kernel"}


@settings(max_examples=300)
@given(request=cases(5000))
def test_any_case_agrees_with_the_reference(cpu, request):
    assert_verified(cpu, request)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_traced_pattern_with_repeats(cpu, kernel, threads):
    indices = np.random.default_rng(1).integers(0, 30_000, 100_003)
    assert_verified(cpu, case(kernel, indices, count=3, wrap=2, threads=threads))


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_largest_delta_with_one_iteration(cpu, kernel):
    assert_verified(cpu, case(kernel, delta=2**63 - 1, count=1, threads=2))


def test_samples_are_seconds_that_hold_the_whole_run(cpu):
    start = time.monotonic()
    long = cpu.run(case("gather", count=200_000))
    assert sum(long.samples_s) < time.monotonic() - start
    # No processor moves 800,000 elements one by one in 40 microseconds, and load only slows it.
    assert min(long.samples_s) > 40e-6


def test_compiled_code_is_kept_in_the_device_and_on_disk(tmp_path):
    first = opened(tmp_path)
    assert first.run(case("gather")).cache == "cold"
    assert first.run(case("gather", [5, 1, 9], count=99, threads=2, seed=2)).cache == "warm"
    files = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nb?")}

    restarted = opened(tmp_path)
    outcome = restarted.run(case("gather"))
    assert (outcome.cache, outcome.verified) == ("disk", True)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nb?")} == files
    outcome = restarted.run(case("scatter"))
    assert (outcome.cache, outcome.verified) == ("cold", True)

    for file in files:
        os.truncate(file, file.stat().st_size // 2)
    outcome = opened(tmp_path).run(case("gather"))
    assert (outcome.cache, outcome.verified) == ("cold", True)


def test_a_case_is_refused_by_the_memory_that_it_would_take(cpu):
    description = cpu.describe()
    count = description.host_memory_bytes // 64
    (large,) = kind.resolve([{"pattern": "UNIFORM:8:1", "count": count}], {}).cases
    fit = kind.fit(kind.settle(large, description), description, 600)
    assert f"{fit.host_bytes:,}" in fit.refusal


def test_each_busy_thread_needs_a_dense_buffer():
    def needed(**keys):
        request = case("gather", count=3, wrap=1000, **keys)
        return requirements.cpu_host_bytes(request.config, request.options)

    assert needed(threads=8, dense_buffers=True) - needed(threads=8) == 2 * 4 * 1000 * 8


def test_memory_that_the_host_cannot_give_fails_only_that_case(cpu):
    with pytest.raises(MemoryError, match=r"could not give the [\d,]+ bytes"):
        cpu.run(case("gather", delta=2**58, count=2))
    assert_verified(cpu, case("gather"))


def test_a_large_block_serves_the_next_case():
    arena = Arena(idle_s=3600)
    with arena.lend(2**21) as first, arena.lend(10) as second:
        assert np.shares_memory(first, second)


def test_a_large_block_is_given_back_when_idle():
    arena = Arena(idle_s=0.01)
    with arena.lend(2**21) as block:
        pages = weakref.ref(block.base)
    del block
    while pages() is not None:
        time.sleep(0.01)
    with arena.lend(2**21) as block:
        assert len(block) == 2**21
