"""The host's arithmetic, which needs no device."""

from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttbench.rounding import ceil_div
from ttbench.spatter.workload import Access
from ttbench_backend.tenstorrent.spatter.dram import choose_paging
from ttbench_backend.tenstorrent.spatter.plan import (
    MAX_RUN,
    Walk,
    choose_tiling,
    cut_pattern,
    share_by_address,
    share_evenly,
    spans,
    stagger,
    writes_collide,
)

CHIPS = [(8, 64), (7, 64), (12, 32)]  # banks and alignment: p150, p100 and Wormhole
patterns = st.lists(st.integers(0, 60), min_size=1, max_size=30).map(np.array)
small = st.integers(1, 40)
deltas = st.integers(0, 12)
sizes = st.integers(1, 31).flatmap(lambda bits: st.integers(2 ** (bits - 1), 2 ** (bits + 1) - 1))


def moves_of(task, tiling):
    left = task["piece"] * tiling.columns
    for round_, row in product(range(task["rounds"]), range(task["rows"])):
        for j in range(left, left + task["columns"]):
            yield task["first"] + round_ * tiling.wrap + row, j


@given(small, small, small, st.integers(1, 12), st.integers(1, 50))
def test_every_move_is_in_one_task_that_fits(count, length, wrap, workers, capacity):
    tiling = choose_tiling(count, length, wrap, workers, capacity)
    plan = share_evenly(tiling, workers)
    moves = [move for task in plan.tasks for move in moves_of(task, tiling)]
    assert sorted(moves) == list(product(range(count), range(length)))
    assert tiling.elements <= capacity
    assert (plan.bounds[0], plan.bounds[-1]) == (0, len(plan.tasks))


@given(small, small, small, st.integers(1, 12), st.integers(1, 50))
def test_a_task_s_page_holds_its_part_of_the_dense_buffer(count, length, wrap, workers, capacity):
    tiling = choose_tiling(count, length, wrap, workers, capacity)
    pages = tiling.cut(np.arange(tiling.wrap * length))
    for task in share_evenly(tiling, workers).tasks:
        wanted = [j + length * (i % wrap) for i, j in moves_of(task, tiling)]
        tile = pages[task["dense_page"], : task["rows"] * task["columns"]]
        assert tile.tolist() * task["rounds"] == wanted


@pytest.mark.parametrize(
    ("count", "length", "wrap"),
    [(2**24, 8, 1), (1, 8_368_968, 1), (128, 100_000, 1), (10**6, 16, 1000), (10**5, 8, 10**5)],
)
def test_the_whole_grid_is_evenly_loaded(count, length, wrap):
    plan = share_evenly(choose_tiling(count, length, wrap, 260, 4096), 260)
    moves = plan.tasks["rounds"] * plan.tasks["rows"] * plan.tasks["columns"]
    loads = [moves[first:end].sum() for first, end in pairwise(plan.bounds)]
    assert max(loads) <= 1.1 * count * length / 260


def moves_by_worker(plan, tiling):
    return [
        sorted(move for task in plan.tasks[first:end] for move in moves_of(task, tiling))
        for first, end in pairwise(plan.bounds)
    ]


@given(patterns, deltas, st.integers(1, 300), small, st.integers(1, 12), st.booleans())
def test_staggering_leaves_each_worker_its_moves(pattern, delta, count, wrap, workers, atomic):
    tiling = choose_tiling(count, len(pattern), wrap, workers, 16)
    pieces = cut_pattern(pattern, pattern, tiling.columns, coalesce=False)
    plan = share_evenly(tiling, workers)
    if atomic:
        plan = share_by_address(tiling, pieces, delta, workers, 4)
    staggered = stagger(plan, tiling, [Walk(pieces.lowest, delta, 8)], 8)
    assert moves_by_worker(staggered, tiling) == moves_by_worker(plan, tiling)
    assert len(staggered.tasks) <= len(plan.tasks) + workers


