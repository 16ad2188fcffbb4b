import random
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

from tests.support import clusters
from tests.support.cabling import chain, counts, descriptor_text, write_chain
from tests.support.needs import shared_file
from ttbench.errors import InvalidInput
from ttbench.topology import descriptor, hosts
from ttbench.topology.drawing import draw
from ttbench.topology.merge import Report


def read(*paths, names=()):
    return hosts.join(list(hosts.read_files(paths, names).values()))[0]


def joined(texts):
    return hosts.join([Report(name, name, descriptor.load(text)) for name, text in texts])[0]


def test_two_t3ks_are_one_cluster():
    first, second = (shared_file(f"reports/two-hosts-rank-{rank}.yaml") for rank in (0, 1))
    assert counts(read(first, second)) == (2, 16, 48, 8, 0)
    assert read(second, first, second) == read(first, second)
    assert counts(read(first)) == (0, 8, 20, 0, 8)


def test_chips_are_numbered_host_by_host(tmp_path):
    found = read(*reversed(write_chain(tmp_path, 10)))
    assert found.hosts == [f"lab{n}" for n in range(1, 11)]
    assert [(chip.id, chip.host, chip.id_in_file) for chip in found.chips[1:3]] == [
        (1, "lab1", 1),
        (2, "lab2", 0),
    ]


def test_links_to_a_missing_host_stay_outside(tmp_path):
    first, second, _ = write_chain(tmp_path, 3)
    found = read(first, second)
    assert counts(found) == (2, 4, 4, 2, 2)
    assert {(link.chip, int(link.remote_unique_id, 16)) for link in found.outside_links} == {
        (3, 31)
    }


def test_a_copy_of_a_file_counts_once(tmp_path):
    first, second = write_chain(tmp_path, 2)
    copy = tmp_path / "lab1 (copy).yaml"
    copy.write_bytes(f"# Rack 3\n{first.read_text()}".replace("\n", "\r\n").encode("utf-16"))
    assert read(first, copy) == descriptor.read_descriptor(first)
    assert read(first, copy, second) == read(first, second)


def test_files_of_one_name_are_named_by_their_folders(tmp_path):
    paths = write_chain(tmp_path, 2, "rack{}/cluster_descriptor.yaml")
    assert read(*paths).hosts == ["rack1", "rack2"]
    found = read(*paths, names=["b", "a"])
    assert [(chip.host, int(chip.unique_id, 16)) for chip in found.chips[::2]] == [
        ("a", 21),
        ("b", 11),
    ]


def test_files_with_no_unique_ids_are_not_mixed_up():
    card = "arch: {0: Wormhole, 1: Wormhole}\nchips_with_mmio: [0: 0]\n"
    card += "ethernet_connections: [[{chip: 0, chan: 8}, {chip: 1, chan: 0}]]"
    assert [link.chips for link in joined([("a", card), ("b", card)]).links] == [(0, 1), (2, 3)]


def test_dispatch_takes_no_link_between_hosts():
    first, second = chain(2)
    found = joined([("a", first), ("b", second.replace("- 0: 0\n", ""))])
    assert [link.chips for link in found.links if link.reserved] == [(2, 3)]
    assert found.usable_links == 3


def test_files_that_cannot_be_joined_are_named(tmp_path):
    first, second = write_chain(tmp_path, 2)
    other = tmp_path / "other.yaml"
    for text, cause in [
        (descriptor_text([12, 99], []), r"lab1.yaml and .*other.yaml both have the chip 0+C:"),
        ("ranks: [lab1.yaml]", "other.yaml: arch: not a cluster descriptor"),
        (first.read_text() + second.read_text(), "other.yaml: the file holds several descriptors"),
    ]:
        other.write_text(text)
        with pytest.raises(InvalidInput, match=cause):
            read(first, other)
    with pytest.raises(InvalidInput, match="cannot describe two hosts"):
        read(first, first, names=["a", "b"])


@pytest.mark.parametrize("names", [["a"], ["a", "a"], ["a", " "], ["a", "b\n"], ["a", "b" * 201]])
def test_bad_names_are_refused(tmp_path, names):
    with pytest.raises(InvalidInput, match=r"host: .*name"):
        read(*write_chain(tmp_path, 2), names=names)


