"""What the figures share."""

from html import escape
from typing import Any, Literal

Json = dict[str, Any]
Scale = Literal["linear", "log"]

# Each reads well on both the light and the dark background.
RED, GREEN, AMBER, GREY = "#e0524d", "#2a9d64", "#c98a1b", "#8691a1"
COLOURS = ("#3f7fe0", "#e0802f", "#17a2a2", "#9a6be0", "#d9609c", "#7fa32a", "#a8795a", GREY)
VERDICT_COLOURS = {"slower": RED, "faster": GREEN, "too_noisy": AMBER, "changed": COLOURS[0]}
_SHAPES = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star")
SYMBOLS = (*_SHAPES, *(f"{shape}-open" for shape in _SHAPES))


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def symbol(index: int) -> str:
    return SYMBOLS[index % len(SYMBOLS)]


def text(*lines: str) -> str:
    """Plotly reads tags, even links, in any string that it shows. Pass all such through here."""
    return "<br>".join(escape(line, quote=False) for line in lines if line)


def shortened(line: str, length: int) -> str:
    return line if len(line) <= length else line[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def axis(title: str, **settings: Any) -> Json:
    return {"title": {"text": text(title), "standoff": 12, "font": {"size": 12}}, **settings}


def value_axis(title: str, scale: Scale, unit: str = "", **settings: Any) -> Json:
    """Seconds take a prefix, as in `report.quantity`. Any other unit is named by the title."""
    ticks = {"tickformat": ".4~s", "ticksuffix": "s"} if unit == "s" else {"tickformat": ",.8~r"}
    sparse = {"nticks": 4, "minorloglabels": "complete"} if scale == "log" else {}
    return axis(title, type=scale, **ticks, **sparse, **settings)


def trace(name: str, x: list[Any], y: list[Any], **settings: Any) -> Json:
    hover = "text" if "hovertext" in settings else "skip"
    return {"type": "scatter", "name": text(name), "x": x, "y": y, "hoverinfo": hover, **settings}


def upright_line(x: object, **line: Any) -> Json:
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def whole(title: str, traces: list[Json], subtitle: str = "", **layout: Any) -> Json:
    """The titles show only in a download, which has no page around it."""
    return {"title": text(title), "subtitle": text(subtitle), "data": traces, "layout": layout}
