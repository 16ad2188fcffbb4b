"""Real ttnn in the executor, on mock clusters and on Wolfpine."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.needs import need_simulator, shared_file
from tests.support.ops import SAMPLES, op_request
from tests.support.queue import CARD, Queue
from tests.support.supervisors import all_ended, bare_python, family, wait_until
from ttbench.errors import Conflict
from ttbench.topology.descriptor import parse_descriptor, read_descriptor
from ttbench.topology.meshes import find_meshes
from ttbench_store.devices import service as devices
from ttbench_worker.devices.kernel_cache import KernelCache
from ttbench_worker.executor.supervisor import ExecutorSupervisor, SupervisorOptions

TTNN_IMPORTS = ("numpy", "loguru", "networkx", "graphviz", "yaml", "click", "ml_dtypes")
WORKER = """
from ttbench.settings import Settings
from ttbench_worker.devices.specs import resolve
from ttbench_worker.executor.supervisor import ExecutorSupervisor, SupervisorOptions

(device,) = resolve("sim:wormhole", Settings())
supervisor = ExecutorSupervisor(device, Settings(), SupervisorOptions())
supervisor.open()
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
def test_each_pinned_executor_sees_exactly_its_chip(supervisors, tmp_path, find_file):
    file = find_file(tmp_path)
    pinned = [supervisors(f"mock:{file}:{chip}") for chip in (0, 1)]
    with ThreadPoolExecutor() as pool:
        descriptions = list(pool.map(lambda supervisor: supervisor.open(), pinned))
    seen = [[chip.unique_id for chip in parse_descriptor(d.cluster).chips] for d in descriptions]
    assert seen == [[chip.unique_id] for chip in read_descriptor(file).chips[:2]]
    assert pinned[0].probe() is None
    with pytest.raises(Conflict, match=f"chip 1 of {file.name}"):
        supervisors(f"mock:{file}:1").hold()


def test_simulators_run_side_by_side_on_loopback_and_end_with_what_started_them(
    supervisors, tmp_path
):
    python, _ = bare_python(tmp_path / "nightly", "ttnn", *TTNN_IMPORTS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", WORKER], **pipes) as worker:
        supervisor = supervisors("sim:blackhole", runtimes={"nightly": python})
        assert supervisor.open("nightly").software["simulator"].startswith("wolfpine")
        assert worker.stdout.readline() == b"open\n"
        families = [family(supervisor.executor_pid), family(worker.pid)]
        for processes in families:
            assert any("framework.sim" in " ".join(p.cmdline()) for p in processes)
            sockets = [link for p in processes for link in p.net_connections("inet")]
            assert {link.laddr.ip for link in sockets} == {"127.0.0.1"}
        for processes in families:
            processes[0].kill()
            wait_until(lambda processes=processes: all_ended(processes))


def clone(supervisor, runtime="default"):
    """As a job would: the device's description, and the outcome."""
    description = supervisor.open(runtime)
    request = op_request(SAMPLES["clone"], description)
    return description, supervisor.run(request, runtime=runtime, timeout_s=240)


def unlink_from_original(path):
    contents = path.read_text()
    path.unlink()
    path.write_text(contents)
    return contents


def test_an_edited_kernel_of_a_runtime_is_what_runs_next(supervisors, tmp_path):
    python, site = bare_python(tmp_path / "nightly", *TTNN_IMPORTS)
    for installed in Path(find_spec("ttnn").origin).parents[1].glob("ttnn*"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(installed, site / installed.name, copy_function=os.symlink, ignore=skipped)
    unlink_from_original(site / "ttnn/__init__.py")  # ttnn looks for its kernels beside this
    supervisor = supervisors("sim:blackhole", runtimes={"nightly": python})
    before, outcome = clone(supervisor, "nightly")
    assert outcome.verified

    for kernel in site.glob("ttnn/ttnn/cpp/**/clone/device/kernels/write_kernel*.cpp"):
        kernel.write_text(f"#error it was edited\n{unlink_from_original(kernel)}")
    after, outcome = clone(supervisor, "nightly")
    assert "it was edited" in outcome.error
    assert before.software["ttnn_digest"] != after.software["ttnn_digest"]


def test_a_damaged_kernel_cache_is_set_aside_and_rebuilt(supervisors):
    supervisor = supervisors("sim:blackhole")
    description, _ = clone(supervisor)
    cache = KernelCache(supervisor.folder, description.software["ttnn_digest"])
    kernel = next(cache.folder.glob("stamped/*/kernels/*/*/brisc/brisc.elf"))
    firmware = next(cache.folder.glob("stamped/*/firmware/brisc/brisc.elf"))
    for binary in (kernel, firmware):
        whole = binary.read_bytes()
        one_bit_off = whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]
        for damaged in (b"", whole[:-1], whole[::-1], one_bit_off):
            binary.write_bytes(damaged)
            assert cache.inspect() == str(binary.relative_to(cache.folder))
        binary.write_bytes(whole)
    assert cache.inspect() is None

    supervisor.close()
    supervisor.open()  # so that the damage is met in mid-case
    (cache.folder / "checksums.json").unlink()  # as in a cache that an older release made
    kernel.write_bytes(kernel.read_bytes()[:1000])
    _, outcome = clone(supervisor)
    assert (outcome.verified, outcome.cache) == (True, "cold")
    assert supervisor.take_log().count("the kernel cache is set aside") == 1
    assert (supervisor.folder / "damaged-cache" / kernel.relative_to(cache.folder)).exists()
    assert clone(supervisor)[1].cache == "warm"


@pytest.mark.parametrize(
    ("machine", "arch", "shape"),
    [
        (lambda folder: clusters.p150(folder, 4), "blackhole", (1, 3)),
        (clusters.t3k, "wormhole", (1, 4)),
    ],
    ids=["three p150s", "two n300s"],
)
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_ttnn_opens_a_mesh_by_the_descriptor_that_is_written_for_it(
    supervisors, host, database, tmp_path, machine, arch, shape
):
    file, queue = machine(tmp_path), Queue(database)
    queue.add_machine(file, description=replace(CARD, arch=arch))
    mesh = next(m for m in find_meshes(queue.read(devices.all_devices)) if m.shape == shape)
    chips = ",".join(name.partition("/")[2] for name in mesh.devices)
    leader = supervisors(f"mock:{file}:{chips}")
    device = replace(leader.device, mesh_graph=mesh.graph)
    joined = ExecutorSupervisor(device, host.settings, SupervisorOptions(), leader)
    try:
        assert joined.open().mesh == shape
    finally:
        joined.release()
