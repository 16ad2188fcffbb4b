"""Spatter's patterns. Reading one gives its length; only expanding it spends memory."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from ttbench.arrays import NARROW, WIDE, Indices, reference
from ttbench.errors import InvalidInput, TTBenchError
from ttbench.large_json import LazyArray
from ttbench.spatter.values import MAX_NUMBER, decimal, shown, whole_number

MAX_LENGTH = 2**24
MAX_GENERATOR_CHARACTERS = 10_000
_PAGE = 512  # elements, as Spatter's compression counts them
_CHUNK = 2**16
_COMPRESS_CHUNK = 2**20  # larger, as each is merged into all the pages so far
_FORMS = {
    "UNIFORM": "UNIFORM:length:stride, with an optional :delta or :NR",
    "MS1": "MS1:length:locations:gaps",
    "LAPLACIAN": "LAPLACIAN:dimensions:order:size",
}


@dataclass(frozen=True)
class Pattern:
    length: int
    expand: Callable[[], Indices]  # gives a new array each time
    delta: int | None = None  # the delta that a generator sets
    typed: str | None = None  # None for an array, and for a list too long to keep as text


def read_pattern(value: object, field: str) -> Pattern:
    if isinstance(value, str):
        pattern = _read_text(value.replace('"', ""), field)
        return replace(pattern, typed=value if len(value) <= MAX_GENERATOR_CHARACTERS else None)
    if not isinstance(value, list | LazyArray):
        raise InvalidInput(
            f"must be an array of indices or a string such as UNIFORM:8:1, not {shown(value)}",
            field=field,
        )
    return Pattern(_checked_length(len(value), field), lambda: _from_array(value, field))


def transform(indices: Indices, boundary: int, compressed: bool) -> Indices:
    """Apply Spatter's `boundary` and `compress`, in place."""
    if int(indices.max()) >= boundary:
        indices %= boundary
    return compress(indices) if compressed else indices


def compress(indices: Indices) -> Indices:
    """Number the pages in the order in which they first appear, which closes the gaps. In place."""
    known, numbers = np.empty(0, np.int64), np.empty(0, np.int32)  # sorted by page
    for start in range(0, len(indices), _COMPRESS_CHUNK):
        chunk = indices[start : start + _COMPRESS_CHUNK]
        pages = chunk // _PAGE
        distinct, first_seen = np.unique(pages, return_index=True)
        places = np.searchsorted(known, distinct)
        new = places == np.searchsorted(known, distinct, "right")
        ranks = np.argsort(np.argsort(first_seen[new]))
        numbers = np.insert(numbers, places[new], len(known) + ranks)
        known = np.insert(known, places[new], distinct[new])
        chunk += (numbers[np.searchsorted(known, pages)] - pages) * _PAGE
    return indices


def recipe(typed: str, length: int, boundary: int, compressed: bool) -> bytes:
    """A blob that stands for a pattern's indices. Stored ones depend on these keys."""
    steps = {"typed": typed, "length": length, "boundary": boundary, "compress": compressed}
    return json.dumps(steps).encode()


def from_config(value: list[int] | Mapping[str, Any], blobs: Mapping[str, bytes]) -> Indices:
    """The indices of a pattern in a resolved configuration. See `ttbench.arrays`."""
    if isinstance(value, list):
        return np.array(value, np.int64)
    blob = blobs[value["digest"]]
    for form in (WIDE, NARROW):
        if len(blob) == form.itemsize * value["length"]:
            return np.frombuffer(blob, form).astype(np.int64, copy=False)
    steps = json.loads(blob)
    generated = read_pattern(steps["typed"], "typed").expand()[: steps["length"]]
    indices = transform(generated, steps["boundary"], steps["compress"])
    if reference(indices) != value:
        raise TTBenchError(f"{shown(steps['typed'])} no longer gives the indices that were stored")
    return indices


def _read_text(text: str, field: str) -> Pattern:
    if not text[:1].isalpha():
        length = _checked_length(text.count(",") + 1 if text else 0, field)
        return Pattern(length, lambda: _from_list(text, field))
    if len(text) > MAX_GENERATOR_CHARACTERS:
        limit = f"{MAX_GENERATOR_CHARACTERS:,} characters"
        raise InvalidInput(f"a generator has at most {limit}: {shown(text)}", field=field)
    name, *parts = text.split(":")
    if name not in _FORMS:
        cause = "must be in upper case" if name.upper() in _FORMS else "is unknown"
        raise InvalidInput(
            f"the generator {shown(name)} {cause}; use {', '.join(_FORMS)} or a list like 0,4,8",
            field=field,
        )
    if len(parts) != 3 and (name, len(parts)) != ("UNIFORM", 2):
        raise InvalidInput(f"{shown(text)} is not of the form {_FORMS[name]}", field=field)
    try:
        return {"UNIFORM": _uniform, "MS1": _ms1, "LAPLACIAN": _laplacian}[name](*parts)
    except InvalidInput as error:
        raise InvalidInput(f"in {shown(text)}, {error}", field=field) from None


