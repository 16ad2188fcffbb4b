"""Bandwidth or its share of the peak against stride, or a simulator's cycles."""

from typing import Literal

from ttbench.history import report
from ttbench.models.results import Result
from ttbench_api.dashboard import formatting
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json
from ttbench_api.dashboard.sweeps import Sweep, names, shared_settings

Measure = Literal["bandwidth_mb_s", "peak_share", "device_cycles"]

_TITLES: dict[Measure, str] = {
    "bandwidth_mb_s": "Bandwidth (MB/s)",
    "peak_share": "Share of peak bandwidth (%)",
    "device_cycles": "Simulated cycles",
}
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_MAX_TICKS = 12


def figure(sweeps: list[Sweep], measure: Measure, scale: parts.Scale) -> Json:
    # A kernel has a dash. The rest has a colour and, for print in grey, a symbol.
    kernels = sorted({sweep.kernel for sweep in sweeps})
    traces = []
    for name, sweep, look in zip(names(sweeps), sweeps, _looks(sweeps), strict=True):
        dash = _DASHES[kernels.index(sweep.kernel) % len(_DASHES)]
        traces.append(
            parts.trace(
                name,
                [result.config["stride"] for result in sweep.results],
                [_value(result, measure) for result in sweep.results],
                mode="lines+markers",
                line={"color": parts.colour(look), "dash": dash, "width": 2},
                marker={"symbol": parts.symbol(look), "size": 7},
                hovertext=list(map(_hover, sweep.results)),
                customdata=[result.job_id for result in sweep.results],
            )
        )
    strides = sorted({stride for sweep in sweeps for stride in sweep.strides})
    ticks = {"tickvals": strides} if len(strides) <= _MAX_TICKS else {}
    return parts.whole(
        f"{_TITLES[measure]} against stride",
        traces,
        subtitle=" ".join(shared_settings(sweeps)),
        xaxis=parts.axis("Stride", type="log", **ticks),
        yaxis=parts.value_axis(_TITLES[measure], scale, rangemode="tozero"),
    )


def _value(result: Result, measure: Measure) -> float | None:
    value: float | None = getattr(result, measure)
    return 100 * value if value and measure == "peak_share" else value


def _looks(sweeps: list[Sweep]) -> list[int]:
    """A number for each, which only sweeps that differ in nothing but their kernel share."""
    seen: list[tuple[str, ...]] = []
    looks: dict[tuple[object, ...], int] = {}
    found = []
    for sweep in sweeps:
        setup = (sweep.device, *sweep.settings)
        repeat = seen.count((*setup, sweep.kernel))
        seen.append((*setup, sweep.kernel))
        found.append(looks.setdefault((*setup, repeat), len(looks)))
    return found


def _hover(result: Result) -> str:
    return parts.text(
        formatting.figure(result),
        formatting.bandwidth(result.bandwidth_mb_s),
        f"{report.share(result.peak_share)} of peak" if result.peak_share else "",
        f"{result.bytes:,} bytes on {result.device.name}",
        result.summary,
        formatting.settings(result.options),
    )
