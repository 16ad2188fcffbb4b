"""A topology as an SVG picture: a box for each chip, and a line for each pair that is linked.

With several hosts, each has a frame. Those that are cabled together stand one below another, and
the lines between them run in the gaps between chips and between frames.
"""

from collections import Counter
from dataclasses import dataclass
from html import escape

from ttbench.models.topology import Chip, Link, Topology
from ttbench.text import displayable
from ttbench.topology.descriptor import bundles
from ttbench.topology.layout import Cell, Point, place, place_by_host
from ttbench.topology.merge import host_bundles

_WIDTH, _HEIGHT = 116, 68  # of a chip's box
_ROOMY_STEP, _CLOSE_STEP = (240, 140), (160, 116)  # from one chip to the next
_MARGIN = 24
_CAPTION_WIDTH, _LETTER_WIDTH = 480, 7
_ROW_WIDTH = 1000  # that hosts with no cables between them may fill
_MAX_ROOMY_CHIPS = 8  # with more, chips stand closer and a line has only its count of links
_MAX_TRACED_PAIRS = 32  # of chips in different hosts. With more, a line joins two hosts' frames
_TRACK, _LANE = 7, 20  # between parallel lines: beside a chip, and where they have labels
_INK, _LINE, _ON_PCIE, _REMOTE = "#1c2430", "#66758a", "#dce9fb", "#f1f3f5"
_BETWEEN_HOSTS, _FRAME = "#b4500a", "#b9c2ce"


@dataclass
class _Picture:
    centres: dict[int, Point]  # of the chips
    step: Cell
    corner: Point  # at the bottom right
    behind: list[str]  # what is drawn before the chips and their links
    in_front: list[str]


def draw(topology: Topology) -> str:
    pairs = bundles(link for link in topology.links if not link.between_hosts)
    roomy = len(topology.chips) <= _MAX_ROOMY_CHIPS
    step = _ROOMY_STEP if roomy else _CLOSE_STEP
    heading = [caption(topology)]
    if (pairs and not roomy) or topology.links_between_hosts:
        heading.append(_key(topology))
    framed = len(topology.hosts) > 1
    picture = (_hosts if framed else _one_host)(topology, step, _MARGIN * (1 + len(heading)))
    centres = picture.centres
    longest = _MARGIN + _LETTER_WIDTH * max(map(len, heading))
    width = max(_CAPTION_WIDTH, longest, picture.corner[0] + _MARGIN)
    height = max(2 * _MARGIN, picture.corner[1] + _MARGIN)
    outside = Counter(link.chip for link in topology.outside_links)
    across = Counter(chip for link in topology.links if link.between_hosts for chip in link.chips)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" height="{height:.0f}" role="img" font-family="sans-serif" '
        f'font-size="12" text-anchor="middle" fill="{_INK}"><title>{escape(heading[0])}</title>',
        '<rect width="100%" height="100%" fill="white"/>',
        *(
            f'<text x="{_MARGIN}" y="{_MARGIN * row}" text-anchor="start">{escape(text)}</text>'
            for row, text in enumerate(heading, 1)
        ),
        *picture.behind,
        *(
            _bundle(links, _route(centres[a], centres[b], picture.step), roomy=roomy)
            for (a, b), links in pairs.items()
        ),
        *(
            _box(chip, centres[chip.id], outside[chip.id], across[chip.id], framed=framed)
            for chip in topology.chips
        ),
        *picture.in_front,
        "</svg>\n",
    ]
    return "\n".join(parts)


def caption(topology: Topology) -> str:
    counts = f"{_count(len(topology.chips), 'chip')}, {_count(len(topology.links), 'link')}"
    if topology.usable_links < len(topology.links):
        counts += f" ({topology.usable_links} usable, by estimate)"
    if len(topology.hosts) > 1:
        between = topology.links_between_hosts or "none"
        counts = f"{len(topology.hosts)} hosts, {counts}, {between} between hosts"
    if topology.outside_links:
        counts += f", {len(topology.outside_links)} more to outside"
    origin = {"mock": "Mock cluster: ", "simulated": "Simulated: "}.get(topology.fidelity or "", "")
    return origin + counts