def random_cluster(chance):
    """Each host's unique ids, and the cables."""
    ids = iter(chance.sample(range(2**40), 20))
    owned = {f"h{n}": [next(ids) for _ in range(chance.randint(1, 4))] for n in range(5)}
    ports = [(chip, channel) for chips in owned.values() for chip in chips for channel in range(8)]
    ends = chance.sample(ports, 2 * chance.randint(0, len(ports) // 2))
    return owned, list(zip(ends[::2], ends[1::2], strict=True))


@pytest.mark.parametrize("seed", range(25))
def test_a_cluster_cut_into_hosts_is_put_together_again(seed):
    chance = random.Random(seed)
    owned, cables = random_cluster(chance)
    present = chance.sample(sorted(owned), chance.randint(2, 5))
    host_of = {chip: host for host in present for chip in owned[host]}
    texts = [(host, descriptor_text(owned[host], cables)) for host in present]

    found = joined(texts)
    ids = [int(chip.unique_id, 16) for chip in found.chips]
    assert [(chip.host, ids[chip.id]) for chip in found.chips] == [
        (host, chip) for host in sorted(present) for chip in owned[host]
    ]
    assert sorted(
        (
            sorted(zip((ids[chip] for chip in link.chips), link.channels, strict=True)),
            link.between_hosts,
        )
        for link in found.links
    ) == sorted(
        (sorted([a, b]), host_of[a[0]] != host_of[b[0]])
        for a, b in cables
        if a[0] in host_of and b[0] in host_of
    )
    assert sorted(
        sorted(
            [(ids[link.chip], link.channel), (int(link.remote_unique_id, 16), link.remote_channel)]
        )
        for link in found.outside_links
    ) == sorted(sorted([a, b]) for a, b in cables if (a[0] in host_of) != (b[0] in host_of))
    assert joined(texts[::-1]) == found

    stored = []
    for host, text in [*texts, *chance.choices(texts, k=3)]:
        is_new = host not in {file.host for file in stored}
        stored = hosts.with_file(stored, descriptor.load(text), host if is_new else None, None)
    assert hosts.join(stored)[0] == found


def shapes(found):
    """The chips' boxes, the hosts' frames, and the corners of the lines between hosts."""
    picture = ElementTree.fromstring(draw(found))

    def edges(path):
        sizes = [
            [int(each.get(key)) for key in ("x", "y", "width", "height")]
            for each in picture.findall(path)
        ]
        return [(x, y, x + width, y + height) for x, y, width, height in sizes]

    lines = [
        [tuple(map(int, point.split(","))) for point in line.get("points").split()]
        for line in picture.findall("{*}g[@class='link between-hosts']/{*}polyline")
    ]
    width, height = int(picture.get("width")), int(picture.get("height"))
    assert all(0 < x < width and 0 < y < height for line in lines for x, y in line)
    return edges("{*}g[@class='chip']/{*}rect"), edges("{*}rect[@class='host']"), lines


def touches(point, box):
    return box[0] - 1 <= point[0] <= box[2] + 1 and box[1] - 1 <= point[1] <= box[3] + 1


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


@pytest.mark.parametrize("seed", range(25))
def test_each_line_between_hosts_ends_at_its_chips(seed):
    owned, cables = random_cluster(random.Random(seed))
    found = joined((host, descriptor_text(ids, cables[:32])) for host, ids in owned.items())
    boxes, frames, lines = shapes(found)
    assert len(frames) == 5
    assert not any(overlap(a, b) for each in (boxes, frames) for a, b in combinations(each, 2))
    ends = [
        tuple(
            chip
            for end in (line[0], line[-1])
            for chip, box in enumerate(boxes)
            if touches(end, box)
        )
        for line in lines
    ]
    assert sorted(ends) == sorted({link.chips for link in found.links if link.between_hosts})


def test_a_line_goes_around_the_hosts_between_its_ends():
    cables = [((1, 0), (2, 0)), ((3, 0), (4, 0)), ((1, 1), (5, 0)), ((2, 1), (3, 1))]
    owned = {"a": [1, 2], "b": [3, 4], "c": [5]}
    boxes, _, lines = shapes(
        joined((host, descriptor_text(ids, cables)) for host, ids in owned.items())
    )
    pieces = [(*min(a, b), *max(a, b)) for line in lines for a, b in pairwise(line)]
    assert len(lines) == 2
    assert not any(overlap(piece, box) for piece in pieces for box in boxes)


def test_many_links_are_drawn_from_host_to_host():
    owned = {host: range(100 * n, 100 * n + 12) for n, host in enumerate("abc")}
    cables = [
        ((100 * a + n, b), (100 * b + n, a))
        for a, b in combinations(range(3), 2)
        for n in range(12)
    ]
    _, frames, lines = shapes(
        joined((host, descriptor_text(ids, cables)) for host, ids in owned.items())
    )
    for line, (a, b) in zip(lines, combinations(frames, 2), strict=True):
        assert touches(line[0], a)
        assert touches(line[-1], b)


def test_a_hosts_name_stays_text(tmp_path):
    texts = [
        ("<b>&\x01", chain(2)[0]),
        ("b", chain(2)[1]),
        ("c", clusters.t3k(tmp_path).read_text()),
    ]
    shown = list(ElementTree.fromstring(draw(joined(texts))).itertext())
    assert r"<b>&\x01" in shown
    assert r"<b>&\x01 and b: 2 links, of chips 1-2" in shown
