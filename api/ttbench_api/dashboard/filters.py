"""The parameters in a page's address: their form fields, reading them, and why none matched."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, get_origin

from pydantic import BaseModel
from starlette.datastructures import QueryParams

from ttbench.errors import InvalidInput
from ttbench.history.lines import branch_names
from ttbench.history.report import unknown_label
from ttbench.text import printable
from ttbench.validation import refuse_unknown, validate
from ttbench_store.database import Database
from ttbench_store.results import labels

M = TypeVar("M", bound=BaseModel)
Parameters = dict[str, list[str]]


class Field(NamedTuple):
    label: str
    placeholder: str = ""
    advice: str = ""  # what to type, for when the value is refused
    choices: dict[str, str] | None = None


def _any_of(*values: str) -> dict[str, str]:
    return {"": "any"} | {value: value for value in values}


_DATE = "a date such as 2026-01-31, or a time such as 2026-01-31T12:00"
_SIDE = "a job's number, label:KEY=VALUE or previous"

FIELDS = {
    "name": Field("Name", "any part of it"),
    "kernel": Field("Kernel or op"),
    "kind": Field("Kind"),
    "user": Field("User"),
    "device": Field("Device"),
    "branch": Field("Branch"),
    "label": Field("Label", "KEY=VALUE", "KEY=VALUE, such as commit=3f2a9c1"),
    "option": Field("Option", "KEY=VALUE", "KEY=VALUE, such as layout=packed"),
    "job_id": Field("Job", "", "a job's number, such as 12"),
    "since": Field("Since", "YYYY-MM-DD", _DATE),
    "until": Field("Before", "YYYY-MM-DD", _DATE),
    "base": Field("Base", "previous", _SIDE),
    "head": Field("Head", "a job's number", _SIDE),
    "threshold": Field("Threshold (%)", "5", "a percentage from 0 to 10000, such as 5 or 2.5"),
    "backend": Field("Backend", choices=_any_of("cpu", "tenstorrent", "cuda")),
    "fidelity": Field("Fidelity", choices=_any_of("measured", "simulated")),
    "state": Field(
        "State", choices=_any_of("queued", "running", "succeeded", "failed", "cancelled")
    ),
    "expected": Field("Expected", choices={"": "any", "false": "no", "true": "yes"}),
    "across": Field(
        "Pair cases", choices={"": "of one series", "true": "across devices and options"}
    ),
    "step": Field("Step", choices={"": "to fit", "hour": "hour", "day": "day", "week": "week"}),
    "by_label": Field("Also by label", "KEY", "a label's key, such as project"),
    "axis": Field("Along", choices={"": "runs", "time": "time"}),
    "measure": Field("Measure", choices={"": "bandwidth", "peak_share": "share of peak"}),
    "yaxis": Field("Scale", choices={"": "linear", "log": "logarithmic"}),
}


def given(query: QueryParams) -> Parameters:
    """The values of each parameter, but for a form's empty fields."""
    found: Parameters = {}
    for name, value in query.multi_items():
        if value.strip():
            found.setdefault(name, []).append(value.strip())
    return found


def read(model: type[M], parameters: Parameters, **fixed: Any) -> M:
    """The parameters as a model, or an error that says what to type. `fixed` overrides them."""
    known = model.model_fields
    if model.model_config.get("extra") == "forbid":
        refuse_unknown(parameters, known)
    values = {
        name: texts if get_origin(known[name].annotation) is list else texts[-1]
        for name, texts in parameters.items()
        if name in known
    }
    try:
        return validate(model, values | fixed)
    except InvalidInput as error:
        raise _with_advice(error, parameters) from None


def percentage(fraction: str) -> str:
    """An address holds 0.05 where its form shows 5. `static/filters.js` converts it back."""
    with suppress(ValueError):
        return f"{100 * float(fraction):.10g}"
    return fraction


def why_empty(
    database: Database, wanted_labels: Collection[str], branch: str | None = None
) -> list[str]:
    """A sentence for each of these that no result has, with those that there are."""
    if not (wanted_labels or branch):
        return []
    with database.read() as session:
        known = labels.known(session)
    reasons = [
        unknown_label(label, known)
        for label in wanted_labels
        for key, _, value in [label.partition("=")]
        if value not in known.get(key, [])
    ]
    refs = [*known.get("branch", []), *known.get("ref", [])]
    if branch and not any(branch in branch_names(ref) for ref in refs):
        names = sorted({branch_names(ref)[-1] for ref in refs})
        reasons.append(unknown_label(f"branch={branch}", {"branch": names} if names else known))
    return reasons


def _with_advice(error: InvalidInput, parameters: Parameters) -> InvalidInput:
    name, _, index = (error.field or "").rstrip("]").partition("[")
    field, texts = FIELDS.get(name), parameters.get(name, [])
    if not (field and field.advice and texts) or (len(texts) > 1 and not index):
        return error
    typed = texts[int(index or 0)]
    shown = printable(percentage(typed) if name == "threshold" else typed)[:80]
    advised = InvalidInput(f'{field.label} cannot be "{shown}". Type {field.advice}.')
    advised.field = error.field
    return advised
