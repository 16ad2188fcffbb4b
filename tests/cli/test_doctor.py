import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hosts import host  # noqa: F401
from tests.support.needs import need_simulator
from tests.support.supervisors import ADDRESS

KERNELS = ("gather", "scatter", "gs", "multigather", "multiscatter")
LIGHT = """
import sys
sys.modules.update(dict.fromkeys(
    ["celery", "fastapi", "sqlalchemy", "psutil", "numba", "ttnn", "framework"]
))
from ttbench_cli.main import main
main()
"""
WINDOWS = LIGHT.replace(
    "from ttbench_cli",
    """sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
import platform
platform.system = lambda: "Windows"
from ttbench_cli""",
)


@pytest.fixture
def doctor(host, tmp_path):  # noqa: F811
    if Path("/opt/tenstorrent").exists():
        (host.root / "opt").symlink_to("/opt")

    def run(*arguments, start=("-m", "ttbench_cli"), **environment):
        command = [sys.executable, *start, "doctor", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    run.host = host
    return run


def test_it_says_which_kinds_of_device_are_ready(doctor):
    answer = doctor("--json")
    ready = json.loads(answer.stdout)["ready"]
    assert (answer.returncode, ready["cpu"], ready["tt"]) == (0, True, False)


def test_a_light_install_is_told_the_extras(doctor):
    answer = doctor(start=("-c", LIGHT))
    assert (answer.returncode, answer.stderr) == (0, "")
    assert "pip install 'ttbench[server]'" in answer.stdout
    assert "pip install 'ttbench[sim]'" in answer.stdout
    assert "cpu   not ready: see server, numba" in answer.stdout


@pytest.mark.parametrize(
    ("arguments", "status"),
    [([], 0), (["--device", "cpu"], 1), (["--device", "cpu", "--accept"], 1)],
)
def test_windows_is_told_that_it_can_be_a_client(doctor, arguments, status):
    answer = doctor(*arguments, start=("-c", WINDOWS))
    assert answer.returncode == status and "Traceback" not in answer.stderr
    assert "on Windows, ttbench can only be a client" in answer.stdout


@pytest.mark.parametrize("arguments", [["--device", ""], ["--device", "tt:9"], ["--accept"]])
def test_an_unusable_device_fails_without_a_traceback(doctor, arguments):
    answer = doctor(*arguments)
    assert answer.returncode == 1
    assert "device" in answer.stdout + answer.stderr
    assert "Traceback" not in answer.stderr


def test_acceptance_names_every_fault_and_opens_nothing(doctor, tmp_path):
    doctor.host.add_chip(0, ADDRESS)
    doctor.host.write("sys/module/tenstorrent/version", "1.29")
    doctor.host.write(f"sys/bus/pci/devices/{ADDRESS}/iommu_group/type", "identity")
    doctor.host.node(0).unlink()
    answer = doctor("--device", "tt:0", "--accept")
    report = json.loads((tmp_path / "ttbench-acceptance.json").read_text())
    failed = {finding["check"] for finding in report["findings"] if finding["status"] == "fault"}
    assert failed >= {"driver", "permissions", "huge pages"}
    assert (answer.returncode, report["accepted"], report["trials"]) == (1, False, [])
    assert "tt:0 is not accepted" in answer.stdout


def test_a_simulated_chip_is_accepted_and_its_report_holds_no_secret(doctor, tmp_path):
    need_simulator()
    arch = "wormhole"
    secrets = {"TTBENCH_TOKEN": "hunter2", "TTBENCH_DATABASE_URL": "postgresql://u:hunter2@/db"}
    answer = doctor("--device", f"sim:{arch}", "--accept", "--report", "r.json", **secrets)
    assert answer.returncode == 0, answer.stdout + answer.stderr
    text = (tmp_path / "r.json").read_text()
    (trial,) = json.loads(text)["trials"]
    assert (trial["description"]["arch"], trial["description"]["fidelity"]) == (arch, "simulated")
    assert {finding["detail"] for finding in trial["findings"]} >= {
        f"{kernel}, layout {layout}: verified"
        for kernel in KERNELS
        for layout in ("packed", "slot")
    }
    assert "hunter2" not in text + answer.stdout
    assert_beyond_kernels(trial, trace="skipped")


def test_acceptance_under_fast_dispatch(doctor, ttsim, tmp_path):
    answer = doctor("--device", ttsim, "--accept", "--report", "r.json")
    assert answer.returncode == 0, answer.stdout + answer.stderr
    (trial,) = json.loads((tmp_path / "r.json").read_text())["trials"]
    assert "TT_METAL_SLOW_DISPATCH_MODE" not in trial["environment"]
    assert_beyond_kernels(trial, trace="ok")


def assert_beyond_kernels(trial, trace):
    """Whether the SFPU op runs depends on the compiler that is installed."""
    found = {finding["check"]: finding for finding in trial["findings"]}
    assert [found[name]["status"] for name in ("upload", "FPU", "trace")] == ["ok", "ok", trace]
    assert trace == "ok" or "needs fast dispatch" in found["trace"]["detail"]
    status, detail = found["SFPU"]["status"], found["SFPU"]["detail"]
    assert (status, "but ttnn is made for" in detail) in [("ok", False), ("skipped", True)]
