import gzip
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import CHIP, config, hour, measurement
from ttbench.errors import Forbidden, InvalidInput, TooLarge, TTBenchError
from ttbench.history.flat import flat_row
from ttbench.history.jsonl import ImportRules, Line, Reader, lines_of
from ttbench.models.results import Measurement, Result
from ttbench_store.results.rows import Packer

TERMS = ImportRules(user="ada", others="refuse", now=hour(100))
GOOD = json.loads(measurement().model_dump_json())


def line(**changes):
    return json.dumps({k: v for k, v in (GOOD | changes).items() if v is not ...}).encode()


def read(data, terms=TERMS):
    return Reader(terms).read(Line(7, len(data), data))


def test_a_line_as_people_save_it_reads_like_a_clean_one():
    assert read(b"\xef\xbb\xbf  " + line() + b" \r\n") == read(line())
    assert read(b" \r\n") is read(b"\xef\xbb\xbf\n") is None


def test_a_short_line_gets_the_figures_and_defaults_that_follow():
    left_out = dict.fromkeys(("time_s", "bandwidth_mb_s", "peak_share", "user"), ...)
    result, _ = read(line(**left_out, config={"pattern": [0, 2]}, samples_s=[4e-3, 2e-3], job_id=5))
    assert (result.time_s, result.user, result.job_id, result.imported) == (2e-3, "ada", None, True)
    assert result.bandwidth_mb_s == pytest.approx(32.768)
    assert result.peak_share == pytest.approx(32.768 / 512_000)
    assert (result.config["kernel"], result.config["stride"]) == ("gather", 2)


def test_indices_past_spatter_s_default_boundary_are_kept():
    assert read(line(config={"pattern": [0, 2**40]}))[0].config["pattern"] == [0, 2**40]


def test_who_may_import_under_whose_name():
    with pytest.raises(Forbidden, match="line 7: only an admin"):
        read(line(user="bob"))
    assert read(line(user="bob"), replace(TERMS, others="keep"))[0].user == "bob"
    assert read(line(user="bob"), replace(TERMS, others="adopt"))[0].user == "ada"


NO_TIMES = {"samples_s": [], "time_s": None, "bandwidth_mb_s": None}
REFUSALS = [
    (line(verified=False), "samples_s: a failed result cannot"),
    (line(verified=False, device_cycles=3, **NO_TIMES), "device_cycles: a failed result"),
    (line(fidelity="simulated", samples_s=[]), "time_s: a simulated result cannot"),
    (line(error="wrong"), "error: a verified result"),
    (line(time_s=5), "time_s: must be the best"),
    (line(samples_s=[float("nan")]), r"samples_s\[0\]"),
    (line(samples_s=[-1]), r"samples_s\[0\]"),
    (line(bytes=2**64), "bytes"),
    (line(created_at=...), "created_at: field required"),
    (line(created_at="2062-01-01T00:00:00Z"), "created_at: 2062-01-01 is in the future"),
    (line(created_at="01/02/2024"), "created_at"),
    (line(name="a\0"), "name: text cannot hold a NUL"),
    (line(name="\ud800"), "not one whole JSON object"),
    (line(device=CHIP | {"card": "\0"}), "device.card"),
    (line(colour="red"), "colour: unknown key"),
    (line(kind="fio"), "kind: unknown kind"),
    (line(kind="op"), "config: not that of"),
    (line(config=config() | {"count": 0}), "config.count"),
    (line(config=config() | {"typed": 3}), "config: not that of"),
    (line(config={"pattern": "UNIFORM:16000000:1"}), "config.pattern: must be an array"),
    (line(config={"pattern": {"digest": "a", "length": 2000, "max": 1}}), "must be an array"),
    (line(options={"cores": float("inf")}), "options: holds NaN"),
    (line(options={"a": json.loads("[" * 50 + "]" * 50)}), "options: is nested"),
    (line(options={"a": "x" * 200_000}), "options: is over the limit"),
    (line() + b"\r" + line(), "not in a CR alone"),
    (line().decode().encode("utf-16"), "not UTF-8"),
    (gzip.compress(line()), "uncompressed"),
    (b"Running Spatter version 2.1.0", "with its --suite"),
    (b"[" + line() + b"]", "one result a line"),
]


@pytest.mark.parametrize(("data", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_bad_line_is_named_with_its_cause(data, cause):
    with pytest.raises(InvalidInput, match=f"^line 7: .*{cause}"):
        read(data)


def from_file(folder, *lines):
    (path := folder / "file").write_bytes(b"\r\n".join(lines))
    with path.open("rb") as file:
        return [Reader(TERMS).read(each) for each in lines_of(file)]


def test_a_long_line_reads_from_its_file_as_it_does_from_memory(tmp_path):
    both = {"kernel": "gs", "pattern_gather": [*range(10**5)], "pattern_scatter": [2**40] * 10**5}
    lines = [line(), line(config=both), line(), line(config=both | {"count": 3})]
    assert len(lines[1]) > 2**20
    assert from_file(tmp_path, *lines) == [read(each) for each in lines]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config": {"pattern": [*range(200_000), -1]}}, r"config.pattern\[200000\]"),
        ({"options": {"pattern": [*range(200_000)]}}, "only a pattern of `config` may be over"),
        ({"kind": "op", "config": {"pattern": [*range(200_000)]}}, "config: is over the limit"),
    ],
)
def test_a_bad_long_line_is_named_with_its_cause(changes, cause, tmp_path):
    with pytest.raises(InvalidInput, match=f"^line 2: {cause}"):
        from_file(tmp_path, line(), line(**changes))


def test_a_line_of_too_many_values_is_refused_before_it_is_parsed():
    with pytest.raises(TooLarge, match="line 7"):
        read(b'{"config": ' + b"[" * 300_000)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@given(st.sampled_from(list(GOOD)), st.sampled_from(list(config())), JSON, st.booleans())
def test_any_value_is_refused_or_can_be_stored_and_shown(field, key, value, in_config):
    try:
        result, _ = read(
            line(config=config() | {key: value}) if in_config else line(**{field: value})
        )
    except TTBenchError as error:
        assert error.field == "line 7"
    else:
        Packer().add(result)
        kept = {name: getattr(result, name) for name in Measurement.model_fields}
        assert flat_row(Result(**kept, id=1, series="s"))["kind"] == "spatter"
