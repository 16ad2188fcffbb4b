"""From a suite as it was sent to cases with their patterns expanded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ttbench.arrays import MAX_INLINE, Indices, to_config
from ttbench.errors import InvalidInput
from ttbench.kinds import MAX_CASES, Case, Suite
from ttbench.spatter.draft import Draft, Warn, read_case
from ttbench.spatter.options import read_options
from ttbench.spatter.patterns import compress
from ttbench.spatter.sizes import KERNEL_PATTERNS
from ttbench.spatter.workload import NUMBER_KEYS, PATTERN_KEYS

MAX_JOB_INDICES = 2**25
MAX_JOB_INLINE_INDICES = 2**22  # these are kept as JSON, at several times the cost
_MAX_WARNINGS = 50
_SPATTER_ELEMENTS = 8_124_999_999  # Spatter shares this among a suite's cases as their boundary


def resolve(cases: Sequence[object], options: Mapping[str, object]) -> Suite:
    if not 1 <= len(cases) <= MAX_CASES:
        raise InvalidInput(
            f"a suite has from 1 to {MAX_CASES:,} cases, not {len(cases):,}", field="cases"
        )
    shared = read_options(options)
    scale = shared.pop("scale", Fraction(1))
    compress_all = shared.pop("compress", False)
    warnings = _Warnings()
    drafts = [
        read_case(case, f"cases[{number}]", scale, partial(warnings.add, number))
        for number, case in enumerate(cases)
    ]
    _check_total(drafts)

    resolved = []
    blobs: dict[str, bytes] = {}
    default_boundary = _SPATTER_ELEMENTS // len(cases) // 2
    for number, draft in enumerate(drafts):
        patterns = _expand(draft, default_boundary, partial(warnings.add, number))
        if compress_all or "compress" in draft.switches:
            patterns = {key: compress(indices) for key, indices in patterns.items()}
        _check_inner_pattern(draft, patterns)
        config = _config(draft, patterns, blobs) | ({"scale": str(scale)} if scale != 1 else {})
        own = {"atomic_writes": True} if "atomic_writes" in draft.switches else {}
        resolved.append(
            Case(
                name=draft.name,
                kernel=draft.kernel,
                config=config,
                options=shared | own,
                bytes=draft.bytes,
            )
        )
    return Suite(cases=resolved, warnings=warnings.lines(), blobs=blobs)


class _Warnings:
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


def _check_total(drafts: Sequence[Draft]) -> None:
    total = sum(pattern.length for draft in drafts for pattern in draft.patterns.values())
    kept = [draft.length(key) for draft in drafts for key in draft.patterns]
    inline = sum(length for length in kept if length <= MAX_INLINE)
    for which, indices, limit in [
        ("patterns", total, MAX_JOB_INDICES),
        (f"patterns of up to {MAX_INLINE:,} indices", inline, MAX_JOB_INLINE_INDICES),
    ]:
        if indices > limit:
            raise InvalidInput(
                f"the {which} hold {indices:,} indices in all, and the limit for one job is "
                f"{limit:,}; split the suite",
                field="cases",
            )


def _expand(draft: Draft, default_boundary: int, warn: Warn) -> dict[str, Indices]:
    patterns = {key: p.expand()[: draft.length(key)] for key, p in draft.patterns.items()}
    chosen = draft.numbers.get("boundary")
    boundary = chosen or default_boundary
    for key, indices in patterns.items():
        if int(indices.max()) >= boundary:
            indices %= boundary
            if not chosen:
                warn(f"Spatter's default boundary of {boundary:,} changed indices of {key}")
    return patterns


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
    draft: Draft, patterns: Mapping[str, Indices], blobs: dict[str, bytes]
) -> dict[str, Any]:
    return {
        "kernel": draft.kernel,
        **{key: to_config(patterns[key], blobs) if key in patterns else [] for key in PATTERN_KEYS},
        **{key: draft.numbers[key] for key in NUMBER_KEYS},
        "typed": {key: pattern.typed for key, pattern in draft.patterns.items() if pattern.typed},
        "stride": _stride(draft.kernel, patterns),
        **({"seed": draft.numbers["seed"]} if "seed" in draft.numbers else {}),
    }


def _stride(kernel: str, patterns: Mapping[str, Indices]) -> int | None:
    """The step between the elements that an iteration touches, if it is always the same."""
    sides = [patterns[key] for key in KERNEL_PATTERNS[kernel]]
    if kernel.startswith("multi"):
        sides = [sides[0][sides[1]]]
    if len(sides[0]) < 2:
        return None
    step = int(sides[0][1] - sides[0][0])
    return step if step > 0 and all((np.diff(side) == step).all() for side in sides) else None
