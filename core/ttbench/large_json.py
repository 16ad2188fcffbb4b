"""Large JSON whose bulk is patterns, read without making an object of every index.

As Python objects, indices take some 40 bytes each. So the patterns' arrays are left in the file,
with a placeholder in the text that is parsed, and are read a chunk at a time when they are needed.
"""

import json
import mmap
import re
import secrets
from collections.abc import Iterator
from typing import NoReturn

from ttbench.errors import InvalidInput

Source = bytes | mmap.mmap

_CHUNK_BYTES = 2**19
# A key, and then an array that holds no string, array or object.
_PATTERN = re.compile(rb'"(?i:pattern(?:[-_ ]?(?:gather|scatter))?)"\s*:\s*\[([^]["{]*)]')


class LazyArray:
    """The text between the brackets of a flat JSON array."""

    def __init__(self, source: Source, start: int, end: int) -> None:
        self._source, self._start, self._end = source, start, end
        self._length = self.line_ends = 0
        for text in self._texts():
            self._length += text.count(b",") + 1
            self.line_ends += text.count(b"\n")

    def __len__(self) -> int:
        return self._length

    def chunks(self, field: str) -> Iterator[list[object]]:
        for text in self._texts():
            try:
                values = json.loads(b"[%s]" % text, parse_constant=refuse_constant)
            except ValueError as error:
                cause = getattr(error, "msg", str(error).partition(";")[0])
                raise InvalidInput(f"not valid JSON: {cause}", field=field) from None
            if not values:
                raise InvalidInput("not valid JSON: Expecting value", field=field)
            yield values

    def _texts(self) -> Iterator[bytes]:
        start = self._start
        while start <= self._end:
            comma = self._source.find(b",", start + _CHUNK_BYTES, self._end)
            end = self._end if comma < 0 else comma
            yield self._source[start:end]
            _unload(self._source)
            start = end + 1


def lift_patterns(
    source: Source, start: int, end: int, least_bytes: int
) -> tuple[bytes, dict[str, LazyArray]]:
    """The text with a string in place of each pattern of that size or more, and those by it.

    Lines keep their numbers.
    """
    arrays: dict[str, LazyArray] = {}
    kept, prefix = [], secrets.token_hex(16)
    for found in _PATTERN.finditer(source, start, end):
        first, last = found.span(1)
        if last - first >= least_bytes and source.find(b",", first, last) >= 0:
            array = arrays[name := f"{prefix}-{len(arrays)}"] = LazyArray(source, first, last)
            kept += [source[start : first - 1], f'"{name}"'.encode(), b"\n" * array.line_ends]
            start = last + 1
    kept.append(source[start:end])
    _unload(source)
    return b"".join(kept), arrays


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON number")


def _unload(source: Source) -> None:
    """Pages of a mapped file count as this process's memory until it lets go of them."""
    if isinstance(source, mmap.mmap):
        source.madvise(mmap.MADV_DONTNEED)
