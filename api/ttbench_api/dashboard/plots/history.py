"""The lines of a series over time, with their noise and their changes."""

from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from statistics import quantiles
from typing import NamedTuple

from ttbench.history import report
from ttbench.models.history import Change, Line, Point, SeriesHistory
from ttbench_api.dashboard import formatting
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json

_RUNS_FOR_A_BAND = 5
_LABELLED_CHANGES = 6
_CHIPS_JOINED_APART = 4  # with more, each has too few points to make a curve of its own
_CROWD = 150  # points


class Measure(NamedTuple):
    """What a plot shows of each point."""

    title: str
    unit: str
    of: Callable[[Point], float | None]


def own_measure(series: SeriesHistory) -> Measure:
    name = f"simulated {series.metric}" if series.fidelity == "simulated" else series.metric
    title = name if series.unit in ("", series.metric) else f"{name} ({series.unit})"
    return Measure(title, series.unit, lambda point: point.value)


def accuracies(series: SeriesHistory) -> list[Measure]:
    """Those that any of its points has."""
    both = [
        Measure("PCC", "", lambda point: point.pcc),
        Measure("Largest error", "", lambda point: point.max_abs_error),
    ]
    return [each for each in both if any(each.of(point) is not None for point in series.points)]


def figure(series: SeriesHistory, measure: Measure, *, by_time: bool, scale: parts.Scale) -> Json:
    plot = _Plot(series, measure, by_time=by_time)
    steps = [(plot.x(point), change) for change, point in plot.steps]
    labelled = steps[-_LABELLED_CHANGES:]
    return parts.whole(
        f"{report.title(series)} on {series.device_class}",
        list(plot.traces()),
        xaxis=parts.axis("UTC", type="date") if by_time else plot.axis_of_runs(),
        yaxis=plot.axis_of_values(scale),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        shapes=[_rule(x, change) for x, change in steps],
        annotations=[_label(x, change, n % 2) for n, (x, change) in enumerate(labelled)],
    )