@pytest.mark.parametrize(("banks", "workers"), [(8, 128), (8, 260), (7, 240), (12, 128)])
@pytest.mark.parametrize("wrap", [1, 32, 2**24], ids=["wrap 1", "wrap 32", "no wrap"])
def test_the_workers_start_in_every_bank_alike(banks, workers, wrap):
    count, delta, pattern = 2**24, 8, np.arange(8)
    tiling = choose_tiling(count, len(pattern), wrap, workers, 4096)
    lowest = cut_pattern(pattern, pattern, tiling.columns, coalesce=False).lowest
    page = choose_paging(count * delta, 8, banks, 64).page_elements
    plan = stagger(share_evenly(tiling, workers), tiling, [Walk(lowest, delta, page)], banks)
    starts = Counter(plan.tasks["first"][plan.bounds[:-1]] * delta // page % banks)
    assert (len(starts), max(starts.values())) == (banks, ceil_div(workers, banks))


@given(patterns, deltas, small, small, st.integers(1, 12))
def test_an_address_has_one_owner_who_makes_all_its_writes(pattern, delta, count, wrap, workers):
    tiling = choose_tiling(count, len(pattern), wrap, workers, 16)
    pieces = cut_pattern(pattern, pattern, tiling.columns, coalesce=False)
    plan = share_by_address(tiling, pieces, delta, workers, 4)
    owners, moves = {}, []
    for worker, (first, end) in enumerate(pairwise(plan.bounds)):
        for task in plan.tasks[first:end]:
            for i, j in moves_of(task, tiling):
                address = pattern[j] + delta * i
                if task["owned_first"] <= address < task["owned_end"]:
                    assert owners.setdefault(address, worker) == worker
                    moves.append((i, j))
    assert sorted(moves) == list(product(range(count), range(len(pattern))))


@given(st.lists(st.integers(0, 200), min_size=1, max_size=5), deltas, st.integers(1, 12))
def test_collisions_are_found_exactly(pattern, delta, count):
    writes = Counter(index + delta * i for index in pattern for i in range(count))
    assert writes_collide(Access(np.array(pattern), delta, 0), count) == (max(writes.values()) > 1)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 700)), min_size=1, max_size=5), small)
def test_runs_spell_out_the_pattern(runs, pieces):
    pattern = np.concatenate([np.arange(start, start + length) for start, length in runs])
    columns = ceil_div(len(pattern), pieces)
    cut = cut_pattern(pattern, pattern, columns, coalesce=True)
    for piece, (row, count) in enumerate(zip(cut.entries, cut.entry_counts, strict=True)):
        entries = row.reshape(-1, 2)[:count].tolist()
        spelled = [index + k for index, length in entries for k in range(length)]
        assert spelled == pattern[piece * columns :][:columns].tolist()
        assert max(length for _, length in entries) <= MAX_RUN
        assert (cut.lowest[piece], cut.ends[piece]) == (min(spelled), max(spelled) + 1)


@given(patterns, small)
def test_a_span_holds_its_piece_and_no_more(pattern, columns):
    pieces = [pattern[left : left + columns] for left in range(0, len(pattern), columns)]
    assert spans(pattern, columns).tolist() == [[min(piece), max(piece) + 1] for piece in pieces]


@given(sizes, st.sampled_from(CHIPS), st.booleans())
def test_the_reciprocal_gives_the_page_of_every_index(elements, chip, slot):
    banks, alignment = chip
    stride = alignment if slot else 8
    paging = choose_paging(elements, stride, banks, alignment)
    assert paging.page_elements * stride % alignment == 0
    assert paging.reciprocal < 2**32
    # The error grows with the index, and tells first at a page's last element.
    for page in (0, paging.pages - 1):
        for index in (page * paging.page_elements, (page + 1) * paging.page_elements - 1):
            assert index * paging.reciprocal >> 32 == page


@given(sizes.filter(lambda elements: elements >= 1400), st.sampled_from(CHIPS))
def test_packed_takes_at_most_a_twentieth_more_than_the_host_s_array(elements, chip):
    banks, alignment = chip
    paging = choose_paging(elements, 8, banks, alignment)
    set_aside = ceil_div(paging.pages, banks) * banks * paging.page_elements
    assert elements <= paging.pages * paging.page_elements <= set_aside <= 1.05 * elements
