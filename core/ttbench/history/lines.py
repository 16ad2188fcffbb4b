"""Lines: the parts of a series that each tell one story, and the points that make them up.

Stored rows hold what `line_id`, `is_dirty`, `commit_time` and the tag functions gave when they were
written, so a change to any of them needs a migration.
"""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from statistics import median
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from ttbench.hardware import DEFAULT_RUNTIME
from ttbench.kinds import content_digest
from ttbench.models.filters import MAX_PAIR, TypedTime
from ttbench.models.results import NAMED_KINDS, SERVICE
from ttbench.text import printable

ONE_POINT = timedelta(days=1)
STALE = timedelta(days=7)  # a run this much older than another no longer speaks for its line
SOURCE, IMPORT = "source:", "import:"  # an origin other than the service: one of these and a user
_REF = re.compile(r"(?:.*/)?refs/heads/(.+)", re.DOTALL)
_TIME: TypeAdapter[datetime] = TypeAdapter(TypedTime)


class LineKey(NamedTuple):
    """What tells the lines of a series apart."""

    branch: str | None
    runtime: str
    origin: str

    def __str__(self) -> str:
        parts = ["no branch" if self.branch is None else self.branch]
        if self.runtime != DEFAULT_RUNTIME:
            parts.append(f"runtime {self.runtime}")
        if self.origin.startswith(SOURCE):
            parts.append(f"run from {user_of(self.origin)}'s source")
        elif self.origin != SERVICE:
            parts.append(f"imported by {user_of(self.origin)}")
        return ", ".join(parts)


def line_key(
    labels: Mapping[str, str], software: Mapping[str, str], user: str, *, imported: bool
) -> LineKey:
    origin = IMPORT + user if imported else SOURCE + user if is_own_code(software) else SERVICE
    return LineKey(_branch(labels), software.get("runtime", DEFAULT_RUNTIME), origin)


def user_of(origin: str) -> str:
    return origin.partition(":")[2]


def is_own_code(software: Mapping[str, str]) -> bool:
    """Whether a user's own code ran: a command, or packages that the user chose."""
    return "source" in software


def is_dirty(kind: str, labels: Mapping[str, str], software: Mapping[str, str]) -> bool:
    """Whether a user's code ran with uncommitted changes. Such a result is in no line."""
    return "dirty" in labels and (kind in NAMED_KINDS or is_own_code(software))


def line_id(series: str, key: LineKey) -> str:
    return content_digest([series, *key])[:16]


def is_main(branch: str | None) -> bool:
    return branch is not None and branch_names(branch)[-1] in ("main", "master")


def repository(branch: str | None) -> str:
    """What comes before `refs/` in a branch such as `team/repo/refs/pull/7/merge`."""
    before, found, _ = (branch or "").partition("/refs/")
    return before if found else ""


def branch_names(branch: str) -> list[str]:
    """What a filter may call it: a ref such as `team/repo/refs/heads/main` is also `main`."""
    return [branch, ref[1]] if (ref := _REF.fullmatch(branch)) else [branch]


def commit_time(labels: Mapping[str, str]) -> datetime | None:
    """The label, if it is an ISO 8601 time or one as git's `%ci` or `%ct` prints it."""
    if not (text := labels.get("commit_time", "").strip()):
        return None
    try:
        return _TIME.validate_python(re.sub(r" (?=[-+]\d{4}$)", "", text))
    except ValidationError:
        return None


def label_tags(labels: Mapping[str, str]) -> list[str]:
    """What the index of filters holds for these labels: each of them, and their branch."""
    names = branch_names(branch) if (branch := _branch(labels)) else []
    return [f"{key}={value}" for key, value in labels.items()] + list(map(branch_tag, names))


def option_tags(options: Mapping[str, Any]) -> list[str]:
    """The same for options, but for those too long or odd for a filter to name."""
    pairs = {f"{key}={spell_option(value)}" for key, value in options.items()}
    return [option_tag(p) for p in sorted(pairs) if len(p) <= MAX_PAIR and printable(p) == p]


def branch_tag(branch: str) -> str:
    return f"=branch={branch}"  # no label starts with the sign


def option_tag(pair: str) -> str:
    return f"=option={pair}"


def spell_option(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Figure(NamedTuple):
    """One run's part in a line."""

    created_at: datetime
    ordered_at: datetime
    result_id: int
    line: str
    commit: str | None
    device: str
    value: float | None
    platform: bytes  # stands for the chip and the software


def points_of(in_order: Iterable[Figure]) -> list[list[Figure]]:
    """Gather the runs of one commit on one chip, with the same software and within a day.

    Each point takes the place of its first run. A run with no figure stays alone.
    """
    points: list[list[Figure]] = []
    latest: dict[tuple[str, str, bytes], list[Figure]] = {}
    for run in in_order:
        if run.commit is None or run.value is None:
            points.append([run])
            continue
        point = latest.get(key := (run.line, run.commit, run.platform))
        if point is None or abs(run.created_at - point[0].created_at) >= ONE_POINT:
            points.append(point := [])
            latest[key] = point
        point.append(run)
    return points


def value_of(point: list[Figure]) -> float | None:
    return None if point[0].value is None else median(run.value or 0.0 for run in point)


def _branch(labels: Mapping[str, str]) -> str | None:
    return labels.get("branch") or labels.get("ref") or None
