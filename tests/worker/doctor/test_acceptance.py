import pytest

from tests.support import clusters
from tests.support.supervisors import ADDRESS
from ttbench_worker.doctor.acceptance import try_device
from ttbench_worker.doctor.finding import faults


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Sets the address of the chip that ttnn will say it has opened."""

    def report(address):
        text = clusters.p150(tmp_path).read_text().replace("0000:01:00.0", address)
        monkeypatch.setenv("TT_SCRIPT_CLUSTER", text)

    report(ADDRESS)
    return report


def found_faults(supervisor):
    return [finding.detail for finding in faults(try_device(supervisor, lambda _: None).findings)]


def test_a_good_card_passes_and_is_let_go(card, cluster):
    trial = try_device(card(), lambda _: None)
    assert {finding.status for finding in trial.findings} == {"ok"}
    assert trial.sensors["clock_mhz"] == 1350
    assert trial.environment["TT_VISIBLE_DEVICES"] == ADDRESS
    card().hold()


def test_a_wrong_kernel_is_named_in_each_layout(card, cluster, monkeypatch):
    monkeypatch.setenv("TT_SCRIPT_WRONG", "gs")
    assert found_faults(card()) == [
        "gs, layout packed: element 3 is wrong",
        "gs, layout slot: element 3 is wrong",
    ]


def test_another_chip_than_the_one_named_fails_the_pinning(card, cluster):
    cluster("0000:41:00.0")
    assert found_faults(card()) == [f"the executor was given {ADDRESS}, but sees 0000:41:00.0"]


def test_a_card_that_a_worker_holds_is_left_alone(card):
    card().hold()
    (fault,) = found_faults(card())
    assert "held by another worker" in fault


def test_a_mesh_is_given_a_collective_after_the_other_checks(
    card, host, supervisors, tmp_path, monkeypatch
):
    host.add_chip(1, "0000:02:00.0")
    cluster = clusters.p150(tmp_path, 2).read_text().replace("0000:01:00.0", ADDRESS)
    monkeypatch.setenv("TT_SCRIPT_CLUSTER", cluster)
    monkeypatch.setenv("TT_SCRIPT_CHIPS", "2")
    checks = [
        finding.check for finding in try_device(supervisors("tt:0,1"), lambda _: None).findings
    ]
    assert checks[-5:] == ["upload", "FPU", "SFPU", "trace", "collective"]
