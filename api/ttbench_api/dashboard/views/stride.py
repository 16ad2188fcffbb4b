"""Spatter's uniform patterns, as a line over strides for each sweep."""

from typing import Any, Literal

from pydantic import Field

from ttbench.history.report import Bandwidth, bandwidth_notes
from ttbench.models.common import Id, Page, Text
from ttbench.models.filters import ResultFilter
from ttbench.models.results import Result
from ttbench_api.dashboard import sweeps
from ttbench_api.dashboard.filters import Parameters, read, why_empty
from ttbench_api.dashboard.plots import parts, strides
from ttbench_store import results
from ttbench_store.database import Database

_NEWEST = 4000  # results, of each device and fidelity that is asked for


class _Wanted(ResultFilter):
    device: list[Text] = Field(default=[], max_length=8)  # type: ignore[assignment]
    sweep: list[Id] = Field(default=[])
    measure: Literal["bandwidth_mb_s", "peak_share"] = "bandwidth_mb_s"
    yaxis: parts.Scale = "linear"


def show(database: Database, parameters: Parameters) -> dict[str, Any]:
    fixed = {"kind": "spatter", "verified": True, "retracted": False, "include": "all"}
    wanted = read(_Wanted, parameters, **fixed)
    pages = _newest(database, wanted)
    found = sweeps.find(result for page in pages for result in _of_whole_jobs(page))
    shown = [s for s in found if (s.id in wanted.sweep if wanted.sweep else not s.superseded)]
    measured = [sweep for sweep in shown if not sweep.simulated]
    drawn = [sweep for sweep in measured if sweep.has_peak or wanted.measure != "peak_share"]
    plots = [
        _plot(drawn, wanted.measure, wanted.yaxis),
        _plot([sweep for sweep in shown if sweep.simulated], "device_cycles", wanted.yaxis),
    ]
    bandwidths = (
        Bandwidth(r.device.card, r.device.backend, r.kernel, r.bandwidth_mb_s, r.peak_share)
        for sweep in measured
        for r in sweep.results
    )
    return {
        "plots": list(filter(None, plots)),
        "notes": list(bandwidth_notes(bandwidths)),
        "without_peak": len(measured) - len(drawn),
        "sweeps": list(zip(sweeps.names(found, unique=False), found, strict=True)),
        "shown": [sweep.id for sweep in shown],
        "missing": len(set(wanted.sweep) - {sweep.id for sweep in found}),
        "cut_at": _NEWEST if any(page.next for page in pages) else None,
        "reasons": [] if found else why_empty(database, wanted.label, wanted.branch),
    }


def _plot(
    own: list[sweeps.Sweep], measure: strides.Measure, scale: parts.Scale
) -> dict[str, Any] | None:
    if not own:
        return None
    return {
        "measure": measure,
        "sweeps": list(zip(sweeps.names(own), own, strict=True)),
        "figure": strides.figure(own, measure, scale),
    }


def _newest(database: Database, wanted: _Wanted) -> list[Page[Result]]:
    shared = wanted.model_dump(exclude={"device", "fidelity", "sweep", "measure", "yaxis"})
    devices: list[str | None] = [*dict.fromkeys(wanted.device)]
    with database.read() as session:
        return [
            results.page(session, ResultFilter(**shared, device=device, fidelity=fidelity), _NEWEST)
            for device in devices or [None]
            for fidelity in ("measured", "simulated")
            if wanted.fidelity in (None, fidelity)
        ]


def _of_whole_jobs(page: Page[Result]) -> list[Result]:
    """A page that is full may end in the middle of its oldest job."""
    if page.next and (cut := page.items[-1].job_id) is not None:
        return [result for result in page.items if result.job_id != cut] or page.items
    return page.items