def _key(topology: Topology) -> str:
    rate, *others = {link.gbit_s for link in topology.links}
    each = f", of {rate} Gb/s each" if rate and not others else ""
    colour = " Orange lines join hosts." if topology.links_between_hosts else ""
    return f"The number on a line counts its links{each}.{colour}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _one_host(topology: Topology, step: Cell, top: float) -> _Picture:
    centres = _centres(place(topology.chips, topology.links), (_MARGIN, top), step)
    return _Picture(centres, step, _corner(centres), [], [])


def _centres(places: dict[int, Point], origin: Point, step: Cell) -> dict[int, Point]:
    left, top = origin[0] + _WIDTH / 2, origin[1] + _HEIGHT / 2
    return {chip: (left + x * step[0], top + y * step[1]) for chip, (x, y) in places.items()}


def _corner(centres: dict[int, Point]) -> Point:
    right = max((x + _WIDTH / 2 for x, _ in centres.values()), default=0)
    return right, max((y + _HEIGHT / 2 for _, y in centres.values()), default=0)


# Several hosts.


@dataclass
class _Frame:
    left: float
    top: float
    right: float
    bottom: float


@dataclass
class _Crossing:
    """One line between two hosts. It leaves the upper one and enters the lower one."""

    upper: str
    lower: str
    links: list[Link]


def _hosts(topology: Topology, step: Cell, top: float) -> _Picture:
    places = place_by_host(topology)
    between = host_bundles(topology)
    cabled = [host for host in places if any(host in pair for pair in between)]
    crossings = [
        _Crossing(*pair, links)
        for pair, all_ in between.items()
        for links in bundles(all_).values()
    ]
    traced = len(crossings) <= _MAX_TRACED_PAIRS
    if not traced:
        crossings = [_Crossing(*pair, links) for pair, links in between.items()]
    tracks = _tracks(crossings, places) if traced else []
    room = _TRACK * max((1 + max(pair) for pair in tracks), default=0)  # on each side of a chip
    step = step[0] + 2 * room, step[1]

    # The gap below a host has a lane for each line that leaves it or enters the next one.
    above = dict(zip(cabled[1:], cabled, strict=False))
    lanes: dict[str, list[int]] = {host: [] for host in cabled}
    for number, crossing in enumerate(crossings if traced else []):
        for host in {crossing.upper, above[crossing.lower]}:
            lanes[host].append(number)

    picture = _Picture({}, step, (0, 0), [], [])
    frames: dict[str, _Frame] = {}
    left, bottom = float(_MARGIN), top
    for host in [*cabled, *(host for host in places if host not in lanes)]:
        inset = _MARGIN + room, 2 * _MARGIN
        right, low = _corner(_centres(places[host], inset, step))
        width = max(right + inset[0], _MARGIN + _LETTER_WIDTH * len(displayable(host)))
        if left > _MARGIN and left + width > _ROW_WIDTH:
            left, top = _MARGIN, bottom + _MARGIN
        frames[host] = frame = _Frame(left, top, left + width, top + low + _MARGIN)
        picture.centres |= _centres(places[host], (left + inset[0], top + inset[1]), step)
        bottom = max(bottom, frame.bottom)
        if host in lanes:
            top = bottom + _MARGIN + _LANE * len(lanes[host])
        else:
            left = frame.right + _MARGIN

    edge = max((frames[host].right for host in cabled), default=0)
    if traced:
        routes = _chip_routes(crossings, tracks, lanes, above, frames, picture.centres, edge)
    else:
        routes = _host_routes(crossings, frames, edge)
    picture.behind = [_frame(frame) for frame in frames.values()]
    for crossing, (route, label_at) in zip(crossings, routes, strict=True):
        picture.behind.append(_crossing(crossing, route, label_at))
    picture.in_front = [_host_name(host, frame) for host, frame in frames.items()]
    rights = [frame.right for frame in frames.values()]
    picture.corner = max(rights + [x for route, _ in routes for x, _ in route]), bottom
    return picture


def _tracks(crossings: list[_Crossing], places: dict[str, dict[int, Point]]) -> list[Cell]:
    """Each line's own track to the right of its upper chip's column, and left of its lower's."""
    used: Counter[tuple[str, str, float]] = Counter()
    tracks = []
    for crossing in crossings:
        a, b = crossing.links[0].chips
        out = "out", crossing.upper, places[crossing.upper][a][0]
        into = "in", crossing.lower, places[crossing.lower][b][0]
        tracks.append((used[out], used[into]))
        used.update([out, into])
    return tracks


