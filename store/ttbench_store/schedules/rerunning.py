"""Choosing what to run again for a change: a schedule's sides, from before its step to after it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from sqlalchemy import func, select

from ttbench.errors import Conflict
from ttbench.experiments.tally import case_names
from ttbench.history import report
from ttbench.history.lines import Figure, points_of
from ttbench.models.bisections import MAX_SIDES
from ttbench.models.experiments import ExperimentSettings
from ttbench.models.files import WHEEL_PREFIX
from ttbench.models.history import Change
from ttbench.models.results import COMMAND
from ttbench_store import files
from ttbench_store.database import Session
from ttbench_store.results.rows import read_documents
from ttbench_store.results.runs import OF_ITS_RESULT, figures_where, runs_where
from ttbench_store.schedules import service as schedules
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import ChangeRow, MetricRow, ResultRow
from ttbench_store.tables.schedules import FiringRow, ScheduleRow, SideRow

_MARGIN = 3  # points on each side of a step, at least, among which it may really be
_MAX_METRICS, _MAX_PATTERN = 100, 255
_SHORT_COMMIT, _MAX_NAME = 12, 80

Pins = Mapping[str, str]  # versions, by the canonical names of packages


@dataclass(frozen=True)
class _Fired:
    """A run of a line that one of a schedule's firings made."""

    side: int
    pins: Pins


def feeding_schedule(session: Session, change: Change) -> ScheduleRow | None:
    """The one that made the change's first result, else the last to have added to its line."""
    query = (
        select(ScheduleRow)
        .select_from(MetricRow)
        .join(ResultRow, OF_ITS_RESULT)
        .join(JobRow, JobRow.id == ResultRow.job_id)
        .join(FiringRow, FiringRow.job_id == func.coalesce(JobRow.parent_id, JobRow.id))
        .join(ScheduleRow, ScheduleRow.id == FiringRow.schedule_id)
        .where(MetricRow.line == change.line)
    )
    first = (MetricRow.result_id == change.result_id).desc()
    return session.scalar(query.order_by(first, MetricRow.result_id.desc()).limit(1))


def bisection_request(
    session: Session, schedule: ScheduleRow, changes: Sequence[Change]
) -> dict[str, Any]:
    """For changes that start at one job, the largest first. `Conflict` says why there is none."""
    lead = changes[0]
    if lead.better is None:
        raise Conflict(f"it is not known whether {lead.metric} is better lower or higher")
    fired = _runs_around(session, schedule, lead)
    sides = _sides_between(session, schedule, fired[0].side, fired[-1].side)
    jobs = _distinct(_versions(session, sides, fired))
    if len(jobs) < 2 or _content(jobs[0]) == _content(jobs[-1]):
        others = [report.describe(d) for d in lead.differences if not d.field.startswith("label.")]
        but = f", but this does: {'; '.join(others)}" if others else ""
        raise Conflict(f"nothing in the schedule's job differs between the runs{but}")
    if len(jobs) > MAX_SIDES:
        raise Conflict(f"the step lies among {len(jobs):,} sides, over the limit of {MAX_SIDES:,}")
    # The chip that showed it is also one of the class that showed it.
    is_pinned = lead.scope == "chip" or any(job.get("target", {}).get("each") for job in jobs)
    for job in jobs if is_pinned else []:
        job["target"] = job.get("target", {}) | {"device": lead.device, "each": False}
    usual = ExperimentSettings()
    return {
        "jobs": jobs,
        "metrics": _metric_names(session, changes),
        "threshold": min(usual.threshold, abs((lead.ratio or 0) - 1) / 2),
        "max_time_s": min(usual.max_time_s, schedule.budget_s),
        "budget_s": schedule.budget_s,
        "labels": {"schedule": schedule.name, "change": str(lead.id)},
        "priority": jobs[-1].get("priority", 0),
    }


def _runs_around(session: Session, schedule: ScheduleRow, change: Change) -> list[_Fired]:
    """In the line's order, from one that is safely before the step to one safely after it."""
    row = session.get_one(ChangeRow, change.id)
    on_chip = [MetricRow.device == row.chip] if row.chip else []
    of_line = MetricRow.line == row.line, MetricRow.value.is_not(None), *on_chip
    points = points_of(figures_where(session, *of_line))
    place = {run.result_id: at for at, point in enumerate(points) for run in point}
    if (step := place.get(row.result_id)) is None:
        raise Conflict("its first result has been retracted")
    others = select(ChangeRow.result_id).where(ChangeRow.line == row.line, ~ChangeRow.vanished)
    steps = [place[each] for each in session.scalars(others) if each in place]
    # An end beyond another change would mix the two.
    start = max((at for at in steps if at < step), default=0)
    end = min((at for at in steps if at > step), default=len(points))
    sides = _fired_sides(session, schedule, row.line)
    fired = [(at, run) for at in range(start, end) for run in points[at] if run.result_id in sides]
    before, after = [f for f in fired if f[0] < step], [f for f in fired if f[0] >= step]
    if not (before and after):
        raise Conflict(f"the schedule has no run from {'after' if before else 'before'} the step")
    safe = [f for f in before if f[0] <= step - _MARGIN and f[1].ordered_at <= row.near_from]
    first = safe[-1] if safe else before[0]
    safe = [f for f in after if f[0] >= step + _MARGIN and f[1].ordered_at >= row.near_until]
    last = safe[0] if safe else after[-1]
    runs = [run for _, run in fired[fired.index(first) : fired.index(last) + 1]]
    pins = _recorded_pins(session, runs)
    return [_Fired(sides[run.result_id], pins[run.platform]) for run in runs]


