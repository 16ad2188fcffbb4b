"""The longest common subsequence of two long, repetitive sequences.

A model repeats its layers, so one added op can mean 10,000 differences, and few items are unique.
`difflib` and Myers' algorithm take minutes on that. Here a row of the usual table is one integer,
whose bit is 0 wherever the row's value rises, and only a band round the diagonal is worked out.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK = 512  # rows that share their columns, and are worked out again on the way back
_SLACK = 4096  # how far a match may stray, beyond what the lengths differ by
_MAX_CELLS = 10**10


class _Block(NamedTuple):
    top: int
    left: int
    right: int
    start: int  # the row above it, from `left` on


def align(base: Sequence[Hashable], head: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The places of the items that match, in order. Of equal answers, earlier items match."""
    same = 0
    while same < min(len(base), len(head)) and base[same] == head[same]:
        same += 1
    matches = [(at, at) for at in range(same)]
    if set(base[same:]).isdisjoint(head[same:]):
        return matches
    # The way back through the table takes the first match that it meets, so both are reversed.
    symbols: dict[Hashable, int] = {}
    rows, columns = (
        [symbols.setdefault(item, len(symbols)) for item in reversed(side[same:])]
        for side in (base, head)
    )
    return matches + [(len(base) - 1 - i, len(head) - 1 - j) for i, j in _way_back(rows, columns)]


def _way_back(rows: list[int], columns: list[int]) -> Iterator[tuple[int, int]]:
    column_array, j = np.array(columns, np.int32), len(columns) - 1
    for block in reversed(list(_blocks(rows, column_array))):
        table = _table(block, rows, column_array)
        i, j = len(table) - 1, min(j, block.right - 1)
        while i >= 0 and j >= block.left:
            if rows[block.top + i] == columns[j]:
                yield block.top + i, j
                i, j = i - 1, j - 1
            elif table[i] & (1 << (j - block.left)):
                j -= 1
            else:
                i -= 1


def _blocks(rows: list[int], columns: NDArray[np.int32]) -> Iterator[_Block]:
    height, width = len(rows), len(columns)
    reach = min(_SLACK + abs(height - width), _MAX_CELLS // height // 2)
    block = _Block(0, 0, 0, 0)
    for top in range(0, height, _BLOCK):
        left = max(top * width // height - reach, 0)
        right = min((top + _BLOCK) * width // height + reach, width)
        last = _table(block, rows, columns)[-1] if top else 0
        # Columns that are new to the band have had no match yet, so their bits are 1.
        start = (last | -1 << (block.right - block.left)) >> (left - block.left)
        yield (block := _Block(top, left, right, start & ((1 << (right - left)) - 1)))


def _table(block: _Block, rows: list[int], columns: NDArray[np.int32]) -> list[int]:
    """The block's rows. Carries leave bits above its columns, which mean nothing."""
    symbols, band = rows[block.top : block.top + _BLOCK], columns[block.left : block.right]
    places = {
        symbol: int.from_bytes(np.packbits(band == symbol, bitorder="little").tobytes(), "little")
        for symbol in set(symbols)
    }
    table, row = [], block.start
    for symbol in symbols:
        found = row & places[symbol]
        table.append(row := (row + found) | (row ^ found))
    return table
