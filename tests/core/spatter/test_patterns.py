import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spatter_input import refusal
from ttbench.errors import InvalidInput
from ttbench.spatter.patterns import MAX_LENGTH, compress, read_pattern

indices = st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=30)


def expand(value):
    pattern = read_pattern(value, "pattern")
    expanded = pattern.expand()
    assert (expanded.dtype, len(expanded)) == (np.int64, pattern.length)
    return expanded.tolist()


@pytest.mark.parametrize(
    ("value", "expected", "delta"),
    [
        ("7", [7], None),
        ("3,0,3,010", [3, 0, 3, 10], None),
        ('"1,2"', [1, 2], None),
        ([2.0, 1e3, 2**62 + 1], [2, 1000, 2**62 + 1], None),
        ("UNIFORM:3:5", [0, 5, 10], None),
        ("UNIFORM:3:5:2", [0, 5, 10], 2),
        ("UNIFORM:3:5:NR", [0, 5, 10], 15),
        ("MS1:5:2:10", [0, 1, 11, 12, 13], None),
        ("MS1:5:0,3:4,0", [3, 4, 5, 5, 6], None),
        ("MS1:3:1,7:5", [0, 5, 6], None),
        ("MS1:2:9:5", [0, 1], None),
        ("MS1:32:5,4:20", [*range(5), *range(24, 51)], None),
        ("MS1:6:1,1,4:10", [0, 10, 11, 12, 13, 14], None),
        ("LAPLACIAN:1:2:9", [0, 1, 2, 3, 4], 1),
        ("LAPLACIAN:2:1:10", [0, 9, 10, 11, 20], 1),
        ("LAPLACIAN:2:2:1", [0, 1, 0, 1, 2, 3, 4, 3, 4], 1),
    ],
)
def test_expands(value, expected, delta):
    assert expand(value) == expected
    assert read_pattern(value, "pattern").delta == delta


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "empty"),
        ([], "empty"),
        (None, "not null"),
        (8, "not 8"),
        ({"digest": "0" * 64, "length": 2, "max": 1}, "not an object"),
        ("1, 2", "character 3 is ' '"),
        ("1;2", "character 2 is ';'"),
        ("1,2:9", "character 4 is ':'"),
        ("-1,2", "character 1 is '-'"),
        ("1,\N{ARABIC-INDIC DIGIT THREE}", "character 3"),
        ("1,2,", "both sides"),
        ("1,,2", "both sides"),
        (f"1,{2**63}", "pattern[1]: must be at most"),
        (f"1,{2**64 + 5}", "pattern[1]: must be at most"),
        pytest.param("1," + "9" * 5000, "pattern[1]: must be at most", id="long index"),
        ([0, -1], "pattern[1]: must be at least 0, not -1"),
        ([0, 1.5], "pattern[1]: must be a whole number, not 1.5"),
        ([0, -0.5], "pattern[1]: must be a whole number"),
        ([0, True], "pattern[1]: must be a whole number, not true"),
        ([0, "1"], "pattern[1]: must be a whole number, not '1'"),
        ([[0, 1]], "pattern[0]: must be a whole number, not an array"),
        ([float("nan")], "not nan"),
        ([float("inf")], "not inf"),
        ([2**63], "must be at most"),
        ([1e300], "must be at most"),
        ([10**5000], "over 40 digits"),
        ([0] * 70_000 + [-3], "pattern[70000]"),
        ("uniform:8:1", "must be in upper case"),
        ("UNIFORM:8:1:nr", "NR must be in upper case"),
        ("RANDOM:8:1", "'RANDOM' is unknown"),
        ("UNIFORM:8", "not of the form"),
        ("UNIFORM:8:1:2:3", "not of the form"),
        ("UNIFORM:4:1:", "delta: must be a whole number"),
        ("UNIFORM:4x:1", "length: must be a whole number in digits, not '4x'"),
        ("UNIFORM:0:1", "length: must be at least 1"),
        ("UNIFORM:1:0", "stride: must be at least 1"),
        ("UNIFORM:1:1:0", "delta: must be at least 1"),
        (f"UNIFORM:8:{2**62}", "63 bits"),
        ("MS1:8:1,2,3:4,5", "2 gaps do not match 3 locations"),
        ("MS1:8:1:4,5", "2 gaps do not match 1 locations"),
        ("MS1:8:0:0", "index -1"),
        (f"MS1:8:1,2:{2**62}", "63 bits"),
        ("LAPLACIAN:2:0:4", "order: must be at least 1"),
    ],
)
def test_refuses(value, cause):
    error = refusal({"pattern": value})
    assert error.field.startswith("cases[0].pattern")
    assert cause in str(error)
    assert len(str(error)) < 300


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ([{"pattern": "UNIFORM:99999999999:1"}], f"the limit is {MAX_LENGTH:,}"),
        ([{"pattern": "UNIFORM:99999999999:1", "pattern-size": 8}], "the limit is"),
        ([{"pattern": f"MS1:{MAX_LENGTH + 1}:1:2"}], "the limit is"),
        ([{"pattern": "LAPLACIAN:99999:99999:2"}], "the limit is"),
        ([{"pattern": "LAPLACIAN:8000000:1:999999999999999999"}], "63 bits"),
        ([{"pattern": f"UNIFORM:{'9' * 5000}:1"}], "length: must be from 1 to"),
        ([{"pattern": f"MS1:8:{'1,' * 6000}1:2"}], "10,000 characters"),
        ([{"pattern": f"UNIFORM:{MAX_LENGTH}:1", "delta": 2**62, "count": 5}], "bytes"),
        ([{"pattern": "UNIFORM:8000000:1"}] * 300, "2,400,000,000 indices in all"),
        ([{"pattern": "UNIFORM:8000000:1", "pattern-size": 1}] * 300, "indices in all"),
        ([{"pattern": "UNIFORM:1024:1"}] * 4097, "of up to 1,024 indices"),
        ([{"pattern": f"UNIFORM:{MAX_LENGTH}:1"}, {"pattern": [0], "count": 0}], "cases[1].count"),
    ],
)
def test_refuses_before_expanding_anything(cases, cause):
    tracemalloc.start()
    try:
        error = refusal(*cases)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert cause in str(error)
    assert peak < 10 * 2**20


