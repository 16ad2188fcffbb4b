"""What links carry, and which of them dispatch is expected to take."""

from collections import defaultdict
from collections.abc import Iterable

from ttbench.models.topology import Chip, Link, OutsideLink, Topology

NOMINAL_GBIT_S = {"wormhole": 100, "blackhole": 400}

End = tuple[int, int]  # a chip and one of its channels


def wire(
    chips: list[Chip], cables: Iterable[tuple[End, End]], outside: list[OutsideLink]
) -> Topology:
    """The topology of these chips. A cable may be given from either end, or from both."""
    by_id = {chip.id: chip for chip in chips}
    links = [
        Link(
            chips=(a, b), channels=(a_channel, b_channel), gbit_s=NOMINAL_GBIT_S.get(by_id[a].arch)
        )
        for (a, a_channel), (b, b_channel) in sorted({(min(ends), max(ends)) for ends in cables})
    ]
    for (a, b), bundle in bundles(links).items():
        if _carries_dispatch(by_id[a], by_id[b]):
            bundle[-1].reserved = True
    usable = sum(not link.reserved for link in links)
    return Topology(chips=chips, links=links, outside_links=outside, usable_links=usable)


def bundles(links: Iterable[Link]) -> dict[tuple[int, int], list[Link]]:
    """The links of each pair of chips."""
    grouped = defaultdict(list)
    for link in links:
        grouped[link.chips].append(link)
    return grouped


def _carries_dispatch(a: Chip, b: Chip) -> bool:
    """Commands reach a chip with no PCIe through the other chip of its board."""
    return a.pcie != b.pcie and a.board_id == b.board_id
