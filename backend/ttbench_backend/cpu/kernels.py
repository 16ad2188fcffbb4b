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
    batch: int = 0  # the iterations that a gather reads before it stores them. See `batch_of`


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
KERNEL_SIGNATURE = types.void(*[_ARRAY] * 5, *[_NUMBER] * 7)
REPEAT_SIGNATURE = types.void(*[_ARRAY] * 3, *[_NUMBER] * 5)

_GROUP = 4  # moves in one turn of the inner loop
_SPINS_BEFORE_YIELDING = 1 << 13
_LINE = 8  # elements in a cache line. A buffer of one line changes hands seldom enough
_HELD = 1024  # elements of a batch, which stay in the first-level cache
_LEAST_REUSE = 4  # a batch that stores to each place less often saves less than it costs


def batch_of(length: int, wrap: int) -> int:
    """The batch for threads that gather into one dense buffer, or 0 if they should have none.

    Stores leave a core in order, so threads that each walk a small buffer take its cache lines from
    one another at every iteration. They would then time that exchange, and not the pattern. A batch
    does the same reads in the same order, and then all its stores to one place before the next.
    """
    return _HELD // length if _LINE < length * wrap <= _HELD // _LEAST_REUSE else 0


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
        batch: int,
    ) -> None:
        batched = writes == DENSE and batch > 0
        output = intrinsics.on_stack(_HELD) if batched else target
        reading = _Side(reads, source, read_pattern, inner_pattern, read_delta)
        writing = _Side(writes, output, write_pattern, inner_pattern, write_delta)
        while first < stop:
            rows = min(batch, stop - first) if batched else stop - first
            slot, slots = (0, batch) if batched else (first % wrap, wrap)
            read = read_delta * (slot if reads == DENSE else first)
            write = write_delta * (slot if writes == DENSE else first)
            if length == 2 * _GROUP and slots == 1:
                _iterate_short(reading, writing, read, write, rows)
            else:
                _iterate(reading, writing, read, write, rows, length * slots, length)
            if batched:
                _store_batch(target, output, length, wrap, first, rows)
            first += rows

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
    while rows:
        _move_group(reading, writing, read, write, low)
        _move_group(reading, writing, read, write, high)
        read += 0 if reading.depth == DENSE else reading.delta
        write += 0 if writing.depth == DENSE else writing.delta
        rows -= 1


def _store_batch(dense: Any, held: Any, length: int, wrap: int, first: int, rows: int) -> None:
    """Do every store of these iterations. Those to one place keep their order."""
    batch = _Side(DENSE, held, held, held, length)
    for slot in range(min(wrap, rows)):
        row = intrinsics.advanced(dense, length * ((first + slot) % wrap))
        j = 0
        while j < length:
            target, whole = intrinsics.advanced(row, j), j + _GROUP <= length
            at = slot * length + j
            while at < rows * length:
                if whole:
                    intrinsics.move_together(target, _places(batch, at, _indices(batch, 0)))
                else:
                    intrinsics.move(target, intrinsics.advanced(held, at))
                intrinsics.keep_rolled()
                at += wrap * length
            j += _GROUP if whole else 1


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
register_jitable(_store_batch)
register_jitable(_meet)
