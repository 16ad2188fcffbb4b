"""The library that a runtime has installed: where it is, its digest, and its kernel cache."""

import hashlib
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ttbench.errors import InvalidInput
from ttbench_worker.failures import ExecutorFailed

_SPARE_CACHES = 2
_LOCATE_TIMEOUT_S = 60
_LOCATE = """
import importlib.util, sys
del sys.path[0]
spec = importlib.util.find_spec(sys.argv[1])
print("\\n" + (spec and spec.origin or "-"))
"""
# The last is where a source checkout of tt-metal keeps its libraries.
_FILES = ("__init__.py", "_version.py", "*.so", "build/lib/*.so", "../../build/lib/*tt*.so")

Stamp = tuple[tuple[Path, int, int, int], ...]


@dataclass(frozen=True)
class Build:
    folder: Path
    stamp: Stamp
    digest: str

    @property
    def changed(self) -> bool:
        return _stamp(self.folder) != self.stamp


def find_pythons(runtimes: Mapping[str, str]) -> dict[str, str]:
    """Each as an absolute path. Links stay, as a virtual environment's Python is one."""
    pythons = {}
    for name, python in runtimes.items():
        found = shutil.which(Path(python).expanduser())
        if found is None:
            raise InvalidInput(f"runtime {name!r}: {str(python)!r} is not a program")
        pythons[name] = str(Path(found).absolute())
    return pythons


def locate(python: str, package: str, environment: Mapping[str, str]) -> Path:
    """Ask that Python for the package's folder, without importing it."""
    try:
        answer = subprocess.run(
            [python, "-c", _LOCATE, package],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_LOCATE_TIMEOUT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "stderr", None) or "no answer"
        raise ExecutorFailed(f"{python} does not run as a Python: {cause}") from error
    origin = Path(answer.stdout.strip().rpartition("\n")[2])
    if not origin.is_absolute():
        raise ExecutorFailed(f"{python} has no {package}; `ttbench doctor` says how to get it")
    return origin.parent


def read_build(folder: Path, notes: Path) -> Build:
    """The digest is of the files' contents. `notes` keeps it, as they run to 100 MB and more."""
    stamp = _stamp(folder)
    note = notes / hashlib.sha256(repr(stamp).encode()).hexdigest()[:16]
    with suppress(FileNotFoundError):
        if digest := note.read_text():
            note.touch()
            return Build(folder, stamp, digest)
    contents = hashlib.sha256()
    for path, *_ in stamp:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                contents.update(block)
    digest = contents.hexdigest()[:16]
    notes.mkdir(parents=True, exist_ok=True)
    note.write_text(digest)
    for stale in _newest_first(notes)[32:]:
        stale.unlink()
    return Build(folder, stamp, digest)


def cache_folder(caches: Path, build: Build, runtimes: int) -> Path:
    """This build's folder. Those of the builds that were used longest ago are removed."""
    folder = caches / build.digest
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    others = [other for other in _newest_first(caches) if other != folder]
    for stale in others[runtimes - 1 + _SPARE_CACHES :]:
        shutil.rmtree(stale, ignore_errors=True)
    return folder


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _stamp(folder: Path) -> Stamp:
    stamp = []
    for path in (path for pattern in _FILES for path in sorted(folder.glob(pattern))):
        with suppress(FileNotFoundError):  # an installer is at work
            status = path.stat()
            stamp.append((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return tuple(stamp)
