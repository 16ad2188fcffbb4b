"""The checkers see each kind of break, and let additions pass."""

import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, ConfigDict, create_model

from tests.release import breaks, surface
from tests.release.releases import Release

FIRST = Release("0.1.0")
GONE = object()
NULL, TEXT = {"type": "null"}, {"type": "string"}
JOBS, SUBMIT = "paths|/v1/jobs|get", "paths|/v1/jobs|post"
REQUEST = f"{SUBMIT}|requestBody|content|application/json|schema|anyOf|0"
LIMIT = f"{JOBS}|parameters|limit"


def model(name, field=None):
    return f"components|schemas|{name}" + (f"|properties|{field}" if field else "")


def edited(name, path, change):
    """A released record with one value set, removed, or passed through a function."""
    record = place = FIRST.load(name)
    *steps, last = path.split("|")
    for step in steps:
        place = place[key_in(place, step)]
    last = key_in(place, last)
    if change is GONE:
        del place[last]
    else:
        place[last] = change(place[last]) if callable(change) else change
    return record


def key_in(place, step):
    if isinstance(place, dict):
        return step
    return int(step) if step.isdigit() else [each["name"] for each in place].index(step)


def plus(item):
    return lambda items: [*items, item]


def openapi_breaks(path, change):
    changed = edited("openapi.json.gz", path, change)
    return "\n".join(breaks.in_openapi(FIRST.load("openapi.json.gz"), changed))


@pytest.mark.parametrize(
    ("path", "change", "complaint"),
    [
        ("paths|/v1/queue", GONE, "GET /v1/queue is gone"),
        (SUBMIT, GONE, "POST /v1/jobs is gone"),
        (f"{SUBMIT}|operationId", "add_job", "another operationId"),
        ("paths|/healthz|get|security", [{"HTTPBearer": []}], "other credentials"),
        (f"{SUBMIT}|responses|202", GONE, "202 is gone"),
        ("paths|/v1/import|post|requestBody|content|text/plain", GONE, "text/plain is gone"),
        (f"{LIMIT}|name", "size", "query limit is gone"),
        (f"{LIMIT}|in", "header", "query limit is gone"),
        (f"{LIMIT}|required", True, "limit is newly required"),
        (f"{JOBS}|parameters", plus({"name": "x", "in": "query", "required": True}), "x is newly"),
        (f"{JOBS}|requestBody", {"required": True}, "body is newly required"),
        (f"{LIMIT}|schema|maximum", 999, "tighter maximum"),
        (f"{LIMIT}|schema|minimum", 2, "tighter minimum"),
        (f"{LIMIT}|schema|default", 7, "another default"),
        (f"{LIMIT}|schema|type", "string", "no longer integer"),
        (f"{REQUEST}|properties|labels", GONE, ".labels is gone"),
        (f"{REQUEST}|required", plus("kind"), ".kind is newly required"),
        (f"{REQUEST}|properties|kind|enum", ["spatter"], "only some values"),
        (f"{REQUEST}|properties|kind|pattern", "^s", "new pattern"),
        (f"{REQUEST}|properties|kind|minLength", 1, "tighter minLength"),
        (f"{REQUEST}|properties|cases|items", {"type": "object"}, "no longer anything"),
        (f"{REQUEST}|properties|options|additionalProperties", False, "refuses unknown keys"),
        (f"{REQUEST}|properties|labels|propertyNames|maxLength", 8, "tighter maxLength"),
        (f"{REQUEST}|properties|target|properties|arch", TEXT, "no longer null"),
        (f"{REQUEST}|properties|target|properties|backend|anyOf|0|enum", ["cpu"], "lost the value"),
        (REQUEST, GONE, "no longer object"),
        (model("NewUser", "weight") + "|maximum", 10, "weight has a tighter maximum"),
        (model("Progress", "done"), GONE, ".items[].progress.done is gone"),
        (model("Job", "id"), TEXT, ".id is no longer integer"),
        (model("Job", "id"), {"type": "number"}, ".id may now be number"),
        (model("Job", "id"), {}, ".id may now be anything"),
        (model("Job", "user"), {"anyOf": [TEXT, NULL]}, ".user may now be null"),
        (model("Job", "user"), {"type": ["string", "null"]}, ".user may now be null"),
        (model("Job") + "|required", lambda names: names[1:], ".id is now optional"),
        (model("Job", "children") + "|items", TEXT, ".children[] is no longer integer"),
        (model("Job", "labels") + "|additionalProperties", {}, ".labels[] may now be anything"),
        (model("Job", "submitted_at"), TEXT, "another format"),
        (model("Job", "state") + "|enum", lambda values: values[1:], "lost the value queued"),
        (model("Job", "state") + "|enum", plus("paused"), "old clients refuse"),
        (model("Job", "state"), TEXT, "old clients refuse"),
        (model("Change", "unit") + "|enum", ["s"], "lost the value cycles"),
        (model("Change", "unit"), {"anyOf": [TEXT, NULL]}, ".unit may now be null"),
        (model("Mark", "note"), GONE, ".expected.note is gone"),
        (model("Result", "labels") + "|maxProperties", 64, "looser maxProperties"),
        (model("Link", "chips") + "|prefixItems|0", TEXT, ".chips[0] is no longer integer"),
    ],
)
def test_a_break_of_the_http_api_is_named(path, change, complaint):
    assert complaint in openapi_breaks(path, change)


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("paths|/v1/new", {"get": {}}),
        (f"{JOBS}|responses|304", {}),
        (f"{JOBS}|parameters", plus({"name": "kind", "in": "query", "schema": TEXT})),
        (f"{LIMIT}|schema|maximum", 5000),
        (f"{LIMIT}|schema", lambda schema: {"anyOf": [schema, TEXT]}),
        (f"{REQUEST}|properties|source", TEXT),
        (f"{REQUEST}|required", []),
        (f"{REQUEST}|properties|target|properties|backend|anyOf|0", TEXT),
        (model("Job", "note"), TEXT),
        (model("Job") + "|required", plus("note")),
        (model("Job", "error"), TEXT),
        (model("Change", "unit"), TEXT),
        (model("ResultDevice", "backend"), TEXT),
        (model("ComparedCase", "verdict"), TEXT),
        (model("Comparison", "counts") + "|propertyNames", GONE),
    ],
)
def test_an_addition_to_the_http_api_passes(path, change):
    assert openapi_breaks(path, change) == ""


