"""Reading the table that Spatter prints."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ttbench.errors import InvalidInput
from ttbench.kinds import MAX_CASES
from ttbench.spatter.values import decimal, shown
from ttbench.text import printable

COLUMNS = ("config", "bytes", "time(s)", "bw(MB/s)")
_FIGURE = re.compile(r"[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?|-?nan|inf", re.IGNORECASE)
_FACTS = {
    "version": re.compile(r"^Running Spatter version (\S{1,40})", re.IGNORECASE),
    "compiler": re.compile(r"^Compiler: (.{1,200})", re.IGNORECASE),
    "backend": re.compile(r"^Backend: (\w{1,40})", re.IGNORECASE),
    "threads": re.compile(r"'threads': ([0-9]{1,6})\}"),
}

_Lines = Iterator[tuple[str, str]]  # where each is, and its words with one space between


@dataclass(frozen=True)
class Row:
    """A figure is None where the table has none that means anything: nan, inf or 0."""

    case: int
    bytes: int
    time_s: float | None
    bandwidth_mb_s: float | None


@dataclass(frozen=True, kw_only=True)
class Table:
    """A fact is None when the verbosity was too low for Spatter to print it."""

    rows: list[Row]
    version: str | None
    compiler: str | None
    backend: str | None  # in lower case, such as serial, openmp or cuda
    threads: int | None


def read_table(lines: Iterable[str]) -> Table:
    """Read one run's output. Anything may come before the header, and only rows after it."""
    cleaned = (" ".join(line.lstrip("\ufeff").split()) for line in lines)
    filled = ((f"line {number}", line) for number, line in enumerate(cleaned, 1) if line)
    facts = _read_to_header(filled)
    return Table(
        rows=_read_rows(filled),
        version=facts.get("version"),
        compiler=facts.get("compiler"),
        backend=facts["backend"].lower() if "backend" in facts else None,
        threads=int(facts["threads"]) if "threads" in facts else None,
    )


def _read_to_header(lines: _Lines) -> dict[str, str]:
    facts: dict[str, str] = {}
    for place, line in lines:
        if _is_header(line):
            return facts
        if line.lower().startswith("config average bytes per rank"):
            raise InvalidInput(
                "this is the table of an MPI build, which averages over ranks; "
                "only the table of a single process can be read",
                field=place,
            )
        facts |= {
            name: printable(found[1])
            for name, pattern in _FACTS.items()
            if (found := pattern.search(line))
        }
    raise InvalidInput(f"there is no Spatter table: no line reads {' '.join(COLUMNS)!r}")


def _read_rows(lines: _Lines) -> list[Row]:
    rows: dict[int, Row] = {}
    for place, line in lines:
        row = _read_row(line, place)
        if row.case in rows:
            raise InvalidInput(f"config {row.case} has a row already", field=place)
        rows[row.case] = row
    if not rows:
        raise InvalidInput("the Spatter table has no rows")
    return list(rows.values())


def _read_row(line: str, place: str) -> Row:
    if _is_header(line) or _FACTS["version"].search(line):
        raise InvalidInput("a second run starts here; give each its own file", field=place)
    cells = line.split(maxsplit=len(COLUMNS))
    if len(cells) != len(COLUMNS) or not all(map(_FIGURE.fullmatch, cells)):
        raise InvalidInput(
            f"{shown(line)} is not a row of four numbers ({', '.join(COLUMNS)})", field=place
        )
    return Row(
        decimal(cells[0], f"{place}, config", 0, MAX_CASES - 1),
        decimal(cells[1], f"{place}, bytes", 1),
        *(figure if 0 < figure < math.inf else None for figure in map(float, cells[2:])),
    )


def _is_header(line: str) -> bool:
    return line.lower() == " ".join(COLUMNS).lower()
