"""Cluster descriptors of imaginary machines. ttnn opens each as a mock cluster."""

import yaml

from ttbench.topology.descriptor import Descriptor, RemoteEnd, dump, load

# tt-umd reads a board's type from the bits of its id above the 36th.
_P150_ID, _N300_ID, _UBB_ID = 0x41 << 36, 0x100014 << 36, 0x100035 << 36
_WORMHOLE = {"noc_translation": True, "harvest_mask": 0b11}
_BLACKHOLE = {
    "noc_translation": True,
    "harvest_mask": 0b11,
    "dram_harvesting_mask": 0,
    "eth_harvesting_mask": 0b100100000,
    "pcie_harvesting_mask": 2,
    "l2cpu_harvesting_mask": 0,
}


def p150(folder, count=1):
    """1, 2 or 4 Blackhole cards: 0, 4 or 16 links. Chip N is at 0000:0(N+1):00.0."""
    bundles = {1: [], 2: [(0, 1, 4)], 4: [(0, 1, 4), (2, 3, 4), (0, 2, 8), (1, 3, 8)]}[count]
    cables = [(a, first + n, b, first + n) for a, b, first in bundles for n in range(4)]
    boards = [(_P150_ID + 1 + chip, "p150", [chip]) for chip in range(count)]
    return _write(folder / f"p150x{count}.yaml", "blackhole", _BLACKHOLE, boards, cables, {})


def n300(folder):
    """One Wormhole card: 2 chips, 2 links, and only chip 0 on PCIe."""
    places = {0: [0, 0, 0, 0], 1: [1, 0, 0, 0]}
    boards = [(_N300_ID + 1, "n300", [0, 1])]
    return _write(folder / "n300.yaml", "wormhole_b0", _WORMHOLE, boards, _pair(0, 8, 1, 0), places)


def t3k(folder):
    """Four n300 cards as a 2 x 4 mesh: 8 chips and 20 links. Card N has chips N and N + 4."""
    rows = [[4, 0, 1, 5], [6, 2, 3, 7]]
    places = {chip: [x, y, 0, 0] for y, row in enumerate(rows) for x, chip in enumerate(row)}
    boards = [(_N300_ID + 1 + card, "n300", [card, card + 4]) for card in range(4)]
    cables = [cable for card in range(4) for cable in _pair(card, 8, card + 4, 0)]
    for a, b, channel in [(0, 1, 6), (2, 3, 6), (0, 2, 14), (1, 3, 14), (4, 6, 6), (5, 7, 6)]:
        cables += _pair(a, channel, b, channel)
    return _write(folder / "t3k.yaml", "wormhole_b0", _WORMHOLE, boards, cables, places)


def galaxy(folder, torus=False):
    """32 chips as a 4 x 8 mesh with 4 links a pair. It gives no coordinates, nor do its ids."""

    def chip(x, y):
        return (x % 8 + 8 * (y % 4)) * 13 % 32

    cables = [
        (chip(x, y), first + n, chip(x + right, y + down), first + 4 + n)
        for x in range(8)
        for y in range(4)
        for right, down, first in [(1, 0, 0), (0, 1, 8)]
        if torus or (x + right < 8 and y + down < 4)
        for n in range(4)
    ]
    boards = [(_UBB_ID + number, "ubb", [number]) for number in range(32)]
    return _write(folder / "galaxy.yaml", "wormhole_b0", _WORMHOLE, boards, cables, {})


def _pair(a, a_channel, b, b_channel):
    return [(a, a_channel + n, b, b_channel + n) for n in range(2)]


def _write(path, arch, harvesting, boards, cables, places):
    chips = sorted(chip for _, _, members in boards for chip in members)
    on_pcie = [members[0] for _, _, members in boards]
    descriptor = {
        "arch": dict.fromkeys(chips, arch),
        "chips": places,
        "chip_unique_ids": {chip: 0xABC000 + chip for chip in chips},
        "ethernet_connections": [
            [{"chip": a, "chan": a_channel}, {"chip": b, "chan": b_channel}]
            for a, a_channel, b, b_channel in cables
        ],
        "ethernet_connections_to_remote_devices": [],
        "chips_with_mmio": [{chip: chip} for chip in on_pcie],
        "harvesting": {chip: dict(harvesting) for chip in chips},
        "boards": [
            [{"board_id": number}, {"board_type": kind}, {"chips": members}]
            for number, kind, members in boards
        ],
        "chip_pci_bdfs": {chip: f"0000:{chip + 1:02x}:00.0" for chip in on_pcie},
    }
    path.write_text(yaml.safe_dump(descriptor, sort_keys=False))
    return path


def p300(folder):
    """Two cards of two chips, as a ring: 0 and 1 are one card, and 2 and 3 the other."""
    cables = [*_pair(0, 2, 1, 2), *_pair(2, 2, 3, 2), *_pair(0, 8, 2, 8), *_pair(1, 8, 3, 8)]
    boards = [((0x44 << 36) + 1 + card, "p300", [2 * card, 2 * card + 1]) for card in range(2)]
    path = _write(folder / "p300x2.yaml", "blackhole", _BLACKHOLE, boards, cables, {})
    whole = yaml.safe_load(path.read_text()) | {"chips_with_mmio": [{n: n} for n in range(4)]}
    path.write_text(yaml.safe_dump(whole))
    return path


def pinned(path):
    """What each worker of the machine reports, when it is pinned to one chip on PCIe. A chip's
    links to the others then leave its cluster."""
    whole = load(path.read_text())
    reports = {}
    for first in whole.chips_with_mmio:
        (board,) = (board for board in whole.boards if first in board.chips)
        own = {first, *(chip for chip in board.chips if chip not in whole.chips_with_mmio)}
        facts = {
            name: {chip: fact for chip, fact in value.items() if chip in own}
            for name, value in vars(whole).items()
            if isinstance(value, dict)
        }
        cables = whole.ethernet_connections
        part = Descriptor(
            **facts,
            boards=[board.model_copy(update={"chips": sorted(own)})],
            ethernet_connections=[(a, b) for a, b in cables if {a.chip, b.chip} <= own],
            ethernet_connections_to_remote_devices=[
                (near, RemoteEnd(remote_chip_id=whole.chip_unique_ids[far.chip], chan=far.chan))
                for cable in cables
                for near, far in (cable, cable[::-1])
                if near.chip in own and far.chip not in own
            ],
        )
        reports[first] = dump(part), len(own)
    return reports
