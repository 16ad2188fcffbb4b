"""Series, and the changes in them."""

from typing import Any, Literal

from ttbench.history.report import line_name
from ttbench.models.filters import ChangeFilter, PagedFilter, PointFilter, ResultFilter
from ttbench.models.history import SeriesHistory
from ttbench.models.results import COMMAND, Result
from ttbench_api.dashboard.filters import Parameters, read, why_empty
from ttbench_api.dashboard.plots import history, parts
from ttbench_store import results
from ttbench_store.database import Database
from ttbench_store.results import changes, series

_RETRACTED_ROWS = 20


class _OneSeries(PointFilter):
    axis: Literal["runs", "time"] = "runs"
    yaxis: parts.Scale = "linear"


def show_all(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(PagedFilter, parameters, include="all")
    with database.read() as session:
        listed = series.page(session, wanted)
    return {"listed": listed, "reasons": [] if listed.items else _why_empty(database, wanted)}


def show_one(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(_OneSeries, parameters, include="all")
    series_id = parameters["series"][-1]
    found = series.history(database, series_id, wanted)
    if not wanted.line and len(found.lines) > len(parts.COLOURS):
        wanted.line = [line.id for line in found.lines[: len(parts.COLOURS)]]
        found = series.history(database, series_id, wanted)
    no_figure = _has_no_figure(found)
    measures = history.accuracies(found) if no_figure else [history.own_measure(found)]
    return {
        "series": found,
        "shown_lines": wanted.line or [line.id for line in found.lines],
        "line_names": {line.id: line_name(line) for line in found.lines},
        "no_figure": no_figure,
        "figures": [
            history.figure(found, measure, by_time=wanted.axis == "time", scale=wanted.yaxis)
            for measure in measures
            if found.points
        ],
        "retracted": _retracted(database, wanted),
        "reasons": [] if found.lines else _why_empty(database, wanted),
    }


def show_changes(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(ChangeFilter, parameters, include="all")
    found = changes.page(database, wanted)
    return {"changes": found, "reasons": [] if found.items else _why_empty(database, wanted)}


def _has_no_figure(found: SeriesHistory) -> bool:
    values = {point.value for point in found.points if point.verified}
    return (found.fidelity == "simulated" or found.kind == COMMAND) and values == {None}


def _retracted(database: Database, wanted: ResultFilter) -> list[Result]:
    with database.read() as session:
        only_retracted = wanted.model_copy(update={"retracted": True})
        return results.page(session, only_retracted, _RETRACTED_ROWS).items


def _why_empty(database: Database, wanted: ResultFilter) -> list[str]:
    return why_empty(database, wanted.label, wanted.branch)