def test_schemas_may_be_renamed_and_may_refer_to_themselves():
    old = edited("openapi.json.gz", model("Job", "parent"), {"$ref": "#/components/schemas/Job"})
    new = json.loads(json.dumps(old).replace('/Job"', '/Task"').replace('"Job":', '"Task":'))
    assert list(breaks.in_openapi(old, new)) == []
    del new["components"]["schemas"]["Task"]["properties"]["user"]
    assert "POST /v1/jobs 202 application/json.user is gone" in breaks.in_openapi(old, new)


@pytest.mark.parametrize(
    ("path", "change", "complaint"),
    [
        ("ttbench user add", GONE, "ttbench user add is gone"),
        ("ttbench export|-o", GONE, "ttbench export -o is gone"),
        ("ttbench results|--failed", GONE, "ttbench results --failed is gone"),
        ("ttbench spatter|-p", GONE, "ttbench spatter -p is gone"),
        ("ttbench compare|argument 2", GONE, "ttbench compare argument 2 is gone"),
        ("ttbench jobs|--user|required", True, "ttbench jobs --user is newly required"),
        (
            "ttbench jobs|argument 1",
            {"required": True},
            "ttbench jobs argument 1 is newly required",
        ),
        ("ttbench jobs|--json|value", "required", "whether it takes a value"),
        ("ttbench jobs|--limit|default", 5, "another default"),
        ("ttbench jobs|--limit|max", 100, "tighter max"),
        ("ttbench jobs|--state|choices", ["queued"], "fewer choices"),
        ("ttbench export|--format|choices", ["csv"], "fewer choices"),
        ("ttbench submit|--label|repeats", GONE, "no longer be repeated"),
        ("ttbench export|--format|choices", plus("parquet"), None),
        ("ttbench jobs|--kind", {"value": "required"}, None),
        ("ttbench retract", {"argument 1": {"required": True}}, None),
    ],
)
def test_a_break_of_a_command_is_named_and_an_addition_passes(path, change, complaint):
    changed = edited("commands.json.gz", path, change)
    found = list(breaks.in_commands(FIRST.load("commands.json.gz"), changed))
    assert [complaint in each for each in found] == ([True] if complaint else [])


def python_breaks(old, new):
    return list(breaks.in_python(surface.describe("it", old), surface.describe("it", new)))


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        (lambda a, *, c=2, **rest: 0, "it no longer takes b"),
        (lambda b, a=1, *, c=2, **rest: 0, "it no longer takes a in place 1"),
        (lambda a, *, b=1, c=2, **rest: 0, "it no longer takes b in place 2"),
        (lambda a, /, b=1, *, c=2, **rest: 0, "it no longer takes a by name"),
        (lambda a, b=1, *, c=2: 0, "it no longer takes var_keyword"),
        (lambda a, b=5, *, c=2, **rest: 0, "it has another default for b, or none"),
        (lambda a, b=1, *, c, **rest: 0, "it has another default for c, or none"),
        (lambda a, b=1, *, c=2, d, **rest: 0, "it newly requires d"),
        (42, "it can no longer be called as it was"),
        (lambda a=0, b=1, c=2, d=3, *more, e=4, **others: 0, None),
    ],
)
def test_a_break_of_a_signature_is_named_and_an_addition_passes(new, complaint):
    found = python_breaks(lambda a, b=1, *, c=2, **rest: 0, new)
    assert found[:1] == ([complaint] if complaint else [])


def test_a_class_keeps_its_members_and_an_error_its_bases():
    @dataclass
    class Old(LookupError):
        size: int

        def area(self):
            return self.size**2

    class New(Exception):
        def __init__(self, size): ...

    assert python_breaks(Old, New) == [
        "it is no longer a LookupError",
        "it.area is gone",
        "it.size is gone",
    ]


def test_only_a_reply_may_gain_a_required_field():
    class Request(BaseModel):
        model_config = ConfigDict(extra="forbid")

    def grown(base):
        old = create_model("Old", __base__=base, a=(int, ...))
        return old, create_model("New", __base__=old, b=(int, ...))

    assert python_breaks(*grown(Request)) == ["it newly requires b"]
    assert python_breaks(*grown(BaseModel)) == []
    assert python_breaks(*reversed(grown(BaseModel))) == ["it.b is gone"]


@pytest.mark.parametrize(
    ("new", "complaints"),
    [
        ({"a": [1, {"b": None, "c": 2}], "d": 3}, []),
        ({"a": [1, {}]}, [".a[1].b is gone"]),
        ({"a": [1]}, [".a had 2 items, and has 1"]),
        ({"a": [2, {"b": None}]}, [".a[0] was 1, and is 2"]),
        ({"a": [True, {"b": None}]}, [".a[0] was 1, and is True"]),
    ],
)
def test_data_may_only_gain_keys(new, complaints):
    assert list(breaks.in_data({"a": [1, {"b": None}]}, new)) == complaints