def _chip_routes(
    crossings: list[_Crossing],
    tracks: list[Cell],
    lanes: dict[str, list[int]],
    above: dict[str, str],
    frames: dict[str, _Frame],
    centres: dict[int, Point],
    edge: float,
) -> list[tuple[list[Point], Point]]:
    """Each line's corners and its label's place. It passes other hosts to the right of `edge`."""
    routes = []
    for number, (crossing, (out, into)) in enumerate(zip(crossings, tracks, strict=True)):
        (x1, y1), (x2, y2) = (centres[chip] for chip in crossing.links[0].chips)
        x1, x2 = x1 + _WIDTH / 2, x2 - _WIDTH / 2
        y1, y2 = y1 + _HEIGHT / 2 - 6 - out % 4 * 5, y2 - _HEIGHT / 2 + 6 + into % 4 * 5
        down, arriving = x1 + _TRACK * (1 + out), x2 - _TRACK * (2 + into)
        first, last = (
            frames[host].bottom + _LANE * (1 + lanes[host].index(number))
            for host in (crossing.upper, above[crossing.lower])
        )
        route = [(x1, y1), (down, y1), (down, first)]
        if first != last:
            edge += _LANE
            route += [(edge, first), (edge, last)]
        route += [(arriving, last), (arriving, y2), (x2, y2)]
        routes.append((route, ((down + route[3][0]) / 2, first)))
    return routes


def _host_routes(
    crossings: list[_Crossing], frames: dict[str, _Frame], edge: float
) -> list[tuple[list[Point], Point]]:
    """From frame to frame, each line in the first lane right of `edge` that is free there."""
    ends = Counter(host for each in crossings for host in (each.upper, each.lower))
    used: Counter[str] = Counter()

    def next_end(host: str) -> Point:
        used[host] += 1
        frame = frames[host]
        return frame.right, frame.top + (frame.bottom - frame.top) * used[host] / (ends[host] + 1)

    routes = []
    busy_until: list[float] = []
    for crossing in crossings:
        (x1, y1), (x2, y2) = next_end(crossing.upper), next_end(crossing.lower)
        lane = next((n for n, y in enumerate(busy_until) if y + _TRACK < y1), len(busy_until))
        busy_until[lane : lane + 1] = [y2]
        x = edge + 1.5 * _LANE * (1 + lane)
        routes.append(([(x1, y1), (x, y1), (x, y2), (x2, y2)], (x, y1)))
    return routes


def _frame(frame: _Frame) -> str:
    centre = (frame.left + frame.right) / 2, (frame.top + frame.bottom) / 2
    size = round(frame.right - frame.left), round(frame.bottom - frame.top)
    return _rectangle(centre, *size, f'class="host" rx="10" fill="none" stroke="{_FRAME}"')


def _host_name(host: str, frame: _Frame) -> str:
    """With a white outline, as lines may pass behind it."""
    return (
        f'<text x="{frame.left + 12:.0f}" y="{frame.top + 20:.0f}" text-anchor="start" '
        f'stroke="white" stroke-width="5" paint-order="stroke">{escape(displayable(host))}</text>'
    )


def _crossing(crossing: _Crossing, route: list[Point], label_at: Point) -> str:
    count, chips = (
        str(len(crossing.links)),
        ", ".join(f"{a}-{b}" for a, b in bundles(crossing.links)),
    )
    links = _count(len(crossing.links), "link")
    tooltip = displayable(f"{crossing.upper} and {crossing.lower}: {links}, of chips {chips}")
    points = " ".join(f"{x:.0f},{y:.0f}" for x, y in route)
    stroke = f'stroke="{_BETWEEN_HOSTS}"'
    label = _rectangle(
        label_at, 10 + _LETTER_WIDTH * len(count), 16, f'rx="8" fill="white" {stroke}'
    )
    return (
        f'<g class="link between-hosts"><title>{escape(tooltip)}</title>'
        f'<polyline points="{points}" fill="none" {stroke} stroke-width="2"/>'
        f"{label}{_text(label_at, [count])}</g>"
    )


# Chips, and the links within a host.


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


def _box(chip: Chip, centre: Point, outside: int, across: int, *, framed: bool) -> str:
    lines = [f"{chip.id}: {chip.board or chip.arch}"]
    lines.append(chip.pci_address or ("PCIe" if chip.pcie else "no PCIe"))
    if chip.host and not framed:
        lines.append(chip.host[:16])
    if across:
        lines.append(f"{across} to other hosts")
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
