"""Saying what a job would need, without running it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.kinds import Case, Kind, Suite, content_digest, get_kind
from ttbench.models.devices import Device
from ttbench.models.jobs import Check, CheckedCase, JobRequest, MemoryNeed
from ttbench.ops.mesh import holds
from ttbench.submission import planning
from ttbench.submission.body import Body
from ttbench.submission.planning import (
    Plan,
    device_warnings,
    placement,
    resolve,
    shortened,
    timeout_warnings,
)

Answers = Mapping[str, dict[str, Any]]

_ANY_CPU = Description(
    backend="cpu", arch="any", card="any", fidelity="measured", cores=1, host_memory_bytes=2**63
)
_NO_MOCK = (
    "no worker on a mock cluster is running, so ttnn was not asked for constraints: start one "
    "with `ttbench worker --device mock:FILE.yaml`; `ttbench topology --save FILE.yaml` writes "
    "the file"
)


@dataclass(frozen=True)
class PendingCheck:
    """A check, and the cases that a mock cluster is to add its answers to."""

    check: Check
    request: JobRequest
    mock: Device | None = None
    cases: list[Case] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # what each case's answer is cached under

    def unknown(self, answers: Answers) -> dict[str, Case]:
        pairs = zip(self.keys, self.cases, strict=True)
        return {key: case for key, case in pairs if key not in answers}

    def plan(self, cases: Mapping[str, Case]) -> Plan:
        """The unlisted job that asks about these cases."""
        assert self.mock is not None
        mock, kind = self.mock, self.request.kind
        where = placement(kind, list(cases.values()), mock.description, mock.name)
        return Plan(request=self.request, placements=[where], warnings=[], blobs={}, is_check=True)

    def answered(self, answers: Answers) -> Check:
        for case, key in zip(self.check.cases, self.keys, strict=True):
            error = answers[key].get("error")
            case.constraints = {"valid": False, "reason": error} if error else answers[key]
        return self.check


def check_job(
    body: Body, devices: Sequence[Device], max_timeout_s: float = math.inf
) -> PendingCheck:
    request, suite = resolve(body)
    kind = get_kind(request.kind)
    runners = planning.by_class(device for device in devices if device.fidelity != "mock")
    classes = [planning.smallest(same_class) for same_class in runners]
    cases = [_check_case(kind, case, classes, request.timeout_s) for case in suite.cases]
    warnings = shortened(suite.warnings) + timeout_warnings(request, max_timeout_s)
    with suppress(InvalidInput):  # a check needs no device
        found = planning.by_class(planning.matching_devices(request.target, suite.mesh, devices))
        warnings += device_warnings(request, suite, [each[0].description for each in found])
    request = request.model_copy(update={"timeout_s": min(request.timeout_s, max_timeout_s)})
    pending = PendingCheck(Check(kind=request.kind, cases=cases, warnings=warnings), request)
    if not getattr(kind, "CHECKED_ON_MOCK", False):
        return pending
    if (mock := _choose_mock(request, suite, devices)) is None:
        pending.check.warnings.append(_NO_MOCK)
        return pending
    if request.source:
        pending.check.warnings.append("constraints come from the runtime's ttnn, not the source's")
    settled = [kind.settle(case, mock.description) for case in suite.cases]
    cluster, build = mock.description, mock.runtimes[request.target.runtime]
    setting = content_digest([cluster.mesh, cluster.cluster, build])
    keys = [content_digest([setting, case.config, case.options]) for case in settled]
    return replace(pending, mock=mock, cases=settled, keys=keys)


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


def _choose_mock(request: JobRequest, suite: Suite, devices: Sequence[Device]) -> Device | None:
    """The smallest that holds the mesh; or else the largest, which then gives the reason."""
    target = request.target.model_copy(update={"fidelity": None})
    mocks = [d for d in devices if d.fidelity == "mock" and d.takes_work]
    mocks = [mock for mock in mocks if planning.matches(target, mock)]
    mocks.sort(key=lambda mock: (planning.chips(mock.description), mock.name))
    roomy = [mock for mock in mocks if holds(mock.description.mesh, suite.mesh)]
    return next(iter(roomy or mocks[-1:]), None)
