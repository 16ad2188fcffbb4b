"""Cursors: the sort key of a page's last row, as opaque text."""

import base64
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from ttbench.errors import InvalidInput
from ttbench.models.common import Id

Row = TypeVar("Row")
Key = TypeVar("Key")

_ID: TypeAdapter[int] = TypeAdapter(Id)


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


def newest_first(
    session: Session,
    query: Select[Any],
    id_column: InstrumentedAttribute[int],
    limit: int,
    cursor: str | None,
) -> tuple[Sequence[Any], str | None]:
    """A page of a table whose ids count up."""
    if cursor is not None:
        query = query.where(id_column < read_cursor(cursor, _ID))
    rows = session.scalars(query.order_by(id_column.desc()).limit(limit + 1)).all()
    return cut_page(rows, limit, lambda row: row.id)


def slice_page(
    items: Iterable[Row], limit: int, cursor: str | None
) -> tuple[list[Row], str | None]:
    """A page of a list that is computed, not stored."""
    start = min(read_cursor(cursor, _ID), sys.maxsize // 2) if cursor is not None else 0
    rows, following = cut_page(
        list(islice(items, start, start + limit + 1)), limit, lambda _: start + limit
    )
    return list(rows), following
