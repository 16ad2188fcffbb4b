"""Cursors: the sort key of a page's last row, as opaque text."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from ttbench.errors import InvalidInput

Row = TypeVar("Row")
Key = TypeVar("Key")


def read_cursor(cursor: str, key: TypeAdapter[Key]) -> Key:
    try:
        return key.validate_json(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        raise InvalidInput("pass the `next` of the page before", field="cursor") from None


def cut_page(
    rows: Sequence[Row], limit: int, key_of: Callable[[Row], Any]
) -> tuple[Sequence[Row], str | None]:
    """From up to `limit + 1` rows, the page and the cursor of the next."""
    if len(rows) <= limit:
        return rows, None
    key = to_json(key_of(rows[limit - 1]))
    return rows[:limit], base64.urlsafe_b64encode(key).decode().rstrip("=")
