"""Saying what a job would need, without running it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.kinds import Case, Kind, Warnings, content_digest, get_kind
from ttbench.models.devices import Device
from ttbench.models.jobs import Check, CheckedCase, JobRequest, MemoryNeed, Target
from ttbench.ops.mesh import holds
from ttbench.submission.body import Body
from ttbench.submission.devices import (
    by_class,
    chips,
    matches,
    matching_devices,
    smallest,
    with_chips,
    with_gangs,
)
from ttbench.submission.planning import (
    Plan,
    device_warnings,
    placement,
    resolve,
    shortened,
    timeout_warnings,
)
from ttbench.text import printable

Answers = Mapping[str, dict[str, Any]]

_ANY_CPU = Description(
    backend="cpu", arch="any", card="any", fidelity="measured", cores=1, host_memory_bytes=2**63
)
_UNTIMED = {"timing": None, "nruns": None}
_PROGRAM_KEYS = {"program_config", "core_grid"}
_NO_MOCK = (
    "no worker on a mock cluster is running, so ttnn was not asked for constraints: start one "
    "with `ttbench worker --device mock:FILE.yaml`; `ttbench topology --save FILE.yaml` writes "
    "the file"
)


@dataclass(frozen=True)
class Questions:
    """The cases that a mock cluster is to be asked about, by their numbers in the job."""

    request: JobRequest
    mock: Device
    cases: dict[int, Case]

    @cached_property
    def keys(self) -> dict[int, str]:
        """What each case's answer is cached under. How a case is timed makes no difference."""
        cluster, build = self.mock.description, self.mock.runtimes[self.request.target.runtime]
        setting = content_digest([cluster.mesh, cluster.cluster, build])
        return {
            number: content_digest([setting, case.config | _UNTIMED, case.options])
            for number, case in self.cases.items()
        }

    def unknown(self, answers: Answers) -> dict[str, Case]:
        return {key: self.cases[number] for number, key in self.keys.items() if key not in answers}

    def plan(self, cases: Mapping[str, Case]) -> Plan:
        """The unlisted job that asks about these cases."""
        mock, kind = self.mock, self.request.kind
        where = placement(kind, list(cases.values()), mock.description, mock.name)
        return Plan(request=self.request, placements=[where], warnings=[], blobs={}, is_check=True)

    def constraints(self, answers: Answers) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, key in self.keys.items():
            if answer := answers.get(key):
                error = answer.get("error")
                yield number, {"valid": False, "reason": error} if error else answer


@dataclass(frozen=True)
class PendingCheck:
    """A check, to which a mock cluster is to add its answers."""

    check: Check
    questions: Questions

    def answered(self, answers: Answers) -> Check:
        for number, constraints in self.questions.constraints(answers):
            self.check.cases[number].constraints = constraints
        return self.check


def check_job(
    body: Body, devices: Sequence[Device], max_timeout_s: float = math.inf
) -> Check | PendingCheck:
    request, suite = resolve(body)
    kind = get_kind(request.kind)
    target = with_chips(request.target, suite.mesh, devices)
    joined = with_gangs(devices, target.chips)
    runners = by_class(device for device in joined if device.fidelity != "mock")
    classes = [smallest(same_class) for same_class in runners]
    cases = [_check_case(kind, case, classes, request.timeout_s) for case in suite.cases]
    warnings = shortened(suite.warnings) + timeout_warnings(request, max_timeout_s)
    try:
        found = by_class(matching_devices(target, suite.mesh, joined))
        warnings += device_warnings(request, suite, [each[0].description for each in found])
    except InvalidInput as refusal:  # a check needs no device, but `fits` says nothing of chips
        if (request.target.chips or 1) > 1:
            warnings.append(f"it would be refused: {refusal}")
    request = request.model_copy(update={"timeout_s": min(request.timeout_s, max_timeout_s)})
    check = Check(kind=request.kind, cases=cases, warnings=warnings)
    if not getattr(kind, "CHECKED_ON_MOCK", False):
        return check
    if (mock := choose_mock(request.target, suite.mesh, devices)) is None:
        check.warnings.append(_NO_MOCK)
        return check
    if request.source:
        check.warnings.append("constraints come from the runtime's ttnn, not the source's")
    settled = [kind.settle(case, mock.description) for case in suite.cases]
    return PendingCheck(check, Questions(request, mock, dict(enumerate(settled))))


