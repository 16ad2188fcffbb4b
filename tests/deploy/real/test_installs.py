"""The tutorial, for an ordinary user who installs the last commit as a wheel or by its git URL."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.accounts import UID, as_ordinary_user
from tests.support.deployment import ROOT, run
from tests.support.manual import blocks, follow_the_tutorial
from tests.support.servers import until
from tests.support.stack import START_S

pytestmark = pytest.mark.timeout(1800)

INSTALLS = {
    "wheel": 'pip wheel --no-deps --wheel-dir ~/dist . && pip install "$(ls ~/dist/*.whl)[server]"',
    "git": 'pip install "ttbench[server] @ git+file://localhost$PWD"',  # older pips need a host
}


@pytest.fixture
def home():
    """Unlike pytest's own folders, another user can enter it."""
    with tempfile.TemporaryDirectory(prefix="ttbench-home-") as name:
        run("git", "clone", "--quiet", ROOT, Path(name, "clone"))
        run("chown", "-R", f"{UID}:{UID}", name)
        yield Path(name).resolve()


@pytest.mark.parametrize("source", INSTALLS)
def test_the_tutorial(home, source):
    ways_to_the_index = {"PIP_CERT", "PIP_INDEX_URL"} & set(os.environ)
    env = {"PATH": os.defpath, "LANG": "C.UTF-8"} | {k: os.environ[k] for k in ways_to_the_index}

    def terminal(script):
        return [*as_ordinary_user(home), "sh", "-ec", f"cd clone\n{script}"]

    python = Path(sys.executable).resolve()
    run(*terminal(f"{python} -m venv .venv\n. .venv/bin/activate\n{INSTALLS[source]}"), env=env)
    first, second = blocks("docs/tutorial.md", "sh")
    first = first.replace("make setup\n", "").replace("ttbench up", "exec ttbench up")
    log = home / "first-terminal"
    with log.open("w") as output:
        service = subprocess.Popen(terminal(first), env=env, stdout=output, stderr=output)
    try:
        until(lambda: "Serving" in log.read_text() or service.poll() is not None, "up", START_S)
        assert service.poll() is None, log.read_text()
        follow_the_tutorial(lambda command: run(*terminal(second + command), env=env))
        where = run(*terminal(f"{second}python -c 'import ttbench; print(ttbench)'"), env=env)
        assert f"{home}/clone/.venv/" in where
    finally:
        service.send_signal(signal.SIGINT)
        status = service.wait(120)
    assert status == 0 and (home / "ttbench-tutorial/ttbench.db").stat().st_uid == UID
