"""A pattern, cut into the pieces that stream through L1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ttbench.arrays import Indices

MAX_RUN = 512  # elements in one transfer; the kernel asserts that they fit a packet


@dataclass(frozen=True)
class Pieces:
    """One row for each piece. An entry is an index, and a run's length too when coalescing."""

    entries: NDArray[np.uint32]
    entry_counts: Indices
    lowest: Indices
    ends: Indices  # one past the highest index

    def summaries(self) -> Indices:
        """The kernel's `Piece` for each."""
        return np.column_stack([self.entry_counts, self.lowest, self.ends])


def cut_pattern(stored: Indices, indices: Indices, columns: int, *, coalesce: bool) -> Pieces:
    """`stored` is what the kernel loads: `indices`, or the inner pattern that leads to them."""
    starts = np.arange(0, len(indices), columns)
    if coalesce:
        entries, counts = _runs(stored, indices, columns)
    else:
        entries = np.zeros((len(starts), columns), np.uint32)
        entries.reshape(-1)[: len(stored)] = stored
        counts = np.diff(starts, append=len(indices))
    lowest, highest = np.minimum.reduceat(indices, starts), np.maximum.reduceat(indices, starts)
    return Pieces(entries, counts, lowest, highest + 1)


def _runs(stored: Indices, indices: Indices, columns: int) -> tuple[NDArray[np.uint32], Indices]:
    begins = np.diff(indices, prepend=indices[0]) != 1
    for column in range(0, columns, MAX_RUN):
        begins[column::columns] = True
    starts = np.flatnonzero(begins)
    piece = starts // columns
    counts = np.bincount(piece)
    place = np.arange(len(starts)) - (np.cumsum(counts) - counts)[piece]
    entries = np.zeros((len(counts), counts.max(), 2), np.uint32)
    entries[piece, place, 0] = stored[starts]
    entries[piece, place, 1] = np.diff(starts, append=len(indices))
    return entries.reshape(len(counts), -1), counts
