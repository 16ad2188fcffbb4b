"""The options of a Spatter job, and what they come to on a device."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.spatter.values import Keys, choice, shown, switch, whole_number
from ttbench.text import printable

LAYOUTS = ("packed", "slot")
CPU_DEFAULTS = {
    "threads": 1,
    "atomic_writes": False,
    "dense_buffers": False,
    "atomic_thread_fence": False,
}
CHIP_DEFAULTS = {"layout": "packed", "coalesce": False, "cores": "all", "atomic_writes": False}
# Fraction would also take an exponent that it needs minutes to work out.
_SCALE = re.compile(r"[0-9]{1,18}/0*[1-9][0-9]{0,18}|[0-9]?\.?[0-9]{1,30}(e-[0-9]{1,2})?")


def read_scale(value: object, field: str) -> Fraction:
    text = str(value).replace(" ", "") if isinstance(value, str | float) or value == 1 else ""
    if len(text) > 60 or not _SCALE.fullmatch(text) or not 0 < Fraction(text) <= 1:
        raise InvalidInput(
            f"must be above 0 and at most 1, such as 1/32 or 0.25, not {shown(value)}", field=field
        )
    return Fraction(text)


def _number_or_all(value: object, field: str) -> int | str:
    if isinstance(value, str) and value.lower() == "all":
        return "all"
    return whole_number(value, field, 1)


_READERS: dict[str, Callable[[object, str], Any]] = {
    "layout": lambda value, field: choice(value, field, LAYOUTS),
    "coalesce": switch,
    "cores": _number_or_all,
    "threads": _number_or_all,
    "atomic_writes": switch,
    "dense_buffers": switch,
    "atomic_thread_fence": switch,
    "compress": switch,
    "scale": read_scale,
}
OPTIONS = tuple(_READERS)
_KEYS = Keys(*OPTIONS)


def read_option(name: str, value: object, field: str) -> Any:
    return _READERS[name](value, field)


def read_options(given: Mapping[str, object]) -> dict[str, Any]:
    """The options that were given, checked and under their proper names. Null is not given."""
    known, unknown = _KEYS.sort(given, "options")
    if unknown:
        raise InvalidInput(
            f"a Spatter job has no such option; use {', '.join(OPTIONS)}",
            field=f"options.{printable(unknown[0][:60])}",
        )
    return {
        name: read_option(name, value, f"options.{name}")
        for name, value in known.items()
        if value is not None
    }


def settle_options(options: Mapping[str, Any], device: Description) -> dict[str, Any]:
    if device.backend == "cpu":
        settled = {name: options.get(name, default) for name, default in CPU_DEFAULTS.items()}
        threads = settled["threads"]
        settled["threads"] = device.cores if threads == "all" else min(threads, device.cores)
        return settled
    # Wolfpine needs up to a minute to launch a program on the whole grid.
    defaults = CHIP_DEFAULTS | ({"cores": 1} if device.card == "wolfpine" else {})
    settled = {name: options.get(name, default) for name, default in defaults.items()}
    if settled["cores"] == "all":
        settled["cores"] = device.cores
    return settled
