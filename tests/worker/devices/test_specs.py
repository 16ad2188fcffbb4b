import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import clusters
from ttbench.errors import InvalidInput
from ttbench_worker.devices.specs import has_cards, joined, pool_of, resolve

A, B, C = "0000:01:00.0", "0000:41:00.0", "0000:c1:00.0"
pinning = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


@pytest.fixture
def box(host):
    """The numbers have a gap, and are not in the order of the addresses."""
    for number, address in [(5, A), (0, B), (1, C)]:
        host.add_chip(number, address)
    return host


def one(spec, host):
    (device,) = resolve(spec, host.settings)
    assert resolve(device.spec, host.settings) == [device]
    return device


def specs(spec, host):
    return [device.spec for device in resolve(spec, host.settings)]


@pytest.mark.parametrize("spec", ["tt:1", f"tt:{C}", "TT:0000:C1:00.0", "tt:c1:00.0", " tt: 1 "])
def test_every_spelling_of_a_chip_is_one_device(box, spec):
    device = one(spec, box)
    assert (device.name, device.spec, device.chips) == (f"box/{C}", f"tt:{C}", (C,))
    assert (device.card, device.arch, device.fidelity) == ("p150a", "blackhole", "measured")


def test_a_chip_keeps_its_number_and_its_typed_spelling_as_aliases(box):
    assert one("tt:c1:00.0", box).aliases == ("tt:1", "tt:c1:00.0")
    assert [d.aliases for d in resolve("tt:all", box.settings)] == [("tt:5",), ("tt:0",), ("tt:1",)]


def test_a_mesh_is_the_same_in_any_order(box):
    assert one("tt:1,5", box) == one(f"tt:{A},{C}", box)


@pytest.mark.parametrize(
    "spec",
    [
        *["", " ", "tt", "tt:", "tt:,", "tt:0,", "tt:2", "tt:-1", "tt:0000:c", "tt:0000:02:00.0"],
        *[f"tt:0,{B}", "tt:all,0", "gpu", "cpu:", "cpu:3-2", "cpu:x", "cpu:9999", "cpu:0-99999999"],
        *["sim", "sim:", "sim:grayskull", "sim:/missing/libttsim.so", "sim:~nobody-at-all/a.so"],
        *["mock:", "mock:missing.yaml", "mock:a\0.yaml", "mock:\udc80.yaml", "mock:/"],
    ],
)
def test_an_empty_or_unknown_device_is_refused(box, spec):
    with pytest.raises(InvalidInput, match="device"):
        resolve(spec, box.settings)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["cpu:", "tt:", "sim:", "mock:", ""]), st.text("015,:-.c\0٣ ", max_size=6))
def test_any_text_gives_one_device_or_a_refusal(box, kind, rest):
    try:
        device = one(kind + rest, box)
    except InvalidInput:
        return
    assert device.kind == "cpu" or len(device.chips) == rest.count(",") + 1


def test_an_unknown_chip_is_told_what_there_is(box):
    with pytest.raises(InvalidInput, match=rf"no chip '2'.*tt:{A} \(tt:5\)"):
        resolve("tt:2", box.settings)


def test_all_keeps_the_supported_chips_that_open(box):
    box.add_chip(7, "0000:e1:00.0", card="e150")
    box.node(0).unlink()
    assert specs("tt:all", box) == [f"tt:{A}", f"tt:{C}"]


@pytest.mark.parametrize(("visible", "chips"), [("0", [A]), ("2,1", [B, C]), (C, [C])])
def test_all_stays_within_inherited_visible_devices(box, monkeypatch, visible, chips):
    monkeypatch.setenv("TT_VISIBLE_DEVICES", visible)
    assert specs("tt:all", box) == [f"tt:{chip}" for chip in chips]


@pytest.mark.parametrize("visible", ["", "9", "0000:ff:00.0"])
def test_all_of_no_visible_device_is_refused(box, monkeypatch, visible):
    monkeypatch.setenv("TT_VISIBLE_DEVICES", visible)
    with pytest.raises(InvalidInput, match="leaves no chip"):
        resolve("tt:all", box.settings)


