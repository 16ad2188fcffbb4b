"""Series, and the changes in them."""

from typing import Any, Literal

from ttbench.models.filters import ChangeFilter, PagedFilter, PointFilter
from ttbench.validation import validate
from ttbench_api.dashboard.plots import history
from ttbench_store.database import Database
from ttbench_store.results import changes, series

_RECENT_POINTS = 20


class _OneSeries(PointFilter):
    axis: Literal["runs", "time"] = "runs"


def show_all(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    with database.read() as session:
        return {"listed": series.page(session, validate(PagedFilter, parameters))}


def show_one(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    wanted = validate(_OneSeries, parameters)
    found = series.history(database, parameters["series"], wanted)
    return {
        "series": found,
        "recent": found.points[::-1][:_RECENT_POINTS],
        "figure": found.points and history.figure(found, by_time=wanted.axis == "time"),
    }


def show_changes(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    return {"changes": changes.page(database, validate(ChangeFilter, parameters))}
