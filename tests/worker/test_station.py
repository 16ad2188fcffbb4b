import os
import subprocess
import sys

import pytest

from tests.support.stations import bare_python, install_script, order
from ttbench import __version__
from ttbench.errors import InvalidInput
from ttbench_worker.failures import ExecutorFailed


class TestRuntimes:
    def test_a_runtime_sees_its_own_packages_and_none_of_ours(self, card, tmp_path):
        python, site = bare_python(tmp_path / "nightly", "numpy")
        install_script(site, build="2")
        station = card(runtimes={"nightly": python})
        assert station.runtimes == ["default", "nightly"]
        ours, theirs = station.open().software, station.open("nightly").software
        assert (theirs["runtime"], theirs["ttbench"]) == ("nightly", __version__)
        assert ours["ttnn_digest"] != theirs["ttnn_digest"]
        seen = station.check(order(), runtime="nightly", timeout_s=60)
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
        station = card()
        old, pid = station.open().software["ttnn_digest"], station.executor_pid
        install_script(tmp_path / "site", build="the next")
        assert station.check(order(), timeout_s=60)["cache"].endswith(old)
        assert station.executor_pid == pid
        new = station.open().software["ttnn_digest"]
        assert new != old
        assert station.check(order(), timeout_s=60)["environment"]["TT_METAL_CACHE"].endswith(new)

    def test_a_few_builds_keep_their_caches(self, card, tmp_path):
        station, digests = card(), []
        for build in ("a", "bb", "ccc", "a", "dddd"):
            install_script(tmp_path / "site", build)
            digests.append(station.open().software["ttnn_digest"])
        assert digests[0] == digests[3]
        assert {path.name for path in station.folder.glob("cache/*")} == set(digests[2:])


def test_debugging_tools_that_slow_kernels_are_recorded(card, monkeypatch):
    station = card()
    assert "debugging" not in station.open().software
    station.close()
    monkeypatch.setenv("TT_METAL_WATCHER", "5")
    assert station.open().software["debugging"] == "TT_METAL_WATCHER=5"


class TestProbe:
    def test_the_cpu_passes(self, stations):
        assert stations("cpu").probe() is None

    def test_a_wrong_answer_fails_it(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT_WRONG", "scatter")
        assert card().probe() == "the probe's scatter failed: element 3 is wrong"

    def test_a_crash_fails_it(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT", "crash")
        assert "signal 11" in card().probe()


class TestSensors:
    def test_they_follow_the_chip_to_a_new_number(self, host, card):
        station = card()
        host.renumber(0, 3)
        assert station.sensors() == {
            "firmware": "19.11.0.0",
            "clock_mhz": 1350,
            "temperature_c": 52.375,
            "power_w": 41,
        }

    def test_what_cannot_be_read_is_none(self, host, card, stations):
        station = card()
        host.attribute(0, "tt_aiclk", "")
        next(host.root.glob("sys/bus/pci/devices/*/hwmon/*/power1_input")).unlink()
        assert [key for key, value in station.sensors().items() if value is None] == [
            "clock_mhz",
            "power_w",
        ]
        assert set(stations("cpu").sensors().values()) == {None}


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_named_cores_pin_the_executor(stations):
    core = max(os.sched_getaffinity(0))
    station = stations(f"cpu:{core}")
    assert station.open().cores == 1
    assert os.sched_getaffinity(station.executor_pid) == {core}


def test_the_workers_side_imports_neither_ttnn_nor_a_server_package():
    code = (
        "import sys, ttbench_worker.diagnosis.acceptance;"
        "print({'ttnn', 'numba', 'celery', 'sqlalchemy', 'psutil'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
