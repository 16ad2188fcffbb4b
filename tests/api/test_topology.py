from dataclasses import replace
from itertools import permutations

import pytest
import yaml

from tests.support import clusters
from tests.support.cabling import chain, counts, descriptor_text
from tests.support.ops import CARD, case, tensor
from ttbench.errors import InvalidInput, NotFound
from ttbench.topology.descriptor import parse_descriptor
from ttbench_store.tables.devices import ClusterRow
from ttbench_store.workers import register


def report(service, name, cluster, fidelity="measured"):
    description = replace(CARD, fidelity=fidelity, cluster=cluster)
    with service.database.write() as session:
        spec, runtimes = name.partition("/")[2], {"default": description}
        register(session, name=name, identity=name, spec=spec, runtimes=runtimes, lease_s=60)


def pinned(unique_id, *cables):
    """What a worker sees of one chip. A cable is (channel, far chip's id, far channel)."""
    return yaml.safe_dump(
        {
            "arch": {0: "blackhole"},
            "chip_unique_ids": {0: unique_id},
            "chip_pci_bdfs": {0: f"0000:{unique_id:02x}:00.0"},
            "chips_with_mmio": [{0: 0}],
            "ethernet_connections_to_remote_devices": [
                [{"chip": 0, "chan": near}, {"remote_chip_id": chip, "chan": far}]
                for near, chip, far in cables
            ],
        }
    )


def test_ops_are_listed(service):
    ops = {op.name: op for op in service.client.ops()}
    assert [each.name for each in ops["linear"].inputs if each.optional] == ["bias"]
    assert [arg.name for arg in ops["ones"].args] == ["shape", "dtype", "layout", "memory"]
    assert "unpack_to_dest_mode" in ops["tile_copy"].compute


def test_bad_op_jobs_are_422(service):
    report(service, "a/tt:1", None)
    for given, field in [
        (case("no_such_op"), "op"),
        (case("os.system", args={"command": "true"}), "op"),
        (case("__class__"), "op"),
        (case("clone", tensor(), args={"queue_id": 1}), "args"),
        (case("clone", tensor(), sweep={"nruns": [1] * 40, "name": [""] * 40}), "sweep"),
    ]:
        for route in ("/v1/jobs", "/v1/check"):
            response = service.http.post(route, json={"kind": "op", "cases": [given]})
            assert (response.status_code, response.json()["field"]) == (422, f"cases[0].{field}")


def test_a_check_with_no_mock_worker_names_the_command(service):
    response = service.http.post("/v1/check", json={"kind": "op", "cases": [case("exp", tensor())]})
    assert "ttbench worker --device mock:" in response.text


def test_reports_are_merged_by_unique_id(service):
    assert service.client.topology().chips == []
    report(service, "a/tt:2", pinned(2, (4, 1, 5), (6, 99, 7)))
    assert len(service.client.topology().outside_links) == 2
    report(service, "a/tt:1", pinned(1, (5, 2, 4)))
    report(service, "b/tt:3", "not a descriptor")

    found = service.client.topology()
    assert [(chip.id, chip.host, chip.devices) for chip in found.chips] == [
        (0, "a", ["a/tt:1"]),
        (1, "a", ["a/tt:2"]),
    ]
    assert [(link.chips, link.channels, link.gbit_s) for link in found.links] == [
        ((0, 1), (5, 4), 400)
    ]
    assert [(link.chip, int(link.remote_unique_id, 16)) for link in found.outside_links] == [
        (1, 99)
    ]
    assert parse_descriptor(service.client.cluster_descriptor()).links == found.links
    picture = service.http.get("/v1/topology.svg")
    assert picture.headers["content-type"] == "image/svg+xml"
    assert "2 chips, 1 link, 1 more to outside" in picture.text


def test_the_latest_report_of_a_moved_cable_wins(service):
    report(service, "a/tt:1", pinned(1, (5, 2, 4)))
    report(service, "a/tt:2", pinned(2, (4, 1, 8)))
    assert [link.channels for link in service.client.topology().links] == [(8, 4)]


def test_mocks_and_simulators_stay_apart_from_cards(service):
    report(service, "a/sim:blackhole", pinned(1), "simulated")
    report(service, "a/mock:two.yaml:0", pinned(1, (5, 2, 4)), "mock")
    report(service, "a/mock:two.yaml:1", pinned(2, (4, 1, 5)), "mock")
    mock = service.client.topology()
    assert (mock.cluster, mock.fidelity, len(mock.links)) == ("a/mock:two.yaml", "mock", 1)

    report(service, "a/tt:1", pinned(1))
    cards = service.client.topology()
    assert (cards.cluster, cards.fidelity, len(cards.chips)) == ("cards", "measured", 1)
    assert cards.other_clusters == ["a/mock:two.yaml", "a/sim:blackhole"]
    assert service.client.topology("a/sim:blackhole").fidelity == "simulated"
    with pytest.raises(NotFound, match="known: cards"):
        service.client.topology("other")


