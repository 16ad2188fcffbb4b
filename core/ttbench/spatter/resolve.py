"""From a suite as it was sent to cases with their patterns expanded."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ttbench.arrays import MAX_INLINE, Indices, to_config
from ttbench.errors import InvalidInput
from ttbench.kinds import CASE_VALUES, MAX_CASES, Case, Suite, Warnings
from ttbench.spatter.options import read_options
from ttbench.spatter.parsing import Draft, Warn, read_case
from ttbench.spatter.patterns import read_pattern, recipe, transform
from ttbench.spatter.sizes import KERNEL_PATTERNS
from ttbench.spatter.workload import NUMBER_KEYS, PATTERN_KEYS

MAX_JOB_INDICES = 2**25
MAX_JOB_INLINE_INDICES = 2**22  # these are kept as JSON, at several times the cost
_CHUNK = 2**16
_SPATTER_ELEMENTS = 8_124_999_999  # Spatter shares this among a suite's cases as their boundary


def resolve(cases: Sequence[object], options: Mapping[str, object]) -> Suite:
    if not 1 <= len(cases) <= MAX_CASES:
        raise InvalidInput(
            f"a suite has from 1 to {MAX_CASES:,} cases, not {len(cases):,}", field="cases"
        )
    shared = read_options(options)
    scale = shared.pop("scale", Fraction(1))
    compress_all = shared.pop("compress", False)
    warnings = Warnings()
    drafts = [
        read_case(case, f"cases[{number}]", scale, partial(warnings.add, number))
        for number, case in enumerate(cases)
    ]
    _check_total(drafts)

    resolved = []
    blobs: dict[str, bytes] = {}
    default_boundary = _SPATTER_ELEMENTS // len(cases) // 2
    for number, draft in enumerate(drafts):
        compressed = compress_all or "compress" in draft.switches
        config = _config(draft, default_boundary, compressed, blobs, partial(warnings.add, number))
        config |= {"scale": str(scale)} if scale != 1 else {}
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


def expanded_size(cases: Sequence[object]) -> int:
    total = CASE_VALUES * len(cases)
    written = [case for case in cases if isinstance(case, Mapping)]
    # A result's `config`, sent as a case, has its generators under `typed`.
    written += [typed for case in written if isinstance(typed := case.get("typed"), Mapping)]
    for case in written:
        for key, value in case.items():
            if "pattern" in key.lower() and isinstance(value, str):
                with suppress(InvalidInput):  # `resolve` will name it
                    total += read_pattern(value, key).length
    return total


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
