"""Printing for people and for scripts. Users' text is never read as markup or escapes."""

import json
import sys
from collections.abc import Iterable, Sequence

from ttbench.text import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Print models, or any data that holds them."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Print rows, or `empty` if there are none. In a pipe no cell is wrapped or cut."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(h, overflow="fold") for h in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    else:
        say(empty)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    return " ".join(printable(str(value)).split())
