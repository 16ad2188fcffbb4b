"""One descriptor of a cluster, from those of workers or hosts that each see a part of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ttbench.models.topology import Link, Topology
from ttbench.topology.descriptor import Board, Descriptor, End, RemoteEnd, topology_of

_BY_CHIP = (
    "arch", "chips", "chip_unique_ids", "chip_pci_bdfs", "chip_to_bus_id", "asic_locations",
    "harvesting",
)  # fmt: skip

_Key = int | tuple[str, int]  # a unique id, or the device and its own number for the chip
_Port = tuple[_Key, int]


@dataclass(frozen=True)
class Report:
    device: str
    host: str
    descriptor: Descriptor

    def key(self, chip: int) -> _Key:
        return self._unique_ids.get(chip, (self.device, chip))

    def is_cabled_to(self, other: "Report") -> bool:
        return bool(self.far_ids & other.unique_ids or other.far_ids & self.unique_ids)

    @cached_property
    def unique_ids(self) -> set[int]:
        return {key for chip in self.descriptor.arch if isinstance(key := self.key(chip), int)}

    @cached_property
    def far_ids(self) -> set[int]:
        """Of the chips at the far ends of the links that leave it."""
        leaving = self.descriptor.ethernet_connections_to_remote_devices
        return {far.remote_chip_id for _, far in leaving}

    @cached_property
    def _unique_ids(self) -> dict[int, int]:
        """None of them, if they do not even tell this device's own chips apart."""
        ids = self.descriptor.chip_unique_ids
        return ids if len(set(ids.values())) == len(ids) else {}


@dataclass(frozen=True)
class Merged:
    descriptor: Descriptor
    seen_by: list[list[Report]]  # for each chip
    own_numbers: list[int]  # of each chip, in the first of those

    def topology(self) -> Topology:
        """With each chip's host, and the links between hosts marked."""
        topology = topology_of(self.descriptor)
        hosts = [reports[0].host for reports in self.seen_by]
        for chip in topology.chips:
            chip.host = hosts[chip.id]
        for link in topology.links:
            if hosts[link.chips[0]] != hosts[link.chips[1]]:
                link.between_hosts, link.reserved = True, False  # dispatch stays within a host
        topology.hosts = list(dict.fromkeys(hosts))
        topology.usable_links = sum(not link.reserved for link in topology.links)
        topology.links_between_hosts = sum(link.between_hosts for link in topology.links)
        return topology


def host_bundles(topology: Topology) -> dict[tuple[str, str], list[Link]]:
    """The links of each pair of hosts."""
    hosts = {chip.id: chip.host or "" for chip in topology.chips}
    grouped: dict[tuple[str, str], list[Link]] = {}
    for link in topology.links:
        if link.between_hosts:
            grouped.setdefault((hosts[link.chips[0]], hosts[link.chips[1]]), []).append(link)
    return grouped


def _rank(report: Report, chip: int) -> tuple[object, ...]:
    """The driver's order on each host: chips on PCIe first, by address."""
    descriptor = report.descriptor
    remote = chip not in descriptor.chips_with_mmio
    return report.host, remote, descriptor.chip_pci_bdfs.get(chip, ""), report.device, chip


def merge(reports: Sequence[Report], rank: Callable[[Report, int], Any] = _rank) -> Merged:
    """Where reports disagree, as after a cable has moved, the earlier in the list is believed.

    Chips are numbered in the order of `rank`.
    """
    sightings: dict[_Key, list[tuple[Report, int]]] = {}
    for report in reports:
        for chip in report.descriptor.arch:
            sightings.setdefault(report.key(chip), []).append((report, chip))
    order = sorted(sightings, key=lambda key: rank(*sightings[key][0]))
    numbers = {key: number for number, key in enumerate(order)}

    merged = Descriptor.model_construct(arch={}, chips_with_mmio={})
    boards: dict[tuple[str, int], Board] = {}
    for key, number in numbers.items():
        report, chip = sightings[key][0]
        for name in _BY_CHIP:
            if chip in (facts := getattr(report.descriptor, name)):
                getattr(merged, name)[number] = facts[chip]
        if chip in report.descriptor.chips_with_mmio:
            merged.chips_with_mmio[number] = len(merged.chips_with_mmio)
        for board in (board for board in report.descriptor.boards if chip in board.chips):
            empty = board.model_copy(update={"chips": []})
            boards.setdefault((report.host, board.board_id), empty).chips.append(number)
    merged.boards = list(boards.values())
    _connect(merged, _cables(reports), numbers)
    seen_by = [[report for report, _ in sightings[key]] for key in order]
    return Merged(merged, seen_by, [sightings[key][0][1] for key in order])


def _cables(reports: Sequence[Report]) -> list[tuple[_Port, _Port]]:
    cables, taken = [], set[_Port]()
    for report in reports:
        descriptor = report.descriptor
        found: list[tuple[_Port, _Port]] = [
            ((report.key(a.chip), a.chan), (report.key(b.chip), b.chan))
            for a, b in descriptor.ethernet_connections
        ]
        found += [
            ((report.key(near.chip), near.chan), (far.remote_chip_id, far.chan))
            for near, far in descriptor.ethernet_connections_to_remote_devices
        ]
        for cable in found:
            if taken.isdisjoint(cable):
                taken.update(cable)
                cables.append(cable)
    return cables


def _connect(
    merged: Descriptor, cables: list[tuple[_Port, _Port]], numbers: dict[_Key, int]
) -> None:
    for (near, near_channel), (far, far_channel) in cables:
        end = End(chip=numbers[near], chan=near_channel)
        if far in numbers:
            merged.ethernet_connections.append((end, End(chip=numbers[far], chan=far_channel)))
        elif isinstance(far, int):
            remote = RemoteEnd(remote_chip_id=far, chan=far_channel)
            merged.ethernet_connections_to_remote_devices.append((end, remote))
