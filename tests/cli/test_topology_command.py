import json

import pytest

from tests.support import clusters
from tests.support.cabling import counts, write_chain
from ttbench.topology.descriptor import read_descriptor

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_several_files_are_shown_as_one_cluster(ttbench, tmp_path):
    paths = write_chain(tmp_path, 2)
    status, printed = ttbench("topology", *paths)
    assert not status
    assert printed.startswith("2 hosts, 4 chips, 4 links, 2 between hosts\n")
    assert printed.splitlines()[-1].split() == ["lab1", "lab2", "2", "1-2"]
    found = json.loads(ttbench("topology", *paths, "--host", "x", "--host", "y", "--json")[1])
    assert (found["hosts"], found["links_between_hosts"]) == (["x", "y"], 2)


def test_files_of_one_name_are_set_one_at_a_time(ttbench, service, tmp_path):
    first, second = write_chain(tmp_path, 2, "rack{}/cluster.yaml")
    for path in (first, second, first):
        assert not ttbench("topology", path, "--set")[0]
    found = service.client.topology()
    assert (found.hosts, counts(found)) == (["cluster", "cluster~2"], (2, 4, 4, 2, 0))

    ttbench("topology", second, "--set", "--host", "lab2")
    ttbench("topology", "--host", "lab2", "--save", tmp_path / "saved.yaml")
    assert read_descriptor(tmp_path / "saved.yaml") == read_descriptor(second)
    assert ttbench("topology", "--unset", "--host", "lab2")[1].startswith("2 chips, 1 link, 2 more")


def test_hosts_with_no_cables_between_them_are_set_together(ttbench, tmp_path):
    _, printed = ttbench("topology", clusters.n300(tmp_path), *write_chain(tmp_path, 1), "--set")
    assert printed.startswith("2 hosts, 4 chips, 3 links (2 usable, by estimate), none between")


def test_nothing_is_set_if_one_file_is_bad(ttbench, service, tmp_path):
    first, second = write_chain(tmp_path, 2)
    second.write_text("")
    status, printed = ttbench("topology", first, second, "--set")
    assert (status, service.client.topology().chips) == (1, [])
    assert "lab2.yaml: not a cluster descriptor" in printed
