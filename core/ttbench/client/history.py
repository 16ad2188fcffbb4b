"""The client's calls about results and their history."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal
from urllib.parse import quote

from ttbench.client.http import Connection
from ttbench.history.flat import COLUMNS, flat_row
from ttbench.history.lines import spell_option
from ttbench.models.history import (
    Change,
    ChangePage,
    Comparison,
    ImportReport,
    Mark,
    RetractReport,
    Series,
    SeriesHistory,
)
from ttbench.models.results import Result

if TYPE_CHECKING:
    import pandas


class Results(Iterator[Result]):
    """Results, newest first, fetched a page at a time as they are wanted."""

    def __init__(self, results: Iterator[Result]) -> None:
        self._results = results

    def __next__(self) -> Result:
        return next(self._results)

    def to_pandas(self) -> "pandas.DataFrame":
        """The columns of the CSV export, and `label.KEY` for each label. It needs pandas."""
        import pandas

        frame = pandas.DataFrame(map(flat_row, self), columns=list(COLUMNS))
        return frame.join(pandas.DataFrame(list(frame.pop("labels"))).add_prefix("label."))


class HistoryCalls(Connection):
    """`filters` are those of `GET /results`, with `labels` and `options` as dictionaries.

    With `include_all`, a list also has the kinds, units and backends that older programs lack.
    """

    def results(
        self, *, limit: int | None = None, include_all: bool = False, **filters: Any
    ) -> Results:
        return Results(self._items(Result, "/results", _query(filters, include_all), limit))

    def labels(self) -> dict[str, list[str]]:
        """The values that results have for each label."""
        known: dict[str, list[str]] = self._request("GET", "/labels").json()
        return known

    def retract(
        self,
        result_ids: Iterable[int] = (),
        *,
        job_id: int | None = None,
        note: str = "",
        undo: bool = False,
    ) -> RetractReport:
        """Take results, or a job's, out of every line, comparison and flag. They stay stored."""
        body = {"result_ids": list(result_ids), "job_id": job_id, "note": note, "undo": undo}
        response = self._request("POST", "/retractions", json=body)
        return RetractReport.model_validate_json(response.content)

    def series(
        self, *, limit: int | None = None, include_all: bool = False, **filters: Any
    ) -> Iterator[Series]:
        """The series that have a matching result, those that grew last first."""
        return self._items(Series, "/series", _query(filters, include_all), limit)

    def history(self, series: str, *, max_points: int = 1000, **filters: Any) -> SeriesHistory:
        """A series with its lines, points and changes. `line` takes the ids of some lines."""
        query = _query(filters) | {"max_points": max_points}
        response = self._request("GET", f"/series/{quote(series, safe='')}", query)
        return SeriesHistory.model_validate_json(response.content)

    def compare(
        self,
        base: int | str,
        head: int | str,
        *,
        threshold: float = 0.05,
        confidence: float = 0.95,
        across: bool = False,
    ) -> Comparison:
        """Each side is a job's id, `label:KEY=VALUE` or `previous`."""
        query = {"threshold": threshold, "confidence": confidence, "across": across}
        sides = {"base": base, "head": head, "include": "all"}  # a gate must miss no metric
        response = self._request("GET", "/compare", query | sides)
        return Comparison.model_validate_json(response.content)

    def changes(
        self,
        *,
        expected: bool | None = None,
        limit: int | None = None,
        include_all: bool = False,
        **filters: Any,
    ) -> Iterator[Change]:
        """Lasting steps, newest first, once the service has analysed the lines that grew."""
        query = _query(filters, include_all) | {"expected": expected}
        pending = math.inf
        while True:  # until none is left, or lines grow as fast as they are analysed
            response = self._request("GET", "/changes", query | {"limit": 1})
            before, pending = pending, ChangePage.model_validate_json(response.content).pending
            if not 0 < pending < before:
                return self._items(Change, "/changes", query, limit)

    def change(self, change_id: int) -> Change:
        return Change.model_validate_json(self._request("GET", f"/changes/{change_id}").content)

    def mark_change(self, change_id: int, note: str = "") -> Change:
        """Record that a change is expected, or add a note to one that is marked."""
        response = self._request("POST", f"/changes/{change_id}/expected", json={"note": note})
        return Change.model_validate_json(response.content)

    def mark_job(self, job_id: int, note: str = "") -> Mark:
        """Record that every change that starts at this job is expected."""
        response = self._request("POST", f"/jobs/{job_id}/expected", json={"note": note})
        return Mark.model_validate_json(response.content)

    def unmark_change(self, change_id: int) -> None:
        self._request("DELETE", f"/changes/{change_id}/expected")

    def unmark_job(self, job_id: int) -> None:
        self._request("DELETE", f"/jobs/{job_id}/expected")

    def export(
        self, *, format: Literal["jsonl", "csv"] = "jsonl", **filters: Any
    ) -> Iterator[bytes]:
        """The matching results, oldest first, as the chunks of a file."""
        with self._stream("GET", "/export", _query(filters) | {"format": format}) as response:
            yield from response.iter_bytes()

    def import_results(
        self, lines: bytes | os.PathLike[str] | BinaryIO | Iterable[bytes], *, as_me: bool = False
    ) -> ImportReport:
        """Import JSON Lines. Only an admin can keep other users' names; `as_me` replaces them."""
        if isinstance(lines, os.PathLike):
            with Path(lines).open("rb") as file:
                return self._import(file, {"as_me": as_me})
        return self._import(lines, {"as_me": as_me})

    def import_table(self, table: Iterable[str], suite: bytes, **origin: Any) -> ImportReport:
        """Import the lines that Spatter printed when it ran `suite`.

        `origin` may give `device`, `arch`, `card`, `backend`, `threads`, `created_at` and `labels`.
        """
        # It imports NumPy, which would slow the start of every command.
        from ttbench.history.spatter_table import TableOrigin, table_lines

        lines, warnings = table_lines(table, suite, TableOrigin(**origin))
        report = self._import(lines, {"undated": True})
        return report.model_copy(update={"warnings": warnings + report.warnings})

    def _import(self, lines: object, query: Mapping[str, bool]) -> ImportReport:
        headers = {"Content-Type": "application/jsonl"}
        response = self._request(
            "POST", "/import", query, content=lines, headers=headers, timeout=3600
        )
        return ImportReport.model_validate_json(response.content)


def _query(filters: Mapping[str, Any], include_all: bool = False) -> dict[str, Any]:
    query: dict[str, Any] = {"include": "all" if include_all else None, **filters}
    if labels := query.pop("labels", None):
        query["label"] = [f"{key}={value}" for key, value in labels.items()]
    if options := query.pop("options", None):
        query["option"] = [f"{key}={spell_option(value)}" for key, value in options.items()]
    return query
