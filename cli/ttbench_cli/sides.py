"""The sides of an experiment or a bisection: from the words that name them to their jobs."""

import os
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ttbench.client import Client
from ttbench.command.checkout import Checkout, read_checkout
from ttbench.command.files import Hashed
from ttbench.command.revisions import Commit, Revisions, find_commit, first_parents
from ttbench.errors import InvalidInput
from ttbench.history.report import short_commit
from ttbench.models.bisections import MAX_SIDES
from ttbench.models.files import WHEEL_PREFIX, check_requirement
from ttbench.models.jobs import JobRequest
from ttbench.models.results import COMMAND
from ttbench.spatter.suites import read_suite
from ttbench.submission.body import amend, decode_job
from ttbench.validation import validate
from ttbench_cli import sources
from ttbench_cli.terminal import complain

_WORKING_TREE = "working tree"
_GIT_LABELS = ("commit", "commit_time", "branch", "dirty")
_KINDS_OF_SIDE = (
    "A side is a git revision, `.`, a requirement with a version such as ttnn==0.80.0, "
    "with:PACKAGE for its newest release, a wheel, or runtime:NAME"
)


@dataclass(frozen=True)
class Side:
    """How one job differs from what the working tree would run."""

    name: str
    commit: Commit | None = None
    requirement: str | None = None  # or a wheel's path
    runtime: str | None = None


def read_side(word: str, flag: str) -> Side:
    """A bare name is always a revision, so that a mistyped branch installs no package."""
    if word == ".":
        return Side(_WORKING_TREE)
    prefix, _, rest = word.partition(":")
    if prefix == "runtime" and rest:
        return Side(word, runtime=rest)
    if prefix == "with" and rest:
        return _package_side(rest, flag)
    commit = find_commit(Path(), word)
    is_package = word.endswith(".whl") or _has_version(word)
    if commit and is_package:
        choice = f"write {word}^0 for the revision, or with:{word} for the package"
        raise InvalidInput(f"{word!r} could be either: {choice}", field=flag)
    if commit:
        return Side(word, commit=commit)
    if is_package:
        return _package_side(word, flag)
    raise InvalidInput(f"git knows no commit {word!r} here. {_KINDS_OF_SIDE}", field=flag)


def read_sides(text: str) -> list[Side]:
    """Those of `--sides`. The comma in ttnn>=1,<2 parts none."""
    words = re.split(r",(?!\s*[<>=!~])", text)
    if not 2 <= len(words) <= MAX_SIDES:
        raise InvalidInput(f"give 2 to {MAX_SIDES:,} sides, with commas between", field="--sides")
    return [read_side(word.strip(), "--sides") for word in words]


def read_range(good: str, bad: str) -> list[Side]:
    ends = []
    for word in (good, bad):
        if not (commit := find_commit(Path(), word)):
            raise InvalidInput(f"git knows no commit {word!r} here. Other sides go in --sides")
        ends.append(commit)
    return [Side(c.id, commit=c) for c in first_parents(Path(), ends[0], ends[1], MAX_SIDES)]


def _has_version(word: str) -> bool:
    try:
        return bool(re.search("[<>=]", check_requirement(word)))
    except ValueError:
        return False


def _package_side(word: str, flag: str) -> Side:
    try:
        (found,) = sources.read_requirements([word])
    except InvalidInput as error:
        raise InvalidInput(str(error).removeprefix("--with: "), field=flag) from None
    return Side(word, requirement=str(found))


