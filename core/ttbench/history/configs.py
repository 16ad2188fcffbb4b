"""A configuration as a file holds it, with every pattern inline, and as the store holds it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ttbench.arrays import MAX_INLINE, reference, references
from ttbench.errors import InvalidInput
from ttbench.kinds import get_kind
from ttbench.large_json import LazyArray
from ttbench.models.results import COMMAND
from ttbench.spatter.patterns import from_config, read_pattern, recipe
from ttbench.spatter.values import MAX_NUMBER
from ttbench.spatter.workload import NUMBER_KEYS, PATTERN_KEYS
from ttbench.text import storable

MAX_STORED_BYTES = 2**17  # of a configuration and its options, without long patterns
_MAX_COMMAND_BYTES = 2**21  # the longest command line of a job, with every character escaped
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
    if kind == COMMAND:
        _check_command(config, options)
    _check_storable(stored.config, "config", _MAX_COMMAND_BYTES if kind == COMMAND else None)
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


def _check_command(config: dict[str, Any], options: dict[str, Any]) -> None:
    if options:
        raise InvalidInput("a command has none", field="options")
    for key in ("argv", "env"):
        words = config.get(key)
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise InvalidInput("must be a list of strings, or []", field=f"config.{key}")


def _resolve_spatter(config: dict[str, Any], options: dict[str, Any]) -> Stored:
    for key in PATTERN_KEYS:
        if not isinstance(config.get(key, []), list | LazyArray):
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
    resolved = suite.cases[0].config | rest
    return Stored(resolved, options, suite.blobs | _recipes(resolved))


def _recipes(config: Mapping[str, Any]) -> dict[str, bytes]:
    """Blobs for the long patterns that are just what their `typed` text gives."""
    found, typed = {}, config.get("typed")
    for key, digest in references(config).items() if isinstance(typed, dict) else ():
        with suppress(InvalidInput):
            pattern = read_pattern(config["typed"].get(key), key)
            fits = pattern.length == config[key]["length"]
            if pattern.typed and fits and reference(pattern.expand()) == config[key]:
                steps = recipe(pattern.typed, pattern.length, MAX_NUMBER, compressed=False)
                if len(steps) <= MAX_INLINE:  # so that its size is not that of any array
                    found[digest] = steps
    return found


def _check_storable(value: Mapping[str, Any], field: str, limit: int | None = None) -> None:
    limit = limit or MAX_STORED_BYTES
    try:
        size = len(json.dumps(value, allow_nan=False))
    except ValueError:
        raise InvalidInput("holds NaN or an infinity", field=field) from None
    except TypeError:  # a long array, in a kind of job that has no patterns
        size = limit + 1
    if size > limit:
        raise InvalidInput(f"is over the limit of {limit:,} bytes", field=field)
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise InvalidInput(f"is nested more than {_MAX_DEPTH} deep", field=field)
