"""What the figures share."""

from html import escape
from typing import Any

Json = dict[str, Any]

# Each reads well on both the light and the dark background.
RED, GREEN, AMBER, GREY = "#e0524d", "#2a9d64", "#c98a1b", "#8691a1"
_COLOURS = ("#3f7fe0", "#e0802f", "#17a2a2", "#9a6be0", "#d9609c", "#7fa32a", "#a8795a", GREY)


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def text(*lines: str) -> str:
    """Plotly reads tags, even links, in any string that it shows. Pass all such through here."""
    return "<br>".join(escape(line, quote=False) for line in lines if line)


def shortened(line: str, length: int) -> str:
    return line if len(line) <= length else line[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


def axis(title: str, **settings: Any) -> Json:
    return {"title": {"text": text(title), "standoff": 12, "font": {"size": 12}}, **settings}


def trace(name: str, x: list[Any], y: list[Any], **settings: Any) -> Json:
    hover = "text" if "hovertext" in settings else "skip"
    return {"type": "scatter", "name": text(name), "x": x, "y": y, "hoverinfo": hover, **settings}


def upright_line(x: object, **line: Any) -> Json:
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def whole(title: str, traces: list[Json], **layout: Any) -> Json:
    """The title shows only in a download, which has no page around it."""
    return {"title": text(title), "data": traces, "layout": layout}
