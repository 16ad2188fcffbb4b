"""Dividing a run among the RISC-Vs, which are called workers here.

The dense buffer, `wrap` rows of one element for each index, is cut into tiles that fit L1. A round
is one pass over the rows. A task is a tile for some rounds: the iterations
`first + round * wrap + row`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttbench.arrays import Indices
from ttbench.rounding import ceil_div, round_up
from ttbench.spatter.workload import Access
from ttbench_backend.verify import Words

MAX_RUN = 512  # elements in one transfer; the kernel asserts that they fit a packet

# The start of the kernel's `Task`.
_FIELDS = ("piece", "columns", "first", "rows", "rounds", "dense_page", "owned_first", "owned_end")
_TASK = np.dtype([(name, np.int64) for name in _FIELDS])
Tasks = NDArray[Any]

_ALL_ELEMENTS = 2**32 - 1
# Packing a tile costs about one round. A worker with fewer rounds than this takes a smaller tile,
_ENOUGH_ROUNDS = 16
# though not below the size at which starting each iteration costs more than packing does.
_SMALL_TILE = 64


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
    lowest, ends = spans(indices, columns).T
    return Pieces(entries, counts, lowest, ends)


def spans(indices: Indices, columns: int) -> Indices:
    """A row for each piece: its lowest index, and one past its highest."""
    starts = np.arange(0, len(indices), columns)
    lowest, highest = np.minimum.reduceat(indices, starts), np.maximum.reduceat(indices, starts)
    return np.column_stack([lowest, highest + 1])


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


# Dividing a run among the RISC-Vs, which are called workers here.
#
# The dense buffer, `wrap` rows of one element for each index, is cut into tiles that fit L1. A
# round is one pass over the rows. A task is a tile for some rounds: the iterations `first + round *
# wrap + row`.


@dataclass(frozen=True)
class Tiling:
    count: int
    length: int
    wrap: int  # at most the count
    columns: int  # of a whole tile
    rows: int

    @property
    def elements(self) -> int:
        return self.rows * self.columns

    def cut(self, dense: Words) -> Words:
        """The dense buffer as the pages that tasks name: one for each tile, packed row by row."""
        rows = dense.reshape(self.wrap, self.length)
        corners = list(product(range(0, self.length, self.columns), range(0, self.wrap, self.rows)))
        pages = np.zeros((len(corners), self.elements), dense.dtype)
        for page, (left, top) in zip(pages, corners, strict=True):
            tile = rows[top : top + self.rows, left : left + self.columns]
            page[: tile.size] = tile.reshape(-1)
        return pages

    def tiles(self) -> Tasks:
        """Each tile with all its rounds, piece by piece. A last, partial round is a task apart."""
        rounds, rest = divmod(self.count, self.wrap)
        blocks = np.concatenate([self._blocks(self.wrap, 0, rounds), self._blocks(rest, rounds, 1)])
        pieces = ceil_div(self.length, self.columns)
        tiles = np.tile(blocks, pieces)
        tiles["piece"] = np.repeat(np.arange(pieces), len(blocks))
        tiles["columns"] = np.minimum(self.columns, self.length - tiles["piece"] * self.columns)
        tiles["dense_page"] += tiles["piece"] * ceil_div(self.wrap, self.rows)
        tiles["owned_end"] = _ALL_ELEMENTS
        return tiles

    def _blocks(self, rows: int, first_round: int, rounds: int) -> Tasks:
        starts = np.arange(0, rows, self.rows)
        blocks = np.zeros(len(starts), _TASK)
        blocks["first"] = first_round * self.wrap + starts
        blocks["rows"] = np.minimum(self.rows, rows - starts)
        blocks["rounds"] = rounds
        blocks["dense_page"] = np.arange(len(starts))
        return blocks


@dataclass(frozen=True)
class Plan:
    tasks: Tasks
    bounds: Indices  # worker w has the tasks from bounds[w] up to bounds[w + 1]


@dataclass(frozen=True)
class Walk:
    """How the tasks move through one sparse array."""

    lowest: Indices  # each piece's lowest index
    delta: int
    page_elements: int

    def first_pages(self, tasks: Tasks) -> Indices:
        pages: Indices = self.lowest[tasks["piece"]] + self.delta * tasks["first"]
        return pages // self.page_elements


def choose_tiling(count: int, length: int, wrap: int, workers: int, capacity: int) -> Tiling:
    wrap = min(wrap, count)
    dense, rounds = wrap * length, count // wrap
    worthwhile = min(workers, _ENOUGH_ROUNDS * workers // rounds, dense // _SMALL_TILE)
    tiles = max(ceil_div(workers, rounds), worthwhile)
    tiles *= ceil_div(dense, tiles * capacity)
    pieces = max(ceil_div(tiles, wrap), ceil_div(length, capacity))
    columns = ceil_div(length, pieces)
    rows = 1 if pieces > 1 else min(ceil_div(wrap, tiles), capacity // length)
    return Tiling(count, length, wrap, columns, rows)


def share_evenly(tiling: Tiling, workers: int) -> Plan:
    """Line up every round of every tile, and give each worker an equal stretch."""
    tiles = tiling.tiles()
    cuts = np.arange(workers + 1) * tiles["rounds"].sum() // workers
    tasks, starts = _cut(tiles, cuts, tiling.wrap)
    return Plan(tasks, np.searchsorted(starts, cuts))


def share_by_address(tiling: Tiling, pieces: Pieces, delta: int, workers: int, grain: int) -> Plan:
    """Give each worker a range of the destination, and every round that may write into it."""
    tiles = tiling.tiles()
    lowest = pieces.lowest[tiles["piece"]] + delta * tiles["first"]
    highest = pieces.ends[tiles["piece"]] - 1 + delta * (tiles["first"] + tiles["rows"] - 1)
    step = delta * tiling.wrap
    start = int(lowest.min()) // grain * grain
    end = int(pieces.ends.max()) + delta * (tiling.count - 1)
    size = round_up(ceil_div(end - start, workers), grain)

    shares = []
    for first in range(start, start + workers * size, size):
        if step:
            first_round = np.maximum(-((highest - first) // step), 0)
            end_round = np.minimum((first + size - 1 - lowest) // step + 1, tiles["rounds"])
        else:
            first_round = np.zeros_like(lowest)
            end_round = tiles["rounds"] * ((highest >= first) & (lowest < first + size))
        reaches = first_round < end_round
        tasks = tiles[reaches]
        tasks["first"] += first_round[reaches] * tiling.wrap
        tasks["rounds"] = (end_round - first_round)[reaches]
        tasks["owned_first"], tasks["owned_end"] = first, min(first + size, end)
        shares.append(tasks)
    return Plan(np.concatenate(shares), np.cumsum([0, *map(len, shares)]))


def stagger(plan: Plan, tiling: Tiling, walks: Sequence[Walk], banks: int) -> Plan:
    """Spread the workers' first accesses over the banks of DRAM.

    Equal stretches of an array tend to start in one bank, and then go from bank to bank together.
    So a worker whose bank is crowded starts further on, and ends with what it skipped.
    """
    edges = _edges(plan.tasks)
    busy = np.diff(plan.bounds) > 0
    firsts, ends = edges[plan.bounds[:-1][busy]], edges[plan.bounds[1:][busy]]
    # A worker may start at any of these rounds. They are at most a page apart, where rounds can be.
    iterations = tiling.wrap if tiling.count >= 2 * tiling.wrap else tiling.rows
    steps = [walk.page_elements // (walk.delta * iterations) for walk in walks if walk.delta]
    choices = firsts[:, None] + np.arange(2 * banks) * max(min(steps, default=1), 1)
    choices = np.where(choices < ends[:, None], choices, firsts[:, None])
    # Cutting a task costs a round, so a short one stays whole.
    task = np.searchsorted(edges, choices, side="right") - 1
    choices = np.where(plan.tasks["rounds"][task] < _ENOUGH_ROUNDS, edges[task], choices)

    openings = _from_round(plan.tasks, choices, tiling.wrap)
    chosen = _spread(np.stack([walk.first_pages(openings) % banks for walk in walks], -1), banks)
    begins = choices[np.arange(len(choices)), chosen]
    tasks, starts = _cut(plan.tasks, begins, tiling.wrap)
    worker = np.searchsorted(firsts, starts, side="right") - 1
    order = np.lexsort((starts < begins[worker], worker))
    return Plan(tasks[order], np.searchsorted(starts, edges[plan.bounds]))


def _spread(options: Indices, banks: int) -> list[int]:
    """Each worker's first option whose banks, one in each array, are within their share."""
    workers, _, arrays = options.shape
    room = [[ceil_div(workers, banks)] * banks for _ in range(arrays)]
    chosen = []
    for its_options in options.tolist():
        excess = [
            sum(max(1 - left[bank], 0) for left, bank in zip(room, option, strict=True))
            for option in its_options
        ]
        chosen.append(excess.index(min(excess)))
        for left, bank in zip(room, its_options[chosen[-1]], strict=True):
            left[bank] -= 1
    return chosen


