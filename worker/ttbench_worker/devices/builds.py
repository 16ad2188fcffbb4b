"""The library that a runtime has installed: where it is, and the digest that names its build."""

import base64
import csv
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ttbench_backend
from ttbench.errors import InvalidInput
from ttbench_worker.devices.environment import metal_root
from ttbench_worker.devices.kernel_cache import newest_first
from ttbench_worker.errors import ExecutorFailed

_LOCATE_TIMEOUT_S = 60
_LOCATE = """
import importlib.util, sys
del sys.path[0]
spec = importlib.util.find_spec(sys.argv[1])
print("\\n" + (spec and spec.origin or "-"))
"""
# The last is where a source checkout of tt-metal keeps its libraries.
_FILES = ("__init__.py", "_version.py", "*.so", "build/lib/*.so", "../../build/lib/*tt*.so")
# What ttnn compiles and links kernels from as it runs, under the root of tt-metal.
_SOURCE_FOLDERS = ("tt_metal", "ttnn", "runtime/hw")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".inl", ".inc", ".S", ".ld", ".o")
_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|pre-compiled|umd|tracy|tests|docs")
_OWN_KERNELS = Path(ttbench_backend.__file__).with_name("tenstorrent")
_RELEASE = re.compile(r"ttnn-[\d.]+\.dist-info")
_KEPT_NOTES = 32

Stamp = list[tuple[int, int, int] | None]


@dataclass(frozen=True)
class Build:
    folder: Path
    digest: str
    watched: list[str]  # files other than the libraries, and the folders where one could appear
    stamp: Stamp

    @property
    def changed(self) -> bool:
        """Asked before every job, so it reads no file, and lists no folder of sources."""
        return _stamp([*_libraries(self.folder), *self.watched]) != self.stamp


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


def read_build(folder: Path, environment: Mapping[str, str], notes: Path) -> Build:
    """The digest is of the files' contents. `notes` keeps it, as they run to 100 MB and more.

    ttbench's own kernels are watched too, but a result has their digest in `software.kernel`.
    """
    libraries, sources, own = _libraries(folder), _Sources(), _Sources()
    if folder.name == "ttnn":
        root = Path(environment.get("TT_METAL_RUNTIME_ROOT") or metal_root(folder))
        for name in _SOURCE_FOLDERS:
            sources.add(str(root / name), name)
        if extra := environment.get("TT_METAL_KERNEL_PATH"):
            sources.add(extra, "TT_METAL_KERNEL_PATH")
        own.add(str(_OWN_KERNELS), "")
    watched = [*sources.files.values(), *own.files.values(), *sources.folders]
    stamp = _stamp([*libraries, *watched])

    note = notes / hashlib.sha256(repr([libraries, watched, stamp]).encode()).hexdigest()[:16]
    with suppress(FileNotFoundError):
        if digest := note.read_text():
            note.touch()
            return Build(folder, digest, watched, stamp)
    digest = _digest(folder, libraries, sources.files)
    notes.mkdir(parents=True, exist_ok=True)
    note.write_text(digest)
    for stale in newest_first(notes)[_KEPT_NOTES:]:
        stale.unlink()
    return Build(folder, digest, watched, stamp)


class _Sources:
    """Kernels' sources and headers, by names that do not depend on where ttnn is installed."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.folders: list[str] = []

    def add(self, folder: str, name: str, parents: tuple[int, ...] = ()) -> None:
        self.folders.append(folder)
        try:
            inode = os.stat(folder).st_ino  # noqa: PTH116
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return
        if inode in parents and Path(folder).is_symlink():  # it leads in a circle
            return
        for entry in entries:
            if entry.name.endswith(_SOURCE_SUFFIXES) and entry.is_file():
                self.files[f"{name}/{entry.name}"] = entry.path
            elif not _SKIPPED_FOLDERS.fullmatch(entry.name) and entry.is_dir():
                self.add(entry.path, f"{name}/{entry.name}", (*parents, inode))


def _digest(folder: Path, libraries: Sequence[str], sources: Mapping[str, str]) -> str:
    """A published release's libraries imply its sources, so these count only once they differ.
    Such a release thus keeps the digest that its stored results have."""
    contents = hashlib.sha256()
    for library in libraries:
        for block in _blocks(library):
            contents.update(block)
    hashes = {name: _hash(path) for name, path in sources.items()}
    if hashes and hashes != _released_hashes(folder):
        contents.update(ascii(hashes).encode())
    return contents.hexdigest()[:16]


def _released_hashes(folder: Path) -> dict[str, str]:
    """Those of the sources that were installed, if ttnn is a release from a package index."""
    for metadata in folder.parent.glob("ttnn-*.dist-info"):
        if _RELEASE.fullmatch(metadata.name) and not (metadata / "direct_url.json").exists():
            with suppress(OSError, ValueError), (metadata / "RECORD").open() as record:
                rows = (
                    (path.removeprefix("ttnn/"), hashed) for path, hashed, _ in csv.reader(record)
                )
                return {name: hashed for name, hashed in rows if _is_source(name)}
    return {}


def _is_source(name: str) -> bool:
    return (
        name.endswith(_SOURCE_SUFFIXES)
        and name.startswith(tuple(f"{folder}/" for folder in _SOURCE_FOLDERS))
        and not any(map(_SKIPPED_FOLDERS.fullmatch, name.split("/")[:-1]))
    )


def _hash(path: str) -> str:
    """As a wheel's RECORD writes it."""
    digest = hashlib.sha256(b"".join(_blocks(path))).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _blocks(path: str) -> Iterator[bytes]:
    with suppress(FileNotFoundError), Path(path).open("rb") as file:  # an installer is at work
        while block := file.read(1 << 20):
            yield block


def _libraries(folder: Path) -> list[str]:
    return [str(path) for pattern in _FILES for path in sorted(folder.glob(pattern))]


def _stamp(paths: Iterable[str]) -> Stamp:
    """The change time shows an edit even where a tool has kept the size and modification time."""
    stamp: Stamp = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - thousands of `Path`s would double the cost
        except OSError:
            stamp.append(None)
        else:
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamp
