"""From a Spatter suite as it was sent to checked cases.

Sweeps are counted first. Each case is then read as a `Draft`, which knows its sizes. Patterns are
expanded only once the whole suite is known to be within the limits.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ttbench.arrays import MAX_INLINE, Indices, reference, to_config
from ttbench.errors import InvalidInput
from ttbench.kinds import CASE_VALUES, MAX_CASES, Case, Suite, Warnings
from ttbench.spatter import sweeps
from ttbench.spatter.options import read_options
from ttbench.spatter.patterns import Pattern, read_pattern, recipe, transform
from ttbench.spatter.values import MAX_NUMBER, Keys, choice, shown, switch, whole_number
from ttbench.spatter.workload import (
    DELTA_OF,
    ELEMENT_BYTES,
    KERNEL_PATTERNS,
    NUMBER_KEYS,
    PATTERN_KEYS,
    moving_patterns,
    reported_bytes,
)
from ttbench.text import storable

_MAX_RUNS = 10_000
_MAX_NAME = 256
_MAX_NAMED_VALUE = 40
NUMBER_RANGES = {
    "delta": (0, MAX_NUMBER),
    "delta_gather": (0, MAX_NUMBER),
    "delta_scatter": (0, MAX_NUMBER),
    "count": (1, MAX_NUMBER),
    "wrap": (1, MAX_NUMBER),
    "nruns": (1, _MAX_RUNS),
    "pattern_size": (1, MAX_NUMBER),
    "boundary": (0, MAX_NUMBER),
    "seed": (0, MAX_NUMBER),
    "local_work_size": (0, MAX_NUMBER),
}
_DEFAULTS = dict.fromkeys(DELTA_OF.values(), 8) | {"count": 1024, "wrap": 1, "nruns": 10}
_SWITCHES = ("compress", "atomic_writes")
_CASE_KEYS = ("kernel", "name", *PATTERN_KEYS, *NUMBER_RANGES, *_SWITCHES)
_KEYS = Keys(*_CASE_KEYS, "sweep", runs="nruns")
_SWEEP_KEYS = sweeps.keys_with(*_CASE_KEYS, runs="nruns")
_DERIVED = ("typed", "stride", "scale")  # what resolving adds to a case
_MAX_KEYS = 100

Warn = Callable[[str], None]

_MAX_JOB_INDICES = 2**25
_MAX_JOB_INLINE_INDICES = 2**22  # these are kept as JSON, at several times the cost
_MAX_SWEPT_CHARACTERS = 2**27  # as many as a file could hold with its sweeps written out
_CHUNK = 2**16
_SPATTER_ELEMENTS = 8_124_999_999  # Spatter shares this among a suite's cases as their boundary


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One object of a suite. With a sweep, it stands for several cases."""

    path: str
    given: dict[str, object]
    axes: sweeps.Axes
    size: int
    warn: Warn


@dataclass(frozen=True, kw_only=True)
class Draft:
    path: str  # such as cases[2]
    given: dict[str, object]  # the keys that are known, under their proper names
    name: str
    kernel: str
    patterns: dict[str, Pattern]  # those that were given
    numbers: dict[str, int]  # with defaults, generators' deltas and the scale applied
    switches: set[str]  # those that are on
    options: dict[str, Any]  # those that a sweep sets

    def length(self, key: str) -> int:
        """The length that a pattern will have."""
        return self.numbers.get("pattern_size", self.patterns[key].length)

    @property
    def bytes(self) -> int:
        length = self.length(KERNEL_PATTERNS[self.kernel][-1])
        return reported_bytes(self.kernel, length, self.numbers["count"])


def _read_entries(cases: Sequence[object], warnings: Warnings) -> list[Entry]:
    said: set[tuple[int, str]] = set()

    def warn(number: int, text: str) -> None:
        """Once for a whole sweep."""
        if (number, text) not in said:
            warnings.add(number, text)
            if len(said) < MAX_CASES:
                said.add((number, text))

    entries = [_read_entry(case, f"cases[{n}]", partial(warn, n)) for n, case in enumerate(cases)]
    total = sum(entry.size for entry in entries)
    text = sum(e.size * sweeps.characters(e.given, e.axes) for e in entries if e.axes)
    for amount, limit, what in [
        (total, MAX_CASES, "cases"),
        (text, _MAX_SWEPT_CHARACTERS, "characters of patterns"),
    ]:
        if amount > limit:
            message = f"the sweeps expand to {amount:,} {what}, and the limit is {limit:,}"
            raise InvalidInput(message, field="cases")
    return entries


