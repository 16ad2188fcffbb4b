import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttbench.errors import InvalidInput, TooLarge
from ttbench.submission.body import MAX_CONTAINERS, Tally, amend, decode_job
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
    tally = Tally()
    tally.add(b"[" * MAX_CONTAINERS)
    with pytest.raises(TooLarge):
        tally.add(b"{")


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
