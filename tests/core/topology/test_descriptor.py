import contextlib
import math
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import clusters
from tests.support.needs import shared_file
from ttbench.errors import InvalidInput, TooLarge
from ttbench.models.topology import Chip
from ttbench.topology import descriptor
from ttbench.topology.descriptor import parse_descriptor, read_descriptor, wire
from ttbench.topology.drawing import draw

ONE_CHIP = "arch: {0: Wormhole}\nchips_with_mmio: [0: 0]\n"
SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.parametrize(
    ("name", "chips", "on_pcie", "links", "usable"),
    [
        ("wormhole_N150", 1, 1, 0, 0),
        ("wormhole_N300", 2, 1, 2, 1),
        ("t3k_cluster_desc", 8, 4, 20, 16),
        ("blackhole_P150", 1, 1, 0, 0),
        ("blackhole_P300_both_mmio", 2, 2, 2, 2),
        ("blackhole_4xP150", 4, 4, 16, 16),
        ("6u_cluster_desc", 32, 32, 208, 208),
    ],
)
def test_tenstorrents_examples(name, chips, on_pcie, links, usable):
    found = read_descriptor(shared_file(f"clusters/{name}.yaml"))
    assert (len(found.chips), sum(chip.pcie for chip in found.chips)) == (chips, on_pcie)
    assert (len(found.links), found.usable_links) == (links, usable)


def test_reading_needs_no_ttnn(tmp_path):
    code = "import sys; sys.modules['ttnn'] = None\nfrom ttbench_cli.main import main; main()"
    command = [sys.executable, "-c", code, "topology", clusters.t3k(tmp_path)]
    output = subprocess.check_output([*command, "--svg", tmp_path / "t3k.svg"], text=True)
    assert output.startswith("8 chips, 20 links (16 usable, by estimate)")
    assert (tmp_path / "t3k.svg").read_text().startswith("<svg")


def test_dispatch_takes_one_link_to_a_chip_with_no_pcie(tmp_path):
    found = read_descriptor(clusters.n300(tmp_path))
    assert [(link.channels, link.reserved, link.gbit_s) for link in found.links] == [
        ((8, 0), False, 100),
        ((9, 1), True, 100),
    ]
    assert dict(found.chips[1].coordinates) == {"x": 1, "y": 0, "rack": 0, "shelf": 0}


def test_an_unquoted_address_stays_an_address():
    (chip,) = parse_descriptor(ONE_CHIP + "chip_pci_bdfs:\n  0: 0000:01:00.0").chips
    assert (chip.arch, chip.pci_address) == ("wormhole", "0000:01:00.0")


def test_links_that_leave_are_listed_apart():
    link = "[[{chip: 0, chan: 4}, {remote_chip_id: 18446744073709551615, chan: 5}]]"
    found = parse_descriptor(f"{ONE_CHIP}ethernet_connections_to_remote_devices: {link}")
    assert found.links == []
    assert [(each.remote_unique_id, each.remote_channel) for each in found.outside_links] == [
        ("FFFFFFFFFFFFFFFF", 5)
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    text = clusters.p150(tmp_path, 4).read_text()
    saved = f"# Rack 3\n\n{text}\n\n".replace("\n", "\r\n").encode(encoding)
    assert parse_descriptor(saved) == parse_descriptor(text)


def test_a_written_descriptor_reads_back(tmp_path):
    loaded = descriptor.load(clusters.t3k(tmp_path).read_bytes())
    assert descriptor.load(descriptor.dump(loaded)) == loaded


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected keys such as arch"),
        ("a: b", "arch: not a cluster descriptor"),
        ("arch: {", "not YAML"),
        ("arch: \ud800", "not YAML"),
        ("arch: " + "[" * 100_000, "nest"),
        ("arch: " + "[" * 9 + "]" * 9, "nest 8 levels"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        (ONE_CHIP + "chips: {0: [1, 2]}", "chips.0"),
        (ONE_CHIP + "ethernet_connections: [[{chip: 0, chan: 1}, {chip: 7, chan: 1}]]", "chip 7"),
        (
            ONE_CHIP + "ethernet_connections: [[{chip: 0, chan: 1}, {chip: 0, chan: 2}],"
            " [{chip: 0, chan: 1}, {chip: 0, chan: 3}]]",
            "channel 1 of chip 0 has 2 links",
        ),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_file_gets_its_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_descriptor(text)


def test_a_large_file_is_refused_unread():
    with pytest.raises(TooLarge):
        parse_descriptor(b"[" * (descriptor.MAX_BYTES + 1))


@given(st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, data):
    text = clusters.n300(tmp_path_factory.getbasetemp()).read_text()
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text(" \n-:[]{}09az?!&*", max_size=4))
    with contextlib.suppress(InvalidInput):
        found = parse_descriptor(
            text[:start] + patch + text[start + data.draw(st.integers(0, 9)) :]
        )
        assert ElementTree.fromstring(draw(found)).tag == f"{SVG}svg"


@pytest.mark.parametrize(
    ("write", "chips", "pairs"),
    [(clusters.t3k, 8, 10), (lambda folder: clusters.p150(folder, 4), 4, 4)],
)
def test_the_drawing_has_every_chip_in_its_own_place(tmp_path, write, chips, pairs):
    found = read_descriptor(write(tmp_path))
    found.chips[0].host = "<b>&\x01"
    picture = ElementTree.fromstring(draw(found))
    boxes = picture.findall(f"{SVG}g[@class='chip']/{SVG}rect")
    assert len({(box.get("x"), box.get("y")) for box in boxes}) == chips
    assert len(picture.findall(f"{SVG}g/{SVG}polyline")) == pairs
    assert r"<b>&\x01" in picture.itertext()


def drawn_shapes(found):
    """The corner of each chip's box, and the corners of each line."""
    picture = ElementTree.fromstring(draw(found))
    boxes = picture.findall(f"{SVG}g[@class='chip']/{SVG}rect")
    lines = [
        [tuple(map(int, point.split(","))) for point in line.get("points").split()]
        for line in picture.findall(f"{SVG}g/{SVG}polyline")
    ]
    return [(int(box.get("x")), int(box.get("y"))) for box in boxes], lines


@pytest.mark.parametrize(
    ("read", "unplugged", "detours"),
    [
        (lambda _: shared_file("clusters/6u_cluster_desc.yaml"), 0, 0),
        (clusters.galaxy, 4, 0),
        (lambda folder: clusters.galaxy(folder, torus=True), 0, 12),
    ],
)
def test_a_mesh_with_no_coordinates_is_drawn_as_one(tmp_path, read, unplugged, detours):
    found = read_descriptor(read(tmp_path))
    del found.links[40 : 40 + unplugged]
    boxes, lines = drawn_shapes(found)
    assert len(set(boxes)) == 32
    assert [len({box[axis] for box in boxes}) for axis in (0, 1)] == [8, 4]
    straight = [line for line in lines if len(line) == 2]
    assert len(lines) - len(straight) == detours
    assert len({math.dist(*line) for line in straight}) == 2  # a step across, and a step down


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=20))
def test_no_wiring_makes_chips_overlap(pairs):
    chips = [Chip(id=number, arch="wormhole", pcie=True) for number in range(12)]
    cables = [((a, 2 * n), (b, 2 * n + 1)) for n, (a, b) in enumerate(pairs)]
    boxes, _ = drawn_shapes(wire(chips, cables, []))
    assert len(boxes) == 12
    for (x1, y1), (x2, y2) in combinations(boxes, 2):
        assert abs(x1 - x2) > 116 or abs(y1 - y2) > 68
