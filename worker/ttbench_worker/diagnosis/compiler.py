"""SFPI, the compiler that ttnn builds kernels with, and which its wheel lacks."""

import platform
import re
import shlex
import subprocess
from pathlib import Path

from ttbench_worker.devices.sysfs import read, system_path
from ttbench_worker.diagnosis.finding import Finding, fault, ok, warning

_PROGRAM = "compiler/bin/riscv-tt-elf-g++"
_CHECK = "compiler"


def check_compiler(root: Path) -> Finding:
    """`root` is ttnn's, whose own SFPI comes before the system's."""
    release = dict(re.findall(r"sfpi_(\w+)='(.*)'", read(root / "tt_metal/sfpi-version") or ""))
    remedy = install_commands(root, release, platform.machine(), _distribution())
    homes = (root / "runtime/sfpi", system_path("opt/tenstorrent/sfpi"))
    home = next((home for home in homes if (home / _PROGRAM).exists()), None)
    if home is None:
        detail = "ttnn's kernel compiler, SFPI, is not installed (`ttbench doctor` says how)"
        return fault(_CHECK, detail, *remedy)
    try:
        banner = subprocess.check_output(
            [home / _PROGRAM, "--version"], stderr=subprocess.STDOUT, text=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = " ".join(str(getattr(error, "output", None) or error).split())
        return fault(_CHECK, f"the SFPI in {home} does not run: {cause}", *remedy)
    found = re.search(r"sfpi\D{0,3}(\d+(?:\.\d+)+)", banner)
    installed, wanted = found[1] if found else "of unknown version", release.get("version")
    if wanted and installed != wanted.partition("-")[0]:
        return warning(
            _CHECK, f"SFPI {installed} in {home}, but ttnn is made for {wanted}", *remedy
        )
    return ok(_CHECK, f"SFPI {installed} in {home}")


def install_commands(
    root: Path, release: dict[str, str], machine: str, distribution: str
) -> list[str]:
    """Commands that unpack Tenstorrent's release into the ttnn installation, without root."""
    digest = release.get(f"{machine}_{distribution}_txz_hash")
    if not (digest and release.keys() >= {"repo", "version", "hashtype"}):
        return ["# Install the SFPI for this ttnn from https://github.com/tenstorrent/sfpi"]
    archive = f"sfpi_{release['version']}_{machine}_{distribution}.txz"
    return [
        f"curl -fLO {release['repo']}/releases/download/{release['version']}/{archive} &&",
        f"echo '{digest}  {archive}' | {release['hashtype']}sum -c &&",
        f"tar -xJf {archive} -C {shlex.quote(str(root / 'runtime'))}",
    ]


def _distribution() -> str:
    """Tenstorrent builds for two families of Linux."""
    like = re.findall(r"(?m)^ID(?:_LIKE)?=(.*)", read(system_path("etc/os-release")) or "")
    return "fedora" if re.search("fedora|rhel", " ".join(like)) else "debian"
