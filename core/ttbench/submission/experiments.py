"""From a request for an experiment to the one job that runs both of its sides."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest, get_kind
from ttbench.models.devices import Device
from ttbench.models.experiments import (
    KIND,
    MAX_PAIRED_METRICS,
    SIDES,
    ExperimentRequest,
    ExperimentSettings,
    PlannedSide,
)
from ttbench.models.files import WHEEL_PREFIX, Source
from ttbench.models.jobs import JobRequest, Target
from ttbench.submission.body import Body, decode_job
from ttbench.submission.devices import matches, width, with_chips, with_gangs
from ttbench.submission.planning import (
    ExperimentPlan,
    Placement,
    Plan,
    plan_job,
    resolve,
    shortened,
)
from ttbench.validation import validate

_SMALL_VALUES = 2**18  # some 10 MB as Python objects
_MAX_NAME = 80


def plan_request(body: Body, devices: Sequence[Device], max_timeout_s: float = math.inf) -> Plan:
    """Plan a job of any kind, an experiment among them."""
    data = decode_job(body)
    planner = plan_experiment if data.get("kind") == KIND else plan_job
    return planner(data, devices, max_timeout_s)


def expands_to_large_job(body: Body) -> bool:
    """Whether a short body stands for a large job, as generators and sweeps let it."""
    data = decode_job(body)
    if data.get("kind") == KIND or "base" in data:
        jobs = list(_sides(validate(ExperimentRequest, data)).values())
    else:
        jobs = [validate(JobRequest, data)]
    return sum(get_kind(job.kind).expanded_size(job.cases) for job in jobs) > _SMALL_VALUES


def plan_experiment(body: Body, devices: Sequence[Device], max_timeout_s: float = math.inf) -> Plan:
    request = validate(ExperimentRequest, decode_job(body))
    jobs = _with_their_chips(_sides(request), devices)
    if jobs["base"].kind != jobs["head"].kind:
        raise InvalidInput("both sides must be of one kind", field="head.kind")
    if (jobs["base"].target.chips or 1) != (chips := jobs["head"].target.chips or 1):
        raise InvalidInput("both sides must take as many chips", field="head.target.chips")
    devices = with_gangs(devices, chips)
    base, head = _placed_together(jobs, devices, max_timeout_s)
    (first,), (second,) = base.placements, head.placements
    if not len(first.cases) == len(second.cases) <= MAX_PAIRED_METRICS:
        counts = f"base has {len(first.cases):,} cases and head {len(second.cases):,}"
        limit = f"each must have as many, and at most {MAX_PAIRED_METRICS:,}"
        raise InvalidInput(f"{counts}: they are paired in order, so {limit}", field="head.cases")
    # If one side runs in the sandbox, so does the other, or the sandbox would be a difference.
    fallback = Source() if base.request.source or head.request.source else None
    sides = [_planned(each, name, fallback) for name, each in zip(SIDES, (base, head), strict=True)]
    settings = ExperimentSettings(**request.model_dump(include={*ExperimentSettings.model_fields}))
    runtimes = [side.runtime for side in sides]
    runtime = max(runtimes, key=lambda name: name != Target().runtime)
    pins = {first.device, second.device} - {None}
    pin = next(iter(pins), None)
    # A lane names only one device, and only one runtime.
    if len(pins) > 1 or (not pin and len({*runtimes} - {Target().runtime}) > 1):
        pin = _with_both(jobs, _alike(devices, first), sandboxed=bool(fallback))
    whole = JobRequest(
        kind=KIND,
        cases=[_written(plan.request) for plan in (base, head)],
        options=settings.model_dump(exclude_defaults=True),
        target=Target(runtime=runtime),
        labels=request.labels,
        priority=request.priority,
        timeout_s=max(side.timeout_s for side in sides),
        source=sides[1].source,
    )
    shape = content_digest([KIND, first.shape, second.shape, whole.options])[:20]
    both = replace(first, cases=first.cases + second.cases, device=pin, shape=shape, programs=[])
    # Each side may take its timeout to build, to warm up, and in the round that passes the limit.
    limit_s = settings.max_time_s + 3 * sum(side.timeout_s for side in sides)
    return Plan(
        request=whole,
        placements=[replace(both, limit_s=limit_s)],
        warnings=shortened(list(dict.fromkeys(base.warnings + head.warnings))),
        blobs=base.blobs | head.blobs,
        experiment=ExperimentPlan(sides=sides, settings=settings),
    )


def side_name(job: JobRequest, otherwise: str) -> str:
    requirements = job.source.requirements if job.source else []
    named = " ".join(each for each in requirements if not each.startswith(WHEEL_PREFIX))
    runtime = f"runtime:{job.target.runtime}" * (job.target.runtime != Target().runtime)
    labelled = job.labels.get("side") or job.labels.get("commit")
    return (labelled or named or runtime or otherwise)[:_MAX_NAME]


def _sides(request: ExperimentRequest) -> dict[str, JobRequest]:
    found = {}
    for side in SIDES:
        given = getattr(request, side)
        try:
            found[side] = validate(
                JobRequest, given if isinstance(given, dict) else {"cases": given}
            )
            get_kind(found[side].kind)
        except InvalidInput as error:
            raise _within(side, error) from None
        if found[side].target.each:
            raise InvalidInput("an experiment runs on one chip", field=f"{side}.target.each")
    return found


def _with_their_chips(
    jobs: dict[str, JobRequest], devices: Sequence[Device]
) -> dict[str, JobRequest]:
    """A side that does not say how many chips it takes gets what the cases of either need."""
    silent = {side: job for side, job in jobs.items() if not job.target.chips}
    if not (chips := max((_needed(*each, devices) for each in silent.items()), default=0)):
        return jobs
    return jobs | {
        side: job.model_copy(update={"target": job.target.model_copy(update={"chips": chips})})
        for side, job in silent.items()
    }


def _needed(side: str, job: JobRequest, devices: Sequence[Device]) -> int:
    """The chips that its cases need from several devices, or 0."""
    if job.kind != "op":  # no other has a mesh, and they may take long to resolve
        return 0
    try:
        _, suite = resolve(_given(job))
    except InvalidInput as error:
        raise _within(side, error) from None
    return with_chips(job.target, suite.mesh, devices).chips or 0


def _placed_together(
    jobs: dict[str, JobRequest], devices: Sequence[Device], max_timeout_s: float
) -> tuple[Plan, Plan]:
    """Each side is planned for the devices that both could run on, and head for base's class."""
    shared = [d for d in devices if all(matches(job.target, d) for job in jobs.values())]
    base = _plan_side("base", jobs, devices, max_timeout_s)
    if not shared:
        _plan_side("head", jobs, devices, max_timeout_s)
        raise InvalidInput("no device matches the targets of both sides", field="head.target")
    if not _alike(shared, base.placements[0]):
        classes = {(each.device_class, width(each)) for each in shared}
        among = [each for each in devices if (each.device_class, width(each)) in classes]
        base = _plan_side("base", jobs, among, max_timeout_s)
    (where,) = base.placements
    alike = _alike(devices, where)
    head = _plan_side("head", jobs, alike, max_timeout_s)
    pin = where.device or head.placements[0].device
    pinned = Target(device=pin, chips=jobs["base"].target.chips)
    able = [d for d in shared if d in alike and matches(pinned, d)]
    if not any(d.commands or not (base.request.source or head.request.source) for d in able):
        raise InvalidInput("no one device can run both sides", field="head.target")
    return base, head


