"""Going through results in the order of time, along an index that we choose.

Given a plain equality, a planner may walk all results by time in the hope of early matches, which
takes seconds for a chip that was retired last year. So the leading filter is spelled as a range of
its own index.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, TypeVar

from sqlalchemy import Select, select, tuple_
from typing_extensions import Unpack

from ttbench_store.database import Session
from ttbench_store.results.sql import unindexed
from ttbench_store.tables.results import MetricRow, ResultLabelRow, ResultRow

Position = tuple[datetime, int]
Term = tuple[str, Any]  # a filter's name and value
Query = TypeVar("Query", bound="Select[Unpack[tuple[Any, ...]]]")

EARLIEST = datetime.min.replace(tzinfo=timezone.utc)
LATEST = datetime.max.replace(tzinfo=timezone.utc)
_TRIAL_STEPS = 2000
# A result has several labels and may be in several series, so those are indexed beside it.
BESIDE: dict[str, Any] = {"label": ResultLabelRow, "series": MetricRow}


@dataclass(frozen=True)
class Walk:
    """The results between two positions, leaving out both."""

    start: Position
    end: Position
    oldest_first: bool

    def by_time(self, query: Query) -> Query:
        return self._over(query, [ResultRow.created_at, ResultRow.id])

    def sorted(self, query: Query) -> Query:
        """With no index, for results that the query reaches by another way."""
        return self._over(query, [unindexed(ResultRow.created_at), ResultRow.id])

    def along(self, query: Query, term: Term) -> Query:
        name, value = term
        if table := BESIDE.get(name):
            query = query.join_from(table, ResultRow, ResultRow.id == table.result_id)
        return self._over(query, _index_of(name), value)

    def sparsest(self, session: Session, terms: Sequence[Term]) -> Term:
        """The term whose index gets furthest in a short trial. Of equals, the first."""
        if len(terms) == 1:
            return terms[0]
        furthest, finish = (max, LATEST) if self.oldest_first else (min, EARLIEST)

        def reach(term: Term) -> datetime:
            keys = _index_of(term[0])
            times = self._over(select(keys[1]), keys, term[1])
            return session.scalar(times.offset(_TRIAL_STEPS).limit(1)) or finish

        return furthest(terms, key=reach)

    def _over(self, query: Query, keys: Sequence[Any], *prefix: object) -> Query:
        return query.where(
            tuple_(*keys) > (*prefix, *self.start), tuple_(*keys) < (*prefix, *self.end)
        ).order_by(*(key if self.oldest_first else key.desc() for key in keys))


def _index_of(name: str) -> list[Any]:
    if table := BESIDE.get(name):
        return [getattr(table, name), table.created_at, table.result_id]
    return [getattr(ResultRow, name), ResultRow.created_at, ResultRow.id]
