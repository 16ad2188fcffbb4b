"""A configuration as a file holds it, with every pattern inline, and as the store holds it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ttbench.arrays import from_config, references
from ttbench.errors import InvalidInput
from ttbench.kinds import get_kind
from ttbench.spatter.values import MAX_NUMBER
from ttbench.spatter.workload import NUMBER_KEYS, PATTERN_KEYS
from ttbench.text import storable

MAX_STORED_BYTES = 2**17  # of a configuration and its options, without long patterns
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Stored:
    config: dict[str, Any]
    options: dict[str, Any]
    blobs: dict[str, bytes]


def inlined(config: Mapping[str, Any], blobs: Mapping[str, bytes]) -> dict[str, Any]:
    long = {key: from_config(config[key], blobs).tolist() for key in references(config)}
    return {**config, **long}


def to_stored(kind: str, config: dict[str, Any], options: dict[str, Any]) -> Stored:
    """Check a configuration from a file, and spell it as a job's would be."""
    stored = _resolve_spatter(config, options) if kind == "spatter" else Stored(config, options, {})
    if references(config):
        raise InvalidInput("give arrays inline, not by digest", field="config")
    _check_storable(stored.config, "config")
    _check_storable(options, "options")
    rules = get_kind(kind)
    try:
        rules.identity(stored.config)
        rules.summary(stored.config)
        if len(storable(rules.kernel(stored.config))) > 256:
            raise ValueError("its kernel's name is too long")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise InvalidInput(f"not that of any {kind} case: {cause}", field="config") from None
    return stored


def _resolve_spatter(config: dict[str, Any], options: dict[str, Any]) -> Stored:
    for key in PATTERN_KEYS:
        if not isinstance(config.get(key, []), list):
            raise InvalidInput(
                "must be an array of indices, as `ttbench export` writes it", field=f"config.{key}"
            )
    keys = ("kernel", *PATTERN_KEYS, *NUMBER_KEYS)
    case = {key: config[key] for key in keys if config.get(key, []) != []}
    try:
        # The indices are final, so no boundary may fold them.
        suite = get_kind("spatter").resolve([case | {"boundary": MAX_NUMBER}], {})
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("cases[0]", "config", 1)) from None
    rest = {key: value for key, value in config.items() if key not in (*keys, "stride")}
    return Stored(suite.cases[0].config | rest, options, suite.blobs)


def _check_storable(value: Mapping[str, Any], field: str) -> None:
    try:
        size = len(json.dumps(value, allow_nan=False))
    except ValueError:
        raise InvalidInput("holds NaN or an infinity", field=field) from None
    if size > MAX_STORED_BYTES:
        raise InvalidInput(f"is over the limit of {MAX_STORED_BYTES:,} bytes", field=field)
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise InvalidInput(f"is nested more than {_MAX_DEPTH} deep", field=field)
