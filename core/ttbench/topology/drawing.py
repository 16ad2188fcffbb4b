"""A topology as an SVG picture: a box for each chip, and a line for each pair that is linked."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from html import escape
from math import cos, pi, sin

from ttbench.models.topology import Chip, Link, Topology
from ttbench.text import displayable
from ttbench.topology.links import bundles

Point = tuple[float, float]

_WIDTH, _HEIGHT = 124, 68  # of a chip's box
_STEP_X, _STEP_Y = 250, 140
_MARGIN = 24
_CAPTION_WIDTH = 640
_MAX_LABELS = 16  # past this, lines cross too much, and only their tooltips have the figures
_INK, _LINE, _ON_PCIE, _REMOTE = "#1c2430", "#66758a", "#dce9fb", "#f1f3f5"


def draw(topology: Topology) -> str:
    places = _on_grid(topology.chips) or _on_circle(topology)
    left, top = (min((place[axis] for place in places.values()), default=0) for axis in (0, 1))
    centres = {
        chip: (x - left + _MARGIN + _WIDTH / 2, y - top + 2 * _MARGIN + _HEIGHT / 2)
        for chip, (x, y) in places.items()
    }
    width = max([_CAPTION_WIDTH, *(x + _WIDTH / 2 + _MARGIN for x, _ in centres.values())])
    height = max([2 * _MARGIN, *(y + _HEIGHT / 2 + _MARGIN for _, y in centres.values())])
    pairs = bundles(topology.links)
    outside = Counter(link.chip for link in topology.outside_links)
    title = escape(caption(topology))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" height="{height:.0f}" role="img" font-family="sans-serif" '
        f'font-size="12" text-anchor="middle" fill="{_INK}"><title>{title}</title>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_MARGIN}" y="{_MARGIN}" text-anchor="start">{title}</text>',
        *(
            _bundle(links, centres[a], centres[b], labelled=len(pairs) <= _MAX_LABELS)
            for (a, b), links in pairs.items()
        ),
        *(_box(chip, centres[chip.id], outside[chip.id]) for chip in topology.chips),
        "</svg>\n",
    ]
    return "\n".join(parts)


def caption(topology: Topology) -> str:
    counts = f"{_count(len(topology.chips), 'chip')}, {_count(len(topology.links), 'link')}"
    if topology.usable_links < len(topology.links):
        counts += f" ({topology.usable_links} usable, by estimate)"
    if topology.outside_links:
        counts += f", {len(topology.outside_links)} more to outside"
    origin = {"mock": "Mock cluster: ", "simulated": "Simulated: "}.get(topology.fidelity or "", "")
    return origin + counts


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _on_grid(chips: list[Chip]) -> dict[int, Point]:
    """By coordinates, if each chip has its own. Racks and shelves follow one another downwards."""
    cells = {
        chip.id: (at.x, (at.rack, at.shelf, at.y)) for chip in chips if (at := chip.coordinates)
    }
    if len(set(cells.values())) < len(chips):
        return {}
    columns = sorted({column for column, _ in cells.values()})
    rows = sorted({row for _, row in cells.values()})
    return {
        chip: (columns.index(column) * _STEP_X, rows.index(row) * _STEP_Y)
        for chip, (column, row) in cells.items()
    }


def _on_circle(topology: Topology) -> dict[int, Point]:
    """With linked chips side by side where possible, so that a ring looks like one."""
    order = list(_walk(topology))
    radius = max(0.7 * _STEP_X, len(order) * _WIDTH / 5)
    turn = 2 * pi / max(len(order), 1)
    return {
        chip: (-radius * cos(turn * index), -radius * sin(turn * index))
        for index, chip in enumerate(order)
    }


def _walk(topology: Topology) -> Iterator[int]:
    neighbours = defaultdict(set)
    for a, b in bundles(topology.links):
        neighbours[a].add(b)
        neighbours[b].add(a)
    left, chip = {chip.id for chip in topology.chips}, -1
    while left:
        chip = min(neighbours[chip] & left or left)
        left.remove(chip)
        yield chip


def _bundle(links: list[Link], start: Point, end: Point, *, labelled: bool) -> str:
    rate, reserved = links[0].gbit_s, sum(link.reserved for link in links)
    lines = [f"{len(links)} x {rate} Gb/s" if rate else _count(len(links), "link")]
    if reserved:
        lines.append(f"{reserved} reserved")
    (x1, y1), (x2, y2) = start, end
    tooltip = "Chips {} and {}: ".format(*links[0].chips) + ", ".join(lines)
    line = (
        f'<line x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}" stroke="{_LINE}" '
        f'stroke-width="{min(len(links), 4)}"><title>{tooltip}</title></line>'
    )
    if not labelled:
        return line
    middle = (x1 + x2) / 2, (y1 + y2) / 2
    return line + _rectangle(middle, 88, 14 * len(lines) + 4, 'fill="white"') + _text(middle, lines)


def _box(chip: Chip, centre: Point, outside: int) -> str:
    lines = [f"{chip.id}: {chip.board or chip.arch}"]
    lines.append(chip.pci_address or ("PCIe" if chip.pcie else "no PCIe"))
    if chip.host:
        lines.append(chip.host[:18])
    if outside:
        lines.append(f"{outside} to outside")
    style = f'rx="6" fill="{_ON_PCIE if chip.pcie else _REMOTE}" stroke="{_INK}"'
    return f'<g class="chip">{_rectangle(centre, _WIDTH, _HEIGHT, style)}{_text(centre, lines)}</g>'


def _rectangle(centre: Point, width: int, height: int, style: str) -> str:
    x, y = centre[0] - width / 2, centre[1] - height / 2
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width}" height="{height}" {style}/>'


def _text(centre: Point, lines: list[str]) -> str:
    x, top = centre[0], centre[1] + 4 - 7 * (len(lines) - 1)
    return "".join(
        f'<text x="{x:.0f}" y="{top + 14 * index:.0f}">{escape(displayable(line))}</text>'
        for index, line in enumerate(lines)
    )
