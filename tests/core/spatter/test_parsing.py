import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spatter_input import refusal, resolve_one
from ttbench.errors import InvalidInput, TTBenchError
from ttbench.kinds import MAX_CASES
from ttbench.spatter import kind
from ttbench.spatter.patterns import from_config
from ttbench.spatter.workload import KERNEL_PATTERNS, Workload, sizes_of

PAIR = {"pattern": [0, 1]}


def test_defaults():
    case = resolve_one({"pattern": "UNIFORM:2:3"})
    assert (case.name, case.kernel, case.bytes) == ("", "gather", 8 * 2 * 1024)
    assert case.config == {
        "kernel": "gather",
        "pattern": [0, 3],
        "pattern_gather": [],
        "pattern_scatter": [],
        "delta": 8,
        "delta_gather": 8,
        "delta_scatter": 8,
        "count": 1024,
        "wrap": 1,
        "nruns": 10,
        "typed": {"pattern": "UNIFORM:2:3"},
        "stride": 3,
    }


@pytest.mark.parametrize(
    "spelled",
    [
        {"kernel": "gs", "pattern_gather": [0, 1], "pattern_scatter": [4, 2], "nruns": 3},
        {"Kernel": "GS", "Pattern-Gather": [0, 1], "PATTERN_SCATTER": [4, 2], "NRuns": 3.0},
        {"kernel": "SG", "patternGather": [0, 1], " pattern scatter": [4, 2], "runs": 3},
    ],
)
def test_spellings_give_one_result(spelled):
    clean = {"kernel": "gs", "pattern-gather": [0, 1], "pattern-scatter": [4, 2], "nruns": 3}
    assert kind.resolve([spelled], {}) == kind.resolve([clean], {})


@pytest.mark.parametrize(
    ("case", "field", "cause"),
    [
        (7, "", "a case is an object"),
        ({}, ".pattern", "the gather kernel needs it"),
        ({"patern": [0]}, ".pattern", "unknown: 'patern'"),
        (PAIR | {str(n): 0 for n in range(200)}, "", "at most 100 keys"),
        (PAIR | {"kernel": "copy"}, ".kernel", "not 'copy'"),
        (PAIR | {"kernel": None}, ".kernel", "not null"),
        (PAIR | {"count": 0}, ".count", "at least 1, not 0"),
        (PAIR | {"count": -4}, ".count", "at least 1, not -4"),
        (PAIR | {"count": 2.7}, ".count", "not 2.7"),
        (PAIR | {"count": "16"}, ".count", "without quotes"),
        (PAIR | {"count": True}, ".count", "not true"),
        (PAIR | {"count": 4, "Count": 5}, ".count", "both 'count' and 'Count'"),
        (PAIR | {"runs": 4, "nruns": 5}, ".nruns", "both 'runs' and 'nruns'"),
        (PAIR | {"delta": [1, 2]}, ".delta", "not an array"),
        (PAIR | {"nruns": 10_001}, ".nruns", "at most 10,000"),
        (PAIR | {"pattern-size": 3}, ".pattern_size", "pattern has only 2"),
        (PAIR | {"pattern-gather": [0], "pattern-size": 2}, ".pattern_size", "pattern_gather"),
        (PAIR | {"compress": "yes"}, ".compress", "true or false"),
        (PAIR | {"name": 5}, ".name", "must be a string"),
        (PAIR | {"name": "a\0b"}, ".name", "NUL"),
        (PAIR | {"name": "\ud800"}, ".name", "surrogate"),
        (PAIR | {"name": "n" * 257}, ".name", "the limit is 256"),
        (PAIR | {"delta": 2**62, "count": 5}, ".count", f"{8 * (2**64 + 1):,} bytes"),
        (PAIR | {"delta": 0, "count": 2**62}, ".count", f"moves {2**66:,} bytes"),
        (PAIR | {"wrap": 2**62}, ".wrap", f"{2**66:,} bytes"),
        (PAIR | {"kernel": "multigather"}, ".pattern_gather", "needs it"),
        (PAIR | {"kernel": "multiscatter", "pattern-scatter": [2]}, ".pattern_scatter", "index 2"),
        (
            {"kernel": "gs", "pattern-gather": [0], "pattern-scatter": [0, 1]},
            ".pattern_scatter",
            "as many in each",
        ),
    ],
)
def test_a_bad_case_is_named_with_its_field(case, field, cause):
    error = refusal(PAIR, case)
    assert error.field == f"cases[1]{field}"
    assert cause in str(error)


@pytest.mark.parametrize("cases", [0, MAX_CASES + 1])
def test_the_number_of_cases_is_limited(cases):
    assert refusal(*[PAIR] * cases).field == "cases"


