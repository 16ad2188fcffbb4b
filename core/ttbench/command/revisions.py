"""A folder as it was at other commits, read without touching the working tree or the index."""

import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from ttbench.errors import InvalidInput, TooLarge
from ttbench.models.files import MAX_FILES, MAX_SOURCE_BYTES, OUT_FOLDER

_SUBMODULE = "160000"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@dataclass(frozen=True)
class Commit:
    id: str
    time: str
    author: str
    subject: str


class _Entry(NamedTuple):
    path: str  # from the top of its repository
    mode: str
    blob: str


def find_commit(folder: Path, revision: str) -> Commit | None:
    """None if git knows no such commit here."""
    try:
        found = _git(folder, "rev-parse", "--verify", "--end-of-options", revision).strip()
        peeled = _git(folder, "rev-parse", "--verify", f"{found}^{{commit}}").strip()
    except InvalidInput:
        return None
    return None if peeled.startswith("^") else _log(folder, "-1", peeled)[0]


def first_parents(folder: Path, good: Commit, bad: Commit, limit: int) -> list[Commit]:
    """From `good` to `bad`, with both. A merged branch counts as its one merge commit."""
    if good == bad:
        raise InvalidInput("GOOD and BAD are the same commit")
    if _log(folder, "-1", f"{bad.id}..{good.id}"):
        raise InvalidInput(
            "GOOD is no ancestor of BAD. Give the older commit first, fetch the rest of a shallow "
            "clone, or start from `git merge-base GOOD BAD`"
        )
    span = ("--first-parent", f"{good.id}..{bad.id}")
    if (count := int(_git(folder, "rev-list", "--count", *span, "--")) + 1) > limit:
        raise TooLarge(
            f"there are {count:,} commits, and a bisection takes up to {limit:,}. "
            "Narrow the range first, by giving some of them to --sides"
        )
    return [good, *_log(folder, "--reverse", *span)]


def _log(folder: Path, *args: str) -> list[Commit]:
    form = "--format=%H%n%cI%n%an%n%s"
    text = _git(folder, "log", "-z", "--no-show-signature", form, *args, "--")
    return [Commit(*each.split("\n", 3)) for each in text.split("\0") if each]