class Workload:
    """What every side runs: a command with the flags of `run`, or a job's FILE."""

    def __init__(
        self, file: str | None, argv: Sequence[str], params: Mapping[str, Any], sides: list[Side]
    ) -> None:
        given = sources.given_flags(params)
        self._file, self._argv, self._sides = file, argv, sides
        self._checkout: Checkout | None = None
        if file is None:
            self._flags = sources.read_flags(Path(), given)
            command = sources.read_command(argv, self._flags)
            self._job, self._checkout = command.job, command.checkout
        else:
            for flag in ("name", "env", "lower", "higher"):
                if given.get(flag):
                    raise InvalidInput("this goes with a command, not a FILE", field=f"--{flag}")
            self._flags = validate(sources.RunFlags, given)
            sources.read_requirements(self._flags.with_)
            self._job = self._with_flags(read_suite(file))
        self.request = validate(JobRequest, self._job)
        has_files = self.request.source and self.request.source.files
        has_commits = any(side.commit for side in sides)
        needs_files = self.request.kind == COMMAND or self._flags.setup
        if file and needs_files and (has_commits or not has_files):
            self._checkout = read_checkout(Path())
        self._shared = self._shared_files(params.get("shared") or ())
        self._hashed: Hashed = {}
        self._sent_bytes = 0

    @property
    def queueing(self) -> dict[str, Any]:
        """The labels and priority of the experiment or bisection itself."""
        own = {k: v for k, v in self.request.labels.items() if k not in _GIT_LABELS}
        return {"labels": own | self._flags.label, "priority": self.request.priority}

    def _with_flags(self, body: bytes) -> dict[str, Any]:
        flags = self._flags
        return decode_job(
            amend(
                body,
                target=flags.target,
                labels=flags.label,
                priority=flags.priority,
                timeout_s=flags.timeout,
            )
        )

    def _shared_files(self, paths: Sequence[str]) -> dict[str, Path]:
        files, shared = self._checkout.files if self._checkout else {}, dict[str, Path]()
        for path in (Path(each).as_posix() for each in paths):
            found = {name: files[name] for name in files if f"{name}/".startswith(f"{path}/")}
            if not found:
                raise InvalidInput(f"{path} is not among the files to send", field="--shared")
            shared |= found
        return shared

    def send(self, client: Client) -> list[dict[str, Any]]:
        """Upload what each side needs, and return their jobs."""
        if self._checkout and self._checkout.untracked:
            names = sources.some(self._checkout.untracked)
            complain(f"git does not track these, so every side gets them: {names}")
        console, jobs, lacking = Console(stderr=True), [], dict[str, list[str]]()
        columns = TextColumn("sending"), BarColumn(20), MofNCompleteColumn()
        with (
            TemporaryDirectory(prefix="ttbench-sides-") as scratch,
            Progress(
                *columns,
                TextColumn("sides{task.description}"),
                console=console,
                transient=True,
                disable=not console.is_terminal,
            ) as self._bar,
        ):
            self._task = self._bar.add_task("", total=len(self._sides))
            has_commits = any(side.commit for side in self._sides)
            revisions = Revisions(Path(), Path(scratch)) if has_commits else None
            for side in self._sides:
                files = self._checkout.files if self._checkout else {}
                if side.commit and revisions:
                    own = self._with_local_files(revisions.files(side.commit.id))
                    for name in self._named_files() - own.keys():
                        lacking.setdefault(name, []).append(short_commit(side.name))
                    files = own
                jobs.append(self._job_of(client, side, files))
                self._bar.advance(self._task)
        if self._sent_bytes:
            complain(f"sent {decimal(self._sent_bytes)} for {len(jobs):,} sides")
        for name, where in lacking.items():
            complain(
                f"warning: the command names {name}, which is not in {sources.some(where)}. "
                f"`--shared {name}` gives every side the working tree's"
            )
        return jobs

    def _named_files(self) -> set[str]:
        words = {word.partition("::")[0].removeprefix("./") for word in self._argv}
        return words & self._checkout.files.keys() if self._checkout else set()

    def _with_local_files(self, own: dict[str, Path]) -> dict[str, Path]:
        """Untracked files stay, as they would through `git checkout`, unless one is in the way."""
        if not self._checkout:
            return own
        untracked = {name: self._checkout.files[name] for name in self._checkout.untracked}
        return _laid_over(_laid_over(untracked, own), self._shared)

    def _job_of(self, client: Client, side: Side, files: dict[str, Path]) -> dict[str, Any]:
        job = deepcopy(self._job)
        source = dict(job.get("source") or {})
        if self._checkout:
            source["files"] = self._upload(client, files)
        elif side.commit:
            job = self._file_at(side, files)
        if self._flags.setup:
            source["setup"] = self._flags.setup
        wanted = sources.overlay(self._flags.with_, [side.requirement] if side.requirement else [])
        if wanted:
            kept = sources.overlay(source.get("requirements", []), wanted)[: -len(wanted)]
            source["requirements"] = kept + [
                each
                if isinstance(each, str)
                else WHEEL_PREFIX + self._upload(client, {each.name: each.resolve()})
                for each in sources.read_requirements(wanted)
            ]
        if side.runtime:
            job["target"] = job.get("target", {}) | {"runtime": side.runtime}
        job["labels"] = self._labels(side, job.get("labels", {}))
        return job | ({"source": source} if source else {})

    def _file_at(self, side: Side, files: Mapping[str, Path]) -> dict[str, Any]:
        """A suite runs none of the folder's code, so a revision can only mean its own FILE."""
        name = Path(os.path.relpath(self._file or "")).as_posix()
        if name not in files:
            raise InvalidInput(
                f"{short_commit(side.name)} has no {self._file} in this folder. With a suite, a "
                "revision stands for that file as it was; give --setup to build the revision's code"
            )
        return self._with_flags(read_suite(str(files[name])))

    def _labels(self, side: Side, labels: dict[str, str]) -> dict[str, str]:
        if side.name != _WORKING_TREE:  # a culprit is named by its side's commit
            labels = {key: value for key, value in labels.items() if key not in _GIT_LABELS}
        if side.commit:
            labels |= {"commit": side.commit.id, "commit_time": side.commit.time}
        return labels | {"side": side.name[-200:]}

    def _upload(self, client: Client, files: Mapping[str, Path]) -> str:
        before = self._sent_bytes

        def show(_files: int, sent: int, _total: int) -> None:
            self._sent_bytes = before + sent
            self._bar.update(self._task, description=f", {decimal(self._sent_bytes)}")

        return client.upload(files, show, hashed=self._hashed)


def _laid_over(under: dict[str, Path], over: dict[str, Path]) -> dict[str, Path]:
    """Both, without those of `under` that are a file where `over` has a folder, or the reverse."""
    if not (under and over):
        return under | over
    folders = {folder for name in over for folder in _folders(name)}
    fits = (n for n in under if n not in folders and over.keys().isdisjoint(_folders(n)))
    return {name: under[name] for name in fits} | over


def _folders(name: str) -> list[str]:
    return [name[: slash.start()] for slash in re.finditer("/", name)]


def are_identical(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return {**one, "labels": None} == {**other, "labels": None}
