"""Results and their history."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal
from urllib.parse import quote

from ttbench.client.calls import query_of
from ttbench.client.devices import DeviceCalls
from ttbench.errors import InvalidInput, NotFound
from ttbench.history.flat import COLUMNS, flat_row
from ttbench.history.metrics import named_metrics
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
        """The columns of the CSV export, then `label.KEY` and `metric.NAME`. It needs pandas."""
        import pandas

        rows, metrics = [], []
        for result in self:
            rows.append(flat_row(result))
            metrics.append({metric.name: metric.value for metric in named_metrics(result)})
        frame = pandas.DataFrame(rows, columns=list(COLUMNS))
        labels = pandas.DataFrame(list(frame.pop("labels"))).add_prefix("label.")
        return frame.join(labels).join(pandas.DataFrame(metrics).add_prefix("metric."))


class HistoryCalls(DeviceCalls):
    def results(
        self, *, limit: int | None = None, include_all: bool = False, **filters: Any
    ) -> Results:
        return Results(self._items(Result, "/results", query_of(filters, include_all), limit))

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
        return self._items(Series, "/series", query_of(filters, include_all), limit)

    def history(self, series: str, *, max_points: int = 1000, **filters: Any) -> SeriesHistory:
        """A series with its lines, points and changes. `line` takes the ids of some lines."""
        query = query_of(filters) | {"max_points": max_points}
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
        query = query_of(filters, include_all) | {"expected": expected}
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
        with self._stream("GET", "/export", query_of(filters) | {"format": format}) as response:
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

    def import_metrics(
        self,
        files: Iterable[str | os.PathLike[str]] | Mapping[str, Path],
        *,
        name: str,
        device: str | None = None,
        **origin: Any,
    ) -> ImportReport:
        """Import what benchmark programs wrote, each file as one result of the command `name`.

        A registered `device` gives the results its class. `origin` may give `arch`, `card`,
        `backend`, `created_at`, `labels`, `lower` and `higher`.
        """
        from ttbench.command.importing import Origin, uploads

        try:
            registered = self.device(device) if device else None
        except NotFound:
            registered = None
        named = files if isinstance(files, Mapping) else {str(file): Path(file) for file in files}
        given = Origin(name=name, device=device, registered=registered, **origin)
        to_send, warnings = uploads(named, given)
        total = ImportReport(added=0, duplicates=0, warnings=warnings)
        for upload in to_send:
            try:
                report = self._import(b"".join(upload.lines.values()), {"undated": upload.undated})
            except InvalidInput as error:
                raise InvalidInput(upload.naming_files(str(error))) from None
            total.added += report.added
            total.duplicates += report.duplicates
            total.warnings += [each for each in report.warnings if each not in total.warnings]
        return total

    def _import(self, lines: object, query: Mapping[str, bool]) -> ImportReport:
        headers = {"Content-Type": "application/jsonl"}
        response = self._request(
            "POST", "/import", query, content=lines, headers=headers, timeout=3600
        )
        return ImportReport.model_validate_json(response.content)
