import json
from itertools import product
from unittest.mock import patch

import pytest

from tests.support.spatter_input import invoke, refusal
from ttbench.errors import InvalidInput
from ttbench.spatter import kind
from ttbench.spatter.parsing import written_out
from ttbench.spatter.patterns import from_config
from ttbench.submission.body import read_request

UNIFORM = {"pattern": "UNIFORM:8:1:NR"}
SIDES = {"pattern-gather": "UNIFORM:4:1", "pattern-scatter": "UNIFORM:4:1"}


def swept(case, **sweep):
    return kind.resolve([case | {"sweep": sweep}], {})


def test_each_point_is_the_case_that_one_would_write_by_hand():
    sweep = {"stride": [1, 4], "count": [8, 16], "length": [2, 2000], "cores": [1, "all"]}
    sweep["layout"] = ["packed", "Slot"]
    suite = kind.resolve([UNIFORM | {"name": "a", "sweep": sweep}], {"cores": 3, "scale": "1/2"})
    assert not suite.warnings
    for case, point in zip(suite.cases, product(*sweep.values()), strict=True):
        stride, count, length, cores, layout = point
        by_hand = {"pattern": f"UNIFORM:{length}:{stride}:NR", "count": count}
        (same,) = kind.resolve([by_hand], {"cores": cores, "layout": layout, "scale": "1/2"}).cases
        assert (case.config, case.options, case.bytes) == (same.config, same.options, same.bytes)
    assert suite.cases[-1].name == "a stride=4 count=16 length=2000 cores=all layout=slot"


@pytest.mark.parametrize(
    ("kernel", "sweep", "patterns"),
    [
        ("gs", {"stride": [3]}, ["8:1:NR", "4:3", "4:3"]),
        ("gs", {"pattern-scatter.stride": [5], "Stride": [3]}, ["8:1:NR", "4:3", "4:5"]),
        ("multigather", {"pattern.stride": [3], "pattern-length": [6]}, ["6:3:NR", "6:1", "4:1"]),
    ],
)
def test_stride_and_length_go_to_the_kernel_s_own_patterns(kernel, sweep, patterns):
    (case,) = swept(UNIFORM | SIDES | {"kernel": kernel}, **sweep).cases
    assert list(case.config["typed"].values()) == [f"UNIFORM:{each}" for each in patterns]


@pytest.mark.parametrize(
    ("case", "kept"),
    [
        (UNIFORM | {"count": "replaced", "sweep": {"stride": [1, 2], "count": [4]}}, 1),
        ({"pattern": [5, 1, 9], "sweep": {"pattern-size": [1, 3], "options.cores": [1, 2]}}, 1),
        ({"sweep": {"pattern": [[0, 1], "MS1:4:2:9"], "kernel": ["gather", "scatter"]}}, 1),
        ({"pattern": [*range(1500)], "sweep": {"pattern-size": [2, 1200], "cores": [1, 2]}}, 4),
    ],
)
def test_what_is_kept_of_the_request_gives_the_same_cases(case, kept, tmp_path):
    (file := tmp_path / "large.json").write_text(json.dumps([case]))
    suite = kind.resolve(read_request(file).cases, {})  # a file's arrays are read lazily
    again = json.loads(json.dumps(suite.written))
    for each in again:
        if isinstance(each.get("pattern"), dict):
            each["pattern"] = from_config(each["pattern"], suite.blobs).tolist()
    assert len(again) == kept and kind.resolve(again, {}).cases == suite.cases


@pytest.mark.parametrize("sweep", ["nightly", [1], {"strde": [1]}, {"count": 2}, {"count": []}])
def test_what_is_no_sweep_still_runs_with_a_warning(sweep):
    suite = kind.resolve([UNIFORM | {"sweep": sweep}], {})
    assert suite.cases == kind.resolve([UNIFORM], {}).cases and suite.written == [UNIFORM]
    assert "is ignored" in suite.warnings[0]


