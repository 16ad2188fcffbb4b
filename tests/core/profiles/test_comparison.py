"""Aligning two profiles."""

import random
from itertools import pairwise

import pytest

from tests.support.profiles import matmul, op, tensor, write
from tests.support.results import measurement
from ttbench.models.profiles import ProfileCompareQuery
from ttbench.models.results import Result
from ttbench.profiles import alignment
from ttbench.profiles.alignment import align
from ttbench.profiles.comparison import compare
from ttbench.profiles.reading import read_rows
from ttbench.profiles.timeline import timeline_of


def longest_common(a, b):
    row = [0] * (len(b) + 1)
    for x in a:
        above, row = row, [0]
        for j, y in enumerate(b):
            row.append(above[j] + 1 if x == y else max(above[j + 1], row[j]))
    return row[-1]


@pytest.mark.parametrize("slack", [2, 100])
def test_alignment_is_valid_and_within_its_band_the_longest(monkeypatch, slack):
    monkeypatch.setattr(alignment, "_BLOCK", 4)
    monkeypatch.setattr(alignment, "_SLACK", slack)
    rng = random.Random(0)
    for _ in range(300):
        a, b = (rng.choices("abcd", k=rng.randrange(40)) for _ in range(2))
        found = align(a, b)
        assert all(a[i] == b[j] for i, j in found)
        assert all(i < k and j < m for (i, j), (k, m) in pairwise(found))
        assert slack == 2 or len(found) == longest_common(a, b)


def test_a_change_in_each_of_many_layers_keeps_the_layers_together():
    base, head = "mabnc" * 4000, "mxbync" * 4000
    found = align(base, head)
    assert len(found) == 16_000
    assert all(i // 5 == j // 6 for i, j in found)


@pytest.fixture
def compared(tmp_path):
    def compared(*sides, **query):
        result = Result(**measurement().model_dump(), id=1, series="s")
        timelines = [timeline_of(read_rows(write(tmp_path, rows))[0]) for rows in sides]
        return compare(
            *((result, each) for each in timelines), ProfileCompareQuery(base=1, **query)
        )

    return compared


def test_added_removed_and_fused_ops_and_the_largest_cause_first(compared):
    plain, fused = (f"Config(block=2;fused_activation={a})" for a in ("std::nullopt", "Gelu(p=1)"))
    base = [matmul(100, config=plain), op("Unary", 30), op("Norm", 10), op("Add", 5), op("Mul", 6)]
    head = [matmul(110, config=fused), op("Norm", 10), op("MulAdd", 7)]
    base += [op("Norm", 10, width=128), op("Move", 1), op("Norm", 10, width=256)]
    head += [op("Norm", 12, width=128), op("Norm", 10, width=256), op("Copy", 50)]
    found = compared(base * 3, head * 3, sort="order")
    assert [(each.status, each.count, round(each.difference_s * 1e9)) for each in found.causes] == [
        ("added", 3, 150),
        ("fused", 3, -60),
        ("fused", 3, -12),
        ("same", 3, 6),
        ("removed", 3, -3),
    ]
    assert found.causes[1].changes == ["config.fused_activation: none -> Gelu(p=1)"]
    assert found.difference_s == pytest.approx(found.head.device_time_s - found.base.device_time_s)
    assert [each.number for pair in found.pairs for each in pair.base] == list(range(1, 25))
    assert [each.number for pair in found.pairs for each in pair.head] == list(range(1, 19))


def test_shapes_tell_which_of_two_neighbours_went(compared):
    found = compared([matmul(5, n=64), matmul(7), op("A", 1)], [matmul(7), op("A", 1)])
    assert [(each.status, each.base[0].number) for each in found.causes] == [("removed", 1)]


def test_another_batch_size_and_another_spelling_still_match(compared):
    base = [matmul(5, m=32) | {"OP CODE": "Matmul"}, matmul(9, m=64) | {"OP CODE": "Matmul"}]
    head = [matmul(9, m=64), matmul(17, m=128) | tensor("INPUT_1", 1024, 1024, dtype="FLOAT32")]
    found = compared(base, head, sort="order")
    assert [each.status for each in found.pairs] == ["changed"] * 2
    assert "input_1 dtype: BFLOAT16 -> FLOAT32" in found.pairs[1].changes
