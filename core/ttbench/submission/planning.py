"""Settling a request on a class of device, or refusing it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.history.lines import commit_time
from ttbench.kinds import Case, Suite, content_digest, get_kind
from ttbench.models.devices import Device
from ttbench.models.jobs import JobRequest
from ttbench.submission import targets
from ttbench.submission.body import read_request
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


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: JobRequest  # without its cases, which can be large
    placements: list[Placement]  # one, or one for each device
    warnings: list[str]
    blobs: dict[str, bytes]


def resolve(body: bytes) -> tuple[JobRequest, Suite]:
    request = read_request(body)
    try:
        suite = get_kind(request.kind).resolve(request.cases, request.options)
    except RecursionError:
        raise InvalidInput("nested too deeply", field="cases") from None
    return request.model_copy(update={"cases": []}), suite


def plan_job(body: bytes, devices: Sequence[Device]) -> Plan:
    request, suite = resolve(body)
    found = targets.matching(request.target, suite.mesh, devices)
    warnings = brief(suite.warnings)
    if "commit_time" in request.labels:
        warnings += _commit_time_warnings(commit_time(request.labels))
    if request.target.each:
        # One lost chip would keep the parent from ever ending.
        serving = [each for each in found if each.state not in ("offline", "quarantined")] or found
        warnings += [f"{d.name} is left out: it is {d.state}" for d in found if d not in serving]
        placements = [_place(request, suite, each.description, each.name) for each in serving]
    else:
        placements = [_first_fit(request, suite, found, devices)]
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


def brief(warnings: list[str]) -> list[str]:
    shown = [printable(warning) for warning in warnings[:_MAX_WARNINGS]]
    if len(warnings) > len(shown):
        shown.append(f"and {len(warnings) - len(shown)} more warnings")
    return shown


def _first_fit(
    request: JobRequest, suite: Suite, found: list[Device], devices: Sequence[Device]
) -> Placement:
    refusals = []
    for siblings in targets.by_class(found):
        pin = _pin(request.target.device, siblings, devices)
        description = siblings[0].description if pin else targets.smallest(siblings)
        try:
            return _place(request, suite, description, pin)
        except InvalidInput as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _pin(named: str | None, siblings: list[Device], devices: Sequence[Device]) -> str | None:
    """A SPEC that means a whole class, such as `cpu` on several hosts, ties a job to none."""
    whole_class = [each for each in devices if each.device_class == siblings[0].device_class]
    if named is None or len(siblings) == len(whole_class) > 1:
        return None
    return siblings[0].name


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
