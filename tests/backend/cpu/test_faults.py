"""Verification can fail: the CPU backend is given kernels with a planted fault."""

import ctypes
from dataclasses import replace
from itertools import count, product

import pytest

from tests.support.cpu import KERNELS, case
from ttbench_backend.cpu.kernels import DENSE, INDIRECT, SIDES, Call
from ttbench_backend.cpu.memory import Arena
from ttbench_backend.cpu.programs import KernelFunction, Programs
from ttbench_backend.cpu.spatter import WARM_UP_RUNS, SpatterRunner

SHAPES = {
    "apart": {"indices": [0, 2, 4, 6], "delta": 8, "wrap": 16},
    "wrapping": {"indices": [0, 2, 4, 6], "delta": 8, "wrap": 3},
    "overlapping": {"indices": [0, 1, 2, 3], "delta": 1},
    "all on one address": {"indices": [5, 5, 5, 5], "delta": 0},
}

# Each takes a move's iteration, element and two offsets, and gives the offsets that it uses.
FAULTS = {
    "wrong index read": lambda i, j, at, to: (at + ((i, j) == (5, 1)), to),
    "wrong index written": lambda i, j, at, to: (at, to + ((i, j) == (5, 1))),
    "skipped element": lambda i, j, at, to: None if (i, j) == (5, 1) else (at, to),
    "skipped iteration": lambda i, j, at, to: None if i == 5 else (at, to),
    "only the last iterations": lambda i, j, at, to: (at, to) if i >= 13 else None,
}


class Substitute:
    """The real programs, with `kernel(call, real_kernel)` in the kernel's place."""

    def __init__(self, programs, kernel):
        self._programs, self._kernel = programs, kernel

    def load(self, name):
        program = self._programs.load(name)
        real = KernelFunction(program.kernel)
        self._callback = KernelFunction(lambda *words: self._kernel(Call(*words), real))
        return replace(program, kernel=ctypes.cast(self._callback, ctypes.c_void_p).value)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    programs, arena = Programs(tmp_path_factory.mktemp("cache")), Arena()
    return lambda request, kernel: SpatterRunner(Substitute(programs, kernel), arena).run(request)


def words(address):
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_uint64))


def in_python(name, fault):
    reads, writes = SIDES[name]

    def offset(call, side, pattern, delta, i, j):
        if side == DENSE:
            return j + delta * (i % call.wrap)
        return words(pattern)[words(call.inner_pattern)[j] if side == INDIRECT else j] + delta * i

    def kernel(call, real):
        for i, j in product(range(call.first, call.stop), range(call.length)):
            at = offset(call, reads, call.read_pattern, call.read_delta, i, j)
            to = offset(call, writes, call.write_pattern, call.write_delta, i, j)
            if move := fault(i, j, at, to):
                words(call.target)[move[1]] = words(call.source)[move[0]]

    return kernel


def assert_wrong(outcome, message=""):
    assert (outcome.verified, outcome.wrong_answer, outcome.samples_s) == (False, True, [])
    assert message in outcome.error


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_planted_faults_are_found(run, kernel, shape):
    for threads, dense_buffers in (1, False), (2, False), (2, True):
        request = case(kernel, threads=threads, dense_buffers=dense_buffers, **SHAPES[shape])
        assert run(request, in_python(kernel, lambda i, j, at, to: (at, to))).verified
        for name, fault in FAULTS.items():
            outcome = run(request, in_python(kernel, fault))
            assert not outcome.verified, (name, request.options)
            assert_wrong(outcome)


@pytest.mark.parametrize("skipped", [0, 8191, 8192, 49_998])
@pytest.mark.parametrize("kernel", KERNELS)
def test_an_iteration_skipped_in_a_long_run_is_named(run, kernel, skipped):
    def skipping(call, real):
        real(*call._replace(stop=min(call.stop, skipped)))
        real(*call._replace(first=max(call.first, skipped + 1)))

    outcome = run(case(kernel, delta=0, count=50_000), skipping)
    assert_wrong(outcome, f"iteration {skipped}, element 0 holds its poison")


@pytest.mark.parametrize("kernel", KERNELS)
def test_output_of_the_job_before_does_not_pass(run, kernel):
    outputs, keys = [], {"indices": range(4), "delta": 4, "count": 4, "wrap": 4}

    def remembering(call, real):
        real(*call)
        outputs.append(ctypes.string_at(call.target, 16 * 8))

    def replaying(call, real):
        ctypes.memmove(call.target, outputs[0], 16 * 8)

    assert run(case(kernel, seed=1, **keys), remembering).verified
    assert_wrong(run(case(kernel, seed=2, **keys), lambda call, real: None), "never written")
    assert_wrong(run(case(kernel, seed=2, **keys), replaying), "stale")


@pytest.mark.parametrize("kernel", KERNELS)
def test_output_of_the_warm_up_does_not_pass_for_that_of_the_timed_runs(run, kernel):
    calls, timed = count(), range(WARM_UP_RUNS + 1, WARM_UP_RUNS + 3)

    def idle_when_timed(call, real):
        if next(calls) not in timed:
            real(*call)

    assert_wrong(run(case(kernel, nruns=2), idle_when_timed), "never written")


@pytest.mark.parametrize("kernel", KERNELS)
def test_halves_of_two_writers_values_do_not_pass(run, kernel):
    def tearing(call, real):
        halves = []
        for i in 0, 1:
            real(*call._replace(first=i, stop=i + 1))
            halves.append(words(call.target)[0])
        words(call.target)[0] = halves[0] >> 32 << 32 | halves[1] % 2**32

    # Both iterations write address 0, with different values.
    keys = {"delta": 1} if kernel.endswith("gather") else {"delta": 0, "delta_gather": 1, "wrap": 2}
    request = case(kernel, [0], count=2, threads=2, **keys)
    outcome = run(request, lambda call, real: call.first == 0 and tearing(call, real))
    assert_wrong(outcome, "torn")
    assert "no wrapping" not in outcome.error


@pytest.mark.parametrize(("offset", "place"), [(1, "sparse[1]"), (-1, "before destination")])
def test_a_write_to_a_neighbour_does_not_pass(run, offset, place):
    def spilling(call, real):
        real(*call)
        if call.write_delta != call.length:
            words(call.target)[offset] = words(call.source)[0]

    assert_wrong(run(case("scatter"), spilling), place)
