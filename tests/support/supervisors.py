"""Supervisors for tests, on real devices or with the scripted backend in place of ttnn."""

import time
import venv
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from ttbench_backend.protocol import Request
from ttbench_worker.devices.specs import resolve
from ttbench_worker.executor.supervisor import ExecutorSupervisor, SupervisorOptions

ADDRESS = "00ff:c1:00.0"  # in a PCI domain that no real card is in
_SCRIPT = Path(__file__).with_name("scripted_backend.py")
_REDIRECT = f"""
import sys
from importlib.util import spec_from_file_location

class Redirect:
    def find_spec(name, path, target=None):
        if name == "ttbench_backend.tenstorrent.device":
            return spec_from_file_location(name, {str(_SCRIPT)!r})

sys.meta_path.insert(0, Redirect)
"""


def install_script(folder, build="1"):
    """A Python with this folder on its path has a `ttnn`, and runs the scripted backend."""
    (folder / "ttnn").mkdir(parents=True, exist_ok=True)
    (folder / "ttnn/__init__.py").touch()
    (folder / "ttnn/_ttnn.so").write_text(build)
    (folder / "sitecustomize.py").write_text(_REDIRECT)


def bare_python(folder, *packages):
    """A Python with just those of our packages, and the folder that holds them."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for package in packages:
        for path in Path(find_spec(package).origin).parents[1].glob(f"{package}*"):
            (site / path.name).symlink_to(path)
    return str(folder / "bin/python"), site


def order(do="nothing", **fields):
    return Request(kind="spatter", config={"do": do}, options={}, seed=1, **fields)


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def all_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.fixture
def supervisors(host):
    """Makes a supervisor for a SPEC, and releases it afterwards."""
    made = []

    def make(spec, **options):
        (device,) = resolve(spec, host.settings)
        made.append(ExecutorSupervisor(device, host.settings, SupervisorOptions(**options)))
        return made[-1]

    yield make
    for supervisor in made:
        supervisor.release()


@pytest.fixture
def card(host, supervisors, tmp_path, monkeypatch):
    """Makes a supervisor for the host's one card, whose backend is scripted."""
    host.add_chip(0, ADDRESS)
    install_script(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return lambda **options: supervisors("tt:0", **{"stop_waits_s": (0.1, 0.1)} | options)
