"""Which devices of one host can be opened together, and as what mesh.

A mesh is a rectangle of the grid that `ttbench topology` draws, in which all neighbours are linked.
Where no rectangle has some number of chips, as with three of four, a line of linked chips will do.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from math import prod

from ttbench.errors import TTBenchError
from ttbench.hardware import Description
from ttbench.models.devices import Device
from ttbench.topology import descriptor
from ttbench.topology.layout import Point, place
from ttbench.topology.merge import Report, merge

TWO_CHIP_BOARDS = ("n300", "p300")

_Rows = Sequence[Sequence[int]]  # of chips
_Links = Mapping[int, Mapping[int, int]]  # from each chip, the number of links to each neighbour


@dataclass(frozen=True, kw_only=True)
class Mesh:
    devices: tuple[str, ...]  # the worker of the first leads
    shape: tuple[int, int]
    graph: str  # what `TT_MESH_GRAPH_DESC_PATH` takes. ttnn has its own for only some sets of chips
    cluster: str | None = None  # its descriptor, if it is all of the host's chips

    @property
    def chips(self) -> int:
        return prod(self.shape)

    @property
    def name(self) -> str:
        return mesh_name(self.devices)

    def describe(self, member: Description) -> Description:
        return replace(member, mesh=self.shape, cluster=self.cluster)


def mesh_name(devices: Sequence[str]) -> str:
    """That of one worker's device of all these chips, such as `lab1/0000:01:00.0,0000:02:00.0` or
    `lab1/sim:blackhole:pair.yaml:0,1`. Of one device, it is that device's name."""
    first = devices[0]
    start = 1 + (first.rindex(":") if "/sim:" in first else first.index("/"))
    return first[:start] + ",".join(device[start:] for device in devices)


def find_meshes(devices: Iterable[Device]) -> list[Mesh]:
    """Of two or more devices of one class, whose workers can open one another's chips."""
    pools = defaultdict(list)
    for device in devices:
        if device.pool and device.description.cluster:
            pools[device.pool, device.device_class].append(
                (device.name, device.description.cluster)
            )
    return [mesh for pool in pools.values() for mesh in _meshes_of(tuple(sorted(pool)))]


@lru_cache(maxsize=64)
def _meshes_of(pool: tuple[tuple[str, str], ...]) -> list[Mesh]:
    merged = merge(list(_reports(pool)))
    topology = descriptor.topology_of(merged.descriptor)
    links: dict[int, dict[int, int]] = {chip.id: {} for chip in topology.chips}
    for (a, b), bundle in descriptor.bundles(topology.links).items():
        links[a][b] = links[b][a] = len(bundle)
    arch = topology.chips[0].arch if topology.chips else ""
    owners = [reports[0].device for reports in merged.seen_by]
    together = defaultdict(set)  # ttnn opens these only whole
    for chip in topology.chips:
        together[owners[chip.id]].add(chip.id)
        if chip.board_id and (chip.board or "").startswith(TWO_CHIP_BOARDS):
            together[chip.board_id].add(chip.id)

    def mesh_of(rows: _Rows) -> Mesh | None:
        chips = {chip for row in rows for chip in row}
        lines = [*rows, *zip(*rows, strict=True)]
        counts = [links[a].get(b, 0) for line in lines for a, b in pairwise(line)]
        members = tuple(sorted({owners[chip] for chip in chips}))
        is_whole = all(part <= chips or part.isdisjoint(chips) for part in together.values())
        is_refused = arch == "wormhole" and len(chips) % 2  # ttnn wants one of its sides even
        if len(members) < 2 or is_refused or not (is_whole and all(counts)):
            return None
        short, long = sorted([len(rows), len(rows[0])])
        is_all = len(chips) == len(links)
        is_torus = is_all and all(len(each) == 4 for each in links.values())
        return Mesh(
            devices=members,
            shape=(short, long),
            graph=_graph(arch, short, long, min(counts), is_torus=is_torus),
            cluster=descriptor.dump(merged.descriptor) if is_all else None,
        )

    cells = {at: chip for chip, at in place(topology.chips, topology.links).items()}
    found = list(filter(None, map(mesh_of, _rectangles(cells))))
    # On a wider grid a line would have to turn inside it, where collectives are known to hang.
    if all(mesh.shape[0] <= 2 for mesh in found):
        sizes = {mesh.chips for mesh in found} - {2}  # a grid may not show every linked pair
        found += filter(None, (mesh_of([line]) for line in _lines(links) if len(line) not in sizes))
    return list({mesh.devices: mesh for mesh in found}.values())


def _reports(pool: Iterable[tuple[str, str]]) -> Iterator[Report]:
    for name, text in pool:
        try:
            yield Report(name, name.partition("/")[0], descriptor.load(text))
        except TTBenchError:  # the topology's own reading of it logs why
            continue


def _rectangles(cells: Mapping[Point, int]) -> Iterator[_Rows]:
    for left, top in sorted(cells):
        columns = [left]
        while (columns[-1], top) in cells:
            rows: list[list[int]] = []
            while all((x, top + len(rows)) in cells for x in columns):
                rows = [*rows, [cells[x, top + len(rows)] for x in columns]]
                yield rows
            columns.append(columns[-1] + 1)


def _lines(links: _Links) -> Iterator[list[int]]:
    """Walks along each link and on, always to the neighbour with the fewest ways left to go."""
    for line in ([a, b] for a in links for b in links[a] if a != b):
        yield line
        while onward := links[line[-1]].keys() - set(line):
            ways = {chip: len(links[chip].keys() - set(line)) for chip in sorted(onward)}
            line = [*line, min(ways, key=ways.__getitem__)]
            yield line


def _graph(arch: str, rows: int, columns: int, links: int, *, is_torus: bool) -> str:
    rings = " dim_types: [ RING, RING ]" if is_torus else ""
    return (
        "mesh_descriptors {\n"
        '  name: "M0"\n'
        f"  arch: {'WORMHOLE_B0' if arch == 'wormhole' else arch.upper()}\n"
        f"  device_topology {{ dims: [ {rows}, {columns} ]{rings} }}\n"
        "  host_topology { dims: [ 1, 1 ] }\n"
        f"  channels {{ count: {links} policy: RELAXED }}\n"
        "}\n"
        'top_level_instance { mesh { mesh_descriptor: "M0" mesh_id: 0 } }\n'
    )
