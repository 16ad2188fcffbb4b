"""Checks of a Spatter case's output. Each raises `WrongAnswer`, or returns nothing."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ttbench.spatter.workload import Workload
from ttbench_backend.verify.moves import Addresses, Share
from ttbench_backend.verify.values import BLOCK, Values, Words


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
