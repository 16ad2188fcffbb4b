"""Where each chip stands in a drawing, counted in steps from its host's top left chip."""

from collections.abc import Iterator
from itertools import product
from math import ceil, cos, isqrt, pi, sin

from ttbench.models.topology import Chip, Link, Topology
from ttbench.topology.descriptor import bundles

Point = tuple[float, float]
Cell = tuple[int, int]  # a column and a row
Neighbours = dict[int, set[int]]

_MAX_SHAPES, _TRIES_A_CHIP = 4, 50  # these bound the search for a mesh


def place(chips: list[Chip], links: list[Link]) -> dict[int, Point]:
    """`links` are those among these chips."""
    return _by_coordinates(chips) or _by_links(chips, links)


def place_by_host(topology: Topology) -> dict[str, dict[int, Point]]:
    """For hosts that will stand one below another."""
    hosts: dict[str, dict[int, Point]] = {}
    above: dict[int, Point] = {}
    for host in topology.hosts:
        chips = [chip for chip in topology.chips if chip.host == host]
        own = {chip.id for chip in chips}
        links = [link for link in topology.links if not own.isdisjoint(link.chips)]
        places = _by_coordinates(chips)
        if not places:
            places = _by_links(chips, [link for link in links if not link.between_hosts])
            places = _facing(places, above, [link for link in links if link.between_hosts])
        hosts[host] = places
        above |= places
    return hosts


def _facing(
    places: dict[int, Point], above: dict[int, Point], links: list[Link]
) -> dict[int, Point]:
    """Mirrored so that the links to the hosts above, and to those still to come, are short."""
    right, bottom = (max(at[axis] for at in places.values()) for axis in (0, 1))

    def length(option: dict[int, Point]) -> float:
        return sum(
            abs(option[b][0] - above[a][0]) + option[b][1] if a in above else bottom - option[a][1]
            for a, b in bundles(links)
        )

    options = (
        {chip: (abs(x - flip_x), abs(y - flip_y)) for chip, (x, y) in places.items()}
        for flip_x, flip_y in product((0, right), (0, bottom))
    )
    return min(options, key=length)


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


def _by_links(all_chips: list[Chip], links: list[Link]) -> dict[int, Point]:
    """Each group of linked chips as a mesh, or else as a circle. The groups fill rows."""
    neighbours: Neighbours = {chip.id: set() for chip in all_chips}
    for a, b in bundles(links):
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
        width, height = (1 + max(at[axis] for at in group.values()) for axis in (0, 1))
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
