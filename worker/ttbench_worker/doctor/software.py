"""Checks of the installed packages. None of them is imported, and the sandbox is tried."""

import os
import platform
import sys
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from ttbench.errors import Unavailable
from ttbench_worker.devices.environment import metal_root, wolfpine_folder
from ttbench_worker.doctor.compiler import check_compiler, install_compiler, named_release
from ttbench_worker.doctor.finding import Finding, fault, ok, skipped, warning
from ttbench_worker.errors import NoSandbox

_SERVER_PACKAGES = ("celery", "fastapi", "sqlalchemy")
_TTNN_PYTHONS = ("3.10", "3.12")
_SANDBOX_REMEDY = (
    "sudo apt install bubblewrap libseccomp2",
    "# It needs user namespaces, which a default container or Ubuntu 24.04's AppArmor may deny.",
    "# Where the worker serves only you, as in a Slurm allocation, start it with --no-sandbox.",
)


def check_server() -> Finding:
    if missing := [name for name in _SERVER_PACKAGES if not find_spec(name)]:
        detail = f"this install can only submit jobs: it has no {', '.join(missing)}"
        return fault("server", detail, _install("server"))
    return ok("server", f"Celery {_version('celery')}, Python {platform.python_version()}")


def check_numba() -> Finding:
    if not find_spec("numba"):
        return fault("numba", "Numba is not installed", _install("server"))
    return ok("numba", f"Numba {_version('numba')}")


def check_wolfpine() -> Finding:
    if not wolfpine_folder("blackhole"):
        return fault("wolfpine", "the Wolfpine simulator is not installed", _install("sim"))
    return ok("wolfpine", f"Wolfpine {_version('wolfpine')}")


def check_sandbox() -> Finding:
    """Only users' own code needs it, so a device is ready without it."""
    if not (find_spec("psutil") and sys.platform == "linux"):
        return skipped("sandbox", "only a worker on Linux has one")
    from ttbench_worker.commands.host import tried_sandbox
    from ttbench_worker.settings import WorkerSettings

    try:
        owner = tried_sandbox(WorkerSettings()).owner
    except NoSandbox as error:
        detail = f"users' commands would be refused: {error}"
        return warning("sandbox", detail, *_SANDBOX_REMEDY)
    return ok("sandbox", f"bubblewrap runs commands as uid {owner[0] if owner else os.getuid()}")


def check_ttnn() -> list[Finding]:
    if (folder := _ttnn_folder()) is None:
        return [explain_no_ttnn(platform.system(), "{}.{}".format(*sys.version_info))]
    found = ok("ttnn", f"ttnn {_version('ttnn')} in {folder}")
    return [found, *_check_runtime_root(metal_root(folder)), check_compiler(metal_root(folder))]


def fix_compiler(announce: Callable[[str], None]) -> None:
    """Install the SFPI that ttnn names, unless ttnn has it. `Unavailable` says why it cannot."""
    if (folder := _ttnn_folder()) is None:
        raise Unavailable("ttnn is not installed, so nothing names an SFPI to download")
    root = metal_root(folder)
    if check_compiler(root).status == "ok":
        return
    if (release := named_release(root)) is None:
        raise Unavailable(f"this ttnn names no SFPI release for {platform.machine()}")
    announce(f"Downloading SFPI {release.version}, ttnn's kernel compiler")
    install_compiler(root, release)


def explain_no_ttnn(system: str, python: str) -> Finding:
    if system != "Linux":
        return fault("ttnn", f"ttnn runs only on Linux, and this is {system}")
    if python not in _TTNN_PYTHONS:
        return fault(
            "ttnn",
            f"ttnn has no wheel for Python {python}, only for {' and '.join(_TTNN_PYTHONS)}",
            f"python{_TTNN_PYTHONS[-1]} -m venv .venv && . .venv/bin/activate",
            _install("tenstorrent"),
        )
    return fault("ttnn", "ttnn is not installed", _install("tenstorrent"))


def _ttnn_folder() -> Path | None:
    spec = find_spec("ttnn")
    return Path(spec.origin).parent if spec and spec.origin else None


def _check_runtime_root(own_root: Path) -> list[Finding]:
    root = os.environ.get("TT_METAL_RUNTIME_ROOT")
    if root is None or (root and Path(root).resolve() == own_root.resolve()):
        return []
    remedy = "unset TT_METAL_RUNTIME_ROOT"
    if not (root and Path(root, "tt_metal").is_dir()):
        return [fault("runtime root", f"TT_METAL_RUNTIME_ROOT={root} holds no tt-metal", remedy)]
    detail = f"TT_METAL_RUNTIME_ROOT={root} gives ttnn the kernels of another installation"
    return [warning("runtime root", detail, remedy)]


def _install(extra: str) -> str:
    return f"pip install 'ttbench[{extra}]'  # from a checkout: pip install '.[{extra}]'"


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "of unknown version"
