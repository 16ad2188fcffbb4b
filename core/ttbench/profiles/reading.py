"""Reading the profiler's CSV, as it wrote it or as a spreadsheet saved it again."""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import numpy as np

from ttbench.errors import InvalidInput, TooLarge
from ttbench.profiles.header import (
    CODE,
    DEVICE,
    DURATION,
    START_BYTES,
    TYPE,
    Header,
    find_header,
    plain,
)
from ttbench.profiles.rows import (
    COLUMNS,
    FIDELITIES,
    LARGEST,
    MAX_CALL_BYTES,
    MAX_CALLS,
    MAX_NAME,
    MAX_ROW_CHARACTERS,
    MAX_ROWS,
    MAX_TENSORS,
    Call,
    Rows,
)
from ttbench.text import printable

MAX_FILE_BYTES = 2**30

_GAP, _HOST = "OP TO OP LATENCY [ns]", "HOST DURATION [ns]"
_TRACE, _REPLAY = "METAL TRACE ID", "METAL TRACE REPLAY SESSION ID"
_FIDELITY, _CORES, _ATTRIBUTES = "MATH FIDELITY", "CORE COUNT", "ATTRIBUTES"
_ARCH, _WORKERS = "DEVICE ARCH", "AVAILABLE WORKER CORE COUNT"
_NUMBERS = (DEVICE, DURATION, _GAP, _HOST, _TRACE, _REPLAY)  # in the order of `COLUMNS`
_FACTS = (CODE, TYPE, _FIDELITY, _CORES, _ATTRIBUTES, _ARCH, _WORKERS)
_TENSOR_PARTS = ("W", "Z", "Y", "X", "LAYOUT", "DATATYPE", "MEMORY")
_TENSOR_COLUMN = re.compile(rf"(INPUT|OUTPUT)([0-9]{{1,4}})({'|'.join(_TENSOR_PARTS)})")
_NEEDED_FOR = {
    _GAP: "gaps between ops",
    _CORES: "shares of peak FLOP/s",
    _FIDELITY: "shares of peak FLOP/s",
    _ATTRIBUTES: "configurations",
    **{f"INPUT_0_{part}": "rates" for part in "WZYX"},
    **{f"INPUT_0_{part}": "DRAM bandwidths" for part in ("DATATYPE", "MEMORY")},
}
_TYPES = {
    "ttdnndevice": "device", "signpost": "signpost", "pythonfallback": "host", "ttdnncpu": "host",
}  # fmt: skip
_FIDELITY_OF = {name.lower(): name for name in FIDELITIES}
_NO_VALUE = ("", "-", "nan", "n/a", "na", "none", "null")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}((?:\1[0-9]{3})*)((?!\1)[.,][0-9]+)?")
_AS_IN_ACCOUNTS = re.compile(r"\(([0-9.,]+)\)|([0-9.,]+)-")
_SPACING = re.compile("[\\s'\u2019]")
_REMEMBERED_CHARACTERS = 2**24
_CUT_SHORT = "the file is cut short. Did the profiler finish, and was all of it copied?"


