"""An operator's Python as a user's code gets it: a virtual environment layered over it."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from ttbench.kinds import content_digest
from ttbench_worker.commands.process import OWN_PACKAGES, python_files
from ttbench_worker.devices import builds, environment
from ttbench_worker.errors import BuildFailed

_ASK_S = 60
_QUESTIONS = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.metadata, importlib.util, json, os, platform, site, sysconfig
ttnn = importlib.util.find_spec("ttnn")
installed = reversed(list(importlib.metadata.distributions()))
sites = site.getsitepackages() + [site.getusersitepackages()]
print("\\n" + json.dumps({
    "executable": os.path.realpath(sys.executable),
    "version": platform.python_version(),
    "prefixes": [sys.prefix, sys.base_prefix],
    "paths": sys.path,
    "sites": [path for path in sys.path if path in sites],
    "scripts": sysconfig.get_path("scripts"),
    "ttnn": ttnn and ttnn.origin and os.path.dirname(ttnn.origin),
    "packages": {m["Name"]: m["Version"] for m in (d.metadata for d in installed) if m["Name"]},
}))
"""
_SCRIPT_BYTES = 2**16


@dataclass(frozen=True, kw_only=True)
class Facts:
    executable: str
    version: str
    prefixes: list[str]
    paths: list[str]
    sites: list[str]
    scripts: str
    ttnn: str | None
    packages: dict[str, str]


class Runtime:
    def __init__(self, python: str, notes: Path | None) -> None:
        """With `notes`, as on a chip, the build of its ttnn is read too."""
        self.python = python
        self.inherited = environment.inherited(own_python=python == sys.executable)
        self._facts = facts = _ask(python, self.inherited)
        self._stamp = _stamp(facts)
        self.version, self.scripts = facts.version, Path(facts.scripts)
        self.packages = {str(canonicalize_name(n)): each for n, each in facts.packages.items()}
        self.ttnn = Path(facts.ttnn) if facts.ttnn else None
        self.build = None
        if self.ttnn and notes:
            self.build = builds.read_build(self.ttnn, self.inherited, notes)
        self.digest = content_digest([vars(facts), self.build and self.build.digest])[:16]
        self.short_version = ".".join(facts.version.split(".")[:2])
        self.site = Path(f"lib/python{self.short_version}/site-packages")

    @property
    def changed(self) -> bool:
        return _stamp(self._facts) != self._stamp or bool(self.build and self.build.changed)

    @property
    def markers(self) -> dict[str, str]:
        """What the markers of a package's dependencies are tested against."""
        full = dict.fromkeys(["python_full_version", "implementation_version"], self.version)
        host = {name: str(value) for name, value in default_environment().items()}
        return host | full | {"python_version": self.short_version}

    @property
    def files(self) -> list[Path]:
        """What it needs to read. A path that holds the worker's home folder is left out."""
        paths = [*python_files(self._facts.prefixes), *map(Path, self._facts.paths)]
        if self.ttnn and ((root := environment.metal_root(self.ttnn)) / "tt_metal").is_dir():
            paths.append(root)
        home = Path.home().resolve()
        return [p for p in paths if p.is_absolute() and not home.is_relative_to(p.resolve())]

    def write_environment(self, folder: Path, seen_at: Path, packages: Path) -> None:
        """Its packages come from the environment itself, then `packages`, then the runtime.

        PYTHONPATH would be simpler, but a script that set it would silently get another ttnn.
        """
        facts, site, programs = self._facts, folder / self.site, folder / "bin"
        site.mkdir(parents=True)
        programs.mkdir()
        home = Path(facts.executable).parent
        (folder / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")
        for name in ("python", "python3", f"python{self.short_version}"):
            (programs / name).symlink_to(facts.executable)
        for package in OWN_PACKAGES:
            (site / package.name).symlink_to(package)
        lines = [
            f"import site; site.addsitedir({path!a})" if path in facts.sites else path
            for path in facts.paths
        ]
        layer = f"import site; site.addsitedir({str(packages / self.site)!a})"
        (site / "runtime.pth").write_text("\n".join([layer, *lines]) + "\n")
        for script in self.scripts.iterdir() if self.scripts.is_dir() else []:
            _adopt(script, programs / script.name, seen_at / "bin/python")


def _adopt(script: Path, copy: Path, python: Path) -> None:
    """A script such as pytest names the runtime's Python, which would not see what is layered."""
    with suppress(OSError):
        if script.stat().st_size <= _SCRIPT_BYTES and not copy.is_symlink():
            first, _, rest = script.read_bytes().partition(b"\n")
            if rest.startswith(b"'''exec' "):  # how installers name a Python with a long path
                first, rest = b"#!python", rest.split(b"\n", 2)[-1]
            if first.startswith(b"#!") and b"python" in first.rpartition(b"/")[2]:
                copy.write_bytes(b"#!%s\n%s" % (os.fsencode(python), rest))
                copy.chmod(0o755)


def _ask(python: str, env: Mapping[str, str]) -> Facts:
    try:
        answer = subprocess.check_output(
            [python, "-c", _QUESTIONS], env=env, cwd="/", stdin=subprocess.DEVNULL, timeout=_ASK_S
        )
        return Facts(**json.loads(answer.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise BuildFailed("the runtime's Python does not run: tell the operator") from None


def _stamp(facts: Facts) -> list[int]:
    """Installing a package changes its folder."""
    return [Path(site).stat().st_mtime_ns for site in facts.sites if Path(site).exists()]