@given(indices)
def test_a_list_and_an_array_keep_every_index(values):
    assert expand(values) == expand(",".join(map(str, values))) == values


@given(st.integers(1, 30), st.dictionaries(st.integers(1, 40), st.integers(0, 10**12), min_size=1))
def test_ms1_follows_its_definition(length, jumps):
    locations = sorted(jumps)
    text = f"MS1:{length}:{','.join(map(str, locations))}:"
    text += ",".join(str(jumps[at]) for at in locations)
    assert expand(text) == [
        k + sum(gap - 1 for at, gap in jumps.items() if at <= k) for k in range(length)
    ]


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 1000))
def test_laplacian_follows_its_definition(dimensions, order, size):
    arms = [m * size**x for x in range(dimensions) for m in range(1, order + 1)]
    offsets = [-arm for arm in reversed(arms)] + [0] + arms
    assert expand(f"LAPLACIAN:{dimensions}:{order}:{size}") == [arms[-1] + o for o in offsets]


@given(indices | st.lists(st.integers(0, 3000), min_size=1))
def test_compress_numbers_pages_as_they_appear(values):
    pages = {}
    expected = [pages.setdefault(v // 512, len(pages)) * 512 + v % 512 for v in values]
    assert compress(np.array(values, np.int64)).tolist() == expected


@given(
    st.sampled_from(["", "UNIFORM:", "MS1:", "LAPLACIAN:"]),
    st.lists(st.sampled_from([*"0123:::,- NR\0\ud800", "NR", str(2**63)]), max_size=7),
)
def test_any_text_is_expanded_or_refused(start, pieces):
    try:
        assert min(expand(start + "".join(pieces))) >= 0
    except InvalidInput as error:
        assert str(error).encode().startswith(b"pattern")
