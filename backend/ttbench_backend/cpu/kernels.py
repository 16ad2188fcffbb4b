"""The code that Numba compiles: Spatter's kernels, and the loop that times them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.extending import register_jitable

from ttbench_backend.cpu import intrinsics


class Call(NamedTuple):
    """A kernel's arguments, with arrays as their addresses. A dense side's delta is `length`."""

    source: int
    target: int
    read_pattern: int
    write_pattern: int
    inner_pattern: int
    length: int
    read_delta: int
    write_delta: int
    wrap: int
    first: int  # the iterations to do, numbered as in the whole run
    stop: int


# How many patterns lie between j and an address, on the side that reads and on the one that writes.
DENSE, DIRECT, INDIRECT = range(3)
SIDES = {
    "gather": (DIRECT, DENSE),
    "scatter": (DENSE, DIRECT),
    "gs": (DIRECT, DIRECT),
    "multigather": (INDIRECT, DENSE),
    "multiscatter": (DENSE, INDIRECT),
}

_ARRAY, _NUMBER = types.CPointer(types.int64), types.int64
_CALL_WORDS = len(Call._fields)
KERNEL_SIGNATURE = types.void(*[_ARRAY] * 5, *[_NUMBER] * 6)
REPEAT_SIGNATURE = types.void(*[_ARRAY] * 3, *[_NUMBER] * 5)

_GROUP = 4  # moves in one turn of the inner loop
_SPINS_BEFORE_YIELDING = 1 << 13


def make_kernel(name: str) -> Callable[..., None]:
    """The loop of one kernel. Its sides are constants, so their tests are compiled away."""
    reads, writes = SIDES[name]

    def kernel(
        source: Any,
        target: Any,
        read_pattern: Any,
        write_pattern: Any,
        inner_pattern: Any,
        length: int,
        read_delta: int,
        write_delta: int,
        wrap: int,
        first: int,
        stop: int,
    ) -> None:
        read = read_delta * (first % wrap if reads == DENSE else first)
        write = write_delta * (first % wrap if writes == DENSE else first)
        dense_end = length * wrap
        grouped = length - length % _GROUP
        for _ in range(first, stop):
            reading = (intrinsics.advanced(source, read), read_pattern, inner_pattern)
            writing = (intrinsics.advanced(target, write), write_pattern, inner_pattern)
            j = 0
            while j < grouped:
                for k in range(_GROUP):
                    intrinsics.move(_place(writes, writing, j + k), _place(reads, reading, j + k))
                j += _GROUP
                intrinsics.keep_rolled()
            while j < length:
                intrinsics.move(_place(writes, writing, j), _place(reads, reading, j))
                j += 1
                intrinsics.keep_rolled()
            read += read_delta
            write += write_delta
            if reads == DENSE and read == dense_end:
                read = 0
            if writes == DENSE and write == dense_end:
                write = 0

    return kernel


def repeat(
    call: Any,
    elapsed_ns: Any,
    arrivals: Any,
    kernel: int,
    runs: int,
    threads: int,
    fence: int,
    clock: int,
) -> None:
    """One thread's part of several runs. Each is timed from before any thread starts it until
    after all have ended it, as a parallel region is. Python's cost of a call is outside that.
    """
    _meet(arrivals, threads, 1)
    for run in range(runs):
        start = intrinsics.nanoseconds(clock)
        _meet(arrivals, threads, 2 * run + 2)
        intrinsics.call(kernel, call, _CALL_WORDS)
        _meet(arrivals, threads, 2 * run + 3)
        if fence:
            intrinsics.release_fence()
        elapsed_ns[run] = intrinsics.nanoseconds(clock) - start


def _place(side: int, arrays: Any, j: int) -> Any:
    row, pattern, inner_pattern = arrays
    if side == DENSE:
        return intrinsics.advanced(row, j)
    return intrinsics.advanced(row, pattern[j if side == DIRECT else inner_pattern[j]])


def _meet(arrivals: Any, threads: int, meeting: int) -> None:
    """Wait until every thread has come to this meeting."""
    if threads > 1:
        intrinsics.add_atomically(arrivals, 1)
        spins = 0
        while intrinsics.load_acquire(arrivals) < threads * meeting:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                intrinsics.yield_core()


register_jitable(_place)
register_jitable(_meet)