def read_rows(path: Path) -> tuple[Rows, list[str]]:
    """The file's rows, and warnings. Raises `InvalidInput` or `TooLarge`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise TooLarge(f"a profile may have at most {MAX_FILE_BYTES:,} bytes")
    with path.open("rb") as file:
        start = file.read(START_BYTES)
        if (header := find_header(start)) is None:
            raise InvalidInput(_why_no_header(start))
        file.seek(0)
        with io.TextIOWrapper(file, header.encoding, "replace", newline="") as text:
            return _Reader(text, header).read()


def _why_no_header(start: bytes) -> str:
    if not start.strip():
        return "the file is empty. Did the profiler finish?"
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        return "this is a workbook or an archive: save or unpack it as CSV"
    return (
        f"no header has the columns {CODE}, {TYPE} and {DURATION}. "
        "Give the profiler's ops_perf_results CSV, with its first line"
    )


class _Reader:
    def __init__(self, text: TextIO, header: Header) -> None:
        self._text, self._delimiter = text, header.delimiter
        self._line = self._row_characters = 0
        self._last_line = ""
        self._warnings: dict[str, str] = {}  # the first of each sort
        self._arch, self._worker_cores = "", 0
        self._calls: list[Call] = []
        self._numbers_of_calls: dict[str, int] = {}
        self._call_bytes = 0
        self._seen: dict[tuple[str, ...], int | None] = {}  # by the cells as they are spelled
        self._seen_characters = 0

        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        lines = self._lines()
        for _ in range(header.lines_above):
            next(lines)
        self._records = self._parsed(lines)
        self._names = next(self._records)
        self._find_columns()

    def read(self) -> tuple[Rows, list[str]]:
        numbers, width = array("d"), len(self._names)
        short_rows, last_is_short = 0, False
        for cells in self._records:
            if not any(cells):
                continue
            given = len(cells)
            if given > width and "".join(cells[width:]).strip("; "):
                raise self._fault(
                    f"it has {given:,} cells, but the header has {width:,}. "
                    f"Quote the cells that hold a {self._delimiter!r}"
                )
            short_rows += (last_is_short := given < width)
            if last_is_short and short_rows == 1 and not self._last_line.endswith(("\n", "\r")):
                raise self._fault(f"it has {given:,} of {width:,} cells, so {_CUT_SHORT}")
            cells[width:] = [""] * (width + 1 - min(given, width))  # the last is any absent column
            if (call := self._call(cells)) is None:
                continue
            if last_is_short and self._calls[call].type == "device" and given <= self._duration_at:
                raise self._fault(f"it ends before {DURATION}, so {_CUT_SHORT}")
            if len(numbers) == MAX_ROWS * len(COLUMNS):
                raise TooLarge(f"a profile may have at most {MAX_ROWS:,} rows: profile fewer steps")
            numbers.append(call)
            numbers.extend(map(self._number, self._number_cells(cells), _NUMBERS))
        if not numbers:
            raise InvalidInput(f"there is a header but no op, so perhaps {_CUT_SHORT}")
        if last_is_short and (short_rows == 1 or not self._last_line.endswith(("\n", "\r"))):
            self._warn("short", "the last row lacks some cells, so the file may be cut short")
        self._check_columns()
        columns = np.frombuffer(numbers).reshape(-1, len(COLUMNS)).T.copy()
        rows = Rows(self._calls, columns, self._arch, self._worker_cores)
        return rows, list(self._warnings.values())

    def _lines(self) -> Iterator[str]:
        while line := self._text.readline(MAX_ROW_CHARACTERS + 1):
            self._line += 1
            self._row_characters += len(line)
            if self._row_characters > MAX_ROW_CHARACTERS:
                limit = f"a row may have at most {MAX_ROW_CHARACTERS:,} characters"
                raise TooLarge(limit, field=f"line {self._line}")
            if "\0" in line:
                raise self._fault(f"it holds a NUL character, so perhaps {_CUT_SHORT}")
            self._last_line = line
            yield line

    def _parsed(self, lines: Iterator[str]) -> Iterator[list[str]]:
        try:
            for cells in csv.reader(lines, delimiter=self._delimiter, strict=True):
                self._row_characters = 0
                yield cells
        except csv.Error as error:
            if "end of data" in str(error):
                raise self._fault(f"a quoted cell never ends, so {_CUT_SHORT}") from None
            raise self._fault(f"this is not CSV: {error}") from None

    # Columns

    def _find_columns(self) -> None:
        self._places: dict[str, int] = {}
        known, absent = set(map(plain, _FACTS + _NUMBERS)), len(self._names)
        tensors = set()
        for place, given in enumerate(self._names):
            name = plain(given).removesuffix("PADLOGICAL")
            if self._places.setdefault(name, place) != place and name in known:
                raise InvalidInput(f"the column {printable(given.strip())} is there twice")
            if (found := _TENSOR_COLUMN.fullmatch(name)) and int(found[2]) < MAX_TENSORS:
                tensors.add((found[1], int(found[2])))
        self._require(CODE, TYPE)
        self._tensors = [f"{side}_{number}" for side, number in sorted(tensors)]
        facts = [*_FACTS, *(f"{name}_{part}" for name in self._tensors for part in _TENSOR_PARTS)]
        self._fact_cells, self._number_cells = (
            itemgetter(*(self._places.get(plain(name), absent) for name in names))
            for names in (facts, _NUMBERS)
        )
        self._duration_at = self._places.get(plain(DURATION), absent)

    def _require(self, *names: str) -> None:
        if lacking := [name for name in names if plain(name) not in self._places]:
            raise InvalidInput(
                f"the file lacks the column {' and '.join(lacking)}. Give the profiler's own "
                "ops_perf_results CSV, from a run that had the device profiler on"
            )

    def _check_columns(self) -> None:
        if any(call.type == "device" for call in self._calls):
            for name, use in _NEEDED_FOR.items():
                if plain(name) not in self._places:
                    self._warnings.setdefault(use, f"with no column {name}, there are no {use}")

    # Cells

    def _call(self, cells: list[str]) -> int | None:
        """The number of the row's call, or None if the row is no op."""
        facts = self._fact_cells(cells)
        if (known := self._seen.get(facts, -1)) != -1:
            return known
        self._seen_characters += sum(map(len, facts)) + 64 * len(facts)
        if self._seen_characters > _REMEMBERED_CHARACTERS:
            self._seen, self._seen_characters = {}, 0
        call = self._describe(facts, cells)
        number = self._seen[facts] = None if call is None else self._number_of(call)
        return number

    def _describe(self, facts: Sequence[str], cells: list[str]) -> Call | None:
        code, given_type, fidelity, cores, attributes, arch, workers = map(_tidy, facts[:7])
        if plain(code) == plain(CODE) or plain(given_type) == plain(TYPE):
            if list(map(plain, cells[:-1])) != list(map(plain, self._names)):
                raise self._fault("another header starts here: import each file by itself")
            self._warn("header", "the header is repeated, so joined files count as one run")
            return None
        its_type = _TYPES.get(plain(given_type).lower())
        if not (given_type and (code or its_type)):
            if "".join(cells).strip():
                self._warn("no op", f"a row with no {TYPE if code else CODE} is left out")
            return None
        if its_type is None:
            self._warn("type", f"{TYPE} {given_type[:40]!r} is unknown, and counts as the host's")
        if its_type == "device":
            self._require(DURATION, DEVICE)
            self._arch = self._arch or re.sub(r"[^a-z0-9_]|_b0$", "", arch.lower())[:32]
            self._worker_cores = max(self._worker_cores, self._count(workers, _WORKERS, 1e5))
        parts = len(_TENSOR_PARTS)
        tensors = [
            self._tensor(name, own)
            for at, name in enumerate(self._tensors)
            if any(own := facts[len(_FACTS) + at * parts :][:parts]) and "".join(own).strip()
        ]
        return Call(
            code=code[:MAX_NAME] or "unnamed",
            type=its_type or "host",
            math_fidelity=_FIDELITY_OF.get(fidelity.lower().rpartition(":")[2], ""),
            cores=self._count(cores, _CORES, 1e5) or None,
            tensor_text=" ".join(tensors),
            attribute_text=attributes,
        )

    def _number_of(self, call: Call) -> int:
        if (number := self._numbers_of_calls.get(line := call.line)) is None:
            self._call_bytes += len(line.encode()) + 1
            if self._call_bytes > MAX_CALL_BYTES or len(self._calls) == MAX_CALLS:
                raise TooLarge(
                    f"a profile may have at most {MAX_CALLS:,} different calls, whose attributes "
                    f"and tensors take {MAX_CALL_BYTES:,} bytes: profile fewer steps"
                )
            number = self._numbers_of_calls[line] = len(self._calls)
            self._calls.append(call)
        return number

    def _tensor(self, name: str, cells: Sequence[str]) -> str:
        """As `Call.tensors` reads it. A size is `32`, or `32[1]` if it is padded from 1."""
        padded, logical = [], []
        for part, cell in zip(_TENSOR_PARTS, cells[:4], strict=False):
            outer, _, inner = cell.strip().removesuffix("]").partition("[")
            padded.append(self._count(outer, f"{name}_{part}", 1e12))
            logical.append(self._count(inner, f"{name}_{part}", 1e12) or padded[-1])
        shapes = [",".join(map(str, each)) if all(padded) else "" for each in (logical, padded)]
        words = [re.sub(r"[^A-Z0-9_]", "", c.upper().rpartition(":")[2])[:40] for c in cells[4:]]
        words[-1] = re.sub(r"^DEV_[0-9]+_", "", words[-1])
        return ":".join([name, *shapes, *words])

    def _count(self, cell: str, column: str, below: float) -> int:
        """0 unless it is a whole number that makes sense."""
        number = self._number(cell, column)
        return int(number) if 0 < number < below and number.is_integer() else 0

    def _number(self, cell: str, column: str) -> float:
        if not cell:
            return math.nan
        if cell.isdecimal() and len(cell) < 19:
            return float(cell)
        text = _SPACING.sub("", cell).rstrip(";").replace("\N{MINUS SIGN}", "-")
        if negative := _AS_IN_ACCOUNTS.fullmatch(text):
            text = f"-{negative[1] or negative[2]}"
        if grouped := _GROUPED.fullmatch(text):
            if grouped[2] or grouped[3] or grouped[1] == self._delimiter == ",":
                text = text.replace(grouped[1], "")
            elif self._delimiter != ",":
                raise self._fault(
                    f"{column} is {text}, which may have a decimal mark or a separator of "
                    "thousands. Save the file with plain whole numbers"
                )
        text = text.replace(",", ".")
        if not _NUMBER.fullmatch(text) or abs(number := float(text)) > LARGEST:
            if text.lower() not in _NO_VALUE:
                self._warn(column, f"{column} is {cell[:40]!r}, which is left out as no number")
            return math.nan
        digits, is_scientific, _ = text.lower().partition("e")
        if is_scientific and column == DURATION and 10 ** min(_digits(digits), 19) <= abs(number):
            self._warn("rounded", f"{column} is {text[:40]}, so a spreadsheet may have rounded it")
        return number + 0.0

    def _warn(self, sort: str, text: str) -> None:
        self._warnings.setdefault(sort, f"line {self._line}: {text}")

    def _fault(self, text: str) -> InvalidInput:
        return InvalidInput(text, field=f"line {self._line}")


def _tidy(cell: str) -> str:
    return printable(" ".join(cell.split()))


def _digits(text: str) -> int:
    return sum(map(str.isdigit, text))