def test_a_container_without_nodes_has_no_cards(box):
    assert has_cards()
    shutil.rmtree(box.node(0).parent)
    assert not has_cards()
    with pytest.raises(InvalidInput, match="no chip can be opened"):
        resolve("tt:all", box.settings)


def test_a_mesh_of_two_architectures_is_refused(box):
    box.add_chip(2, "0000:e1:00.0", card="n150")
    with pytest.raises(InvalidInput, match="one architecture"):
        resolve("tt:0,2", box.settings)


def test_only_a_cards_identity_is_apart_from_the_data_folder(box, tmp_path):
    elsewhere = box.settings.model_copy(update={"data": tmp_path / "other"})
    for spec, same in [("tt:0", True), ("cpu", False), ("sim:blackhole", False)]:
        assert (one(spec, box).identity == resolve(spec, elsewhere)[0].identity) == same


@pinning
def test_cores_have_one_spelling(host):
    core = min(os.sched_getaffinity(0))
    assert one(f"cpu:{core}-{core},{core}", host).name == f"box/cpu:{core}"


def test_ttsim_takes_its_architecture_from_the_descriptor_beside_it(host, tmp_path):
    (library := tmp_path / "libttsim.so").touch()
    with pytest.raises(InvalidInput, match=r"needs .*soc_descriptor\.yaml: copy"):
        resolve(f"sim:{library}", host.settings)
    (tmp_path / "soc_descriptor.yaml").write_text("grid: {}\narch_name: WORMHOLE_B0\n")
    device = one(f"sim:{library}", host)
    assert (device.name, device.fidelity) == ("box/sim:ttsim-wormhole", "simulated")


def test_a_simulator_takes_a_cluster_of_its_own_architecture(host, tmp_path):
    file = clusters.p150(tmp_path, 2)
    device = one(f"sim:Blackhole:{file}", host)
    assert (device.name, device.chips) == ("box/sim:blackhole:p150x2.yaml", ("0", "1"))
    with pytest.raises(InvalidInput, match="not all wormhole"):
        resolve(f"sim:wormhole:{file}", host.settings)


def test_a_mocks_chips_may_be_named_by_id_or_address_through_any_path(host, tmp_path, monkeypatch):
    file = clusters.p150(tmp_path, 4)
    (tmp_path / "link.yaml").symlink_to(file)
    monkeypatch.chdir(tmp_path)
    assert one("mock:link.yaml:0000:02:00.0", host) == one(f"mock:{file}:1", host)
    assert one(f"mock:{file}:3,2,1,0", host) == one(f"mock:{file}", host)


def test_a_mock_n300_widens_to_its_board(host, tmp_path):
    assert one(f"mock:{clusters.t3k(tmp_path)}:5", host).chips == ("1", "5")


@pytest.mark.parametrize("chips", ["", ",", "4", "0,", "all"])
def test_a_mock_never_falls_back_to_all_chips(host, tmp_path, chips):
    with pytest.raises(InvalidInput, match="its chips are 0-3"):
        resolve(f"mock:{clusters.p150(tmp_path, 4)}:{chips}", host.settings)


def test_cards_join_as_one_device_and_share_a_pool_only_if_they_see_the_same_chips(host):
    for number in range(3):
        host.add_chip(number, f"0000:0{number + 1}:00.0")
    first, second, _ = resolve("tt:all", host.settings)
    both = joined([second.spec, first.spec], host.settings)
    assert both.name == "box/0000:01:00.0,0000:02:00.0"
    assert both.use_locks == first.use_locks + second.use_locks
    first.use_locks[0].path.parent.mkdir(parents=True, exist_ok=True)
    pool = pool_of(first, host.settings)
    assert pool and pool == pool_of(second, host.settings)
    host.node(0).unlink()  # as in a pod that was given another chip
    assert pool_of(second, host.settings) != pool
    assert pool_of(resolve("cpu", host.settings)[0], host.settings) is None
