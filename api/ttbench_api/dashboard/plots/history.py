"""A series over time, with its noise and its changes."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from statistics import quantiles

from ttbench.history.report import quantity, title
from ttbench.models.history import Change, Point, SeriesHistory, Unit
from ttbench_api.dashboard import words
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json

_Placed = list[tuple[str | int, Point]]  # points, each with its x: a time, or a place in order

_TICKS = 3
_RUNS_FOR_A_BAND = 5
_LABELLED_CHANGES = 6
_CROWD = 150  # points


def figure(series: SeriesHistory, *, by_time: bool) -> Json:
    points = series.points
    places = [_time(point) if by_time else index for index, point in enumerate(points)]
    placed = list(zip(places, points, strict=True))
    steps = list(_steps(series))
    labelled = steps[-_LABELLED_CHANGES:]
    devices = sorted({point.device for point in points})
    traces: list[Json] = []
    # Thinning keeps the extremes, so the spread of what is left would overstate the noise.
    if series.unit == "s" and len(points) == series.total_points:
        traces += _bands(placed, [index for index, _ in steps])
    for number, device in enumerate(devices):
        runs = [(x, p) for x, p in placed if p.device == device and p.value is not None]
        traces.append(_runs(device, runs, series.unit, parts.colour(number)))
    if failed := [(x, point) for x, point in placed if not point.verified]:
        traces.append(_failures(failed, series.unit))
    return parts.whole(
        f"{title(series)} on {series.device_class}",
        traces,
        xaxis=parts.axis("UTC", type="date") if by_time else _axis_of_runs(points),
        yaxis=_axis_of_cycles() if series.unit == "cycles" else _axis_of_times(points),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        shapes=[_rule(places[index], change) for index, change in steps],
        annotations=[_label(places[at], change, n % 2) for n, (at, change) in enumerate(labelled)],
    )


def _steps(series: SeriesHistory) -> Iterator[tuple[int, Change]]:
    """Each change, at the first point that it holds for. Its own point may be filtered out."""
    order = [(point.created_at, point.result_id) for point in series.points]
    for change in series.changes:
        if (index := bisect_left(order, (change.created_at, change.id))) < len(order):
            yield index, change


def _runs(device: str, runs: _Placed, unit: Unit, colour: str) -> Json:
    points = [point for _, point in runs]
    spread = [(p.median_s or 0) - (p.value or 0) if p.median_s else None for p in points]
    whiskers = {"array": spread, "arrayminus": [0] * len(points), "symmetric": False}
    return parts.trace(
        device,
        [x for x, _ in runs],
        [point.value for point in points],
        mode="lines+markers",
        marker={"color": colour, "size": 3 if len(points) > _CROWD else 6},
        line={"color": colour, "width": 1},
        error_y=whiskers | {"width": 0, "thickness": 3, "color": colour + "55"},
        hovertext=[_hover(point, unit) for point in points],
        customdata=[point.job_id for point in points],
    )


def _failures(failed: _Placed, unit: Unit) -> Json:
    return parts.trace(
        "failed: no figure",
        [x for x, _ in failed],
        [0.03] * len(failed),
        yaxis="y2",
        mode="markers",
        marker={"color": parts.RED, "symbol": "x", "size": 8},
        hovertext=[_hover(point, unit) for _, point in failed],
        customdata=[point.job_id for _, point in failed],
    )


def _bands(placed: _Placed, steps: list[int]) -> Iterator[Json]:
    """The noise between runs, at each level."""
    first = True
    for start, end in pairwise([0, *steps, len(placed)]):
        values = [point.value for _, point in placed[start:end] if point.value is not None]
        if len(values) < _RUNS_FOR_A_BAND:
            continue
        low, *_, high = quantiles(values, n=10, method="inclusive")
        left, right = placed[start][0], placed[end - 1][0]
        yield parts.trace(
            "middle 80% of these runs",
            [left, right, right, left],
            [low, low, high, high],
            mode="none",
            fill="toself",
            fillcolor=parts.GREY + "30",
            legendgroup="band",
            legendrank=2000,
            showlegend=first,
        )
        first = False


def _hover(point: Point, unit: Unit) -> str:
    lines = [quantity(point.value, unit) if point.verified else "failed"]
    if point.median_s:
        lines.append(
            f"median {quantity(point.median_s, 's')}, worst {quantity(point.worst_s, 's')}"
        )
    origin = "imported" if point.job_id is None else f"job {point.job_id}"
    lines += [words.bandwidth(point.bandwidth_mb_s), f"{origin} on {point.device}"]
    lines += [words.moment(point.created_at), *(f"{k}={v}" for k, v in point.labels.items())]
    return parts.text(*(parts.shortened(line, 60) for line in lines[:10]))


def _rule(x: object, change: Change) -> Json:
    return parts.upright_line(x, color=_colour_of(change), width=1.5, dash="dot")


def _label(x: object, change: Change, row: int) -> Json:
    """Neighbours take different rows, as they may be close."""
    return {
        "x": x,
        "yref": "paper",
        "y": 1,
        "yanchor": "bottom",
        "yshift": 14 * row,
        "text": words.step(change.ratio) + (", expected" if change.expected else ""),
        "font": {"color": _colour_of(change)},
        "showarrow": False,
    }


def _colour_of(change: Change) -> str:
    if change.expected:
        return parts.GREY
    return parts.RED if change.after > change.before else parts.GREEN


def _axis_of_cycles() -> Json:
    return parts.axis("Simulated cycles", tickformat=",", rangemode="tozero")


def _axis_of_times(points: list[Point]) -> Json:
    """One stalled run's bar may run off the top, so that it does not flatten the points."""
    axis = parts.axis("Best time", tickformat=".4~s", ticksuffix="s", rangemode="nonnegative")
    times = [point.value for point in points if point.value]
    if times and max(point.median_s or 0 for point in points) > 2 * max(times):
        axis["range"] = [0.9 * min(times), 1.5 * max(times)]
    return axis


def _axis_of_runs(points: list[Point]) -> Json:
    ticks = sorted({round(tick * (len(points) - 1) / (_TICKS - 1)) for tick in range(_TICKS)})
    labels = [parts.text(*_time(points[tick])[:16].split()) for tick in ticks]
    return parts.axis("Runs in order (UTC)", tickvals=ticks, ticktext=labels, tickangle=0)


def _time(point: Point) -> str:
    return point.created_at.replace(tzinfo=None).isoformat(" ")