def questions_before_queueing(plan: Plan, devices: Sequence[Device]) -> Questions | None:
    """The cases of an op job that a mock of its chips' architecture can judge."""
    request, where = plan.request, plan.placements[0]
    if request.kind != "op" or request.source:
        return None
    arch = where.device_class.partition("/")[0]
    mesh = max((case.config["mesh"] for case in where.cases), key=math.prod)
    if not (mock := choose_mock(Target(arch=arch, runtime=request.target.runtime), mesh, devices)):
        return None
    cases = {n: case for n, case in enumerate(where.cases) if can_judge(mock, case)}
    return Questions(request, mock, cases) if cases else None


def can_judge(mock: Device, case: Case) -> bool:
    """A mock may have fewer cores or chips than the device that an op case is meant for."""
    return get_kind("op").fit(case, mock.description, math.inf).refusal is None


def with_answers(plan: Plan, questions: Questions, answers: Answers) -> Plan:
    """Refuse a case whose program ttnn refuses, and warn of any other that it finds fault with.

    Those others still queue, because programs written for release 0.1.0 rely on that.
    """
    warnings, found = Warnings(), dict(questions.constraints(answers))
    for number, case in questions.cases.items():
        if number not in found:
            warnings.add(number, f"{questions.mock.name} did not check this in time")
        elif not found[number]["valid"]:
            reason = f"on {questions.mock.name}, {found[number]['reason']}"
            if is_refusal(found[number]) and _PROGRAM_KEYS & case.config["args"].keys():
                raise InvalidInput(printable(reason), field=f"cases[{number}]")
            warnings.add(number, f"this is likely to fail: {reason}")
    return replace(plan, warnings=plan.warnings + shortened(warnings.lines()))


def is_refusal(constraints: Mapping[str, Any]) -> bool:
    """Whether the case itself is at fault, and not the mock's compiler or a crash of the mock."""
    sized = constraints.get("peak_l1_bytes") is not None
    return not constraints["valid"] and (sized or constraints["reason"].startswith("ttnn: "))


def _check_case(
    kind: Kind, case: Case, classes: Sequence[Description], timeout_s: float
) -> CheckedCase:
    fits = {d.device_class: kind.fit(kind.settle(case, d), d, timeout_s) for d in classes}
    return CheckedCase(
        name=case.name,
        config=case.config,
        summary=kind.summary(case.config),
        bytes=case.bytes,
        memory_bytes=kind.fit(kind.settle(case, _ANY_CPU), _ANY_CPU, timeout_s).host_bytes,
        fits={name: fit.refusal is None for name, fit in fits.items()},
        memory={
            name: MemoryNeed(host_bytes=fit.host_bytes, device_bytes=fit.device_bytes)
            for name, fit in fits.items()
        },
        refusals={name: fit.refusal for name, fit in fits.items() if fit.refusal},
    )


def choose_mock(target: Target, mesh: Sequence[int], devices: Sequence[Device]) -> Device | None:
    """The smallest that holds the mesh; or else the largest, which then gives the reason."""
    target = target.model_copy(update={"fidelity": None, "chips": None})
    mocks = [d for d in devices if d.fidelity == "mock" and d.takes_work]
    mocks = [mock for mock in mocks if matches(target, mock)]
    mocks.sort(key=lambda mock: (chips(mock.description), mock.name))
    roomy = [mock for mock in mocks if holds(mock.description.mesh, mesh)]
    return next(iter(roomy or mocks[-1:]), None)