def test_an_operators_file_stands_for_the_cards(service, tmp_path):
    report(service, "a/tt:1", pinned(1))
    text = clusters.t3k(tmp_path).read_text()
    with service.http_as(service.add_user("ann")) as ann:
        assert ann.put("/v1/topology", content=text).status_code == 403
        assert ann.delete("/v1/topology").status_code == 403

    service.client.set_topology(clusters.n300(tmp_path).read_bytes())
    service.client.set_topology(text)
    with pytest.raises(InvalidInput):
        service.client.set_topology(b"\xff\0")
    found = service.client.topology()
    assert (found.source, len(found.chips), len(found.links)) == ("operator", 8, 20)

    service.client.unset_topology()
    assert service.client.topology().source == "workers"
    with pytest.raises(NotFound):
        service.client.unset_topology()


def test_workers_of_several_hosts_give_one_cluster(service):
    first, second, third = chain(3)
    report(service, "b/tt:all", second)
    report(service, "a/tt:all", first)
    assert counts(service.client.topology()) == (2, 4, 4, 2, 2)
    report(service, "c/tt:all", third)
    found = service.client.topology()
    assert (found.hosts, counts(found)) == (["a", "b", "c"], (3, 6, 7, 4, 0))
    assert "3 hosts, 6 chips, 7 links, 4 between hosts" in service.http.get("/v1/topology.svg").text

    assert counts(service.client.topology(host="b")) == (1, 2, 1, 0, 4)
    assert parse_descriptor(service.client.cluster_descriptor(host="b")) == parse_descriptor(second)
    with pytest.raises(NotFound, match="no such host; known: a, b, c"):
        service.client.topology(host="d")


@pytest.mark.parametrize(
    ("machine", "names"), [("b", ["a", "b"]), ("a", ["a/mock:1.yaml", "a/mock:2.yaml"])]
)
def test_mocks_that_are_cabled_together_also_form_a_cluster(service, machine, names):
    first, second = chain(2)
    report(service, "a/mock:1.yaml", first, "mock")
    report(service, f"{machine}/mock:2.yaml", second, "mock")
    report(service, "c/mock:copy.yaml", second, "mock")
    found = service.client.topology()
    assert (found.cluster, found.fidelity, found.hosts) == ("linked:a/mock:1.yaml", "mock", names)
    assert counts(found) == (2, 4, 4, 2, 0)
    assert counts(service.client.topology("a/mock:1.yaml")) == (1, 2, 1, 0, 2)


def test_each_hosts_file_is_set_in_any_order(service):
    answers = []
    for order in permutations(chain(3)):
        for text in [*order, order[0]]:
            service.client.set_topology(text)
        answers.append(service.client.topology())
        service.client.unset_topology()
    assert counts(answers[0]) == (3, 6, 7, 4, 0)
    assert answers == answers[:1] * 6


def test_one_hosts_file_is_replaced_or_forgotten(service):
    client = service.client
    for text, name in zip(chain(2), ["a/1", "b"], strict=True):
        client.set_topology(text, host=name)

    moved_cable = descriptor_text([21, 22], [((22, 8), (12, 8)), ((22, 9), (12, 9))])
    found = client.set_topology(moved_cable, label="new")
    assert found.hosts == ["a/1", "b"]
    assert [link.chips for link in found.links] == [(0, 1), (1, 3), (1, 3)]

    found = client.set_topology(descriptor_text([31], []), host="b")
    assert counts(found) == (2, 3, 1, 0, 2)
    client.unset_topology(host="a/1")
    assert client.set_topology(descriptor_text([31, 32], [])).hosts == ["b"]
    with pytest.raises(NotFound, match="known: b"):
        client.unset_topology(host="a/1")
    with pytest.raises(InvalidInput, match="host: a name needs"):
        client.set_topology(moved_cable, host="")


def test_a_card_that_moved_is_where_the_newer_file_has_it(service):
    service.client.set_topology(descriptor_text([1, 2, 3], []), host="a")
    service.client.set_topology(descriptor_text([4, 5], []), host="b")
    found = service.client.set_topology(descriptor_text([3, 4, 5], []))
    assert [chip.host for chip in found.chips] == ["a", "a", "b", "b", "b"]
    assert service.client.set_topology(descriptor_text([1, 2], []), host="c").hosts == ["b", "c"]


def test_a_file_of_a_whole_cluster_stands_for_all_the_cards(service, tmp_path):
    client = service.client
    client.set_topology(clusters.t3k(tmp_path).read_text())
    for text in chain(2):
        found = client.set_topology(text)
    assert counts(found) == (2, 4, 4, 2, 0)
    assert counts(client.set_topology(client.cluster_descriptor())) == (0, 4, 4, 0, 0)
    assert counts(client.set_topology(descriptor_text([7], []))) == (0, 1, 0, 0, 0)


def test_a_file_that_an_earlier_release_stored_is_joined(service):
    first, second = chain(2)
    with service.database.write() as session:
        session.add(ClusterRow(name="cards", descriptor=first))
    assert counts(service.client.topology()) == (0, 2, 1, 0, 2)
    found = service.client.set_topology(second, host="lab2")
    assert (found.hosts, counts(found)) == (["host-B", "lab2"], (2, 4, 4, 2, 0))
    assert service.client.set_topology(first, label="lab1").hosts == ["lab1", "lab2"]