def _alike(devices: Sequence[Device], where: Placement) -> list[Device]:
    """A gang and one device of as many chips are of one class, but cannot take each other's job."""
    wanted = where.device_class, where.width or 1
    return [each for each in devices if (each.device_class, width(each)) == wanted]


def _plan_side(
    side: str, jobs: dict[str, JobRequest], devices: Sequence[Device], max_timeout_s: float
) -> Plan:
    try:
        return plan_job(_given(jobs[side]), devices, max_timeout_s)
    except InvalidInput as error:
        raise _within(side, error) from None


def _given(job: JobRequest) -> dict[str, Any]:
    return {key: getattr(job, key) for key in job.model_fields_set}


def _with_both(jobs: dict[str, JobRequest], alike: Sequence[Device], *, sandboxed: bool) -> str:
    able = [
        device
        for device in alike
        if device.commands or not sandboxed
        if all(matches(job.target, device) for job in jobs.values())
    ]
    best = max(able, key=lambda device: (device.takes_work, device.state == "idle"))
    return best.name


def _within(side: str, error: InvalidInput) -> InvalidInput:
    message = str(error).removeprefix(f"{error.field}: ")
    return InvalidInput(message, field=f"{side}.{error.field}" if error.field else side)


def _planned(plan: Plan, side: str, fallback: Source | None) -> PlannedSide:
    job = plan.request
    return PlannedSide(
        name=side_name(job, side),
        commit=job.labels.get("commit"),
        kind=job.kind,
        runtime=job.target.runtime,
        source=job.source or fallback,
        timeout_s=job.timeout_s,
        cases=len(plan.placements[0].cases),
    )


def _written(job: JobRequest) -> dict[str, Any]:
    return {"kind": job.kind} | job.model_dump(exclude_defaults=True)
