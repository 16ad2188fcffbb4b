"""The kinds of job. Each is a module that meets `Kind`, and a line in `_MODULES`."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol, cast

from ttbench.errors import InvalidInput
from ttbench.hardware import Description

_MODULES = {
    "spatter": "ttbench.spatter.kind",
    "op": "ttbench.ops.kind",
    "command": "ttbench.command.kind",
}
_ONLY_IMPORTED = {"profile": "ttbench.profiles.kind"}  # results have these kinds, and no job does

MAX_CASES = 10_000
CASE_VALUES = 100  # about what a resolved case holds, apart from its patterns
_MAX_WARNINGS = 50


@dataclass(frozen=True, kw_only=True)
class Case:
    """One thing to measure. `config` and `options` are plain JSON."""

    name: str
    kernel: str  # Spatter's kernel, or the op's name
    config: dict[str, Any]
    options: dict[str, Any]
    bytes: int  # moved by one run


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A job's cases, checked and expanded, but not yet settled for a device."""

    cases: list[Case]
    # The cases as they were sent, with each long array as its digest.
    written: list[object] = field(compare=False)
    warnings: list[str] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)  # see ttbench.arrays
    mesh: tuple[int, int] = (1, 1)  # the smallest mesh that can run every case


@dataclass(frozen=True, kw_only=True)
class Fit:
    """What a case needs of a device, and the reason if the device cannot run it."""

    host_bytes: int
    device_bytes: int
    refusal: str | None = None


class Warnings:
    """Each warning once, with the cases that it is about."""

    def __init__(self) -> None:
        self._cases: dict[str, list[int]] = defaultdict(list)

    def add(self, case: int, text: str) -> None:
        if text in self._cases or len(self._cases) <= _MAX_WARNINGS:
            self._cases[text].append(case)

    def lines(self) -> list[str]:
        lines = [
            f"cases[{first}]{f' and {len(others):,} more' if others else ''}: {text}"
            for text, (first, *others) in self._cases.items()
        ]
        if len(lines) > _MAX_WARNINGS:
            lines[-1] = "further warnings are left out"
        return lines


class Kind(Protocol):
    def resolve(self, cases: Sequence[object], options: Mapping[str, object]) -> Suite:
        """Check and expand what a user sent, or raise `InvalidInput` naming case and field."""

    def expanded_size(self, cases: Sequence[object]) -> int:
        """About how many values `resolve` would make of these. It expands nothing."""

    def settle(self, case: Case, device: Description) -> Case:
        """Fill the defaults that depend on the device, and drop options that it has no use for."""

    def warnings(self, case: Case, device: Description) -> list[str]:
        """What the user should know of running a case, not yet settled, on this device."""

    def fit(self, case: Case, device: Description, timeout_s: float) -> Fit:
        """Judge a settled case."""

    def identity(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The part of a configuration that makes results comparable."""

    def kernel(self, config: Mapping[str, Any]) -> str:
        """What `Case.kernel` is for this configuration."""

    def summary(self, config: Mapping[str, Any]) -> str:
        """A few words that tell this case from its neighbours in a table."""


def get_kind(name: str) -> Kind:
    if (module := _MODULES.get(name) or _ONLY_IMPORTED.get(name)) is None:
        raise InvalidInput(f"unknown kind {name!r}; use {', '.join(_MODULES)}", field="kind")
    return cast(Kind, import_module(module))


def content_digest(value: object) -> str:
    """A digest of JSON data that does not depend on the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def series_id(
    kind: str,
    config: Mapping[str, Any],
    options: Mapping[str, Any],
    fidelity: str,
    device_class: str,
) -> str:
    """The name that comparable results share. Another recipe would need another prefix."""
    parts = [kind, get_kind(kind).identity(config), options, fidelity, device_class]
    return "s1-" + content_digest(parts)[:20]
