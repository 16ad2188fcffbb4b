"""Reading the table that Spatter prints, in its versions from 0.4 to 2.1."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.kinds import MAX_CASES
from ttbench.spatter.values import decimal, shown
from ttbench.text import printable

COLUMNS = ("config", "bytes", "time(s)", "bw(MB/s)")
_OLD_COLUMNS = ("config", "time(s)", "bw(MB/s)")
_MPI_COLUMNS = (
    "config", "average bytes per rank", "total bytes", "average time per rank(s)",
    "average bw per rank(MB/s)", "total bw(MB/s)",
)  # fmt: skip
_HEADERS = {" ".join(each).lower(): each for each in (COLUMNS, _OLD_COLUMNS, _MPI_COLUMNS)}
# Each of these is followed by a line of figures that is no row.
_CAPTION = re.compile(r"min 25% |h\.mean |(bytes|\w+ time|\w+ bandwidth) per rank", re.IGNORECASE)
_FIGURE = re.compile(r"[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?|-?nan|inf", re.IGNORECASE)
_FACTS = {
    "version": re.compile(r"^Running Spatter version (\S{1,40})", re.IGNORECASE),
    "compiler": re.compile(r"^Compiler: (.{1,200})", re.IGNORECASE),
    "backend": re.compile(r"^Backend: (\w{1,40})", re.IGNORECASE),
    "card": re.compile(r"^Device(?: Name)?: (.{1,200})", re.IGNORECASE),
    "peak": re.compile(r"^Peak Memory Bandwidth \(GB/s\): ([0-9]{1,6}(?:\.[0-9]{1,9})?)$"),
    "threads": re.compile(r"'threads': ?([0-9]{1,6})\}"),
}
_LISTED = re.compile(r"'([\w-]{1,20})': ?(?:'(\w{1,20})'|([0-9]{1,19})\b|\[([0-9, ]*)\])")

_Lines = Iterator[tuple[str, str]]  # where each is, and its words with one space between


@dataclass(frozen=True)
class Row:
    """A figure is None where the table has none that means anything: nan, inf or 0.

    Under MPI the bytes are one rank's, and the figures are means over the ranks.
    """

    case: int
    bytes: int | None  # Spatter 0.4 prints none
    time_s: float | None
    bandwidth_mb_s: float | None
    ranks: int = 1


@dataclass(frozen=True, kw_only=True)
class Table:
    """A fact is None when the verbosity was too low for Spatter to print it."""

    rows: list[Row]
    version: str | None
    compiler: str | None
    backend: str | None  # in lower case, such as serial, openmp or cuda
    threads: int | None
    card: str | None = None
    peak_gb_s: float | None = None  # of a GPU's memory
    configs: list[dict[str, Any]] = field(default_factory=list)  # as listed, under our keys
    skipped: list[str] = field(default_factory=list)  # where text lay among the rows


def read_table(lines: Iterable[str]) -> Table:
    """Read one run's output. Below the header, a line that starts with a digit must be a row."""
    cleaned = (" ".join(line.lstrip("\ufeff").split()) for line in lines)
    filled = ((f"line {number}", line) for number, line in enumerate(cleaned, 1) if line)
    columns, facts, configs = _read_to_header(filled)
    rows, skipped = _read_rows(filled, columns)
    backend = facts["backend"].lower() if "backend" in facts else None
    return Table(
        rows=rows,
        version=facts.get("version"),
        compiler=facts.get("compiler"),
        # The serial build of Spatter 1 prints no name, and runs on into the next line.
        backend="serial" if backend == "aggregate" else backend,
        threads=int(facts["threads"]) if "threads" in facts else None,
        card=facts.get("card"),
        peak_gb_s=_figure(facts.get("peak", "0")),
        configs=configs,
        skipped=skipped,
    )


def _read_to_header(lines: _Lines) -> tuple[tuple[str, ...], dict[str, str], list[dict[str, Any]]]:
    facts: dict[str, str] = {}
    configs: list[dict[str, Any]] = []
    for _, line in lines:
        if columns := _HEADERS.get(line.lower()):
            return columns, facts, configs
        if line.startswith(("[ {'", "{'")) and "'kernel':" in line:
            configs.append(_read_config(line))
        facts |= {
            name: printable(found[1])
            for name, pattern in _FACTS.items()
            if (found := pattern.search(line))
        }
    raise InvalidInput(f"there is no Spatter table: no line reads {' '.join(COLUMNS)!r}")


def _read_config(line: str) -> dict[str, Any]:
    """One case of the listing. Indices stay text, and a list that was cut short is left out."""
    found: dict[str, Any] = {}
    for key, word, number, indices in _LISTED.findall(line):
        name = "count" if key == "length" else key.replace("-", "_")
        found[name] = int(number) if number else word.lower() or indices.replace(" ", "")
    return found


def _read_rows(lines: _Lines, columns: tuple[str, ...]) -> tuple[list[Row], list[str]]:
    rows: dict[int, Row] = {}
    skipped, after_caption = [], False
    for place, line in lines:
        if line.lower() in _HEADERS or _FACTS["version"].search(line):
            raise InvalidInput("a second run starts here; give each its own file", field=place)
        is_caption = bool(_CAPTION.match(line))
        if after_caption or is_caption:
            after_caption = is_caption
        elif not line[0].isdigit():  # such as a launcher's
            skipped.append(place)
        elif (row := _read_row(line, place, columns)).case in rows:
            raise InvalidInput(f"config {row.case} has a row already", field=place)
        else:
            rows[row.case] = row
    if not rows:
        raise InvalidInput("the Spatter table has no rows")
    return list(rows.values()), skipped


def _read_row(line: str, place: str, columns: tuple[str, ...]) -> Row:
    cells = line.split(maxsplit=len(columns))
    if len(cells) != len(columns) or not all(map(_FIGURE.fullmatch, cells)):
        raise InvalidInput(
            f"{shown(line)} is not a row of {len(columns)} numbers ({', '.join(columns)})",
            field=place,
        )
    case = decimal(cells[0], f"{place}, config", 0, MAX_CASES - 1)
    if columns == _OLD_COLUMNS:
        return Row(case, None, _figure(cells[1]), _figure(cells[2]))
    if columns == COLUMNS:
        moved = decimal(cells[1], f"{place}, bytes", 1)
        return Row(case, moved, _figure(cells[2]), _figure(cells[3]))
    # One rank's bytes are rounded to six digits, and the total is exact.
    total = decimal(cells[2], f"{place}, total bytes", 1)
    ranks = round(total / max(_figure(cells[1]) or math.inf, 1))
    if not ranks or total % ranks:
        raise InvalidInput("its total bytes are no multiple of one rank's", field=place)
    return Row(case, total // ranks, _figure(cells[3]), _figure(cells[4]), ranks)


def _figure(text: str) -> float | None:
    return float(text) if 0 < float(text) < math.inf else None
