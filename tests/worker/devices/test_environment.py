import sys
from pathlib import Path

import pytest

from tests.support.needs import need_simulator
from ttbench_worker.devices import builds, environment
from ttbench_worker.devices.specs import resolve

A, B = "0000:01:00.0", "0000:c1:00.0"
GRAPH = "TT_MESH_GRAPH_DESC_PATH"


def built(spec, host, library=Path("/ttnn")):
    (device,) = resolve(spec, host.settings)
    base = environment.inherited(own_python=True)
    found = environment.for_device(device, base, library=library, cache=Path("/c"), logs=Path("/l"))
    return {name: value for name, value in found.items() if name.startswith("TT_")}


def test_a_card_is_pinned_by_address_whatever_the_shell_held(host, monkeypatch):
    host.add_chip(0, B)
    for name in ("VISIBLE_DEVICES", "SIMULATOR", "MOCK_CLUSTER_DESC_PATH", "SLOW_DISPATCH_MODE"):
        monkeypatch.setenv(f"TT_METAL_{name}", "1")
    monkeypatch.delenv("TT_METAL_CCACHE_KERNEL_SUPPORT", raising=False)
    monkeypatch.setenv("TT_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TT_METAL_CACHE", "/shared")
    assert built("tt:0000:C1:00.0", host) == {
        "TT_VISIBLE_DEVICES": B,
        "TT_METAL_CACHE": "/c",
        "TT_METAL_LOGS_PATH": "/l",
        "TT_METAL_INSPECTOR_RPC": "0",
        "TT_METAL_OPERATION_TIMEOUT_SECONDS": "300",
        "TT_METAL_PINNED_MEMORY_CACHE_LIMIT_BYTES": "0",
        "TT_LOGGER_LEVEL": "warn",
    }


@pytest.mark.parametrize(
    ("card", "graph"),
    [("p300c", "p150"), ("galaxy-blackhole", "p150"), ("galaxy-wormhole", "n150")],
)
def test_a_lone_chip_of_a_larger_board_gets_a_mesh_of_one(host, monkeypatch, card, graph):
    host.add_chip(0, A, card, serial="7")
    host.add_chip(1, B, card, serial="7")
    assert built("tt:0", host)[GRAPH].endswith(f"/{graph}_mesh_graph_descriptor.textproto")
    assert GRAPH not in built("tt:0,1", host)
    monkeypatch.setenv(GRAPH, "/mine")
    assert built("tt:0", host)[GRAPH] == "/mine"


def test_those_meshes_are_in_the_wheel(host):
    need_simulator()
    library = builds.locate(sys.executable, "ttnn", {})
    host.add_chip(0, A, "p300c")
    host.add_chip(1, B, "galaxy-wormhole")
    assert all(Path(built(spec, host, library)[GRAPH]).is_file() for spec in ("tt:0", "tt:1"))


def test_ttsim_dispatches_slowly_unless_asked(host, tmp_path, monkeypatch):
    (library := tmp_path / "libttsim.so").touch()
    (tmp_path / "soc_descriptor.yaml").write_text("arch_name: BLACKHOLE")
    slow = built(f"sim:{library}", host)
    assert (slow["TT_METAL_SIMULATOR"], slow["TT_METAL_SLOW_DISPATCH_MODE"]) == (str(library), "1")
    monkeypatch.setenv("TTBENCH_TTSIM_DISPATCH", "fast")
    assert "TT_METAL_SLOW_DISPATCH_MODE" not in built(f"sim:{library}", host)


def test_another_python_gets_no_path_of_ours(monkeypatch):
    paths = {"PYTHONPATH", "PYTHONHOME", "TT_METAL_RUNTIME_ROOT", "TT_METAL_HOME"}
    for name in paths:
        monkeypatch.setenv(name, "/ours")
    assert paths <= environment.inherited(own_python=True).keys()
    assert not paths & environment.inherited(own_python=False).keys()
