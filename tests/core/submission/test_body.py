import json
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttbench import large_json
from ttbench.errors import InvalidInput, TooLarge
from ttbench.submission.body import MAX_CONTAINERS, ValueCounter, amend, decode_job
from ttbench.submission.experiments import expands_to_large_job
from ttbench.submission.planning import resolve

SUITE = [{"pattern": [0, 1], "name": "Zoë"}]
KEYS = [
    "cases",
    "kind",
    "target",
    "options",
    "labels",
    "priority",
    "pattern",
    "count",
    "each",
    "op",
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("op"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_reads_alike_however_it_was_saved(encoding):
    text = json.dumps(SUITE, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert decode_job(text.encode(encoding)) == {"cases": SUITE}


def test_one_bare_case_is_a_suite_of_one():
    assert decode_job(json.dumps(SUITE[0]).encode()) == {"cases": SUITE}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'[{"pattern": [0, 1],}]', "line 1 column"),
        (b"", "not valid JSON"),
        (b"null", "a JSON array"),
        (b'[{"count": NaN}]', "NaN"),
        (b"[" * 50_000 + b"]" * 50_000, "nested too deeply"),
        ('[{"name": "Zoë"}]'.encode("cp1252"), "save the file as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_job_is_refused_with_its_cause(body, cause):
    with pytest.raises(InvalidInput, match=cause):
        decode_job(body)


def test_too_many_containers_are_refused_before_parsing():
    counter = ValueCounter()
    counter.add(b"[" * MAX_CONTAINERS)
    with pytest.raises(TooLarge):
        counter.add(b"{")


@given(JSON)
def test_any_json_resolves_or_is_refused_cleanly(data):
    try:
        _, suite = resolve(json.dumps(data).encode())
    except InvalidInput as error:
        assert str(error)
    else:
        assert suite.cases


def test_flags_are_merged_into_a_file():
    body = json.dumps({"cases": SUITE, "labels": {"a": "1", "b": "2"}, "priority": 3}).encode()
    assert amend(body, labels={}, target={"device": None}, priority=None) is body
    assert amend(body, labels={"b": "3"}, priority=0, target={"device": "cpu", "each": None}) == {
        "cases": SUITE,
        "labels": {"a": "1", "b": "3"},
        "priority": 0,
        "target": {"device": "cpu"},
    }


def resolved(body):
    try:
        return resolve(body)[1]
    except InvalidInput as error:
        return error.field or str(error).partition(" column ")[0]


INDEX = st.sampled_from(["0", "7", "7.0", "2e1", "-1", "1.5", "null", "4294967296", "[1]", '"3"'])
SPACE = st.sampled_from(["", " ", "\r\n  "])


@given(
    st.lists(INDEX | st.integers(0, 99).map(str), max_size=12),
    SPACE,
    st.sampled_from(["pattern", "Pattern", "pattern-gather", "name"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", ', "name": "\\"pattern\\":[1,2] \u00e9"', ",\n,"]),
)
def test_a_body_reads_from_its_file_as_it_does_from_memory(indices, space, key, encoding, rest):
    text = f'[{{"{key}"{space}:{space}[{f"{space},".join(indices)}]{rest}}}]'
    with NamedTemporaryFile() as file, patch.object(large_json, "_CHUNK_BYTES", 4):
        (path := Path(file.name)).write_text(text, encoding, newline="")
        assert resolved(path) == resolved(path.read_bytes())


@pytest.mark.parametrize("indices", ["1,,2", "1,2,", ",1", "1,2 3", "1,NaN", "1,02"])
@pytest.mark.parametrize("chunk_bytes", [1, 100])
def test_a_malformed_pattern_in_a_file_is_refused(indices, chunk_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(large_json, "_CHUNK_BYTES", chunk_bytes)
    (path := tmp_path / "job").write_text(f'[{{"pattern": [{indices}]}}]')
    with pytest.raises(InvalidInput, match=r"cases\[0\].pattern: not valid JSON"):
        resolve(path)


def test_generators_and_sweeps_make_a_short_body_a_large_job():
    def far(*cases, kind="spatter"):
        return expands_to_large_job(json.dumps({"kind": kind, "cases": cases}).encode())

    assert not far({"pattern": "UNIFORM:8:1"}, {"pattern": "nonsense"}, 5)
    assert far({"Pattern-Gather": "UNIFORM:1000000:1"})
    assert far(*[{"pattern": "UNIFORM:1024:1"}] * 300)
    stored = {"digest": "0" * 64, "length": 1_000_000, "max": 999_999}
    assert far({"pattern": stored, "typed": {"pattern": "UNIFORM:1000000:1"}})
    sweep = {"op": "clone", "sweep": {"nruns": list(range(1, 1001))}}
    assert (far(sweep, kind="op"), far(sweep, sweep, sweep, kind="op")) == (False, True)
