"""Expanding a case's `sweep` into the product of its values."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Any

from ttbench.errors import InvalidInput

_MAX_SWEEP = 1000
_MAX_PATHS = 16

_PATH = re.compile(r"\w{1,32}(\.(\w{1,32}|\*)|\[(\d{1,4}|\*)\]){0,4}", re.ASCII)


def sweep_size(case: Mapping[str, Any], field: str) -> int:
    """How many cases this one stands for. `field` names it in errors."""
    sweep = case.get("sweep")
    if sweep is None:
        return 1
    if not isinstance(sweep, dict) or len(sweep) > _MAX_PATHS:
        message = f"give an object of up to {_MAX_PATHS} paths, each with a list of values"
        raise InvalidInput(message, field=f"{field}.sweep")
    for path, values in sweep.items():
        if not _PATH.fullmatch(path):
            message = f"{path[:64]!r} is not a path such as inputs.0.shape or args.dim"
            raise InvalidInput(message, field=f"{field}.sweep")
        if not (isinstance(values, list) and values):
            raise InvalidInput("give a list of one or more values", field=f"{field}.sweep.{path}")
    size = prod(map(len, sweep.values()))
    if size > _MAX_SWEEP:
        message = f"it expands to {size:,} cases, and the limit is {_MAX_SWEEP:,}"
        raise InvalidInput(message, field=f"{field}.sweep")
    return size


def expand(case: Mapping[str, Any], field: str) -> Iterator[dict[str, Any]]:
    """The cases of a sweep that `sweep_size` accepts. The last path varies fastest."""
    sweep = case.get("sweep") or {}
    for values in product(*sweep.values()):
        expanded = {key: value for key, value in case.items() if key != "sweep"}
        for path, value in zip(sweep, values, strict=True):
            try:
                expanded = _with(expanded, re.findall(r"\w+|\*", path), value)
            except LookupError as error:
                raise InvalidInput(error.args[0], field=f"{field}.sweep.{path}") from None
        yield expanded


def _with(node: Any, steps: list[str], value: Any) -> Any:
    """A copy of `node` with the value at that path. What is off the path is shared."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(node, list) and (step == "*" or (step.isdigit() and int(step) < len(node))):
        return [
            _with(item, rest, value) if step == "*" or index == int(step) else item
            for index, item in enumerate(node)
        ]
    if (node is None or isinstance(node, dict)) and step != "*":
        return {**(node or {}), step: _with((node or {}).get(step), rest, value)}
    raise LookupError(f"the case has no {step} there")