@pytest.mark.parametrize(
    "options",
    [
        {"layuot": "slot"},
        {"layout": "tiled"},
        {"cores": 0},
        {"threads": "many"},
        {"coalesce": "false"},
        *({"scale": bad} for bad in [0, 32, -0.5, True, "1/0", "3/2", "1e-999999999", [], "a"]),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    assert refusal(PAIR, **options).field == f"options.{next(iter(options))}"


@pytest.mark.parametrize(
    ("scale", "count", "recorded"),
    [
        ("1/32", 31, "1/32"),
        (0.1, 100, "1/10"),
        (".25", 250, "1/4"),
        (1e-9, 1, "1/1000000000"),
        (1, 1000, None),
    ],
)
def test_scale_shrinks_the_count_and_is_recorded(scale, count, recorded):
    case = resolve_one(PAIR | {"count": 1000}, scale=scale)
    assert (case.config["count"], case.config.get("scale")) == (count, recorded)
    assert case.bytes == 16 * count


def test_patterns_are_cut_then_folded_then_compressed():
    case = {"pattern": [5000, 9001, 600, 7], "pattern-size": 3, "boundary": 4000}
    assert resolve_one(case).config["pattern"] == [1000, 1001, 600]
    assert resolve_one(case, compress=True).config["pattern"] == [488, 489, 88]
    assert resolve_one(case | {"compress": True}).config["pattern"] == [488, 489, 88]


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=30))
def test_compressing_in_chunks_numbers_pages_as_they_first_appear(indices):
    pages = list(dict.fromkeys(index // 512 for index in indices))
    with patch("ttbench.spatter.patterns._COMPRESS_CHUNK", 4):
        compressed = resolve_one({"pattern": indices}, compress=True).config["pattern"]
    assert compressed == [512 * pages.index(index // 512) + index % 512 for index in indices]


def test_a_stored_recipe_gives_its_indices_or_an_error():
    """Databases hold these bytes, so the digest must never change."""
    case = {"pattern": "MS1:3000:5,9:700", "pattern-size": 2000, "boundary": 3000, "compress": True}
    suite = kind.resolve([case], {})
    listed = suite.cases[0].config["pattern"]
    digest = "c6db03ba83863804813fcbc8c11746cb8976b51305978bc525a56e6b2f5041a0"
    recipe = b'{"typed": "MS1:3000:5,9:700", "length": 2000, "boundary": 3000, "compress": true}'
    assert suite.blobs == {digest: recipe}
    assert from_config(listed, suite.blobs)[4:10].tolist() == [4, 704, 705, 706, 707, 1407]
    with pytest.raises(TTBenchError, match="no longer gives the indices"):
        from_config(listed, {listed["digest"]: recipe.replace(b"700", b"701")})


def test_cutting_a_pattern_keeps_its_delta():
    config = resolve_one({"pattern": "UNIFORM:8:2:NR", "pattern-size": 2}).config
    assert (config["pattern"], config["delta"]) == ([0, 2], 16)


def test_the_default_boundary_shrinks_with_the_suite_and_warns():
    case = {"pattern": [3_000_000_000]}
    assert kind.resolve([case], {}).warnings == []
    suite = kind.resolve([PAIR, case], {})
    assert suite.cases[1].config["pattern"] == [3_000_000_000 - 2_031_249_999]
    assert suite.warnings == [
        "cases[1]: Spatter's default boundary of 2,031,249,999 changed indices of pattern"
    ]


def test_warnings_name_what_had_no_effect():
    suite = kind.resolve(
        [
            {"pattern": "UNIFORM:2:1:NR", "delta": 5, "strong-scale": 1},
            {"pattern": "UNIFORM:2:1:NR", "delta": 2, "strong-scale": 1, "local-work-size": 0},
            PAIR | {"seed": 3},
        ],
        {},
    )
    assert suite.cases[0].config["delta"] == 2
    assert suite.warnings == [
        "cases[0] and 1 more: the unknown key 'strong-scale' is ignored",
        "cases[0]: delta is 2, as the generator sets it, not 5",
        "cases[2]: the seed has no effect, as in Spatter 2",
    ]


def test_warnings_are_bounded_and_storable():
    warnings = kind.resolve([PAIR | {f"{n}\0\ud800" * 99: 1} for n in range(200)], {}).warnings
    assert len(warnings) == 51
    assert warnings[-1] == "further warnings are left out"
    assert all(warning.isprintable() and len(warning) < 400 for warning in warnings)


def test_atomic_writes_in_a_case_apply_to_that_case_alone():
    cases = kind.resolve([PAIR | {"atomic-writes": 1}, PAIR], {}).cases
    assert [case.options.get("atomic_writes") for case in cases] == [True, None]


def test_a_long_pattern_is_stored_once_however_it_was_written():
    values = list(range(0, 60_000, 3))
    spellings = [values, ",".join(map(str, values)), "UNIFORM:20000:3"]
    suite = kind.resolve([{"pattern": pattern} for pattern in spellings], {})
    assert len(suite.blobs) == 1
    for case in suite.cases:
        assert Workload.from_config(case.config, suite.blobs).pattern.tolist() == values
        assert case.config["stride"] == 3
        assert len(json.dumps(case.config)) < 500


@pytest.mark.parametrize(
    ("case", "stride"),
    [
        ({"pattern": [3, 7, 11]}, 4),
        ({"pattern": [0, 4, 9]}, None),
        ({"pattern": [4, 0]}, None),
        ({"pattern": [4]}, None),
        ({"pattern": "UNIFORM:200000:2"}, 2),
        ({"pattern": "MS1:200000:65536:2"}, None),
        ({"pattern": "MS1:200000:199999:2"}, None),
        ({"kernel": "multigather", "pattern": "UNIFORM:8:2", "pattern-gather": [0, 3, 6]}, 6),
        ({"kernel": "gs", "pattern-gather": [0, 2], "pattern-scatter": [1, 3]}, 2),
        ({"kernel": "gs", "pattern-gather": [0, 2], "pattern-scatter": [0, 1]}, None),
    ],
)
def test_stride(case, stride):
    assert resolve_one(case).config["stride"] == stride


@st.composite
def good_cases(draw):
    outer = draw(st.lists(st.integers(0, 5000), min_size=1, max_size=8))
    length = draw(st.integers(1, 12))
    inner = st.lists(st.integers(0, len(outer) - 1), min_size=length, max_size=length)
    return {
        "kernel": draw(st.sampled_from(list(KERNEL_PATTERNS))),
        "pattern": outer,
        **{key: draw(inner) for key in ["pattern-gather", "pattern-scatter"]},
        **{key: draw(st.integers(0, 99)) for key in ["delta", "delta-gather", "delta-scatter"]},
        **{key: draw(st.integers(1, 99)) for key in ["count", "wrap"]},
    }


@given(good_cases())
def test_sizes_agree_with_what_the_backends_run(given_case):
    case = resolve_one(given_case)
    sizes, workload = sizes_of(case.config), Workload.from_config(case.config, {})
    sides = [workload.reads(), workload.writes()]
    assert [sizes.source, sizes.destination] == [side.elements if side else 0 for side in sides]
    assert sizes.moved == workload.length * workload.count
    assert sizes.dense == (0 if all(sides) else workload.length * workload.wrap)
    assert case.bytes == sizes.moved * (16 if all(sides) else 8)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
keys = ["kernel", "name", "pattern", "pattern-size", "boundary", "count", "delta", "compress", "x"]
option_keys = ["layout", "cores", "threads", "scale", "coalesce", "compress"]
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(), scalars, max_size=1)


@given(
    good_cases(),
    st.dictionaries(st.sampled_from(keys), values, max_size=1),
    st.dictionaries(st.sampled_from(option_keys), values, max_size=1),
)
def test_any_value_is_resolved_or_refused(case, changes, options):
    try:
        resolved = resolve_one(case | changes, **options)
    except InvalidInput as error:
        assert str(error).encode().startswith((b"cases[0]", b"options."))
    else:
        assert json.loads(json.dumps(resolved.config, allow_nan=False)) == resolved.config
        assert 0 < resolved.bytes < 2**63


@pytest.mark.parametrize(
    "case",
    [
        {"pattern": "UNIFORM:8:4:NR", "pattern-size": 4},
        {"kernel": "gs", "pattern-gather": "UNIFORM:2000:3", "pattern-scatter": "MS1:2000:5:9"},
    ],
)
def test_a_result_s_config_is_a_case_of_the_same_series(case):
    (first,) = kind.resolve([case], {"scale": "1/2"}).cases
    again = kind.resolve([json.loads(json.dumps(first.config))], {})
    assert (kind.identity(again.cases[0].config), again.warnings) == (
        kind.identity(first.config),
        [],
    )


@pytest.mark.parametrize(
    "case", [{"pattern": list(range(5000))}, {"pattern": "UNIFORM:5000:1", "boundary": 7}]
)
def test_a_digest_that_its_generator_does_not_give_is_refused(case):
    (first,) = kind.resolve([case], {}).cases
    with pytest.raises(InvalidInput, match="take this case from `ttbench export`"):
        kind.resolve([first.config], {})


def test_an_op_in_a_job_with_no_kind_is_named_as_such():
    with pytest.raises(InvalidInput, match=r'kind: .* the job needs "kind": "op"'):
        kind.resolve([{"op": "add", "inputs": []}], {})
