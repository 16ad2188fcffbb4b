"""Choosing the devices for a request, and settling its cases for them or refusing it."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.history.lines import commit_time
from ttbench.kinds import Case, Suite, Warnings, content_digest, get_kind
from ttbench.models.devices import Device
from ttbench.models.experiments import ExperimentSettings, Focus, PlannedSide
from ttbench.models.files import Source
from ttbench.models.jobs import JobRequest
from ttbench.submission.body import Body, read_request
from ttbench.submission.devices import (
    by_class,
    gang_pin,
    matching_devices,
    running_commands,
    smallest,
    why_no_commands,
    width,
    with_chips,
    with_gangs,
)
from ttbench.text import printable

_MAX_WARNINGS = 100
_MAX_PROGRAMS = 16


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Cases that are settled for one class of device, or for one device of it."""

    device_class: str
    device: str | None
    cases: list[Case]
    shape: str  # the same for jobs that should take equally long
    programs: list[str]
    width: int | None = None  # the devices that it takes together; `device` is one or all of them
    host: str | None = None
    limit_s: float | None = None  # the longest that it can run, where its cases do not say


@dataclass(frozen=True, kw_only=True)
class ExperimentPlan:
    sides: list[PlannedSide]  # base and head, whose cases follow each other in the one placement
    settings: ExperimentSettings
    focus: Focus | None = None
    bisection_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: JobRequest  # with the suite's `written` cases
    placements: list[Placement]  # one, or one for each device
    warnings: list[str]
    blobs: dict[str, bytes]
    is_check: bool = False  # an unlisted job, which only asks a mock cluster about its cases
    uploader: str | None = None  # whose files its `source` names, if not its user's
    experiment: ExperimentPlan | None = None


def resolve(body: Body) -> tuple[JobRequest, Suite]:
    request = read_request(body)
    try:
        suite = get_kind(request.kind).resolve(request.cases, request.options)
    except RecursionError:
        raise InvalidInput("nested too deeply", field="cases") from None
    return request.model_copy(update={"cases": suite.written, "source": _source(request)}), suite


def _source(request: JobRequest) -> Source | None:
    """Set exactly when the job runs a user's own code."""
    source = request.source or Source()
    if request.kind == "command":
        return source
    if source.files or source.setup:
        raise InvalidInput(f"a {request.kind} job takes only `requirements`", field="source")
    return source if source.requirements else None


def plan_job(body: Body, devices: Sequence[Device], max_timeout_s: float = math.inf) -> Plan:
    request, suite = resolve(body)
    target = with_chips(request.target, suite.mesh, devices)
    found = matching_devices(target, suite.mesh, with_gangs(devices, target.chips))
    warnings = shortened(suite.warnings) + timeout_warnings(request, max_timeout_s)
    if request.source:
        able = running_commands(found)
        if request.target.each:
            left_out = (device for device in found if device not in able)
            warnings += [f"{each.name} is left out: {why_no_commands(each)}" for each in left_out]
        found, devices = able, [device for device in devices if device.commands]
    if "commit_time" in request.labels:
        warnings += _commit_time_warnings(commit_time(request.labels))
    if request.target.each:
        # One lost chip would keep the parent from ever ending.
        serving = [each for each in found if each.state not in ("offline", "quarantined")] or found
        warnings += [f"{d.name} is left out: it is {d.state}" for d in found if d not in serving]
        placements = _place_on_each(request, suite, serving)
    else:
        placements = [_first_fit(request, suite, found, devices)]
    classes = {each.device_class for each in placements}
    used = {d.device_class: d.description for d in found if d.device_class in classes}
    warnings += device_warnings(request, suite, used.values())
    request = request.model_copy(update={"timeout_s": min(request.timeout_s, max_timeout_s)})
    return Plan(request=request, placements=placements, warnings=warnings, blobs=suite.blobs)


def placement(kind: str, cases: list[Case], device: Description, pin: str | None) -> Placement:
    work = [(case.config, case.options) for case in cases]
    return Placement(
        device_class=device.device_class,
        device=pin,
        cases=cases,
        shape=content_digest([kind, device.device_class, work])[:20],
        programs=_program_keys(kind, cases[:_MAX_PROGRAMS]),
    )