def _read_entry(case: object, path: str, warn: Warn) -> Entry:
    given = _known_values(case, path, warn)
    axes = sweeps.read_axes(given.pop("sweep", None), _SWEEP_KEYS, path, warn)
    return Entry(path=path, given=given, axes=axes, size=sweeps.size(axes, path), warn=warn)


def _drafts(entry: Entry, scale: Fraction) -> list[Draft]:
    return [_read_case(entry, point, scale) for point in sweeps.points(entry.axes, entry.path)]


def _read_case(entry: Entry, point: Mapping[str, Any], scale: Fraction) -> Draft:
    path, given = entry.path, entry.given | sweeps.case_keys(point)
    kernel = read_kernel(given.get("kernel", "gather"), f"{path}.kernel")
    given |= sweeps.generators(given, kernel, point, path)
    options = sweeps.options(point, path)
    patterns = _read_patterns(given, path)
    numbers = _read_numbers(given, patterns, path, entry.warn)
    name = _read_name(given.get("name", ""), f"{path}.name")
    # Tables show a case's name, or else a summary that has no options. Points must differ.
    if point and (name or options):
        others = {
            key: _place_in(entry.axes[key], each) if isinstance(each, list) else each
            for key, each in point.items()
            if key not in ("name", *options)
        }
        given["name"] = name = _with_values(name, others)
    numbers["count"] = max(1, int(numbers["count"] * scale))
    draft = Draft(
        path=path,
        given=given,
        name=_with_values(name, options),
        kernel=kernel,
        patterns=patterns,
        numbers=numbers,
        switches={key for key in _SWITCHES if switch(given.get(key, False), f"{path}.{key}")},
        options=options,
    )
    _check_lengths(draft)
    _check_addressable(draft)
    return draft


def _known_values(case: object, path: str, warn: Warn) -> dict[str, object]:
    if not isinstance(case, Mapping):
        raise InvalidInput(
            f'a case is an object such as {{"pattern": "UNIFORM:8:1"}}, not {shown(case)}',
            field=path,
        )
    if len(case) > _MAX_KEYS:
        raise InvalidInput(f"a case has at most {_MAX_KEYS} keys, not {len(case):,}", field=path)
    given, unknown = _KEYS.sort(case, path)
    if isinstance(typed := case.get("typed"), Mapping):  # it is a result's `config`
        given = {key: value for key, value in given.items() if value != []} | {"typed": typed}
        unknown = [key for key in unknown if key not in _DERIVED]
    if "op" in unknown and not given.keys() & PATTERN_KEYS:
        raise InvalidInput(f'{path} names an op, so the job needs "kind": "op"', field="kind")
    for key in unknown:
        warn(f"the unknown key {shown(key)} is ignored")
    if unknown and not given.keys() & {*PATTERN_KEYS, "sweep"}:
        raise InvalidInput(
            f"no pattern is given, and these keys are unknown: {', '.join(map(shown, unknown))}",
            field=f"{path}.pattern",
        )
    return given


def _read_patterns(given: Mapping[str, Any], path: str) -> dict[str, Pattern]:
    typed = given.get("typed")
    return {
        key: _regenerated(given[key], typed.get(key), f"{path}.{key}")
        if typed is not None and isinstance(given[key], dict)
        else read_pattern(given[key], f"{path}.{key}")
        for key in PATTERN_KEYS
        if key in given
    }


def _regenerated(stored: dict[str, Any], typed: object, field: str) -> Pattern:
    """A long pattern that a result lists by digest, from the text that it was made from."""
    lost = InvalidInput(
        "a digest does not give the indices; take this case from `ttbench export`, which has them",
        field=field,
    )
    if not isinstance(typed, str):
        raise lost
    pattern = read_pattern(typed, field)

    def expand() -> Indices:
        if reference(indices := pattern.expand()) != stored:  # it was cut, folded or compressed
            raise lost
        return indices

    return replace(pattern, expand=expand)