class _Plot:
    """A line has a colour, and a chip has a symbol."""

    def __init__(self, series: SeriesHistory, measure: Measure, *, by_time: bool) -> None:
        self._series, self._measure, self._by_time = series, measure, by_time
        self._drawn = [point for point in series.points if measure.of(point) is not None]
        self._chips = sorted({point.device for point in self._drawn})
        # The chips that ran one commit share a place along the axis.
        together = groupby(series.points, lambda p: (p.ordered_at, p.commit or p.result_id))
        self._places = [list(points) for _, points in together]
        self._place_of = {p.result_id: n for n, points in enumerate(self._places) for p in points}
        self.steps = list(_steps(series))

    def x(self, point: Point) -> str | int:
        return _time(point) if self._by_time else self._place_of[point.result_id]

    def traces(self) -> Iterator[Json]:
        drawn_lines = {point.line for point in self._series.points}
        for number, line in enumerate(x for x in self._series.lines if x.id in drawn_lines):
            curves = self._curves(line)
            if self._shows_noise():
                for curve in curves:
                    yield from self._bands(line, curve, parts.colour(number))
            yield self._runs(line, curves, parts.colour(number))
        if len(self._chips) <= len(parts.SYMBOLS):
            yield from map(self._key_to_chip, self._chips)
        if failed := [point for point in self._series.points if not point.verified]:
            yield self._failures(failed)

    def axis_of_runs(self) -> Json:
        """Places are categories, so that plotly.js picks ticks with dates at any zoom."""
        firsts = [points[0] for points in self._places]
        labels = [parts.text(*_time(p)[:16].split(), (p.commit or "")[:10]) for p in firsts]
        return parts.axis(
            "Runs in order (UTC)",
            type="category",
            categoryarray=list(range(len(labels))),
            labelalias=dict(enumerate(labels)),
            tickangle=0,
        )

    def axis_of_values(self, scale: parts.Scale) -> Json:
        """One stalled run's bar may run off the top, so that it does not flatten the points."""
        axis = parts.value_axis(self._measure.title, scale, self._measure.unit)
        values = [point.value for point in self._drawn if point.value]
        bar_tops = [point.median_s for point in self._drawn if point.median_s]
        if scale == "linear" and values and bar_tops and max(bar_tops) > 2 * max(values):
            axis["range"] = [0.9 * min(values), 1.5 * max(values)]
        return axis

    def _shows_noise(self) -> bool:
        """Thinning keeps the extremes, so the spread of what is left would overstate the noise."""
        series = self._series
        return series.fidelity == "measured" and len(series.points) == series.total_points

    def _curves(self, line: Line) -> list[list[Point]]:
        """The points to join. Joining chips that differ would draw a step at each turn."""
        points = [point for point in self._drawn if point.line == line.id]
        chips = sorted({point.device for point in points})
        if len(chips) > _CHIPS_JOINED_APART:
            return [points]
        return [[point for point in points if point.device == chip] for chip in chips]

    def _runs(self, line: Line, curves: list[list[Point]], colour: str) -> Json:
        points = [point for curve in curves for point in (*curve, None)][:-1]  # None is a gap
        symbols = [self._symbol(point.device) if point else "circle" for point in points]
        bars = {"array": [p and _bar(p) for p in points], "arrayminus": [0] * len(points)}
        return parts.trace(
            report.line_name(line),
            [point and self.x(point) for point in points],
            [point and self._measure.of(point) for point in points],
            mode="lines+markers",
            legendgroup=line.id,
            marker={"color": colour, "symbol": symbols, "size": 4 if len(points) > _CROWD else 7},
            line={"color": colour, "width": 1},
            error_y=bars | {"symmetric": False, "width": 0, "thickness": 3, "color": colour + "55"},
            hovertext=[point and self._hover(point) for point in points],
            customdata=[point and point.job_id for point in points],
        )

    def _bands(self, line: Line, curve: list[Point], colour: str) -> Iterator[Json]:
        """The noise between runs, at each level."""
        chips = {point.device for point in curve}
        starts = [
            sum(_position(point) < _position(first) for point in curve)
            for change, first in self.steps
            if change.line == line.id and (change.scope == "line" or {change.device} == chips)
        ]
        for start, end in pairwise([0, *starts, len(curve)]):
            if end - start < _RUNS_FOR_A_BAND:
                continue
            values = [point.value or 0 for point in curve[start:end]]
            low, *_, high = quantiles(values, n=10, method="inclusive")
            left, right = self.x(curve[start]), self.x(curve[end - 1])
            yield parts.trace(
                "middle 80% of these runs",
                [left, right, right, left],
                [low, low, high, high],
                mode="none",
                fill="toself",
                fillcolor=colour + "22",
                legendgroup=line.id,
                showlegend=False,
            )

    def _symbol(self, chip: str) -> str:
        return parts.symbol(self._chips.index(chip))

    def _key_to_chip(self, chip: str) -> Json:
        marker = {"color": parts.GREY, "symbol": self._symbol(chip), "size": 7}
        return parts.trace(chip, [None], [None], mode="markers", marker=marker, legendgroup="key")

    def _failures(self, failed: list[Point]) -> Json:
        return parts.trace(
            "failed: no figure",
            list(map(self.x, failed)),
            [0.03] * len(failed),
            yaxis="y2",
            mode="markers",
            marker={"color": parts.RED, "symbol": "x", "size": 8},
            hovertext=list(map(self._hover, failed)),
            customdata=[point.job_id for point in failed],
        )

    def _hover(self, point: Point) -> str:
        unit, lines = self._series.unit, []
        if not point.verified:
            lines.append("failed")
        elif point.value is not None:
            lines.append(report.quantity(point.value, unit, self._series.fidelity))
        if point.runs > 1:
            lines.append(f"the median of {point.runs} runs")
        if point.median_s:
            median, worst = (report.quantity(v, unit) for v in (point.median_s, point.worst_s))
            lines.append(f"median sample {median}, worst {worst}")
        origin = "imported" if point.job_id is None else f"job {point.job_id}"
        lines += [formatting.bandwidth(point.bandwidth_mb_s), formatting.accuracy(point)]
        lines += [f"{origin} on {point.device}", formatting.moment(point.created_at)]
        lines += [f"{key}={value}" for key, value in point.labels.items()]
        return parts.text(*(parts.shortened(line, 60) for line in lines[:12]))


def _steps(series: SeriesHistory) -> Iterator[tuple[Change, Point]]:
    """Each change, with the first point that it holds for. Its own point may be thinned out."""
    for change in series.changes:
        start = (change.ordered_at or change.created_at).timestamp(), change.result_id or 0
        later = (p for p in series.points if p.line == change.line and _position(p) >= start)
        if first := next(later, None):
            yield change, first


def _position(point: Point) -> tuple[float, int]:
    return (point.ordered_at or point.created_at).timestamp(), point.result_id


def _time(point: Point) -> str:
    return (point.ordered_at or point.created_at).replace(tzinfo=None).isoformat(" ")


def _bar(point: Point) -> float | None:
    """From a run's best sample up to its median."""
    return max(point.median_s - point.value, 0) if point.median_s and point.value else None


def _rule(x: object, change: Change) -> Json:
    rule = parts.upright_line(x, color=_colour_of(change), width=1.5, dash="dot")
    return rule | {"name": change.line}  # so that it is hidden with its line


def _label(x: object, change: Change, row: int) -> Json:
    """Neighbours take different rows, as they may be close."""
    remarks = ["one chip"] * (change.scope == "chip") + ["expected"] * bool(change.expected)
    return {
        "name": change.line,
        "x": x,
        "yref": "paper",
        "y": 1,
        "yanchor": "bottom",
        "yshift": 14 * row,
        "text": ", ".join([formatting.step(change), *remarks]),
        "hovertext": parts.text(report.line_name(change), formatting.scope(change)),
        "font": {"color": _colour_of(change)},
        "showarrow": False,
    }


def _colour_of(change: Change) -> str:
    return (
        parts.GREY if change.expected or change.advisory else parts.VERDICT_COLOURS[change.verdict]
    )
