"""Bandwidth against stride or, on a plot of their own, a simulator's cycles."""

from typing import NamedTuple

from ttbench.models.results import Result
from ttbench.spatter.sizes import sizes_of
from ttbench_api.dashboard import words
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json

_STYLES = (("solid", "circle"), ("dash", "square"), ("dot", "diamond"), ("dashdot", "triangle-up"))
_MAX_TICKS = 12


class Line(NamedTuple):
    """What the results on one line have in common."""

    device: str
    kernel: str
    setup: str

    @classmethod
    def of(cls, result: Result) -> "Line":
        config = result.config
        shape = {"length": sizes_of(config).length, "wrap": config["wrap"] > 1 and config["wrap"]}
        return cls(result.device.name, config["kernel"], words.settings(shape | result.options))


Sweeps = dict[Line, list[Result]]


def figure(sweeps: Sweeps, *, simulated: bool) -> Json:
    # A device has a colour for each of its setups, and a kernel has a style.
    setups = list(dict.fromkeys((line.device, line.setup) for line in sweeps))
    kernels = sorted({line.kernel for line in sweeps})
    traces = []
    for line, results in sweeps.items():
        dash, symbol = _STYLES[kernels.index(line.kernel) % len(_STYLES)]
        colour = parts.colour(setups.index((line.device, line.setup)))
        traces.append(
            parts.trace(
                _name(line, setups),
                [result.config["stride"] for result in results],
                [r.device_cycles if simulated else r.bandwidth_mb_s for r in results],
                mode="lines+markers",
                line={"color": colour, "dash": dash, "width": 2},
                marker={"symbol": symbol, "size": 7},
                hovertext=list(map(_hover, results)),
                customdata=[result.job_id for result in results],
            )
        )
    strides = sorted({stride for trace in traces for stride in trace["x"]})
    ticks = {"tickvals": strides} if len(strides) <= _MAX_TICKS else {}
    measure = "Simulated cycles" if simulated else "Bandwidth (MB/s)"
    return parts.whole(
        f"{measure} against stride",
        traces,
        xaxis=parts.axis("Stride", type="log", **ticks),
        yaxis=parts.axis(measure, rangemode="tozero", tickformat=","),
    )


def _name(line: Line, setups: list[tuple[str, str]]) -> str:
    """With only the settings that set it apart from its device's other lines."""
    siblings = [setup.split() for device, setup in setups if device == line.device]
    own = [word for word in line.setup.split() if not all(word in each for each in siblings)]
    return " ".join([line.device, line.kernel, *own])


def _hover(result: Result) -> str:
    return parts.text(
        words.figure(result),
        words.bandwidth(result.bandwidth_mb_s),
        f"{result.bytes:,} bytes on {result.device.name}",
        words.summary(result),
        words.settings(result.options),
    )
