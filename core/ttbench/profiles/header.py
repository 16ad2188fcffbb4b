"""Knowing the profiler's CSV by its header, whatever a spreadsheet has done to it."""

import csv
import json
import re
from contextlib import suppress
from typing import NamedTuple

START_BYTES = 2**16
CODE, TYPE, DEVICE, DURATION = "OP CODE", "OP TYPE", "DEVICE ID", "DEVICE KERNEL DURATION [ns]"
_TITLE_LINES = 50
_LINE_END = re.compile(r"\r\n|\r|\n")


class Header(NamedTuple):
    encoding: str
    delimiter: str
    lines_above: int
    is_whole: bool  # it has every column that a profile needs


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).upper()


_TELLING = set(map(plain, (CODE, TYPE, DURATION)))


def find_header(start: bytes) -> Header | None:
    """Two of three columns are enough, so that the lack of the third can be named. The profiler's
    other CSV files have at most one."""
    encoding = json.detect_encoding(start)
    lines = _LINE_END.split(start[:START_BYTES].decode(encoding, "replace"), _TITLE_LINES)
    for number, line in enumerate(lines[:_TITLE_LINES]):
        if line.lstrip().startswith(("{", "[")) or "OP" not in line.upper():
            continue
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                names = set(map(plain, next(csv.reader([line], delimiter=delimiter))))
                if len(_TELLING & names) >= 2:
                    return Header(encoding, delimiter, number, names >= {*_TELLING, plain(DEVICE)})
    return None
