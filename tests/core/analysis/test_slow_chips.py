import pytest

from ttbench.analysis import SlowChip, find_slow_chips

USUAL = [1.0, 1.01, 0.99, 1.0, 1.02]
SLOW = [1.2 * time for time in USUAL]


def test_a_steadily_slower_chip_is_named():
    series = [{"a": USUAL, "b": [None, *SLOW]}, {"a": USUAL, "b": SLOW, "c": USUAL}, {"b": SLOW}]
    assert find_slow_chips(series) == [SlowChip("b", pytest.approx(1.2), 2, 2)]
    assert find_slow_chips(series, threshold=0.3) == []


@pytest.mark.parametrize(
    "series",
    [
        [],
        [{"a": USUAL, "b": SLOW[:2]}],
        [{"a": USUAL, "b": [1.0, 1.0, 3.0, 3.0, 3.0]}],
        [{"a": [0.6, 1.0, 1.5], "b": [1.1, 1.2, 2.0]}],
        [{"a": USUAL, "b": SLOW, "c": SLOW, "d": SLOW}],
        [{"a": USUAL, "b": SLOW}, {"a": USUAL, "b": USUAL}],
    ],
    ids=["nothing", "few runs", "unsteady", "noisy", "one fast chip", "one series of two"],
)
def test_weak_evidence_names_no_chip(series):
    assert find_slow_chips(series) == []
