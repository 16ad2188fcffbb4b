"""The folder that `ttbench run` sends: which of its files, and what git says of them."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

from ttbench.errors import InvalidInput
from ttbench.models.files import MAX_FILES, OUT_FOLDER
from ttbench.settings import Settings

_LEFT_OUT = {".git", ".hg", ".svn", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


@dataclass(frozen=True, kw_only=True)
class Checkout:
    project: str  # the last part of the remote `origin`, else the folder's name
    files: dict[str, Path]  # by their paths in the folder
    untracked: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)


def read_checkout(folder: Path) -> Checkout:
    """In a git checkout, what git does not ignore. Elsewhere, all but caches and environments."""
    folder = folder.resolve()
    if not folder.is_dir():
        raise InvalidInput(f"{folder} is not a folder")
    if Path.home().resolve().is_relative_to(folder) or folder == Settings().data:
        raise InvalidInput(f"this would send all of {folder}: run it from a project's folder")
    in_git = any((each / ".git").exists() for each in (folder, *folder.parents))
    if not in_git or _is_ignored(folder):
        return Checkout(project=folder.name, files=_sendable(folder, _walk(folder)))
    listed = dict(_listed_by_git(folder))
    files = _sendable(folder, iter(listed))
    remote = _git(folder, "remote", "get-url", "origin", may_fail=True)
    top, _, within = _git(folder, "rev-parse", "--show-toplevel", "--show-prefix").partition("\n")
    project = re.split("[/:]", (remote or top).rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    return Checkout(
        project=f"{project}/{within}".rstrip("/"),
        files=files,
        untracked=[name for name in files if not listed[name]],
        labels=_labels(folder),
    )


def _is_ignored(folder: Path) -> bool:
    """Such as a scratch folder inside a checkout, of which git would list nothing."""
    if (folder / ".git").exists() or _git(folder, "ls-files"):
        return False
    return bool(_git(folder.parent, "check-ignore", "--", folder.name, may_fail=True))


def _listed_by_git(folder: Path, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each path, and whether git tracks it. git lists a submodule as one path."""
    listing = _git(folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    for entry in filter(None, listing.split("\0")):
        name, is_tracked = entry[2:].rstrip("/"), not entry.startswith("?")
        # Thousands of `Path`s would take longer than git does.
        if os.path.exists(f"{folder}/{name}/.git") and not (folder / name).is_symlink():  # noqa: PTH110
            inner = _listed_by_git(folder / name, f"{prefix}{name}/")
            yield from ((path, is_tracked and tracked) for path, tracked in inner)
        else:
            yield prefix + name, is_tracked


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = [
            name
            for name in folders
            if name not in _LEFT_OUT and not (here / name / "pyvenv.cfg").exists()
        ]
        yield from ((here / name).relative_to(folder).as_posix() for name in names + links)


def _sendable(folder: Path, names: Iterator[str]) -> dict[str, Path]:
    """Files and links, but not an earlier run's output, nor a service's database and token."""
    barred = [OUT_FOLDER]
    if (data := Settings().data).is_relative_to(folder):
        barred.append(data.relative_to(folder).as_posix())
    prefixes = tuple(f"{name}/" for name in barred)

    @cache
    def is_real(parent: str) -> bool:
        """git still lists the files of a folder that has become a link."""
        return (folder / parent).resolve() == folder / parent

    wanted = (name for name in names if not f"{name}/".startswith(prefixes))
    paths = ((name, folder / name) for name in wanted if is_real(name.rpartition("/")[0]))
    kept = ((name, path) for name, path in paths if path.is_file() or path.is_symlink())
    return dict(islice(kept, MAX_FILES + 1))


def _labels(folder: Path) -> dict[str, str]:
    """Untracked files do not make a checkout dirty, as `git describe --dirty` has it."""
    head = _git(
        folder, "show", "--no-patch", "--no-show-signature", "--format=%H %cI", may_fail=True
    )
    if not head or _git(folder, "status", "--porcelain", "--untracked-files=no", "."):
        return {"dirty": "true"}
    commit, time = head.split()
    branch = _git(folder, "branch", "--show-current")
    return {"commit": commit, "commit_time": time} | ({"branch": branch} if branch else {})


def _git(folder: Path, *args: str, may_fail: bool = False) -> str:
    """A fault is never passed over, since without git its ignored files would be sent."""
    try:
        command = ["git", "--no-optional-locks", *args]  # or `status` would rewrite the index
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise InvalidInput("this is a git checkout, but git is not installed") from None
    if done.returncode and not may_fail:
        raise InvalidInput(f"git cannot read this checkout: {os.fsdecode(done.stderr).strip()}")
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
