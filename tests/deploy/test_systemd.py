import re
import shutil
import subprocess

from tests.support.deployment import LONGEST_STOP_S, PATH_WITH_TTBENCH, ROOT, checker

UNITS = ROOT / "deploy/systemd"


def test_the_units_verify_once_installed_for_a_user(tmp_path):
    folder = shutil.copytree(UNITS, tmp_path / ".config/systemd/user")
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/ttbench").symlink_to(shutil.which("ttbench", path=PATH_WITH_TTBENCH))
    # To `verify`, a colon in an argument starts an alias. So a target names the worker.
    (folder / "card.target").write_text("[Unit]\nRequires=ttbench-worker@tt:0000:01:00.0.service\n")
    units = [*folder.glob("*.service"), folder / "card.target"]
    command = [checker("systemd-analyze"), "--user", "verify", *units]
    env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ttbench" not in done.stderr  # an unknown key is only a warning


def test_a_worker_has_time_to_stop():
    unit = (UNITS / "ttbench-worker@.service").read_text()
    manager = (UNITS / "user-manager.conf").read_text()
    limits = [int(re.search(r"TimeoutStopSec=(\d+)", text)[1]) for text in (unit, manager)]
    assert LONGEST_STOP_S < limits[0] < limits[1]


def test_a_shell_can_read_every_example_of_the_environment_file():
    examples = re.findall(r"(?m)^#(\w+=.*)", (UNITS / "environment").read_text())
    assert examples and all(re.fullmatch(r"\w+='[^']*'", each) for each in examples)