@pytest.mark.parametrize(
    ("name", "sweep"),
    [
        ("n" * 256, {"cores": [1, 2]}),
        ("n" * 256, {"count": [1, 2], "cores": [1]}),
        ("n", {"pattern": [[0, 1], [0, 2]]}),
        ("", {"pattern": [[0] * 50 + [1], [0] * 50 + [2]], "cores": [1]}),
        ("n", {"pattern": ["0," * 50 + "1", "0," * 50 + "2"]}),
    ],
)
def test_the_names_of_points_differ(name, sweep):
    first, second = (case.name for case in swept(UNIFORM | {"name": name}, **sweep).cases)
    assert first != second and len(first) <= 256


def test_a_warning_names_the_case_in_the_file_once():
    cases = [UNIFORM | {"sweep": {"stride": [1, 2]}}, UNIFORM | {"sweep": {"seed": [1, 2]}}]
    (warning,) = kind.resolve(cases, {}).warnings
    assert warning.startswith("cases[1]: the seed")


@pytest.mark.parametrize(
    ("case", "field"),
    [
        (UNIFORM | {"sweep": {"stride": [1, 0]}}, "sweep.stride"),
        (UNIFORM | {"sweep": {"length": [2**25]}}, "sweep.length"),
        (UNIFORM | {"sweep": {"layout": ["wide"]}}, "sweep.layout"),
        (UNIFORM | {"sweep": {"count": [1.5]}}, "count"),
        (UNIFORM | {"sweep": {"cores": [1], "options.cores": [2]}}, "sweep.cores"),
        ({"pattern": [0, 1], "sweep": {"stride": [2]}}, "sweep.stride"),
        ({"pattern": "UNIFORM:8", "sweep": {"stride": [2]}}, "pattern"),
    ],
)
def test_a_bad_value_is_refused(case, field):
    assert refusal(case).field == f"cases[0].{field}"


@pytest.mark.parametrize(
    ("case", "copies", "cause"),
    [
        (UNIFORM | {"sweep": {"count": [1] * 40, "wrap": [1] * 40}}, 1, "1,600 cases"),
        (UNIFORM | {"sweep": {"count": [1] * 1000}}, 11, "11,000 cases"),
        (UNIFORM | {"sweep": {"length": [2**24] * 3}}, 1, "50,331,648 indices"),
        ({"pattern": "0" * 2**18, "sweep": {"count": [1] * 1000}}, 1, "characters"),
    ],
)
def test_limits_hold_before_any_pattern_is_expanded(case, copies, cause):
    with patch("ttbench.spatter.parsing._config", side_effect=AssertionError):
        assert cause in str(refusal(*[case] * copies))


@pytest.mark.parametrize(
    "case",
    [
        UNIFORM | {"Sweep": {"length": [10, 199_990], "cores": [1] * 5}},
        {"sweep": {"pattern": ["UNIFORM:10:1", "UNIFORM:199990:1"], "count": [1] * 5}},
        {"pattern": [0] * 1000, "sweep": {"count": [1] * 1000}},
    ],
)
def test_the_size_of_a_sweep_is_known_without_expanding_it(case):
    assert 1_000_000 <= kind.expanded_size([case]) <= 1_100_000


def test_a_sweep_is_written_out_for_spatter_itself():
    sweep = {"pattern_gather.stride": [1, 2], "cores": [1, 2], "runs": [3]}
    cases, (warning,) = written_out([SIDES | {"kernel": "SG", "sweep": sweep}])
    usual = SIDES | {"kernel": "gs", "nruns": 3}
    assert cases == [usual, usual | {"pattern-gather": "UNIFORM:4:2"}] and "cores" in warning


def test_the_serial_backend_refuses_a_sweep_over_threads(tmp_path):
    (file := tmp_path / "a.json").write_text(json.dumps(UNIFORM | {"sweep": {"threads": [1, 2]}}))
    assert [case.options["threads"] for case in invoke("-f", file).suite.cases] == [1, 2]
    with pytest.raises(InvalidInput, match="-b openmp"):
        invoke("-f", file, "-b", "serial")
