"""The suites that ship with ttbench, and reading a suite from wherever a user points."""

import json
import sys
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO

from ttbench.errors import NotFound, TooLarge
from ttbench.spatter.resolve import resolve
from ttbench.spatter.sizes import sizes_of
from ttbench.submission.body import MAX_BODY_BYTES

_SHIPPED = {
    "stream": "All five kernels at unit stride, for a card or a CPU",
    "stream-sim": "All five kernels at unit stride, for a simulator",
    "uniform-stride": "Gather and scatter at strides 1 to 128, for a card or a CPU",
    "uniform-stride-sim": "Gather and scatter at strides 1 to 64, for a simulator",
}


@dataclass(frozen=True)
class ShippedSuite:
    name: str
    description: str
    data_bytes: int  # the packed arrays of its largest case
    cases: list[dict[str, Any]]


def list_suites() -> list[ShippedSuite]:
    listed = []
    for name, description in _SHIPPED.items():
        cases = json.loads(_read_shipped(name))
        largest = max(sizes_of(case.config).data_bytes for case in resolve(cases, {}).cases)
        listed.append(ShippedSuite(name, description, largest, cases))
    return listed


def read_suite(name_or_path: str) -> bytes:
    """Standard input for `-`, else the file if there is one, else the shipped suite."""
    if name_or_path == "-":
        return _read_within_limit(sys.stdin.buffer, "standard input")
    path = Path(name_or_path)
    if path.exists() and not path.is_dir():
        with path.open("rb") as file:
            return _read_within_limit(file, repr(name_or_path))
    if name_or_path in _SHIPPED:
        return _read_shipped(name_or_path)
    raise NotFound(
        f"{name_or_path!r} is neither a file nor one of the shipped suites: {', '.join(_SHIPPED)}"
    )


def _read_shipped(name: str) -> bytes:
    return files(__name__).joinpath(f"{name}.json").read_bytes()


def _read_within_limit(file: BinaryIO, name: str) -> bytes:
    data = file.read(MAX_BODY_BYTES + 1)
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(f"{name} is over the limit of {MAX_BODY_BYTES:,} bytes for one job")
    return data
