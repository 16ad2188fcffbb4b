"""Real ttnn in the executor, on mock clusters and on Wolfpine."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import clusters
from tests.support.needs import need_simulator, shared_file
from tests.support.stations import all_ended, bare_python, family, wait_until
from ttbench.errors import Conflict
from ttbench.topology.descriptor import parse_descriptor, read_descriptor

TTNN_IMPORTS = ("numpy", "loguru", "networkx", "graphviz", "yaml", "click", "ml_dtypes")
WORKER = """
from ttbench.settings import Settings
from ttbench_worker.devices.specs import resolve
from ttbench_worker.station import Station, StationOptions

station = Station(resolve("sim:wormhole", Settings())[0], Settings(), StationOptions())
station.open()
input("open\\n")
"""


@pytest.fixture(autouse=True)
def _ttnn():
    need_simulator()


@pytest.mark.parametrize(
    "find_file",
    [
        lambda folder: clusters.p150(folder, 4),
        lambda _: shared_file("clusters/blackhole_4xP150.yaml"),
    ],
    ids=["ours", "tt-umd's"],
)
def test_each_pinned_executor_sees_exactly_its_chip(stations, tmp_path, find_file):
    file = find_file(tmp_path)
    pinned = [stations(f"mock:{file}:{chip}") for chip in (0, 1)]
    with ThreadPoolExecutor() as pool:
        descriptions = list(pool.map(lambda station: station.open(), pinned))
    seen = [[chip.unique_id for chip in parse_descriptor(d.cluster).chips] for d in descriptions]
    assert seen == [[chip.unique_id] for chip in read_descriptor(file).chips[:2]]
    assert pinned[0].probe() is None
    with pytest.raises(Conflict, match=f"chip 1 of {file.name}"):
        stations(f"mock:{file}:1").hold()


def test_simulators_run_side_by_side_on_loopback_and_end_with_what_started_them(stations, tmp_path):
    python, _ = bare_python(tmp_path / "nightly", "ttnn", *TTNN_IMPORTS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", WORKER], **pipes) as worker:
        station = stations("sim:blackhole", runtimes={"nightly": python})
        assert station.open("nightly").software["simulator"].startswith("wolfpine")
        assert worker.stdout.readline() == b"open\n"
        families = [family(station.executor_pid), family(worker.pid)]
        for processes in families:
            assert any("framework.sim" in " ".join(p.cmdline()) for p in processes)
            sockets = [link for p in processes for link in p.net_connections("inet")]
            assert {link.laddr.ip for link in sockets} == {"127.0.0.1"}
        for processes in families:
            processes[0].kill()
            wait_until(lambda processes=processes: all_ended(processes))
