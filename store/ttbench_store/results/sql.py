"""SQL idioms that the result queries share."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from sqlalchemy import ColumnElement, SQLColumnExpression, func

T = TypeVar("T")

_MAX_PARAMETERS = 5000  # well within what either database takes in one statement


def chunks(values: Iterable[T]) -> Iterator[list[T]]:
    """The values in lists that each fit one `IN`."""
    rest = iter(values)
    while some := list(islice(rest, _MAX_PARAMETERS)):
        yield some


def unindexed(column: SQLColumnExpression[T]) -> ColumnElement[T]:
    """The column's value, in a form that keeps the planner off the column's own index."""
    return func.coalesce(column, column)
