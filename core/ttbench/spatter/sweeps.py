"""What a Spatter case's `sweep` may vary, and the cases that it stands for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ttbench import sweeps
from ttbench.errors import InvalidInput
from ttbench.large_json import LazyArray
from ttbench.spatter.options import read_option
from ttbench.spatter.patterns import MAX_LENGTH, read_pattern
from ttbench.spatter.values import MAX_NUMBER, Keys, shown, whole_number
from ttbench.spatter.workload import KERNEL_PATTERNS, PATTERN_KEYS, moving_patterns

# The other options of a job are keys of a case too, but for `scale`.
OPTIONS = ("cores", "layout", "coalesce", "threads", "dense_buffers", "atomic_thread_fence")
# Each of these sets a field of UNIFORM:length:stride, in one pattern or in the kernel's own.
_UNIFORM: dict[str, tuple[str, str | None]] = {
    "length": ("length", None),
    "stride": ("stride", None),
    "pattern_gather_length": ("length", "pattern_gather"),
    "pattern_gather_stride": ("stride", "pattern_gather"),
    "pattern_scatter_length": ("length", "pattern_scatter"),
    "pattern_scatter_stride": ("stride", "pattern_scatter"),
}
_PLACES = {"length": 1, "stride": 2}

Axes = dict[str, list[Any]]  # the values of each key, under its proper name


def keys_with(*of_a_case: str, **aliases: str) -> Keys:
    own = {"patternlength": "length", "patternstride": "stride"}
    return Keys(*of_a_case, *_UNIFORM, *OPTIONS, **aliases, **own)


def read_axes(sweep: object, keys: Keys, path: str, warn: Callable[[str], None]) -> Axes:
    """What is no part of a sweep only gets a warning, as any unknown key of a case does."""
    if sweep is None:
        return {}
    if not isinstance(sweep, Mapping):
        warn(f'the sweep {shown(sweep)} is ignored: give an object such as {{"stride": [1, 2]}}')
        return {}
    # An op's sweep has paths, so `options.cores` and `pattern.stride` are read too.
    flat: dict[str, object] = {}
    for key, each in sweep.items():
        name = key.removeprefix("options.").replace(".", "_")
        if keys.name(name) and flat.get(name, each) != each:
            raise InvalidInput("is given twice; keep one", field=f"{path}.sweep.{keys.name(name)}")
        flat[name] = each
    known, unknown = keys.sort(flat, f"{path}.sweep")
    for key in unknown:
        warn(
            f"the sweep's unknown key {shown(key)} is ignored: use stride, length, "
            f"{', '.join(OPTIONS)} or a key of a case"
        )
    axes = {key: each for key, each in known.items() if isinstance(each, list) and each}
    for key in sorted(known.keys() - axes.keys()):
        warn(f"the sweep's {key} is ignored: give a list of one or more values")
    return axes


def size(axes: Axes, path: str) -> int:
    return sweeps.sweep_size({"sweep": axes}, path)


def points(axes: Axes, path: str) -> Iterator[dict[str, Any]]:
    """One value of each key. The last key varies fastest, and no keys give one point."""
    return sweeps.expand({"sweep": axes}, path)


def case_keys(point: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in point.items() if key not in (*_UNIFORM, *OPTIONS)}


def options(point: Mapping[str, Any], path: str) -> dict[str, Any]:
    swept = [key for key in point if key in OPTIONS]
    return {key: read_option(key, point[key], f"{path}.sweep.{key}") for key in swept}


def generators(
    given: Mapping[str, object], kernel: str, point: Mapping[str, Any], path: str
) -> dict[str, str]:
    """The patterns whose length or stride this point sets."""
    changed: dict[str, str] = {}
    for axis, (part, only) in _UNIFORM.items():
        if axis not in point:
            continue
        field = f"{path}.sweep.{axis}"
        value = whole_number(point[axis], field, 1, MAX_LENGTH if part == "length" else MAX_NUMBER)
        own = KERNEL_PATTERNS[kernel] if part == "length" else moving_patterns(kernel)
        for key in [only] if only else own:
            text = changed.get(key, given.get(key))
            if not (isinstance(text, str) and text.startswith("UNIFORM")):
                raise InvalidInput(
                    f"needs {key} to be a generator such as UNIFORM:8:1:NR. "
                    f"For other patterns, sweep {key} or pattern-size",
                    field=field,
                )
            read_pattern(text, f"{path}.{key}")
            parts = text.split(":")
            parts[_PLACES[part]] = str(value)
            changed[key] = ":".join(parts)
    return changed


def characters(given: Mapping[str, Any], axes: Axes) -> int:
    """The text of the patterns in an average case of the sweep."""
    return _mean(given, axes, lambda pattern: len(pattern) if isinstance(pattern, str) else 0)


def indices(given: Mapping[str, Any], axes: Axes) -> int:
    """The indices in an average case of the sweep, or somewhat more. It expands nothing."""
    total = _mean(given, axes, _length)
    patterns = len((given.keys() | axes.keys()) & {*PATTERN_KEYS})
    for axis in axes.keys() & _UNIFORM.keys():
        if _UNIFORM[axis][0] == "length":
            lengths = [n for n in axes[axis] if isinstance(n, int | float) and 0 < n <= MAX_LENGTH]
            total += patterns * int(sum(lengths)) // len(axes[axis])
    return total


def _mean(given: Mapping[str, Any], axes: Axes, measure: Callable[[object], int]) -> int:
    typed = given.get("typed", {})  # where a result's `config` has its generators
    choices = [axes.get(key, [given.get(key)]) for key in PATTERN_KEYS]
    choices += [[typed.get(key)] for key in PATTERN_KEYS]
    return sum(-(-sum(map(measure, values)) // len(values)) for values in choices)


def _length(pattern: object) -> int:
    if isinstance(pattern, str | list | LazyArray):
        with suppress(InvalidInput):  # resolving the case will name it
            return read_pattern(pattern, "pattern").length
    return 0
