"""The verifier against Spatter's assignments, written out one move at a time."""

from collections import defaultdict
from contextlib import nullcontext, suppress
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cpu import case, cases, workload_of
from ttbench_backend import verify
from ttbench_backend.verify import Share, Verifier, WrongAnswer


def addresses(w, i, j):
    """Where move (i, j) reads, and where it writes."""
    dense = j + w.length * (i % w.wrap)
    match w.kernel:
        case "gather":
            return w.pattern[j] + w.delta * i, dense
        case "scatter":
            return dense, w.pattern[j] + w.delta * i
        case "multigather":
            return w.pattern[w.pattern_gather[j]] + w.delta * i, dense
        case "multiscatter":
            return dense, w.pattern[w.pattern_scatter[j]] + w.delta * i
    return w.pattern_gather[j] + w.delta_gather * i, w.pattern_scatter[j] + w.delta_scatter * i


def source(verifier, start, length=1):
    values = np.empty(length, np.uint64)
    verifier.fill_source(values, int(start))
    return values


def serial_run(workload, verifier, share):
    """The output of a share, and every value that was written to each address, in order."""
    size = workload.writes().elements if workload.writes() else workload.length * workload.wrap
    output, writers = np.full(size, verifier.poison), defaultdict(list)
    for i, j in product(share.iterations, share.elements):
        at, to = addresses(workload, i, j)
        output[to] = source(verifier, at)[0]
        writers[to].append(output[to])
    return output, writers


def accepts(workload, verifier, output, share, ordered):
    with suppress(WrongAnswer):
        if workload.writes():
            verifier.check_sparse(output.copy(), ordered=ordered)
        else:
            columns = output.reshape(workload.wrap, -1)[:, share.elements]
            verifier.check_dense(columns, share, ordered=ordered)
        return True
    return False


def torn(high, low):
    return np.uint64(int(high) >> 32 << 32 | int(low) % 2**32)


def part_of(whole, rng):
    first = rng.randrange(len(whole))
    return whole[first : rng.randrange(first, len(whole)) + 1]


@settings(max_examples=150)
@given(cases(12), st.booleans(), st.sampled_from([5, 40, verify.BLOCK]), st.randoms())
def test_exactly_the_allowed_values_are_accepted(request, ordered, block, rng):
    workload = workload_of(request)
    verifier = Verifier(workload, request.seed)
    share = verifier.whole
    if not workload.writes():  # a core's own dense buffer
        share = Share(part_of(share.iterations, rng), part_of(share.elements, rng))
    output, writers = serial_run(workload, verifier, share)
    crowded = max(writers, key=lambda address: len(writers[address]))
    anywhere = rng.randrange(len(output))
    if not workload.writes():
        anywhere += rng.choice(share.elements) - anywhere % workload.length
    # The nearest misses: one element of every iteration, and of two past the end.
    j = rng.choice(share.elements)
    misses = [source(verifier, addresses(workload, i, j)[0])[0] for i in range(workload.count + 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verify, "BLOCK", block)
        assert accepts(workload, verifier, output, share, ordered)
        for address in crowded, anywhere:
            written = writers[address] or [verifier.poison]
            allowed = written[-1:] if ordered else written
            for value in {*written[-4:], *misses, verifier.poison, torn(written[0], written[-1])}:
                changed = output.copy()
                changed[address] = value
                assert accepts(workload, verifier, changed, share, ordered) == (value in allowed)


def test_values_differ_in_both_halves_at_every_address_and_with_every_seed():
    workload = workload_of(case("gather"))
    first, second = (Verifier(workload, seed) for seed in (7, 8))
    values = source(first, 0, 100_000)
    assert len(np.unique(values.view(np.uint32)[0::2])) == len(values)
    assert len(np.unique(values.view(np.uint32)[1::2])) == len(values)
    assert np.array_equal(source(first, 40_000, 50_000), values[40_000:90_000])
    assert not np.isin([*source(second, 0, 100_000), first.poison, second.poison], values).any()


@pytest.mark.parametrize("kernel", ["gather", "scatter"])
def test_the_unwrapped_check_says_where_and_what(kernel):
    verifier = Verifier(workload_of(case(kernel, range(4), delta=4, count=2**33)), 1)
    chunk = Share(range(2**32, 2**32 + 20_000), range(4))
    output = source(verifier, 2**34, 80_000)
    verifier.check_unwrapped(output, chunk)
    output[-3] = source(verifier, 5)[0]
    with pytest.raises(WrongAnswer) as wrong:
        verifier.check_unwrapped(output, chunk)
    assert str(wrong.value) == (
        f"with no wrapping, the output of iteration {2**32 + 19_999}, element 1 holds the value of "
        f"source[5]; expected the value of source[{2**34 + 79_997}]"
    )


def test_padding_must_keep_its_poison():
    verifier = Verifier(workload_of(case("gather")), 1)
    padding = np.full(50_000, verifier.poison)
    verifier.check_untouched(padding, "padding")
    padding[40_000] = 0
    with pytest.raises(WrongAnswer, match=r"padding\[40000\] holds 0x0{16}, which is not from"):
        verifier.check_untouched(padding, "padding")


@pytest.mark.parametrize(
    ("rest", "complete"),
    [
        ([(9, 16, 0, 4)], True),
        ([(9, 16, 0, 1), (9, 16, 1, 4), (16, 16, 0, 4)], True),
        ([(9, 15, 0, 4)], False),
        ([(9, 16, 0, 3)], False),
        ([(8, 15, 0, 4)], False),
        ([(9, 16, 0, 4), (9, 16, 0, 4)], False),
    ],
)
def test_shares_must_hold_every_move_once(rest, complete):
    verifier = Verifier(workload_of(case("gather", count=16)), 1)
    shares = [Share(range(a, b), range(c, d)) for a, b, c, d in [(0, 9, 0, 4), *rest]]
    with nullcontext() if complete else pytest.raises(WrongAnswer, match="exactly once"):
        verifier.check_shares(shares)