def _fired_sides(session: Session, schedule: ScheduleRow, line: str) -> dict[int, int]:
    """By the id of each of the line's results that the schedule made."""
    query = (
        select(MetricRow.result_id, FiringRow.side)
        .join_from(MetricRow, ResultRow, OF_ITS_RESULT)
        .join(JobRow, JobRow.id == ResultRow.job_id)
        .join(FiringRow, FiringRow.job_id == func.coalesce(JobRow.parent_id, JobRow.id))
        .where(MetricRow.line == line, FiringRow.schedule_id == schedule.id)
    )
    return {row.result_id: row.side for row in session.execute(query)}


def _recorded_pins(session: Session, runs: Sequence[Figure]) -> dict[bytes, Pins]:
    found: dict[bytes, Pins] = {}
    for digest, platform in read_documents(session, (run.platform for run in runs)).items():
        pairs = (
            each.partition("==") for each in platform["software"].get("requirements", "").split()
        )
        found[digest] = {canonicalize_name(name): version for name, _, version in pairs}
    return found


def _sides_between(session: Session, schedule: ScheduleRow, first: int, last: int) -> list[SideRow]:
    """In the order of their commits, whatever the order in which they arrived."""
    base, head = (session.get(SideRow, (schedule.id, number)) for number in (first, last))
    if not (
        base and head and all(files.has(session, schedule.user, s.source) for s in (base, head))
    ):
        raise Conflict("the service no longer holds the sides from both before and after the step")
    cases = _cases(schedules.job_of(session, head))
    if _cases(schedules.job_of(session, base)) != cases:
        raise Conflict(
            "the schedule's job had other cases before the step, so they cannot be paired"
        )
    within = SideRow.ordered_at.between(base.ordered_at, head.ordered_at)
    query = select(SideRow).where(SideRow.schedule_id == schedule.id, within)
    between = [
        side
        for side in session.scalars(query.order_by(SideRow.ordered_at, SideRow.number))
        if _order(base) < _order(side) < _order(head)
        if side.labels.get("branch") == head.labels.get("branch") and "dirty" not in side.labels
        if _cases(schedules.job_of(session, side)) == cases
        if files.has(session, schedule.user, side.source)
    ]
    return [base] if base is head else [base, *between, head]


def _order(side: SideRow) -> tuple[Any, ...]:
    return side.ordered_at, side.number


def _cases(job: dict[str, Any]) -> list[Any]:
    """What must be alike for two sides to be paired. A command is known by its name."""
    if job["kind"] == COMMAND:
        return [case.get("name") or case["argv"] for case in job["cases"]]
    return [job["kind"], *job["cases"]]


def _versions(
    session: Session, sides: Sequence[SideRow], fired: Sequence[_Fired]
) -> Iterator[dict[str, Any]]:
    """Each differs from the one before in its side or in its packages, never in both, so that a
    commit is not blamed for a release that came out on the same day."""
    recorded = defaultdict(list)
    for run in fired:
        recorded[run.side].append(run.pins)
    pins, commit = fired[0].pins, None
    for side in sides:
        job = schedules.job_of(session, side)
        is_new_commit, commit = side.commit not in (None, commit), side.commit
        name = None if is_new_commit else side.labels.get("side", f"side {side.number}")
        yield (version := _pinned(job, pins, name))
        for pins in recorded[side.number]:
            old, new = _requirements(version), _requirements(_pinned(job, pins, None))
            if moved := " ".join(each for each in new if each not in old):
                yield (version := _pinned(job, pins, moved))


def _pinned(job: dict[str, Any], pins: Pins, name: str | None) -> dict[str, Any]:
    """With a name, the version is known by that, as it is not its commit that would be to blame."""
    version = dict(job)
    if requirements := _requirements(job):
        pinned = [_pin(each, pins) for each in requirements]
        version["source"] = job["source"] | {"requirements": pinned}
    kept = {key: value for key, value in job["labels"].items() if key != "side"}
    return version | {"labels": {"side": name[:_MAX_NAME]} if name else kept}


def _requirements(job: dict[str, Any]) -> list[str]:
    return list(job.get("source", {}).get("requirements", []))


def _pin(text: str, pins: Pins) -> str:
    if text.startswith(WHEEL_PREFIX):
        return text
    wanted = Requirement(text)
    try:
        version = Version(pins.get(canonicalize_name(wanted.name), ""))
    except InvalidVersion:
        return text
    if not wanted.specifier.contains(version, prereleases=True):
        return text
    extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
    return f"{wanted.name}{extras}=={version}"


def _distinct(versions: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without those that run the same as the one before, as after an empty commit."""
    kept: list[dict[str, Any]] = []
    for job in versions:
        if not kept or _content(job) != _content(kept[-1]):
            kept.append(job)
    return kept


def _content(job: dict[str, Any]) -> dict[str, Any]:
    return {key: job[key] for key in job.keys() - {"labels", "priority", "timeout_s"}}


def _metric_names(session: Session, changes: Sequence[Change]) -> list[str]:
    """As an experiment calls them, of those that moved the same way as the first."""
    lead = changes[0]
    runs = runs_where(session, (ResultRow.job_id == lead.job_id) & (MetricRow.number == 0))
    runs.sort(key=lambda run: run.case)
    named = case_names(run.subject["name"] or run.subject["summary"] for run in runs)
    prefixes = {run.result_id: f"{name}: " for run, name in zip(runs, named, strict=True)}
    names = dict.fromkeys(
        prefixes[change.result_id] * (len(runs) > 1) + change.metric
        for change in changes
        if change.verdict == lead.verdict and change.result_id in prefixes
    )
    cut = (name if len(name) <= _MAX_PATTERN else f"{name[:_MAX_PATTERN]}*" for name in names)
    return list(cut)[:_MAX_METRICS]