def read_kernel(value: object, field: str) -> str:
    is_old_name = isinstance(value, str) and value.lower() == "sg"
    return "gs" if is_old_name else choice(value, field, tuple(KERNEL_PATTERNS))


def _read_name(value: object, field: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"must be a string, not {shown(value)}", field=field)
    if len(value) > _MAX_NAME:
        raise InvalidInput(f"has {len(value):,} characters; the limit is {_MAX_NAME}", field=field)
    try:
        return storable(value)
    except ValueError as error:
        raise InvalidInput(str(error), field=field) from None


def _with_values(name: str, values: Mapping[str, object]) -> str:
    """Points differ in their last words, so a name that is too long keeps a digest of those."""
    words = [f"{key}={_spelled(value)}" for key, value in values.items()]
    return _shortened(" ".join(filter(None, [name, *words])), _MAX_NAME)


def _place_in(values: Sequence[object], array: object) -> str:
    """An array may be too long to spell, or even to compare, for every point."""
    return next(f"#{place}" for place, each in enumerate(values) if each is array)


def _spelled(value: object) -> str:
    return _shortened(value, _MAX_NAMED_VALUE) if isinstance(value, str) else shown(value)


def _shortened(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    end = f"...#{zlib.crc32(text.encode(errors='replace')):08x}"
    return text[: width - len(end)] + end


def _read_numbers(
    given: Mapping[str, object], patterns: Mapping[str, Pattern], path: str, warn: Warn
) -> dict[str, int]:
    numbers = {
        key: whole_number(given[key], f"{path}.{key}", *bounds)
        for key, bounds in NUMBER_RANGES.items()
        if key in given
    }
    if "seed" in numbers:
        warn("the seed has no effect, as in Spatter 2")
    for key, pattern in patterns.items():
        delta = DELTA_OF[key]
        if pattern.delta is not None:
            if numbers.get(delta, pattern.delta) != pattern.delta:
                warn(f"{delta} is {pattern.delta}, as the generator sets it, not {numbers[delta]}")
            numbers[delta] = pattern.delta
    return _DEFAULTS | numbers


def _check_lengths(draft: Draft) -> None:
    for key in KERNEL_PATTERNS[draft.kernel]:
        if key not in draft.patterns:
            raise InvalidInput(f"the {draft.kernel} kernel needs it", field=f"{draft.path}.{key}")
    for key, pattern in draft.patterns.items():
        if pattern.length < draft.length(key):
            raise InvalidInput(
                f"is {draft.length(key):,}, but {key} has only {pattern.length:,} indices",
                field=f"{draft.path}.pattern_size",
            )
    if draft.kernel == "gs":
        gathered, scattered = map(draft.length, KERNEL_PATTERNS["gs"])
        if gathered != scattered:
            raise InvalidInput(
                f"has {scattered:,} indices and pattern_gather has {gathered:,}; "
                "gs needs as many in each",
                field=f"{draft.path}.pattern_scatter",
            )


def _check_addressable(draft: Draft) -> None:
    """Refuse sizes that no machine could hold. Whether a device can is judged later."""
    count, wrap = draft.numbers["count"], draft.numbers["wrap"]
    needs = [("count", f"a count of {count:,} moves", draft.bytes)]
    for key in moving_patterns(draft.kernel):
        delta = draft.numbers[DELTA_OF[key]]
        cause = f"a count of {count:,} with a {DELTA_OF[key]} of {delta:,} needs at least"
        needs.append(("count", cause, ELEMENT_BYTES * (delta * (count - 1) + 1)))
    if draft.kernel != "gs":
        needs.append(("wrap", f"a wrap of {wrap:,} needs", draft.bytes // count * wrap))
    for key, cause, size in needs:
        if size > MAX_NUMBER:
            raise InvalidInput(
                f"{cause} {size:,} bytes, and at most {MAX_NUMBER:,} are available on any machine",
                field=f"{draft.path}.{key}",
            )


# From a suite as it was sent to cases with their patterns expanded.


def resolve(cases: Sequence[object], options: Mapping[str, object]) -> Suite:
    if not 1 <= len(cases) <= MAX_CASES:
        raise InvalidInput(
            f"a suite has from 1 to {MAX_CASES:,} cases, not {len(cases):,}", field="cases"
        )
    shared = read_options(options)
    scale = shared.pop("scale", Fraction(1))
    compress_all = shared.pop("compress", False)
    warnings = Warnings()
    entries = _read_entries(cases, warnings)
    groups = [_drafts(entry, scale) for entry in entries]
    drafts = list(chain.from_iterable(groups))
    _check_total(drafts)

    resolved: list[Case] = []
    written: list[object] = []
    blobs: dict[str, bytes] = {}
    default_boundary = _SPATTER_ELEMENTS // len(drafts) // 2
    for entry, group in zip(entries, groups, strict=True):
        for draft in group:
            compressed = compress_all or "compress" in draft.switches
            config = _config(draft, default_boundary, compressed, blobs, entry.warn)
            config |= {"scale": str(scale)} if scale != 1 else {}
            own = {"atomic_writes": True} if "atomic_writes" in draft.switches else {}
            resolved.append(
                Case(
                    name=draft.name,
                    kernel=draft.kernel,
                    config=config,
                    options=shared | own | draft.options,
                    bytes=draft.bytes,
                )
            )
        if entry.axes and all(map(_is_short, group)):
            written.append(_sweep_as_written(entry, group[0]))
        else:
            written += map(partial(_as_written, default_boundary), group, resolved[-len(group) :])
    return Suite(cases=resolved, written=written, warnings=warnings.lines(), blobs=blobs)


def written_out(cases: Sequence[object]) -> tuple[list[dict[str, object]], list[str]]:
    """The suite as Spatter itself reads it, with a case for each point of a sweep, and warnings."""
    plain, warnings = [], Warnings()
    for entry in _read_entries(cases, warnings):
        for key in entry.axes.keys() & sweeps.OPTIONS:
            entry.warn(f"the sweep over {key} is left out, as Spatter's cases have no such key")
        axes = {key: values for key, values in entry.axes.items() if key not in sweeps.OPTIONS}
        for draft in _drafts(replace(entry, axes=axes), Fraction(1)):
            given = draft.given | ({"kernel": draft.kernel} if "kernel" in draft.given else {})
            plain.append({key.replace("_", "-"): value for key, value in given.items()})
    return plain, warnings.lines()


def without_sweep(case: object) -> object:
    """The case as Spatter itself would run it."""
    if not isinstance(case, Mapping):
        return case
    return {key: value for key, value in case.items() if _KEYS.name(key) != "sweep"}


def _is_short(draft: Draft) -> bool:
    """Whether its patterns can be kept with the request just as they were sent."""
    return "typed" not in draft.given and all(
        pattern.typed or (pattern.length <= MAX_INLINE and not isinstance(draft.given[key], str))
        for key, pattern in draft.patterns.items()
    )


def _sweep_as_written(entry: Entry, first: Draft) -> object:
    """A value that the sweep replaces was never checked, so it is left out."""
    arrays = [key for key, pattern in first.patterns.items() if not pattern.typed]
    given = entry.given | {key: first.patterns[key].expand().tolist() for key in arrays}
    return {key: given[key] for key in given if key not in entry.axes} | {"sweep": entry.axes}


def _as_written(default_boundary: int, draft: Draft, case: Case) -> object:
    """A listed pattern takes the form that it has in the configuration, which is never large."""
    listed = [key for key, pattern in draft.patterns.items() if not pattern.typed]
    checked = [*listed, *draft.given.keys() & {"typed"}]
    boundary = draft.numbers.get("boundary") or default_boundary
    sweep = {"sweep": {k: [value] for k, value in draft.options.items()}} if draft.options else {}
    if all(_largest(case.config[key]) < boundary for key in listed):
        return draft.given | {key: case.config[key] for key in checked} | sweep
    # Compressing moved an index past the boundary, which must not fold it when this is read again.
    final = {key: case.config[key] for key in [*draft.patterns, *DELTA_OF.values()]}
    given = {key: value for key, value in draft.given.items() if key != "typed"}
    return given | final | {"boundary": MAX_NUMBER} | sweep


def _largest(listed: list[int] | dict[str, Any]) -> int:
    return max(listed) if isinstance(listed, list) else int(listed["max"])


def expanded_size(cases: Sequence[object]) -> int:
    total = 0
    for case in cases:
        with suppress(InvalidInput):  # `resolve` will name it, before it expands anything
            entry = _read_entry(case, "case", lambda _: None)
            # An array that is read only once costs no more than the body that holds it.
            texts = {k: v for k, v in entry.given.items() if isinstance(v, str) or k == "typed"}
            given = entry.given if entry.axes else texts
            text = sweeps.characters(given, entry.axes) if entry.axes else 0
            total += entry.size * (CASE_VALUES + text + sweeps.indices(given, entry.axes))
    return total


def _check_total(drafts: Sequence[Draft]) -> None:
    total = sum(pattern.length for draft in drafts for pattern in draft.patterns.values())
    kept = [draft.length(key) for draft in drafts for key in draft.patterns]
    inline = sum(length for length in kept if length <= MAX_INLINE)
    for which, indices, limit in [
        ("patterns", total, _MAX_JOB_INDICES),
        (f"patterns of up to {MAX_INLINE:,} indices", inline, _MAX_JOB_INLINE_INDICES),
    ]:
        if indices > limit:
            raise InvalidInput(
                f"the {which} hold {indices:,} indices in all, and the limit for one job is "
                f"{limit:,}; split the suite",
                field="cases",
            )


def _check_inner_pattern(draft: Draft, patterns: Mapping[str, Indices]) -> None:
    if draft.kernel.startswith("multi"):
        inner = KERNEL_PATTERNS[draft.kernel][-1]
        largest, outer_length = int(patterns[inner].max()), len(patterns["pattern"])
        if largest >= outer_length:
            raise InvalidInput(
                f"holds the index {largest:,}, but pattern has only {outer_length:,} indices",
                field=f"{draft.path}.{inner}",
            )


def _config(
    draft: Draft, default_boundary: int, compressed: bool, blobs: dict[str, bytes], warn: Warn
) -> dict[str, Any]:
    boundary = draft.numbers.get("boundary") or default_boundary
    patterns: dict[str, Indices] = {}
    listed: dict[str, Any] = {key: [] for key in PATTERN_KEYS}
    for key, pattern in draft.patterns.items():
        indices = pattern.expand()[: draft.length(key)]
        if not draft.numbers.get("boundary") and int(indices.max()) >= boundary:
            warn(f"Spatter's default boundary of {boundary:,} changed indices of {key}")
        patterns[key] = transform(indices, boundary, compressed)
        steps = recipe(pattern.typed, len(indices), boundary, compressed) if pattern.typed else None
        listed[key] = to_config(patterns[key], blobs, steps)
    _check_inner_pattern(draft, patterns)
    return {
        "kernel": draft.kernel,
        **listed,
        **{key: draft.numbers[key] for key in NUMBER_KEYS},
        "typed": {key: pattern.typed for key, pattern in draft.patterns.items() if pattern.typed},
        "stride": _stride(draft.kernel, patterns),
        **({"seed": draft.numbers["seed"]} if "seed" in draft.numbers else {}),
    }


def _stride(kernel: str, patterns: Mapping[str, Indices]) -> int | None:
    """The step between the elements that an iteration touches, if it is always the same."""
    arrays, step = [patterns[key] for key in KERNEL_PATTERNS[kernel]], None
    for start in range(0, len(arrays[-1]) - 1, _CHUNK):
        sides = [array[start : start + _CHUNK + 1] for array in arrays]
        if kernel.startswith("multi"):
            sides = [arrays[0][sides[1]]]
        step = step or int(sides[0][1] - sides[0][0])
        if step <= 0 or any((np.diff(side) != step).any() for side in sides):
            return None
    return step
