"""SFPI, the compiler that ttnn builds kernels with, and which its wheel lacks."""

import hashlib
import lzma
import os
import platform
import re
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import httpx

from ttbench.errors import Unavailable
from ttbench_worker.devices.sysfs import read, system_path
from ttbench_worker.doctor.finding import Finding, fault, ok, warning

_PROGRAM = "compiler/bin/riscv-tt-elf-g++"
_CHECK = "compiler"
_PATIENCE = httpx.Timeout(15, connect=5)  # for each wait, so a slow download still ends


@dataclass(frozen=True)
class Release:
    """The archive that ttnn names for this machine."""

    version: str
    url: str
    hash_type: str
    digest: str


def check_compiler(root: Path) -> Finding:
    """`root` is ttnn's, whose own SFPI comes before the system's."""
    remedy = ["# Install the SFPI for this ttnn from https://github.com/tenstorrent/sfpi"]
    if release := named_release(root):
        remedy = ["ttbench doctor --fix", f"# or unpack {release.url} in {root / 'runtime'}"]
    homes = (root / "runtime/sfpi", system_path("opt/tenstorrent/sfpi"))
    home = next((home for home in homes if (home / _PROGRAM).exists()), None)
    if home is None:
        detail = "ttnn's kernel compiler, SFPI, is not installed (`ttbench doctor` says how)"
        return fault(_CHECK, detail, *remedy)
    try:
        installed = _version_in(home)
    except Unavailable as cause:
        return fault(_CHECK, f"the SFPI in {home} does not run: {cause}", *remedy)
    wanted = _release_notes(root).get("version")
    if wanted and installed != wanted.partition("-")[0]:
        return warning(
            _CHECK, f"SFPI {installed} in {home}, but ttnn is made for {wanted}", *remedy
        )
    return ok(_CHECK, f"SFPI {installed} in {home}")


def choose_compiler(version: str | None, root: Path | None) -> tuple[Path, str] | None:
    """For a ttnn that a user brings: the SFPI of that version if it is here, else the one that the
    runtime's ttnn in `root` uses. Gives its folder and its version."""
    found = {}
    for home in [*([root / "runtime/sfpi"] if root else []), *system_compilers()]:
        with suppress(Unavailable):
            found[home] = _version_in(home)
    return min(found.items(), key=lambda each: each[1] != version, default=None)


def system_compilers() -> list[Path]:
    """An operator may keep other releases beside the system's, such as `sfpi-7.1.0`."""
    return sorted(Path("/opt/tenstorrent").glob("sfpi*"))


def named_release(root: Path) -> Release | None:
    notes, build = _release_notes(root), f"{platform.machine()}_{_distribution()}"
    digest = notes.get(f"{build}_txz_hash")
    if not (digest and notes.keys() >= {"repo", "version", "hashtype"}):
        return None
    version = notes["version"]
    url = f"{notes['repo']}/releases/download/{version}/sfpi_{version}_{build}.txz"
    return Release(version, url, notes["hashtype"], digest)


def install_compiler(root: Path, release: Release) -> None:
    """Put the release in ttnn's own folder, whole or not at all. An error is one line."""
    runtime = root / "runtime"
    try:
        runtime.mkdir(exist_ok=True)
        with (
            TemporaryDirectory(dir=runtime, prefix=".sfpi-") as folder,
            TemporaryFile(dir=folder) as archive,
        ):
            _download(release, archive)
            unpacked = _unpack(archive, Path(folder, "new"))
            try:  # one that does not run would hide a system's SFPI that does
                _version_in(unpacked)
            except Unavailable as cause:
                raise Unavailable(f"SFPI {release.version} does not run here: {cause}") from None
            _replace(runtime / "sfpi", unpacked, Path(folder, "old"))
    except OSError as error:
        raise Unavailable(f"cannot write SFPI to {runtime}: {error.strerror or error}") from None


def _download(release: Release, archive: IO[bytes]) -> None:
    if release.hash_type not in hashlib.algorithms_available:
        raise Unavailable(f"ttnn names SFPI by an unknown kind of hash, {release.hash_type}")
    digest, failure = hashlib.new(release.hash_type), f"cannot download {release.url}"
    try:
        with httpx.stream("GET", release.url, follow_redirects=True, timeout=_PATIENCE) as reply:
            if not reply.is_success:
                raise Unavailable(f"{failure}: {reply.status_code} {reply.reason_phrase}")
            for chunk in reply.iter_bytes():
                digest.update(chunk)
                archive.write(chunk)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(f"{failure}: {_one_line(error) or type(error).__name__}") from None
    if digest.hexdigest() != release.digest.lower():
        raise Unavailable(f"{release.url} does not have the hash that ttnn names")
    archive.seek(0)


def _unpack(archive: IO[bytes], folder: Path) -> Path:
    """The archive's `sfpi` folder, from which nothing leads outside."""
    if not hasattr(tarfile, "data_filter"):
        raise Unavailable("this Python cannot unpack SFPI safely: install its latest patch release")
    home = folder.resolve() / "sfpi"
    try:
        with tarfile.open(fileobj=archive, mode="r:xz") as tar:
            tar.extractall(folder, filter=_plain_member)
    except (tarfile.TarError, lzma.LZMAError, EOFError, KeyError) as error:
        raise Unavailable(f"cannot unpack SFPI: {_one_line(error)}") from None
    for path in [home, *home.rglob("*")]:
        if not Path(os.path.realpath(path)).is_relative_to(home):
            raise Unavailable(f"cannot unpack SFPI: {path.name!r} is a link out of its folder")
    return home


def _plain_member(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    if member.name.startswith("/"):  # which Python's filter would only make relative
        raise tarfile.AbsolutePathError(member)
    return tarfile.data_filter(member, folder)


def _replace(home: Path, new: Path, aside: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside first."""
    try:
        if os.path.lexists(home):
            home.rename(aside)
        new.rename(home)
    finally:
        if os.path.lexists(aside) and not os.path.lexists(home):
            aside.rename(home)


def _version_in(home: Path) -> str:
    try:
        banner = subprocess.check_output(
            [home / _PROGRAM, "--version"], stderr=subprocess.STDOUT, text=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise Unavailable(_one_line(getattr(error, "output", None) or error)) from None
    found = re.search(r"sfpi\D{0,3}(\d+(?:\.\d+)+)", banner)
    return found[1] if found else "of unknown version"


def _release_notes(root: Path) -> dict[str, str]:
    return dict(re.findall(r"sfpi_(\w+)='(.*)'", read(root / "tt_metal/sfpi-version") or ""))


def _one_line(text: object) -> str:
    return " ".join(str(text).split())


def _distribution() -> str:
    """Tenstorrent builds for two families of Linux."""
    like = re.findall(r"(?m)^ID(?:_LIKE)?=(.*)", read(system_path("etc/os-release")) or "")
    return "fedora" if re.search("fedora|rhel", " ".join(like)) else "debian"
