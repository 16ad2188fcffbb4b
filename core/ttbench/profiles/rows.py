"""What is kept of a profile's rows, and the bytes in which they are stored and exported.

The bytes are a zlib stream of a heading line, each of `COLUMNS` as little-endian doubles, and a
line for each distinct call. They may come from anyone, so `unpack` trusts none of it.
"""

import hashlib
import re
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttbench.errors import InvalidInput, TooLarge
from ttbench.models.profiles import Tensor

MAX_ROWS = 500_000
MAX_CALLS = 100_000
MAX_CALL_BYTES = 64 * 2**20  # of all distinct calls together
MAX_ROW_CHARACTERS = 2**20  # of the CSV
MAX_TENSORS = 64  # inputs, and also outputs, that are kept of a call
MAX_NAME = 200
LARGEST = 1e18
COLUMNS = ("call", "device", "duration", "gap", "host_duration", "trace", "replay")
CALL, DEVICE, DURATION, GAP, HOST_DURATION, TRACE, REPLAY = range(len(COLUMNS))
FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")
ZLIB_START = b"\x78\x5e"  # at `_LEVEL`

_LEVEL = 3
_NUMBERS = np.dtype("<f8")
_MAX_BYTES = 100 + MAX_ROWS * len(COLUMNS) * _NUMBERS.itemsize + MAX_CALL_BYTES
_HEADING = re.compile(rb"ttbench profile 1 (\d{1,9}) (\d{1,5}) (\w{0,32})\n")
_TEXT = r"[^\0-\x1f\x7f-\x9f]"  # a control character is spelled out, in up to four
_CALL = re.compile(
    rf"({_TEXT}{{1,{MAX_NAME}}})\t(device|host|signpost)\t({'|'.join(FIDELITIES)}|)\t([0-9]{{0,5}})"
    rf"\t({_TEXT}{{0,{2 * MAX_TENSORS * 256}}})\t({_TEXT}{{0,{4 * MAX_ROW_CHARACTERS}}})"
)
_SHAPE = r"((?:[1-9][0-9]{0,11},){3}[1-9][0-9]{0,11})"
_TENSOR = re.compile(rf"((?:IN|OUT)PUT_[0-9]+):(?:{_SHAPE}:{_SHAPE}|:):(\w*):(\w*):(\w*)")
_ATTRIBUTE = re.compile(r"""['"](\w+)['"]\s*:\s*(?:'([^']*)'|"([^"]*)"|([^;,}\s]+))""")


@dataclass(frozen=True, eq=False)
class Call:
    """What an op was asked to do. A model repeats few of these, so rows share them."""

    code: str
    type: str  # device, host or signpost
    math_fidelity: str
    cores: int | None
    tensor_text: str
    attribute_text: str

    @classmethod
    def from_line(cls, line: str) -> "Call":
        if not (found := _CALL.fullmatch(line)):
            raise ValueError("one of its calls is malformed")
        code, its_type, fidelity, cores, tensors, attributes = found.groups()
        return cls(code, its_type, fidelity, int(cores or 0) or None, tensors, attributes)

    @property
    def line(self) -> str:
        facts = self.code, self.type, self.math_fidelity, str(self.cores or "")
        return "\t".join([*facts, self.tensor_text, self.attribute_text])

    @cached_property
    def lower_code(self) -> str:
        return self.code.lower()

    def tensors(self) -> dict[str, Tensor]:
        return {
            name: Tensor(name, _shape(shape), _shape(padded), *rest)
            for name, shape, padded, *rest in _TENSOR.findall(self.tensor_text)
        }

    def attributes(self) -> dict[str, str]:
        return {name: "".join(value) for name, *value in _ATTRIBUTE.findall(self.attribute_text)}


def fields_of(value: str) -> dict[str, str]:
    """Those of an attribute such as `Config(grid=(x=8;y=4);block=2)`, each as it is spelled."""
    inner = value.partition("(")[2].removesuffix(")")
    fields: dict[str, str] = {}
    depth = start = 0
    for mark in re.finditer(r"[][(){};,]|$", inner):
        if mark[0] in ("(", "[", "{", ")", "]", "}"):
            depth += 1 if mark[0] in "([{" else -1
        elif not depth:
            name, is_field, text = inner[start : mark.start()].partition("=")
            fields |= {name.strip(): text.strip()} if is_field else {}
            start = mark.end()
    return fields


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()


@dataclass(frozen=True)
class Rows:
    """A file's rows in their order, before the devices' are merged."""

    calls: list[Call]
    columns: NDArray[np.float64]  # one for each of `COLUMNS`. Times are in ns, and NaN is none
    arch: str = ""
    worker_cores: int = 0  # 0 where the file does not say

    def without_times(self) -> "Rows":
        columns = self.columns.copy()
        columns[[DURATION, GAP, HOST_DURATION]] = np.nan
        return replace(self, columns=columns)

    @property
    def has_times(self) -> bool:
        return not np.isnan(self.columns[[DURATION, GAP, HOST_DURATION]]).all()


class Packed(NamedTuple):
    digest: str
    data: bytes


def pack(rows: Rows) -> Packed:
    heading = f"ttbench profile 1 {rows.columns.shape[1]} {rows.worker_cores} {rows.arch}\n"
    calls = "\n".join(call.line for call in rows.calls)
    content = heading.encode() + rows.columns.astype(_NUMBERS).tobytes() + calls.encode()
    return Packed(_digest(content), zlib.compress(content, _LEVEL))


def unpack(data: bytes) -> tuple[Rows, str]:
    """The rows, and their digest."""
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(data, _MAX_BYTES)
        if stream.unconsumed_tail:
            raise TooLarge(f"it expands to over {_MAX_BYTES:,} bytes", field="profile")
        if not stream.eof or stream.unused_data:
            raise ValueError("it is cut short, or something follows it")
        return _rows(content), _digest(content)
    except (zlib.error, ValueError) as error:
        raise InvalidInput(f"not as ttbench wrote it: {error}", field="profile") from None


def _rows(content: bytes) -> Rows:
    if not (heading := _HEADING.match(content)) or not 0 < int(heading[1]) <= MAX_ROWS:
        raise ValueError("its heading is unknown")
    numbers = np.frombuffer(content, _NUMBERS, int(heading[1]) * len(COLUMNS), heading.end())
    start, columns = heading.end() + numbers.nbytes, numbers.reshape(len(COLUMNS), -1).copy()
    if content.count(b"\n", start) >= MAX_CALLS or len(content) - start > MAX_CALL_BYTES:
        raise ValueError("it has too many calls")
    calls = [Call.from_line(line.decode()) for line in content[start:].split(b"\n")]
    if (abs(columns) > LARGEST).any() or not np.isin(columns[CALL], range(len(calls))).all():
        raise ValueError("a number is out of range")
    return Rows(calls, columns, heading[3].decode(), int(heading[2]))


def _digest(content: bytes) -> str:
    """Long patterns are stored beside profiles, and the prefix keeps their digests apart."""
    return "p1-" + hashlib.sha256(content).hexdigest()
