"""The NumPy reference that every backend's Spatter output is checked against."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ttbench.arrays import Indices
from ttbench.spatter.workload import Workload

# Elements are handled as bits: as doubles, some would be NaNs, which equal nothing.
Words = NDArray[np.uint64]

BLOCK = 1 << 15  # elements handled at a time, so that temporaries stay in cache

_MODULUS = 1 << 64
# An odd factor has an inverse. This one, 2^64 over the golden ratio, makes nearby addresses differ
# in both halves of their values, so halves of two values do not add up to either.
_FACTOR = 0x9E3779B97F4A7C15
_INVERSE = pow(_FACTOR, -1, _MODULUS)
_RAMP = np.arange(BLOCK, dtype=np.uint64) * np.uint64(_FACTOR)


class Values:
    """A one-to-one map from addresses to values, another for each seed."""

    def __init__(self, seed: int) -> None:
        digest = hashlib.blake2b(seed.to_bytes(8, "little"), digest_size=8).digest()
        self._key = int.from_bytes(digest, "little")
        # No array is long enough to have these addresses.
        self.poison = self._one(1 << 63)
        self.tick = self._one(3 << 62)

    def at(self, addresses: Words) -> Words:
        values = addresses * np.uint64(_FACTOR)
        values += np.uint64(self._key)
        return values

    def origins(self, values: Words) -> Words:
        return (values - np.uint64(self._key)) * np.uint64(_INVERSE)

    def fill(self, out: Words, start: int) -> None:
        for offset in range(0, len(out), BLOCK):
            part = out[offset : offset + BLOCK]
            np.add(_RAMP[: len(part)], self._one(start + offset), out=part)

    def _one(self, address: int) -> np.uint64:
        return np.uint64((address * _FACTOR + self._key) % _MODULUS)


# A run is a grid of moves: element j of iteration i. Here are its parts and their addresses.


@dataclass(frozen=True)
class Share:
    """Some consecutive elements of some consecutive iterations, such as those of one core."""

    iterations: range
    elements: range

    def blocks(self, *, backwards: bool = False) -> Iterator["Share"]:
        """The share in parts of bounded size, in the order of a serial run or its reverse."""
        order = slice(None, None, -1 if backwards else 1)
        height = max(1, BLOCK // max(1, len(self.elements)))
        for row in range(0, len(self.iterations), height)[order]:
            for column in range(0, len(self.elements), BLOCK)[order]:
                yield Share(
                    self.iterations[row : row + height], self.elements[column : column + BLOCK]
                )

    def move(self, position: int) -> tuple[int, int]:
        """The iteration and the element at a position in serial order."""
        row, column = divmod(position, len(self.elements))
        return self.iterations[row], self.elements[column]

    def is_tiled_by(self, parts: Iterable["Share"]) -> bool:
        """Whether each move is in exactly one part: then all but the outer corners cancel."""
        corners = self._corners()
        for part in parts:
            corners.subtract(part._corners())
        return not any(corners.values())

    def _corners(self) -> Counter[tuple[int, int]]:
        rows, columns = self.iterations, self.elements
        if not rows or not columns:
            return Counter()
        corners = Counter([(rows.start, columns.start), (rows.stop, columns.stop)])
        corners.subtract([(rows.start, columns.stop), (rows.stop, columns.start)])
        return corners


class Addresses:
    """Where moves fall in one array: at `indices[j] + delta * (i mod wrap)`.

    With no indices the array is dense, and `j` stands for itself.
    """

    def __init__(self, indices: Indices | None, delta: int, wrap: int) -> None:
        self._indices = indices
        self.delta = delta
        self._wrap = wrap
        self._tile_of: Share | None = None
        self._tile: Words = np.empty(0, np.uint64)

    def columns(self, elements: range) -> Words:
        """The addresses of iteration 0."""
        if self._indices is None:
            return np.arange(elements.start, elements.stop, dtype=np.uint64)
        return self._indices[elements.start : elements.stop].view(np.uint64)

    def of(self, block: Share) -> Words:
        """A block's addresses, flat and in serial order."""
        first, height = block.iterations.start % self._wrap, len(block.iterations)
        shift = first if first + height <= self._wrap else 0
        # Most blocks are the one before, shifted, and NumPy is slow to broadcast over short rows.
        shape = Share(range(first - shift, first - shift + height), block.elements)
        if shape != self._tile_of:
            rows = np.arange(shape.iterations.start, shape.iterations.stop, dtype=np.uint64)
            starts = rows % np.uint64(self._wrap) * np.uint64(self.delta)
            self._tile = np.add.outer(starts, self.columns(block.elements)).ravel()
            self._tile_of = shape
        return self._tile + np.uint64(self.delta * shift)


# Checks of a Spatter case's output. Each raises `WrongAnswer`, or returns nothing.


class WrongAnswer(Exception):
    """The output is not what the case should have left. The message says where and what."""


