"""One case as a user wrote it: checked and sized, with no pattern expanded yet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from ttbench.arrays import Indices, reference
from ttbench.errors import InvalidInput
from ttbench.spatter.patterns import Pattern, read_pattern
from ttbench.spatter.sizes import DELTA_OF, KERNEL_PATTERNS, moving_patterns, reported_bytes
from ttbench.spatter.values import MAX_NUMBER, Keys, choice, shown, switch, whole_number
from ttbench.spatter.workload import ELEMENT_BYTES, PATTERN_KEYS
from ttbench.text import storable

MAX_RUNS = 10_000
MAX_NAME = 256
NUMBER_RANGES = {
    "delta": (0, MAX_NUMBER),
    "delta_gather": (0, MAX_NUMBER),
    "delta_scatter": (0, MAX_NUMBER),
    "count": (1, MAX_NUMBER),
    "wrap": (1, MAX_NUMBER),
    "nruns": (1, MAX_RUNS),
    "pattern_size": (1, MAX_NUMBER),
    "boundary": (0, MAX_NUMBER),
    "seed": (0, MAX_NUMBER),
    "local_work_size": (0, MAX_NUMBER),
}
_DEFAULTS = dict.fromkeys(DELTA_OF.values(), 8) | {"count": 1024, "wrap": 1, "nruns": 10}
_SWITCHES = ("compress", "atomic_writes")
_KEYS = Keys("kernel", "name", *PATTERN_KEYS, *NUMBER_RANGES, *_SWITCHES, runs="nruns")
_DERIVED = ("typed", "stride", "scale")  # what resolving adds to a case
_MAX_KEYS = 100

Warn = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Draft:
    path: str  # such as cases[2]
    name: str
    kernel: str
    patterns: dict[str, Pattern]  # those that were given
    numbers: dict[str, int]  # with defaults, generators' deltas and the scale applied
    switches: set[str]  # those that are on

    def length(self, key: str) -> int:
        """The length that a pattern will have."""
        return self.numbers.get("pattern_size", self.patterns[key].length)

    @property
    def bytes(self) -> int:
        length = self.length(KERNEL_PATTERNS[self.kernel][-1])
        return reported_bytes(self.kernel, length, self.numbers["count"])


def read_case(case: object, path: str, scale: Fraction, warn: Warn) -> Draft:
    given = _known_values(case, path, warn)
    patterns = _read_patterns(given, path)
    numbers = _read_numbers(given, patterns, path, warn)
    numbers["count"] = max(1, int(numbers["count"] * scale))
    draft = Draft(
        path=path,
        name=_read_name(given.get("name", ""), f"{path}.name"),
        kernel=read_kernel(given.get("kernel", "gather"), f"{path}.kernel"),
        patterns=patterns,
        numbers=numbers,
        switches={key for key in _SWITCHES if switch(given.get(key, False), f"{path}.{key}")},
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
    if unknown and not given.keys() & PATTERN_KEYS:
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
    if len(value) > MAX_NAME:
        raise InvalidInput(f"has {len(value):,} characters; the limit is {MAX_NAME}", field=field)
    try:
        return storable(value)
    except ValueError as error:
        raise InvalidInput(str(error), field=field) from None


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
