"""What a test needs of the machine. Missing, it skips the test; in CI it fails it."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest


def need(found, how_to_get):
    if found:
        return found
    if os.environ.get("CI"):
        pytest.fail(f"missing in CI: {how_to_get}", pytrace=False)
    pytest.skip(how_to_get)


def need_program(name, package=None):
    return need(shutil.which(name), f"install {package or name}")


def need_simulator():
    """ttnn, a kernel compiler and Wolfpine. Mock clusters need the first two as well."""
    ttnn = need(find_spec("ttnn"), "install ttbench[sim] on Linux, with Python 3.10 or 3.12")
    need(find_spec("framework"), "install ttbench[sim]")
    homes = [Path(ttnn.origin).parent / "runtime/sfpi", Path("/opt/tenstorrent/sfpi")]
    compilers = [home / "compiler/bin/riscv-tt-elf-g++" for home in homes]
    need(any(path.exists() for path in compilers), "install SFPI: `ttbench doctor` says how")


def shared_file(relative):
    """Third-party data kept beside the checkout. A fresh clone has none, so this only skips."""
    path = Path(__file__).parents[3] / "shared" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path
