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
        reading = _Side(reads, source, read_pattern, inner_pattern, read_delta)
        writing = _Side(writes, target, write_pattern, inner_pattern, write_delta)
        read = read_delta * (first % wrap if reads == DENSE else first)
        write = write_delta * (first % wrap if writes == DENSE else first)
        if length == 2 * _GROUP and wrap == 1:
            _iterate_short(reading, writing, read, write, stop - first)
        else:
            _iterate(reading, writing, read, write, stop - first, length * wrap, length)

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


class _Side(NamedTuple):
    """What a kernel reads, or what it writes."""

    depth: int  # DENSE, DIRECT or INDIRECT
    array: Any
    pattern: Any
    inner_pattern: Any
    delta: int


def _iterate(
    reading: _Side, writing: _Side, read: int, write: int, rows: int, dense_end: int, length: int
) -> None:
    """Do `rows` iterations, of which the first starts at the offsets `read` and `write`."""
    grouped = length - length % _GROUP
    for _ in range(rows):
        j = 0
        while j < grouped:
            _move_group(reading, writing, read, write, (_indices(reading, j), _indices(writing, j)))
            j += _GROUP
        while j < length:
            target = _place(writing, write, _index(writing, j))
            intrinsics.move(target, _place(reading, read, _index(reading, j)))
            intrinsics.keep_rolled()
            j += 1
        read, write = _next(reading, read, dense_end), _next(writing, write, dense_end)


def _iterate_short(reading: _Side, writing: _Side, read: int, write: int, rows: int) -> None:
    """The same for Spatter's usual 8 indices and wrap of 1. The indices stay in registers: the
    fewer instructions an iteration has, the more iterations a core can wait for memory on at once.
    """
    low = _indices(reading, 0), _indices(writing, 0)
    high = _indices(reading, _GROUP), _indices(writing, _GROUP)
    while rows > 0:
        _move_group(reading, writing, read, write, low)
        _move_group(reading, writing, read, write, high)
        read += 0 if reading.depth == DENSE else reading.delta
        write += 0 if writing.depth == DENSE else writing.delta
        rows -= 1


def _move_group(reading: _Side, writing: _Side, read: int, write: int, indices: Any) -> None:
    sources, targets = _places(reading, read, indices[0]), _places(writing, write, indices[1])
    if writing.depth == DENSE:
        intrinsics.move_together(targets[0], sources)
    else:
        for k in range(_GROUP):
            intrinsics.move(targets[k], sources[k])
    intrinsics.keep_rolled()


def _next(side: _Side, offset: int, dense_end: int) -> int:
    offset += side.delta
    return 0 if side.depth == DENSE and offset == dense_end else offset


def _index(side: _Side, j: int) -> Any:
    """What the first of a side's patterns makes of j."""
    if side.depth == DENSE:
        return j
    return side.pattern[j] if side.depth == DIRECT else side.inner_pattern[j]


def _place(side: _Side, offset: int, index: int) -> Any:
    row = intrinsics.advanced(side.array, offset)
    return intrinsics.advanced(row, side.pattern[index] if side.depth == INDIRECT else index)


def _indices(side: _Side, j: int) -> Any:
    return _index(side, j), _index(side, j + 1), _index(side, j + 2), _index(side, j + 3)


def _places(side: _Side, offset: int, indices: Any) -> Any:
    return (
        _place(side, offset, indices[0]),
        _place(side, offset, indices[1]),
        _place(side, offset, indices[2]),
        _place(side, offset, indices[3]),
    )


def _meet(arrivals: Any, threads: int, meeting: int) -> None:
    """Wait until every thread has come to this meeting."""
    if threads > 1:
        intrinsics.add_atomically(arrivals, 1)
        spins = 0
        while intrinsics.load_acquire(arrivals) < threads * meeting:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                intrinsics.yield_core()


# Inlined, so that each side's depth is a constant.
for _part in _iterate, _iterate_short, _move_group, _next, _index, _place, _indices, _places:
    register_jitable(forceinline=True)(_part)
register_jitable(_meet)
