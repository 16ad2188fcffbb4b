"""Checking every side of a bisection, and planning each of its experiments."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ttbench.errors import InvalidInput, TooLarge
from ttbench.kinds import content_digest, get_kind
from ttbench.models.bisections import BisectionRequest
from ttbench.models.devices import Device
from ttbench.models.experiments import Contender, ExperimentSettings, Focus
from ttbench.models.files import Source
from ttbench.models.jobs import JobRequest
from ttbench.submission.body import Body, decode_job
from ttbench.submission.devices import of_class
from ttbench.submission.experiments import plan_experiment, side_name
from ttbench.submission.planning import Plan
from ttbench.validation import validate

_MAX_VALUES = 2**26  # that the sides between the ends expand to, where their cases differ


@dataclass(frozen=True, kw_only=True)
class BisectionPlan:
    request: BisectionRequest  # each of its jobs is an object
    settings: ExperimentSettings
    sides: list[Contender]
    sources: list[Source | None]
    ends: Plan  # its first experiment, which settles the class of device for all


def plan_bisection(
    body: Body, devices: Sequence[Device], max_timeout_s: float = math.inf
) -> BisectionPlan:
    """Refuse it now if any side could not run against the first."""
    request = validate(BisectionRequest, decode_job(body))
    written = [job if isinstance(job, dict) else {"cases": job} for job in request.jobs]
    jobs = [_read(job, number) for number, job in enumerate(written)]
    settings = ExperimentSettings(**request.model_dump(include={*ExperimentSettings.model_fields}))
    shared = settings.model_dump() | {"labels": request.labels, "priority": request.priority}
    shared["max_time_s"] = min(settings.max_time_s, request.budget_s or math.inf)

    def against_the_first(number: int, among: Sequence[Device]) -> Plan:
        pair = {"base": written[0], "head": written[number]}
        try:
            return plan_experiment(shared | pair, among, max_timeout_s)
        except InvalidInput as error:
            places = {"base": "jobs[0]", "head": f"jobs[{number}]"}
            field = re.sub("^(base|head)", lambda side: places[side[0]], error.field or "head")
            raise InvalidInput(_message(error), field=field) from None

    ends = against_the_first(len(jobs) - 1, devices)
    alike = of_class(devices, ends.placements[0].device_class)
    for number in _unlike_the_others(jobs):
        against_the_first(number, alike)
    return BisectionPlan(
        request=request.model_copy(update={"jobs": written}),
        settings=settings,
        sides=[_contender(job, number) for number, job in enumerate(jobs)],
        sources=[job.source for job in jobs],
        ends=ends,
    )


def plan_step(
    body: dict[str, Any], devices: Sequence[Device], device_class: str, max_timeout_s: float
) -> Plan:
    """Only for that class of device, as another might not show the change at all."""
    if not (alike := of_class(devices, device_class)):
        raise InvalidInput(f"no device of the class {device_class} is left")
    return plan_experiment(body, alike, max_timeout_s)


def as_step(plan: Plan, bisection_id: int, names: Sequence[str], focus: Focus | None) -> Plan:
    """`names` are those of its base and head."""
    assert plan.experiment is not None
    named = zip(plan.experiment.sides, names, strict=True)
    sides = [side.model_copy(update={"name": name}) for side, name in named]
    own = replace(plan.experiment, sides=sides, focus=focus, bisection_id=bisection_id)
    return replace(plan, experiment=own)


def _read(job: dict[str, Any], number: int) -> JobRequest:
    try:
        request = validate(JobRequest, job)
        get_kind(request.kind)
    except InvalidInput as error:
        field = ".".join(filter(None, [f"jobs[{number}]", error.field]))
        raise InvalidInput(_message(error), field=field) from None
    return request


def _unlike_the_others(jobs: Sequence[JobRequest]) -> list[int]:
    """Most sides differ only in their files and labels, which have no part in planning."""
    firsts: dict[str, int] = {}
    for number in (0, len(jobs) - 1, *range(1, len(jobs) - 1)):
        job = jobs[number]
        has = [bool(part) for part in (job.source or Source()).model_dump().values()]
        firsts.setdefault(
            content_digest([job.model_dump(exclude={"labels", "source"}), has]), number
        )
    found = [number for number in firsts.values() if 0 < number < len(jobs) - 1]
    if sum(get_kind(jobs[n].kind).expanded_size(jobs[n].cases) for n in found) > _MAX_VALUES:
        raise TooLarge(f"the sides' cases differ, and expand to over {_MAX_VALUES:,} values in all")
    return found


def _contender(job: JobRequest, number: int) -> Contender:
    name, commit = side_name(job, f"side {number}"), job.labels.get("commit")
    return Contender(name=name, commit=commit, kind=job.kind, runtime=job.target.runtime)


def _message(error: InvalidInput) -> str:
    return str(error).removeprefix(f"{error.field}: ")