def shortened(warnings: list[str]) -> list[str]:
    shown = [printable(warning) for warning in warnings[:_MAX_WARNINGS]]
    if len(warnings) > len(shown):
        shown.append(f"and {len(warnings) - len(shown)} more warnings")
    return shown


def device_warnings(
    request: JobRequest, suite: Suite, devices: Collection[Description]
) -> list[str]:
    rules, found = get_kind(request.kind), Warnings()
    for number, case in enumerate(suite.cases):
        for text in dict.fromkeys(text for d in devices for text in rules.warnings(case, d)):
            found.add(number, text)
    target = request.target
    unnamed = not (target.backend or target.arch or target.card or target.device)
    if unnamed and any(device.backend == "cpu" for device in devices):
        return shortened([*filter(None, [getattr(rules, "LANDS_ON_CPU", None)]), *found.lines()])
    return shortened(found.lines())


def timeout_warnings(request: JobRequest, max_timeout_s: float) -> list[str]:
    if request.timeout_s <= max_timeout_s or "timeout_s" not in request.model_fields_set:
        return []
    return [
        f"timeout_s is lowered from {request.timeout_s:g} to {max_timeout_s:g}, the most that this "
        "service allows a case. An admin can raise TTBENCH_MAX_TIMEOUT_S"
    ]


def _place_on_each(request: JobRequest, suite: Suite, devices: list[Device]) -> list[Placement]:
    """Devices that are alike share their cases, which are settled for the least memory of any."""
    placed: dict[str, Placement] = {}
    for device in sorted(devices, key=lambda each: each.description.host_memory_bytes):
        if (key := _likeness(device.description)) not in placed:
            placed[key] = _place(request, suite, device.description, None)
    return [replace(placed[_likeness(each.description)], device=each.name) for each in devices]


def _likeness(device: Description) -> str:
    return repr(replace(device, host_memory_bytes=0, software={}, cluster=None))


def _first_fit(
    request: JobRequest, suite: Suite, found: list[Device], devices: Sequence[Device]
) -> Placement:
    refusals = []
    for same_class in by_class(found):
        named, first = request.target.device, same_class[0]
        try:
            if width(first) > 1:
                placed = _place(request, suite, smallest(same_class), gang_pin(named, same_class))
                return replace(placed, width=width(first))
            pin = _pin(named, same_class, devices)
            return _place(request, suite, first.description if pin else smallest(same_class), pin)
        except InvalidInput as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _pin(named: str | None, same_class: list[Device], devices: Sequence[Device]) -> str | None:
    """A SPEC that means a whole class, such as `cpu` on several hosts, ties a job to none."""
    whole_class = [each for each in devices if each.device_class == same_class[0].device_class]
    if named is None or len(same_class) == len(whole_class) > 1:
        return None
    return same_class[0].name


def _place(request: JobRequest, suite: Suite, device: Description, pin: str | None) -> Placement:
    kind = get_kind(request.kind)
    cases = [kind.settle(case, device) for case in suite.cases]
    for number, case in enumerate(cases):
        if refusal := kind.fit(case, device, request.timeout_s).refusal:
            raise InvalidInput(f"on {device.device_class}, {refusal}", field=f"cases[{number}]")
    return placement(request.kind, cases, device, pin)


def _program_keys(kind: str, cases: Iterable[Case]) -> list[str]:
    """Only a backend knows its programs. Cases alike in kernel and options tend to share one,
    and cases alike in everything always do, so each likeness has a key."""
    keys = set()
    for case in cases:
        keys.add(content_digest([kind, case.kernel, case.options])[:10])
        keys.add(content_digest([kind, case.config, case.options])[:10])
    return sorted(keys)


def _commit_time_warnings(time: datetime | None) -> list[str]:
    if time is None:
        return [
            "the label commit_time cannot be read, so these results are ordered by when they run. "
            "Give an ISO 8601 time, as `git show -s --format=%cI` prints"
        ]
    if time > datetime.now(timezone.utc) + timedelta(days=1):
        return [
            f"the label commit_time is in the future, so these results stay their line's newest "
            f"until {time:%Y-%m-%d}. If that is a mistake, cancel or retract the job"
        ]
    return []
