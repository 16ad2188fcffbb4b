"""A run is a grid of moves: element j of iteration i. Here are its parts and their addresses."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ttbench.arrays import Indices
from ttbench_backend.verify.values import BLOCK, Words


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
