"""The cluster descriptor: the YAML that tt-umd writes, and ttnn takes as a mock cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from ttbench.errors import InvalidInput, TooLarge
from ttbench.models.topology import Chip, Coordinates, Link, OutsideLink, Topology
from ttbench.text import printable

MAX_BYTES = 2**20
_MAX_CHIPS = 1024
_MAX_NESTING = 8

# Every scalar stays a string: other loaders read the address 0000:01:00.0 as a number in base 60.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def _merge_maps(value: Any) -> Any:
    """The format writes some maps as a list of one-key maps."""
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return {key: entry for item in value for key, entry in item.items()}
    return value


def _one_key_maps(entries: dict[Any, Any]) -> list[dict[Any, Any]]:
    return [{key: value} for key, value in entries.items()]


def _first_two(value: Any) -> Any:
    """A connection's two ends may be followed by its routing flag."""
    return value[:2] if isinstance(value, list) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


_Number = Annotated[int, Field(ge=0, lt=2**31)]
_LongId = Annotated[int, Field(ge=0, lt=2**64)]
_Word = Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,32}$"), BeforeValidator(_lower)]
_Address = Annotated[
    str,
    Field(pattern=r"^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$|^$"),
    BeforeValidator(_lower),
]


class End(BaseModel):
    chip: _Number
    chan: _Number


class RemoteEnd(BaseModel):
    remote_chip_id: _LongId
    chan: _Number


class Board(BaseModel):
    board_id: _LongId
    board_type: _Word
    chips: list[_Number]


class Descriptor(BaseModel):
    """The keys that give the topology, and those that a mock cluster needs besides."""

    arch: Annotated[dict[_Number, _Word], Field(min_length=1, max_length=_MAX_CHIPS)]
    chips: dict[_Number, tuple[_Number, _Number, _Number, _Number]] = {}
    chip_unique_ids: dict[_Number, _LongId] = {}
    chip_pci_bdfs: dict[_Number, _Address] = {}
    chip_to_bus_id: dict[_Number, _Word] = {}
    asic_locations: dict[_Number, _Number] = {}
    harvesting: dict[_Number, dict[_Word, _LongId | bool]] = {}
    chips_with_mmio: Annotated[dict[_Number, _Number], BeforeValidator(_merge_maps)]
    boards: list[Annotated[Board, BeforeValidator(_merge_maps)]] = []
    ethernet_connections: list[Annotated[tuple[End, End], BeforeValidator(_first_two)]] = []
    ethernet_connections_to_remote_devices: list[
        Annotated[tuple[End, RemoteEnd], BeforeValidator(_first_two)]
    ] = []


def read_descriptor(path: Path) -> Topology:
    with path.open("rb") as file:
        return parse_descriptor(file.read(MAX_BYTES + 1))


def parse_descriptor(data: str | bytes) -> Topology:
    return topology_of(load(data))


def load(data: str | bytes) -> Descriptor:
    """Raises `InvalidInput` or `TooLarge` with the cause."""
    try:
        descriptor = Descriptor.model_validate(_document(data))
    except ValidationError as error:
        first = error.errors()[0]
        where = printable(".".join(map(str, first["loc"]))[:100])
        raise InvalidInput(f"not a cluster descriptor: {first['msg']}", field=where) from None
    _check_wiring(descriptor)
    return descriptor


def dump(descriptor: Descriptor) -> str:
    document = descriptor.model_dump(mode="python")
    document["chips_with_mmio"] = _one_key_maps(descriptor.chips_with_mmio)
    document["boards"] = [_one_key_maps(board) for board in document["boards"]]
    return yaml.safe_dump(document, sort_keys=False)


def topology_of(descriptor: Descriptor) -> Topology:
    chips = _chips(descriptor)
    rates = {chip.id: _NOMINAL_GBIT_S.get(chip.arch) for chip in chips}
    cables = [((a.chip, a.chan), (b.chip, b.chan)) for a, b in descriptor.ethernet_connections]
    outside = [
        OutsideLink(
            chip=near.chip,
            channel=near.chan,
            remote_unique_id=_hex(far.remote_chip_id),
            remote_channel=far.chan,
            gbit_s=rates[near.chip],
        )
        for near, far in descriptor.ethernet_connections_to_remote_devices
    ]
    return wire(chips, cables, outside)


def _document(data: str | bytes) -> dict[str, Any]:
    if len(data) > MAX_BYTES:
        raise TooLarge(f"a cluster descriptor may have {MAX_BYTES:,} bytes at most")
    try:
        _check_structure(data)
        document = yaml.load(data, _Loader)
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidInput(f"not YAML: {' '.join(str(error).split())[:300]}") from None
    if not isinstance(document, dict):
        raise InvalidInput("not a cluster descriptor: expected keys such as arch and boards")
    return {key.lower(): value for key, value in document.items() if value not in ("", "~")}


def _check_structure(data: str | bytes) -> None:
    """Refuse, before anything is built, what would take a loader unbounded time or memory."""
    depth = 0
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.AliasEvent):
            raise InvalidInput("a cluster descriptor cannot use YAML aliases")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_NESTING:
            raise InvalidInput(f"a cluster descriptor may nest {_MAX_NESTING} levels at most")


def _check_wiring(descriptor: Descriptor) -> None:
    cables = {
        frozenset([(a.chip, a.chan), (b.chip, b.chan)]) for a, b in descriptor.ethernet_connections
    }
    ends = [end for cable in cables for end in cable]
    ends += [(end.chip, end.chan) for end, _ in descriptor.ethernet_connections_to_remote_devices]
    for (chip, channel), uses in Counter(ends).items():
        if chip not in descriptor.arch:
            raise InvalidInput(f"a link ends at chip {chip}, which is not listed", field="arch")
        if uses > 1:
            message = f"channel {channel} of chip {chip} has {uses} links"
            raise InvalidInput(message, field="ethernet_connections")


def _chips(descriptor: Descriptor) -> list[Chip]:
    boards = {chip: board for board in descriptor.boards for chip in board.chips}
    chips = []
    for number, arch in sorted(descriptor.arch.items()):
        chip = Chip(
            id=number,
            arch=arch.removesuffix("_b0"),
            pcie=number in descriptor.chips_with_mmio,
            pci_address=descriptor.chip_pci_bdfs.get(number) or None,
        )
        if number in descriptor.chip_unique_ids:
            chip.unique_id = _hex(descriptor.chip_unique_ids[number])
        if board := boards.get(number):
            chip.board, chip.board_id = board.board_type, _hex(board.board_id)
        if place := descriptor.chips.get(number):
            chip.coordinates = Coordinates(x=place[0], y=place[1], rack=place[2], shelf=place[3])
        chips.append(chip)
    return chips


def _hex(number: int) -> str:
    """As the driver prints ids. JSON readers would round a 64-bit number."""
    return f"{number:016X}"


# What links carry, and which of them dispatch is expected to take.


_NOMINAL_GBIT_S = {"wormhole": 100, "blackhole": 400}

Port = tuple[int, int]  # a chip and one of its channels


def wire(
    chips: list[Chip], cables: Iterable[tuple[Port, Port]], outside: list[OutsideLink]
) -> Topology:
    """The topology of these chips. A cable may be given from either end, or from both."""
    by_id = {chip.id: chip for chip in chips}
    links = [
        Link(
            chips=(a, b), channels=(a_channel, b_channel), gbit_s=_NOMINAL_GBIT_S.get(by_id[a].arch)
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
