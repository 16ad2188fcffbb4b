"""A topology as an SVG picture: a box for each chip, and a line for each pair that is linked."""

from collections import Counter
from collections.abc import Iterator
from html import escape
from itertools import product
from math import ceil, cos, isqrt, pi, sin

from ttbench.models.topology import Chip, Link, Topology
from ttbench.text import displayable
from ttbench.topology.descriptor import bundles

Point = tuple[float, float]
Cell = tuple[int, int]  # a column and a row
Neighbours = dict[int, set[int]]

_WIDTH, _HEIGHT = 116, 68  # of a chip's box
_ROOMY_STEP, _CLOSE_STEP = (240, 140), (160, 116)  # from one chip to the next
_MARGIN = 24
_CAPTION_WIDTH = 480
_MAX_ROOMY_CHIPS = 8  # with more, chips stand closer and a line has only its count of links
_MAX_SHAPES, _TRIES_A_CHIP = 4, 50  # these bound the search for a mesh
_INK, _LINE, _ON_PCIE, _REMOTE = "#1c2430", "#66758a", "#dce9fb", "#f1f3f5"


def draw(topology: Topology) -> str:
    pairs = bundles(topology.links)
    roomy = len(topology.chips) <= _MAX_ROOMY_CHIPS
    step = _ROOMY_STEP if roomy else _CLOSE_STEP
    heading = [caption(topology), *([] if roomy or not pairs else [_key(topology.links)])]
    places = _by_coordinates(topology.chips) or _by_links(topology)
    first = _MARGIN + _WIDTH / 2, _MARGIN * (1 + len(heading)) + _HEIGHT / 2
    centres = {
        chip: (first[0] + x * step[0], first[1] + y * step[1]) for chip, (x, y) in places.items()
    }
    width = max([_CAPTION_WIDTH, *(x + _WIDTH / 2 + _MARGIN for x, _ in centres.values())])
    height = max([2 * _MARGIN, *(y + _HEIGHT / 2 + _MARGIN for _, y in centres.values())])
    outside = Counter(link.chip for link in topology.outside_links)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" height="{height:.0f}" role="img" font-family="sans-serif" '
        f'font-size="12" text-anchor="middle" fill="{_INK}"><title>{escape(heading[0])}</title>',
        '<rect width="100%" height="100%" fill="white"/>',
        *(
            f'<text x="{_MARGIN}" y="{_MARGIN * row}" text-anchor="start">{escape(text)}</text>'
            for row, text in enumerate(heading, 1)
        ),
        *(
            _bundle(links, _route(centres[a], centres[b], step), roomy=roomy)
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


def _key(links: list[Link]) -> str:
    rate, *others = {link.gbit_s for link in links}
    each = f", of {rate} Gb/s each" if rate and not others else ""
    return f"The number on a line counts its links{each}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


# A place is counted in steps from the top left chip.


def _by_coordinates(chips: list[Chip]) -> dict[int, Point]:
    """Empty unless each chip has its own. Racks and shelves follow one another downwards."""
    cells = {
        chip.id: (at.x, (at.rack, at.shelf, at.y)) for chip in chips if (at := chip.coordinates)
    }
    if len(set(cells.values())) < len(chips):
        return {}
    columns = sorted({column for column, _ in cells.values()})
    rows = sorted({row for _, row in cells.values()})
    return {chip: (columns.index(column), rows.index(row)) for chip, (column, row) in cells.items()}


def _by_links(topology: Topology) -> dict[int, Point]:
    """Each group of linked chips as a mesh, or else as a circle. The groups fill rows."""
    neighbours: Neighbours = {chip.id: set() for chip in topology.chips}
    for a, b in bundles(topology.links):
        if a != b:
            neighbours[a].add(b)
            neighbours[b].add(a)
    places: dict[int, Point] = {}
    left = top = bottom = 0.0
    row_width = max(4, isqrt(2 * len(neighbours)))
    # A mesh is easiest to follow from a corner, where a chip has the fewest neighbours.
    for start in sorted(neighbours, key=lambda chip: (len(neighbours[chip]), chip)):
        if start in places:
            continue
        chips = _reached_from(start, neighbours)
        group = _as_mesh(chips, neighbours) or _as_circle(chips, neighbours)
        width, height = (1 + max(place[axis] for place in group.values()) for axis in (0, 1))
        if left + width > row_width:
            left, top = 0, bottom
        places |= {chip: (left + x, top + y) for chip, (x, y) in group.items()}
        left, bottom = left + width, max(bottom, top + height)
    return places


def _reached_from(start: int, neighbours: Neighbours) -> list[int]:
    """The nearest first."""
    order, seen = [start], {start}
    for chip in order:
        order.extend(sorted(neighbours[chip] - seen))
        seen |= neighbours[chip]
    return order


def _as_mesh(chips: list[int], neighbours: Neighbours) -> dict[int, Point]:
    """On a grid where links join adjacent chips or, in a torus, opposite edges. Else empty."""
    shapes = [(ceil(len(chips) / rows), rows) for rows in range(isqrt(len(chips)), 0, -1)]
    fullest = sorted(shapes, key=lambda shape: shape[0] * shape[1])[:_MAX_SHAPES]
    for wraps, shape in product((False, True), fullest):
        if cells := _fill_grid(chips, neighbours, shape, wraps=wraps):
            return dict(cells)
    return {}


def _fill_grid(
    chips: list[int], neighbours: Neighbours, shape: Cell, *, wraps: bool
) -> dict[int, Cell]:
    """Place the chips in order, each beside its neighbours, and go back when one has no cell."""
    columns, rows = shape
    grid = set(product(range(columns), range(rows)))
    free = set(grid)
    cells: dict[int, Cell] = {}

    def beside(x: int, y: int) -> set[Cell]:
        around = {(x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1)}
        return {(x % columns, y % rows) for x, y in around} if wraps else around & grid

    def options(chip: int) -> Iterator[Cell]:
        near = [beside(*cells[other]) for other in neighbours[chip] if other in cells]
        return iter(sorted(free.intersection(*near)))

    untried = [options(chips[0])]
    for _ in range(_TRIES_A_CHIP * len(chips)):
        chip = chips[len(untried) - 1]
        if chip in cells:
            free.add(cells.pop(chip))
        if cell := next(untried[-1], None):
            cells[chip] = cell
            free.remove(cell)
            if len(cells) == len(chips):
                return cells
            untried.append(options(chips[len(cells)]))
        else:
            untried.pop()
            if not untried:
                break
    return {}


def _as_circle(chips: list[int], neighbours: Neighbours) -> dict[int, Point]:
    """With linked chips side by side where possible, so that a ring looks like one."""
    radius, turn = max(1, len(chips) / 5), 2 * pi / len(chips)
    places: dict[int, Point] = {}
    left, chip = set(chips), chips[0]
    while left:
        chip = min(neighbours[chip] & left or left)
        left.remove(chip)
        angle = turn * len(places)
        places[chip] = radius * (1 - cos(angle)), radius * (1 - sin(angle))
    return places


def _route(start: Point, end: Point, step: Cell) -> list[Point]:
    """A line's corners. Along a row or a column, it goes around the chips in between."""
    (x1, y1), (x2, y2) = sorted([start, end])
    aside_x, aside_y = _WIDTH / 2 + 8, _HEIGHT / 2 + 9
    if y1 == y2 and x2 - x1 > 1.5 * step[0]:
        x1, x2 = x1 + _WIDTH / 4, x2 - _WIDTH / 4
        return [(x1, y1), (x1, y1 - aside_y), (x2, y2 - aside_y), (x2, y2)]
    if x1 == x2 and y2 - y1 > 1.5 * step[1]:
        y1, y2 = y1 + _HEIGHT / 4, y2 - _HEIGHT / 4
        return [(x1, y1), (x1 - aside_x, y1), (x2 - aside_x, y2), (x2, y2)]
    return [start, end]


def _bundle(links: list[Link], route: list[Point], *, roomy: bool) -> str:
    rate, reserved = links[0].gbit_s, sum(link.reserved for link in links)
    lines = [f"{len(links)} x {rate} Gb/s" if rate else _count(len(links), "link")]
    if reserved:
        lines.append(f"{reserved} reserved")
    tooltip = "Chips {} and {}: ".format(*links[0].chips) + ", ".join(lines)
    points = " ".join(f"{x:.0f},{y:.0f}" for x, y in route)
    detour = len(route) > 2
    stroke = 'stroke-dasharray="5 3"' if detour else f'stroke-width="{min(len(links), 4)}"'
    (x1, y1), (x2, y2) = route[1:3] if detour else route
    middle = (x1 + x2) / 2, (y1 + y2) / 2
    if not roomy:
        lines = [str(len(links))]
    size = (88, 14 * len(lines) + 4) if roomy else (16, 16)
    label = _rectangle(middle, *size, 'rx="8" fill="white"') + _text(middle, lines)
    return (
        f'<g class="link"><title>{tooltip}</title>'
        f'<polyline points="{points}" fill="none" stroke="{_LINE}" {stroke}/>{label}</g>'
    )


def _box(chip: Chip, centre: Point, outside: int) -> str:
    lines = [f"{chip.id}: {chip.board or chip.arch}"]
    lines.append(chip.pci_address or ("PCIe" if chip.pcie else "no PCIe"))
    if chip.host:
        lines.append(chip.host[:16])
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
