"""The client's calls about results and their history."""

from collections.abc import Iterator, Mapping
from typing import Any

from ttbench.client.http import Connection
from ttbench.models.results import Result


class HistoryCalls(Connection):
    def results(self, *, limit: int | None = None, **filters: Any) -> Iterator[Result]:
        return self._items(Result, "/results", _query(filters), limit)


def _query(filters: Mapping[str, Any]) -> dict[str, Any]:
    query = dict(filters)
    if labels := query.pop("labels", None):
        query["label"] = [f"{key}={value}" for key, value in labels.items()]
    return query
