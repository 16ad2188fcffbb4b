"""Choosing the wheels for a job's requirements. Nothing here runs any of their code.

pip only fetches, one named package at a time. Left to follow dependencies, it would build whatever
a wheel names by URL, outside the sandbox.
"""

import hashlib
import io
import re
import zipfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from ttbench_worker.commands.runtimes import Runtime
from ttbench_worker.errors import BuildFailed

_MAX_DEPENDENCIES = 20_000  # a wheel's count again for each of its extras that is asked for
_MAX_READ_BYTES = 16 << 20  # of a wheel's list of files
_MAX_TEXT_BYTES = 1 << 20
# All that pip is ever given. It could take anything else for a path, a URL or an option.
_PLAIN = re.compile(r"[a-z0-9][a-z0-9-]*(?:,?(?:[<>]=?|[=!~]=)[0-9][0-9a-z.*+!]*)*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Wheel:
    path: Path
    name: str
    version: Version
    digest: str
    requires: list[Requirement]
    sfpi: str | None  # the release that a ttnn names
    has_sfpi: bool

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


def choose(
    requirements: Sequence[str],
    uploaded: Sequence[Path],
    runtime: Runtime,
    fetched: Path,
    fetch: Callable[[str], Path],
) -> list[Wheel]:
    """The wheels to lay over the runtime. What it already has, or what is among the `fetched`,
    serves for an exact version or a dependency. Any other requirement gets the index's newest."""
    chosen = {wheel.name: wheel for wheel in map(read_wheel, uploaded)}
    if len(chosen) < len(uploaded):
        raise BuildFailed("two of the uploaded wheels are of one package")
    own, allowed = set(chosen), defaultdict[str, SpecifierSet](SpecifierSet)
    followed: set[tuple[str, str]] = set()
    waiting = deque((Requirement(text), True) for text in [*requirements, *own])
    considered = 0
    while waiting:
        wanted, is_direct = waiting.popleft()
        name = canonicalize_name(wanted.name)
        versions = allowed[name] = allowed[name] & wanted.specifier
        if name not in chosen or not versions.contains(chosen[name].version, prereleases=True):
            if name in own:
                raise BuildFailed(f"{wanted} is needed, but the uploaded wheel is {chosen[name]}")
            any_will_do = not is_direct or _is_exact(versions)
            if any_will_do and not wanted.extras and _has(runtime, name, versions):
                chosen.pop(name, None)
                continue
            kept = _newest(fetched, name, versions) if any_will_do else None
            chosen[name] = read_wheel(kept or fetch(_plain(f"{name}{versions}")))
        for extra in {"", *wanted.extras}:
            if (key := (chosen[name].digest, extra)) not in followed:
                followed.add(key)
                if (considered := considered + 1 + len(chosen[name].requires)) > _MAX_DEPENDENCIES:
                    raise BuildFailed(f"the wheels list over {_MAX_DEPENDENCIES:,} dependencies")
                waiting += ((each, False) for each in _dependencies(chosen[name], extra, runtime))
    return sorted(chosen.values(), key=str)


def _is_exact(versions: SpecifierSet) -> bool:
    return any(each.operator == "==" and "*" not in each.version for each in versions)


def _has(runtime: Runtime, name: str, versions: SpecifierSet) -> bool:
    installed = runtime.packages.get(name)
    try:
        return installed is not None and versions.contains(installed, prereleases=True)
    except ValueError:  # a system's package may have a version that is no standard one
        return False


def _newest(folder: Path, name: str, versions: SpecifierSet) -> Path | None:
    parsed = {path: parse_wheel_filename(path.name) for path in folder.glob("*.whl")}
    found = {version: path for path, (its, version, _, _) in parsed.items() if its == name}
    return found[max(fitting)] if (fitting := list(versions.filter(found))) else None


def _plain(requirement: str) -> str:
    if not _PLAIN.fullmatch(requirement):
        raise BuildFailed(f"{requirement[:100]!r} is not a name with plain versions")
    return requirement


def _dependencies(wheel: Wheel, extra: str, runtime: Runtime) -> Iterator[Requirement]:
    markers = runtime.markers | {"extra": extra}
    for each in wheel.requires:
        try:
            applies = each.marker is None or each.marker.evaluate(markers)
        except (ValueError, KeyError):
            raise BuildFailed(f"{wheel} has a dependency whose marker cannot be read") from None
        if applies and each.url:
            raise BuildFailed(f"{wheel} names {each.name} by a URL, and only the index is used")
        if applies:
            yield each


# Reading a wheel, which may be anything that a user uploaded.


class _Bounded(io.BufferedReader):
    """`zipfile` reads an archive's list of files at once, and makes an object of each."""

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > _MAX_READ_BYTES:
            raise ValueError("it lists too many files")
        return super().read(size)


def read_wheel(path: Path) -> Wheel:
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
        canonicalize_name(name, validate=True)
        with _Bounded(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            facts = _contents(archive)
            file.seek(0)
            digest = hashlib.sha256()
            while block := file.read(1 << 20):
                digest.update(block)
    except Exception as error:  # zipfile, zlib and packaging each have errors of their own
        raise BuildFailed(f"{path.name} is not a wheel: {str(error)[:200]}") from None
    return Wheel(path=path, name=name, version=version, digest=digest.hexdigest(), **facts)


def _contents(archive: zipfile.ZipFile) -> dict[str, Any]:
    names = archive.namelist()
    metadata = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    if len(metadata) != 1:
        raise ValueError("it must have one METADATA file")
    requires = HeaderParser().parsestr(_text(archive, metadata[0])).get_all("Requires-Dist", [])
    notes = "ttnn/tt_metal/sfpi-version"
    sfpi = re.search(
        r"sfpi_version='?([\d.]{1,20})", _text(archive, notes) if notes in names else ""
    )
    return {
        "requires": [Requirement(text) for text in requires],
        "sfpi": sfpi and sfpi[1],
        "has_sfpi": any(name.startswith("ttnn/runtime/sfpi/compiler/") for name in names),
    }


def _text(archive: zipfile.ZipFile, name: str) -> str:
    # Other methods are not unpacked a piece at a time.
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not compressed by deflate")
    with archive.open(name) as member:
        return member.read(_MAX_TEXT_BYTES).decode(errors="replace")
