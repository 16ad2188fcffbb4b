"""The wheel, built from the sdist and installed outside the checkout. It needs a package index."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from scripts.make_venv import candidates, succeeds
from tests.support.deployment import PATH_WITH_TTBENCH, ROOT, run
from tests.support.needs import need

SOURCE_ROOTS = ["api", "backend", "cli", "core", "migrations", "store", "worker"]
NOBODY = 65_534


def uv(*args):
    return run(need(shutil.which("uv", path=PATH_WITH_TTBENCH), "install ttbench[dev]"), *args)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder)  # the sdist, then a wheel from it
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture
def folder():
    """Unlike pytest's own, other users can enter it."""
    with tempfile.TemporaryDirectory(prefix="ttbench-install-") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


class Installation:
    def __init__(self, folder, version, requirement):
        found = (each for each in candidates(version) if succeeds(each, "-V"))
        python = need(next(found, None), f"install Python {version}")
        self.folder, self.bin, self.env = folder, folder / "venv/bin", {"PATH": os.defpath}
        uv("venv", "--python", self._within_reach(python, version), folder / "venv")
        uv("pip", "install", "--python", self.bin / "python", "-c", "constraints.txt", requirement)

    def _within_reach(self, python, version):
        """A copy of a Python that lies in root's home folder, which others cannot enter."""
        prefix = Path(run(python, "-c", "import sys; print(sys.base_prefix)").strip())
        if os.geteuid() != 0 or not prefix.is_relative_to(Path.home()):
            return python
        unneeded = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
        copy = shutil.copytree(prefix, self.folder / "python", symlinks=True, ignore=unneeded)
        self.env["LD_LIBRARY_PATH"] = str(copy / "lib")
        return copy / f"bin/python{version}"

    def ttbench(self, *args, user=None, **settings):
        home = self.folder / f"home-{user}"
        home.mkdir(exist_ok=True)
        identity = {"user": user, "group": user, "extra_groups": []} if user else {}
        if user:
            os.chown(home, user, user)
        env = self.env | {"HOME": str(home), **settings}
        command = [self.bin / "ttbench", *args]
        return subprocess.run(
            command, cwd=home, env=env, capture_output=True, text=True, **identity
        )


def test_the_wheel_has_every_file_of_the_packages(wheel):
    files = [(root, path) for root in SOURCE_ROOTS for path in (ROOT / root).glob("ttbench*/**/*")]
    sources = {
        str(path.relative_to(ROOT / root))
        for root, path in files
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == sources
    assert {".cpp", ".h", ".sh", ".mako", ".json", ".html", ".js"} <= {
        Path(n).suffix for n in packed
    }


@pytest.mark.parametrize(("version", "unprivileged"), [("3.10", True), ("3.12", False)])
def test_the_server_extra_runs_a_suite(wheel, folder, version, unprivileged):
    installation = Installation(folder, version, f"{wheel}[server]")
    for user in [None, NOBODY] if unprivileged and os.geteuid() == 0 else [None]:
        done = installation.ttbench(
            "spatter", "-f", "stream-sim", "--device", "cpu", "--json", user=user
        )
        assert done.returncode == 0, done.stderr
        assert [result["verified"] for result in json.loads(done.stdout)] == [True] * 5


def test_the_plain_install_is_a_light_client(wheel, folder, cpu_stack):
    installation = Installation(folder, "3.10", wheel)
    listed = json.loads(uv("pip", "list", "--python", installation.bin / "python", "--format=json"))
    names = {package["name"] for package in listed}
    assert "httpx" in names and not names & {"numba", "celery", "ttnn", "sqlalchemy", "fastapi"}
    service = {"TTBENCH_URL": cpu_stack.url, "TTBENCH_TOKEN": cpu_stack.token}
    done = installation.ttbench("submit", ROOT / "examples/spatter-suite.json", "--wait", **service)
    assert done.returncode == 0 and "succeeded" in done.stdout, done.stderr
    for command in ["up", "api", "worker --device cpu", "db upgrade", "spatter -f stream", "demo"]:
        done = installation.ttbench(*command.split())
        assert done.returncode == 1 and "ttbench[server]" in done.stderr, command
        assert "Traceback" not in done.stderr