class Verifier:
    """The data and the right answers of one case.

    A backend fills the source with `fill_source`, and each destination with `poison`. It checks
    what the timed runs leave with `check_dense` or `check_sparse`. Since later writes hide earlier
    ones there, it also runs every share so that no two moves meet, for `check_unwrapped`.
    """

    def __init__(self, workload: Workload, seed: int) -> None:
        self._values = Values(seed)
        self.poison = self._values.poison
        count, length = workload.count, workload.length
        self.whole = Share(range(count), range(length))
        self._wrap = workload.wrap
        reads, writes = workload.reads(), workload.writes()
        if reads:
            self._reads = self._unwrapped_reads = Addresses(reads.indices, reads.delta, count)
            self._source_elements = reads.elements
        else:
            self._reads = Addresses(None, length, workload.wrap)
            self._unwrapped_reads = Addresses(None, length, count)
            self._source_elements = length * max(count, workload.wrap)
        self._writes = writes

    def fill_source(self, out: Words, start: int = 0) -> None:
        """Write the source's values, from address `start` on, into a flat array.

        A scatter's source is the dense buffer, of which each worker may have a copy. Move (i, j)
        reads its address `j + length * (i mod wrap)`, or `j + length * i` when not wrapping.
        """
        self._values.fill(out, start)

    def check_shares(self, shares: Iterable[Share]) -> None:
        if not self.whole.is_tiled_by(shares):
            raise WrongAnswer("the workers' shares do not hold every move exactly once")

    def check_untouched(self, output: Words, name: str) -> None:
        """Check a flat array that nothing should have written, such as padding."""
        for start in range(0, len(output), BLOCK):
            part = output[start : start + BLOCK]
            if (at := _first(part != self.poison)) is not None:
                raise self._wrong(f"{name}[{start + at}]", part[at], "it should be untouched")

    def check_unwrapped(self, output: Words, share: Share, run: str = "with no wrapping") -> None:
        """Check output that is the share's moves in serial order. `run` begins the message."""
        output = output.reshape(len(share.iterations) * len(share.elements))
        start = 0
        for block in share.blocks():
            wanted = self._values.at(self._unwrapped_reads.of(block))
            found = output[start : start + len(wanted)]
            if (at := _first(found != wanted)) is not None:
                i, j = block.move(at)
                place = f"{run}, the output of iteration {i}, element {j}"
                raise self._wrong(place, found[at], f"expected {self._name(wanted[at])}")
            start += len(wanted)

    def check_dense(self, output: Words, share: Share, *, ordered: bool) -> None:
        """Check the dense buffer of a gather: `wrap` slots, each as wide as the share.

        Iteration `i` of the share writes slot `i mod wrap`. If `ordered`, the last one must win.
        """
        output = output.reshape(self._wrap, len(share.elements))
        first, stop = share.iterations.start, share.iterations.stop
        for block in Share(range(self._wrap), share.elements).blocks():
            slots, left = block.iterations, block.elements.start - share.elements.start
            found = output[slots.start : slots.stop, left : left + len(block.elements)]
            slot = np.arange(slots.start, slots.stop)[:, None]
            last = stop - 1 - (stop - 1 - slot) % self._wrap
            columns = self._reads.columns(block.elements)
            delta = np.uint64(self._reads.delta)
            latest = self._values.at(columns + last.astype(np.uint64) * delta)
            wanted = np.where(last >= first, latest, self.poison)
            wrong = found != wanted
            if delta and not ordered:
                distance = self._values.origins(found) - columns
                writer = (distance // delta).view(np.int64)
                in_share = (distance % delta == 0) & (writer >= first) & (writer < stop)
                wrong &= ~(in_share & (writer % self._wrap == slot))
            if (at := _first(wrong)) is not None:
                place = "dense slot {}, element {}".format(*block.move(at))
                others = "" if ordered else ", or an earlier writer's value"
                expected = f"expected {self._name(wanted.flat[at])}{others}"
                raise self._wrong(place, found.flat[at], expected)

    def check_sparse(self, output: Words, *, ordered: bool) -> None:
        """Check the whole sparse destination, with any padding after it. This overwrites it.

        If `ordered`, the last of the moves to one address must win; otherwise any one of them.
        """
        assert self._writes, "this kernel has no sparse destination"
        writes = Addresses(self._writes.indices, self._writes.delta, len(self.whole.iterations))
        # An address is ticked off in place once a move accounts for it, which takes no memory.
        tick = self._values.tick
        for block in self.whole.blocks(backwards=True):
            addresses = writes.of(block).view(np.int64)
            found, wanted = output.take(addresses), self._values.at(self._reads.of(block))
            wrong = None
            if (matched := found == wanted).all():
                output[addresses] = tick  # every writer here agrees with the one that won
            elif ordered:
                output[addresses] = wanted  # of a repeated index, NumPy leaves the last value
                wanted = output.take(addresses)
                wrong = (found != wanted) & (found != tick)
                output[addresses] = tick
            else:
                wrong = found == self.poison
                output[addresses[matched]] = tick
            if wrong is not None and (at := _first(wrong)) is not None:
                i, j = block.move(at)
                place = f"sparse[{addresses[at]}], which iteration {i}, element {j} writes,"
                raise self._wrong(place, found[at], f"expected {self._name(wanted[at])}")
        for start in range(0, len(output), BLOCK):
            part = output[start : start + BLOCK]
            if (at := _first((part != tick) & (part != self.poison))) is not None:
                raise self._wrong(f"sparse[{start + at}]", part[at], "no move puts that there")

    def _wrong(self, place: str, found: np.uint64, verdict: str) -> WrongAnswer:
        return WrongAnswer(f"{place} holds {self._name(found)}; {verdict}")

    def _name(self, value: np.uint64) -> str:
        if value == self.poison:
            return "its poison (never written)"
        address = int(self._values.origins(np.array([value]))[0])
        if address < self._source_elements:
            return f"the value of source[{address}]"
        return f"{int(value):#018x}, which is not from this case's source (torn, stale or stray)"


def _first(mask: NDArray[np.bool_]) -> int | None:
    """The flat position of the first true entry."""
    return int(mask.argmax()) if mask.any() else None
