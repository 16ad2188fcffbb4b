"""Printing for people and for scripts. Users' text is never read as markup or escapes."""

import json
import sys
from collections.abc import Iterable, Sequence

from ttbench.text import displayable

_UNBROKEN = 14  # columns this narrow, such as figures, are never wrapped


def say(text: str) -> None:
    print(displayable(text), flush=True)


def complain(text: str) -> None:
    print(displayable(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Print models, or any data that holds them."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Print rows, or `empty` if there are none. In a pipe no cell is wrapped or cut."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        say(empty)
        return
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    columns = list(zip(headers, *cells, strict=True))
    if sum(_width(column) + 2 for column in columns) > console.width:
        columns = _without_constants(columns)
    table = Table(
        *(Column(c[0], overflow="fold", no_wrap=_width(c) <= _UNBROKEN) for c in columns),
        box=None,
        pad_edge=False,
    )
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*map(Text, row))
    if columns:
        console.print(table)


def _width(column: Sequence[str]) -> int:
    return max(map(len, column))


def _without_constants(columns: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Say once what is the same in every row, to leave room for the rest."""
    varying = [column for column in columns if len(set(column[1:])) > 1]
    shared = [f"{header} {first}" for header, first, *rest in columns if set(rest) <= {first}]
    if shared:
        say(f"{'In every row: ' if varying else ''}{'; '.join(shared)}")
    return varying


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return " ".join(displayable(str(value)).split())
