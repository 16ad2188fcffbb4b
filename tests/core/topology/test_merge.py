import pytest

from tests.support import clusters
from ttbench.topology import descriptor
from ttbench.topology.merge import Report, merge


@pytest.mark.parametrize("unique_ids", [{}, {0: 7, 1: 7}], ids=["absent", "repeated"])
def test_chips_with_no_usable_id_are_not_taken_for_each_other(tmp_path, unique_ids):
    card = descriptor.load(clusters.n300(tmp_path).read_bytes())
    card.chip_unique_ids = unique_ids
    merged = merge([Report("a/tt:0", "a", card), Report("b/tt:0", "b", card)])
    found = descriptor.topology_of(merged.descriptor)
    assert [link.chips for link in found.links] == [(0, 1), (0, 1), (2, 3), (2, 3)]


def test_a_chip_that_two_devices_report_is_listed_once(tmp_path):
    whole = descriptor.load(clusters.t3k(tmp_path).read_bytes())
    merged = merge([Report("a/old", "a", whole), Report("a/new", "a", whole)])
    assert descriptor.topology_of(merged.descriptor) == descriptor.topology_of(whole)
    assert [report.device for report in merged.seen_by[0]] == ["a/old", "a/new"]