def _uniform(length_text: str, stride_text: str, delta_text: str | None = None) -> Pattern:
    length = _checked_length(decimal(length_text, "length", 1))
    stride = decimal(stride_text, "stride", 1)
    _check_reach(length * stride)
    if delta_text is None:
        delta = None
    elif delta_text == "NR":
        delta = length * stride
    elif delta_text.upper() == "NR":
        raise InvalidInput("NR must be in upper case")
    else:
        delta = decimal(delta_text, "delta", 1)
    return Pattern(length, lambda: np.arange(length, dtype=np.int64) * stride, delta)


def _ms1(length_text: str, locations_text: str, gaps_text: str) -> Pattern:
    length = _checked_length(decimal(length_text, "length", 1))
    locations = [decimal(part, "locations", 0) for part in locations_text.split(",")]
    gaps = [decimal(part, "gaps", 0) for part in gaps_text.split(",")]
    if len(gaps) == 1:
        gaps *= len(locations)
    if len(gaps) != len(locations):
        raise InvalidInput(
            f"{len(gaps)} gaps do not match {len(locations)} locations; give one gap, or one each"
        )
    # Spatter waits for each location in turn, so it never gets past one that is out of order.
    rising = 1 + len(list(takewhile(lambda pair: pair[0] < pair[1], pairwise(locations))))
    if locations[0] == gaps[0] == 0:
        raise InvalidInput("a gap of 0 at location 0 would give the index -1")
    jumps = {at: gap for at, gap in zip(locations[:rising], gaps, strict=False) if at < length}
    _check_reach(length + sum(jumps.values()))

    def expand() -> Indices:
        steps = np.ones(length, np.int64)
        steps[list(jumps)] = list(jumps.values())
        steps[0] -= 1
        return np.cumsum(steps, out=steps)

    return Pattern(length, expand)


def _laplacian(dimensions_text: str, order_text: str, size_text: str) -> Pattern:
    dimensions = decimal(dimensions_text, "dimensions", 1)
    order = decimal(order_text, "order", 1)
    size = decimal(size_text, "size", 1)
    length = _checked_length(2 * dimensions * order + 1)
    # Capping the exponent keeps the power cheap, and changes only one that is refused anyway.
    centre = order * size ** min(dimensions - 1, 64)
    _check_reach(2 * centre)

    def expand() -> Indices:
        axes = size ** np.arange(dimensions, dtype=np.int64)
        arms = np.outer(axes, np.arange(1, order + 1)).ravel()
        return np.concatenate([centre - arms[::-1], [centre], centre + arms])

    return Pattern(length, expand, delta=1)


def _checked_length(length: int, field: str | None = None) -> int:
    if length == 0:
        raise InvalidInput("the pattern is empty", field=field)
    if length > MAX_LENGTH:
        raise InvalidInput(
            f"the pattern has {length:,} indices, and the limit is {MAX_LENGTH:,}", field=field
        )
    return length


def _check_reach(largest: int) -> None:
    if largest > MAX_NUMBER:
        raise InvalidInput("the indices do not fit in 63 bits")


def _from_list(text: str, field: str) -> Indices:
    if stray := re.search("[^0-9,]", text):
        raise InvalidInput(
            f"a list holds only digits and commas, but character {stray.start() + 1:,} "
            f"is {shown(stray[0])}",
            field=field,
        )
    if text[0] == "," or text[-1] == "," or ",," in text:
        raise InvalidInput("a list needs an index on both sides of every comma", field=field)
    indices = np.fromstring(text, np.uint64, sep=",")  # past 64 bits, it gives the largest value
    if int(indices.max()) > MAX_NUMBER:
        raise InvalidInput(f"must be at most {MAX_NUMBER:,}", field=f"{field}[{indices.argmax()}]")
    return indices.view(np.int64)


def _from_array(values: Sequence[object] | LazyArray, field: str) -> Indices:
    indices, start = np.empty(len(values), np.int64), 0
    chunks: Iterable[Sequence[object]]
    chunks = values.chunks(field) if isinstance(values, LazyArray) else _chunks(values)
    for chunk in chunks:
        converted = _convert(chunk)
        indices[start : start + len(chunk)] = (
            converted
            if converted is not None
            else [whole_number(v, f"{field}[{at}]", 0) for at, v in enumerate(chunk, start)]
        )
        start += len(chunk)
    return indices


def _chunks(values: Sequence[object]) -> Iterator[Sequence[object]]:
    return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))


def _convert(values: Sequence[object]) -> Indices | None:
    """The values at NumPy's speed, or None if one of them needs a closer look."""
    types = set(map(type, values))
    if types <= {int, float}:
        with suppress(OverflowError, ValueError):
            indices = np.array(values, np.int64)
            if indices.min() >= 0 and (float not in types or indices.tolist() == values):
                return indices
    return None