class Revisions:
    """Gives the files of `folder` at any commit, as a checkout would write them.

    Each version of a file has one path, however many commits hold it. That is the working tree's
    own where git finds it unchanged, so the two cannot differ in line ends or the like.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        top, _, prefix = _git(folder, "rev-parse", "--show-toplevel", "--show-prefix").partition(
            "\n"
        )
        self._top, self._prefix, self._scratch = Path(top), prefix.removesuffix("\n"), scratch
        self._repositories: dict[Path, _Repository] = {}

    def files(self, commit: str) -> dict[str, Path]:
        """By their paths in the folder, with submodules at their recorded commits."""
        git_dir = Path(_git(self._top, "rev-parse", "--absolute-git-dir").removesuffix("\n"))
        found = dict(self._files(git_dir, self._top, commit, self._prefix))
        return {name: path for name, path in found.items() if not name.startswith(f"{OUT_FOLDER}/")}

    def _files(
        self, git_dir: Path, tree: Path, commit: str, prefix: str = ""
    ) -> Iterator[tuple[str, Path]]:
        if git_dir not in self._repositories:
            self._repositories[git_dir] = _Repository(git_dir, tree, self._scratch)
        repository = self._repositories[git_dir]
        files, submodules = repository.read(commit, prefix)
        yield from files.items()
        for entry in submodules:
            inner = repository.submodule(commit, entry)
            name = entry.path.removeprefix(prefix)
            for path, file in self._files(inner, tree / entry.path, entry.blob) if inner else ():
                yield f"{name}/{path}", file


class _Repository:
    def __init__(self, git_dir: Path, tree: Path, scratch: Path) -> None:
        self._git_dir, self._tree, self._scratch = git_dir, tree, scratch
        # By the .gitattributes files too, which say how a checkout converts a blob.
        self._paths: dict[frozenset[_Entry], dict[_Entry, Path]] = {}
        self._present: set[str] = set()  # the paths in the index
        if (tree / ".git").exists():
            self._read_working_tree()

    def _read_working_tree(self) -> None:
        changed = set(_git(self._tree, "ls-files", "-z", "--modified").split("\0"))
        entries, unchanged = [], {}
        for line in filter(None, _git(self._tree, "ls-files", "-z", "-s", "-v").split("\0")):
            facts, _, path = line.partition("\t")
            tag, mode, blob, _ = facts.split()
            entries.append(entry := _Entry(path, mode, blob))
            if tag == "H" and path not in changed:  # git does not look at those with other tags
                unchanged[entry] = self._tree / path
        self._present = {entry.path for entry in entries}
        self._paths[_attributes(entries)] = unchanged

    def read(self, commit: str, prefix: str) -> tuple[dict[str, Path], list[_Entry]]:
        """The files under `prefix`, and the submodules there."""
        sizes = {}
        for line in filter(None, self._run("ls-tree", "-rlz", "--full-tree", commit).split("\0")):
            facts, _, path = line.partition("\t")
            mode, _, blob, size = facts.split()
            sizes[_Entry(path, mode, blob)] = int(size) if size.isdigit() else 0
        wanted = [entry for entry in sizes if entry.path.startswith(prefix)]
        if len(wanted) > MAX_FILES or sum(sizes[entry] for entry in wanted) > MAX_SOURCE_BYTES:
            limits = f"{MAX_FILES:,} files or {MAX_SOURCE_BYTES:,} bytes"
            raise TooLarge(f"commit {commit[:12]} has more than {limits}, which is the limit")
        paths = self._paths.setdefault(_attributes(sizes), {})
        files = [entry for entry in wanted if entry.mode != _SUBMODULE]
        if new := [entry for entry in files if entry not in paths]:
            paths |= self._write(commit, new)
        submodules = [entry for entry in wanted if entry.mode == _SUBMODULE]
        return {entry.path.removeprefix(prefix): paths[entry] for entry in files}, submodules

    def _write(self, commit: str, entries: Collection[_Entry]) -> dict[_Entry, Path]:
        """Through an index and a working tree of its own, so that git applies its filters."""
        tree = Path(mkdtemp(dir=self._scratch))
        index = tree.with_suffix(".index")
        env = {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(tree)}
        unwanted = "sparseCheckout", "splitIndex", "fsmonitor"
        plain = [word for key in unwanted for word in ("-c", f"core.{key}=false")]
        self._run(*plain, "read-tree", "--no-recurse-submodules", commit, cwd=tree, env=env)
        names = "".join(f"{entry.path}\0" for entry in entries)
        self._run(*plain, "checkout-index", "-z", "--stdin", cwd=tree, env=env, given=names)
        index.unlink()
        for path in (entry.path for entry in entries):
            if _is_pointer(tree / path) and not _is_pointer(self._tree / path):
                raise InvalidInput(
                    f"{path} is only a Git LFS pointer at {commit[:12]}: "
                    f"run `git lfs install` and `git lfs fetch origin {commit}`"
                )
        return {entry: tree / entry.path for entry in entries}

    def submodule(self, commit: str, entry: _Entry) -> Path | None:
        """Its git folder. None for one that is not checked out, which every side then lacks."""
        tree = self._tree / entry.path
        if (tree / ".git").exists():
            git_dir = Path(_git(tree, "rev-parse", "--absolute-git-dir").removesuffix("\n"))
        elif entry.path in self._present:
            return None
        else:  # it has since been moved or removed
            git_dir = self._git_dir / "modules" / self._submodule_name(commit, entry.path)
        try:
            self._run("cat-file", "-e", entry.blob, env={"GIT_DIR": str(git_dir)})
        except InvalidInput:
            raise InvalidInput(
                f"commit {commit[:12]} has the submodule {entry.path} at {entry.blob[:12]}, which "
                f"this clone lacks: run `git -C {entry.path} fetch origin {entry.blob}`"
            ) from None
        return git_dir

    def _submodule_name(self, commit: str, path: str) -> str:
        try:
            listed = self._run("config", "-z", "--blob", f"{commit}:.gitmodules", "--list")
        except InvalidInput:
            return path
        for key, _, value in (each.partition("\n") for each in listed.split("\0")):
            if key.endswith(".path") and value == path and ".." not in key:
                return key.removeprefix("submodule.").removesuffix(".path").lstrip("/")
        return path

    def _run(
        self, *args: str, cwd: Path | None = None, env: Mapping[str, str] = {}, given: str = ""
    ) -> str:
        places = {"GIT_DIR": str(self._git_dir), "GIT_WORK_TREE": str(self._scratch)}
        return _git(cwd or self._scratch, *args, env={**places, **env}, given=given)


def _attributes(entries: Collection[_Entry]) -> frozenset[_Entry]:
    return frozenset(each for each in entries if f"/{each.path}".endswith("/.gitattributes"))


def _is_pointer(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def _git(folder: Path, *args: str, env: Mapping[str, str] = {}, given: str = "") -> str:
    """A filter that fails is an error too, though git would go on with the file unconverted."""
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=folder,
            env={**os.environ, "LC_ALL": "C", **env},
            input=os.fsencode(given),
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise InvalidInput("git is not installed") from None
    if done.returncode or b"error: external filter" in done.stderr:
        raise InvalidInput(f"git cannot read a revision: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
