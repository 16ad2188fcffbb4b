import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.needs import need_simulator
from tests.support.supervisors import bare_python, install_script, order
from ttbench import __version__
from ttbench.errors import InvalidInput
from ttbench_worker.devices import builds
from ttbench_worker.errors import ExecutorFailed


class TestRuntimes:
    def test_a_runtime_sees_its_own_packages_and_none_of_ours(self, card, tmp_path):
        python, site = bare_python(tmp_path / "nightly", "numpy")
        install_script(site, build="2")
        supervisor = card(runtimes={"nightly": python})
        assert supervisor.runtimes == ["default", "nightly"]
        ours, theirs = supervisor.open().software, supervisor.open("nightly").software
        assert (theirs["runtime"], theirs["ttbench"]) == ("nightly", __version__)
        assert ours["ttnn_digest"] != theirs["ttnn_digest"]
        seen = supervisor.check(order(), runtime="nightly", timeout_s=60)
        assert (seen["prefix"], seen["importable"]) == (str(tmp_path / "nightly"), ["ttnn"])

    def test_a_python_without_ttnn_says_so(self, card, tmp_path):
        python, _ = bare_python(tmp_path / "empty")
        with pytest.raises(ExecutorFailed, match="has no ttnn"):
            card(runtimes={"empty": python}).open("empty")

    def test_unknown_runtimes_are_refused(self, card):
        with pytest.raises(InvalidInput, match="'/missing' is not a program"):
            card(runtimes={"old": "/missing"})
        with pytest.raises(InvalidInput, match="no runtime 'old'"):
            card().open("old")

    def test_a_new_build_is_taken_up_between_jobs_only(self, card, tmp_path):
        supervisor = card()
        old, pid = supervisor.open().software["ttnn_digest"], supervisor.executor_pid
        install_script(tmp_path / "site", build="the next")
        assert supervisor.check(order(), timeout_s=60)["cache"].endswith(old)
        assert supervisor.executor_pid == pid
        new = supervisor.open().software["ttnn_digest"]
        assert new != old
        assert supervisor.check(order(), timeout_s=60)["environment"]["TT_METAL_CACHE"].endswith(
            new
        )

    def test_a_few_builds_keep_their_caches(self, card, tmp_path):
        supervisor, digests = card(), []
        for build in ("a", "bb", "ccc", "a", "dddd"):
            install_script(tmp_path / "site", build)
            digests.append(supervisor.open().software["ttnn_digest"])
        assert digests[0] == digests[3]
        assert {path.name for path in supervisor.folder.glob("cache/*")} == set(digests[2:])


class TestKernelSources:
    HEADER = "tt_metal/hw/inc/dataflow_api.h"

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    @pytest.mark.parametrize(
        ("package", "root", "variable"),
        [
            ("site/ttnn", "site/ttnn", "TT_UNUSED"),
            ("checkout/ttnn/ttnn", "checkout", "TT_UNUSED"),
            ("site/ttnn", "elsewhere", "TT_METAL_RUNTIME_ROOT"),
            ("site/ttnn", "elsewhere", "TT_METAL_KERNEL_PATH"),
        ],
    )
    def test_an_edit_or_a_new_file_is_a_new_build(self, tmp_path, package, root, variable):
        package, root = tmp_path / package, tmp_path / root
        self.write(package / "__init__.py", "")
        self.write(root / self.HEADER, "first")
        (root / "tt_metal/loop").symlink_to(root / "tt_metal")

        def read():
            return builds.read_build(package, {variable: str(root)}, tmp_path / "notes")

        seen = [read()]
        for name, text in [(self.HEADER, "second"), ("ttnn/cpp/op/kernels/new.cpp", "")]:
            assert not seen[-1].changed
            self.write(root / name, text)
            assert seen[-1].changed
            seen.append(read())
        assert len({build.digest for build in seen}) == 3
        (root / "ttnn/cpp/op/kernels/new.cpp").unlink()
        self.write(root / self.HEADER, "first")
        assert read().digest == seen[0].digest

    def test_a_published_release_keeps_the_digest_of_its_libraries(self, tmp_path):
        need_simulator()
        package = builds.locate(sys.executable, "ttnn", {})
        files = [package / "__init__.py", *package.glob("*.so")]
        files += sorted(package.glob("build/lib/*.so"))
        before = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
        assert builds.read_build(package, {}, tmp_path).digest == before

    def test_an_edit_to_our_own_kernels_restarts_the_executor(self, card, tmp_path, monkeypatch):
        kernel = shutil.copytree(builds._OWN_KERNELS, tmp_path / "own") / "kernels/sweep.h"
        monkeypatch.setattr(builds, "_OWN_KERNELS", tmp_path / "own")
        supervisor = card()
        description, pid = supervisor.open(), supervisor.executor_pid
        kernel.write_text("edited")
        assert supervisor.open() == description
        assert supervisor.executor_pid != pid


def test_debugging_tools_that_slow_kernels_are_recorded(card, monkeypatch):
    supervisor = card()
    assert "debugging" not in supervisor.open().software
    supervisor.close()
    monkeypatch.setenv("TT_METAL_WATCHER", "5")
    assert supervisor.open().software["debugging"] == "TT_METAL_WATCHER=5"


class TestProbe:
    def test_the_cpu_passes(self, supervisors):
        assert supervisors("cpu").probe() is None

    def test_a_wrong_answer_fails_it(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT_WRONG", "scatter")
        assert card().probe() == "the probe's scatter failed: element 3 is wrong"

    def test_a_crash_fails_it(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT", "crash")
        assert "signal 11" in card().probe()


class TestSensors:
    def test_they_follow_the_chip_to_a_new_number(self, host, card):
        supervisor = card()
        host.renumber(0, 3)
        assert supervisor.sensors() == {
            "firmware": "19.11.0.0",
            "clock_mhz": 1350,
            "temperature_c": 52.375,
            "power_w": 41,
        }

    def test_what_cannot_be_read_is_none(self, host, card, supervisors):
        supervisor = card()
        host.attribute(0, "tt_aiclk", "")
        next(host.root.glob("sys/bus/pci/devices/*/hwmon/*/power1_input")).unlink()
        assert [key for key, value in supervisor.sensors().items() if value is None] == [
            "clock_mhz",
            "power_w",
        ]
        assert set(supervisors("cpu").sensors().values()) == {None}


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_named_cores_pin_the_executor(supervisors):
    core = max(os.sched_getaffinity(0))
    supervisor = supervisors(f"cpu:{core}")
    assert supervisor.open().cores == 1
    assert os.sched_getaffinity(supervisor.executor_pid) == {core}


def test_the_workers_side_imports_neither_ttnn_nor_a_server_package():
    code = (
        "import sys, ttbench_worker.doctor.acceptance;"
        "print({'ttnn', 'numba', 'celery', 'sqlalchemy', 'psutil'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
