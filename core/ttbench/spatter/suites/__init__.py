"""The suites that ship with ttbench, and reading a suite from wherever a user points."""

import gzip
import io
import json
import sys
import tarfile
import zlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

from ttbench.errors import InvalidInput, NotFound, TooLarge
from ttbench.spatter.parsing import resolve, written_out
from ttbench.spatter.workload import sizes_of
from ttbench.submission.body import MAX_BODY_BYTES, ValueCounter, read_request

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


def for_spatter(name_or_path: str) -> tuple[list[dict[str, object]], list[str]]:
    """A suite's cases as Spatter itself reads them, and warnings."""
    body = read_suite(name_or_path)
    ValueCounter().add(body)
    request = read_request(body)
    resolve(request.cases, request.options)
    cases, warnings = written_out(request.cases)
    left_out = ["the job's options are left out, as Spatter takes its own as flags"]
    return cases, warnings + left_out * bool(request.options)


def read_suite(name_or_path: str) -> bytes:
    """Standard input for `-`, else the file if there is one, else the shipped suite."""
    if name_or_path == "-":
        return _read_within_limit(sys.stdin.buffer, "standard input")
    path = Path(name_or_path)
    if path.exists() and not path.is_dir():
        try:
            return _read_file(path)
        except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError) as error:
            raise InvalidInput(f"{name_or_path!r} cannot be unpacked: {error}") from None
    if name_or_path in _SHIPPED:
        return _read_shipped(name_or_path)
    raise NotFound(
        f"{name_or_path!r} is neither a file nor one of the shipped suites: {', '.join(_SHIPPED)}"
    )


def _read_file(path: Path) -> bytes:
    """Unpacked, if its name ends in .gz or .tar.gz."""
    name = repr(str(path))
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = _read_within_limit(file, name)
    if not path.name.lower().endswith(".tar.gz"):
        return data
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        suites = [m for m in archive if m.isfile() and not Path(m.name).name.startswith(".")]
        if len(suites) != 1 or not (member := archive.extractfile(suites[0])):
            raise InvalidInput(f"{name} holds {len(suites):,} files: unpack it, and name one")
        return _read_within_limit(member, name)


def _read_shipped(name: str) -> bytes:
    return files(__name__).joinpath(f"{name}.json").read_bytes()


def _read_within_limit(file: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    data = file.read(MAX_BODY_BYTES + 1)
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(f"{name} is over the limit of {MAX_BODY_BYTES:,} bytes for one job")
    return data
