"""Spatter's uniform patterns, as a line over strides for each device and kernel."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ttbench.models.filters import ResultFilter
from ttbench.models.results import Result
from ttbench.validation import validate
from ttbench_api.dashboard.plots import sweeps
from ttbench_api.dashboard.plots.sweeps import Line, Sweeps
from ttbench_store import results
from ttbench_store.database import Database

_NEWEST = 1000


def show(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    wanted = validate(ResultFilter, parameters | {"kind": "spatter", "verified": True})
    plots = []
    for fidelity in [wanted.fidelity] if wanted.fidelity else ["measured", "simulated"]:
        with database.read() as session:
            narrowed = wanted.model_copy(update={"fidelity": fidelity})
            page = results.page(session, narrowed, _NEWEST, None)
        if lines := _lines(page.items):
            simulated = fidelity == "simulated"
            figure = sweeps.figure(lines, simulated=simulated)
            plots.append({"simulated": simulated, "lines": lines, "figure": figure})
    return {"plots": plots, "newest": _NEWEST}


def _lines(newest_first: Iterable[Result]) -> Sweeps:
    alike = defaultdict(list)
    for result in newest_first:
        if result.config.get("stride"):
            alike[Line.of(result)].append(result)
    return {line: _newest_sweep(alike[line]) for line in sorted(alike)}


def _newest_sweep(newest_first: list[Result]) -> list[Result]:
    """From one job if any has several strides, as other jobs may have used other sizes."""
    by_job = defaultdict(list)
    for result in newest_first:
        by_job[result.job_id].append(result)
    whole = (sweep for sweep in map(_one_per_stride, by_job.values()) if len(sweep) > 1)
    return next(whole, None) or _one_per_stride(newest_first)


def _one_per_stride(newest_first: list[Result]) -> list[Result]:
    by_stride = {result.config["stride"]: result for result in reversed(newest_first)}
    return [by_stride[stride] for stride in sorted(by_stride)]
