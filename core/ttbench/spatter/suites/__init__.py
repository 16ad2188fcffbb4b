"""The suites that ship with ttbench, and reading a suite from wherever a user points."""

import sys
from importlib.resources import files
from pathlib import Path

from ttbench.errors import NotFound

SHIPPED = {
    "stream": "All five kernels at unit stride, for a card or a CPU",
    "stream-sim": "All five kernels at unit stride, for a simulator",
    "uniform-stride": "Gather and scatter at strides 1 to 128, for a card or a CPU",
    "uniform-stride-sim": "Gather and scatter at strides 1 to 64, for a simulator",
}


def read_suite(name_or_path: str) -> bytes:
    """Standard input for `-`, else the file if there is one, else the shipped suite."""
    if name_or_path == "-":
        return sys.stdin.buffer.read()
    path = Path(name_or_path)
    if path.exists() and not path.is_dir():
        return path.read_bytes()
    if name_or_path in SHIPPED:
        return read_shipped(name_or_path)
    raise NotFound(
        f"{name_or_path!r} is neither a file nor one of the shipped suites: {', '.join(SHIPPED)}"
    )


def read_shipped(name: str) -> bytes:
    return files(__name__).joinpath(f"{name}.json").read_bytes()