def _edges(tasks: Tasks) -> Indices:
    """Where each task starts when all their rounds are lined up, and then where the last ends."""
    return np.concatenate([[0], np.cumsum(tasks["rounds"])])


def _from_round(tasks: Tasks, places: Indices, wrap: int) -> Tasks:
    """For each place in that line, the task that holds it, made to start there."""
    edges = _edges(tasks)
    holder = np.searchsorted(edges, places, side="right") - 1
    found: Tasks = tasks[holder]
    found["first"] += (places - edges[holder]) * wrap
    return found


def _cut(tasks: Tasks, places: Indices, wrap: int) -> tuple[Tasks, Indices]:
    """The tasks, cut at those places in the line, and where each part starts."""
    edges = np.union1d(_edges(tasks), places)
    parts = _from_round(tasks, edges[:-1], wrap)
    parts["rounds"] = np.diff(edges)
    return parts, edges[:-1]


def writes_collide(writes: Access, count: int) -> bool:
    """Whether any element is written twice in a run."""
    if count > 1 and writes.delta == 0:
        return True
    # Two indices meet if they differ by fewer than `count` deltas, and by a whole number of them.
    steps, remainders = np.divmod(writes.indices, writes.delta if count > 1 else 1)
    order = np.lexsort((steps, remainders))
    return bool(((np.diff(remainders[order]) == 0) & (np.diff(steps[order]) < count)).any())
