"""Trying a device for the first time: its pinning, every kernel and layout, and some ops."""

import platform
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from ttbench import __version__
from ttbench.errors import TTBenchError
from ttbench.hardware import Description
from ttbench.kinds import get_kind
from ttbench.settings import Settings
from ttbench.spatter.options import LAYOUTS
from ttbench.topology.descriptor import parse_descriptor
from ttbench_backend.protocol import NOT_COMPILED, Request
from ttbench_worker.devices.device import Device
from ttbench_worker.doctor.finding import Finding, fault, faults, ok, skipped
from ttbench_worker.doctor.survey import Survey
from ttbench_worker.executor.supervisor import (
    ExecutorSupervisor,
    SupervisorOptions,
    spatter_request,
)

_CASE_TIMEOUT_S = 300
_OUTER, _INNER = [0, 1, 2, 3, 9, 17, 30, 45], [7, 0, 3, 5]
# Runs of neighbours, odd offsets and a wrap, with no element written twice.
_PATTERNS: dict[str, dict[str, object]] = {
    "gather": {"pattern": _OUTER, "delta": 47, "wrap": 2},
    "scatter": {"pattern": _OUTER, "delta": 47, "wrap": 2},
    "gs": {
        "pattern_gather": _OUTER,
        "pattern_scatter": _OUTER[::-1],
        "delta_gather": 5,
        "delta_scatter": 47,
    },
    "multigather": {"pattern": _OUTER, "pattern_gather": _INNER, "delta": 47},
    "multiscatter": {"pattern": _OUTER, "pattern_scatter": _INNER, "delta": 47},
}
# An upload of over 32 MiB can hang a host with an IOMMU. This reads back a word of every 64 KiB.
_LARGE_GATHER = {"pattern": [0], "delta": 8193, "count": 641, "wrap": 641, "nruns": 2}
_TILE = {"shape": [32, 32]}


@dataclass(frozen=True)
class _Check:
    topic: str
    name: str
    request: Request


@dataclass
class Trial:
    """What was learnt of one device."""

    device: str
    findings: list[Finding] = field(default_factory=list)
    description: Description | None = None
    environment: dict[str, str] = field(default_factory=dict)
    sensors: dict[str, Any] = field(default_factory=dict)
    log: str = ""


@dataclass(frozen=True, kw_only=True)
class Report:
    """Fit to attach to a bug: it holds no setting, and only what an executor may see."""

    accepted: bool
    spec: str
    created_at: datetime
    ttbench: str
    platform: str
    findings: list[Finding]
    trials: list[Trial]


def accept(
    spec: str, survey: Survey, settings: Settings, announce: Callable[[Finding], None]
) -> Report:
    """No device is opened while the survey shows a fault."""
    devices = [] if faults(survey.findings) else survey.devices
    warnings = {each.check: each.detail for each in survey.findings if each.status == "warning"}
    supervisors = (ExecutorSupervisor(device, settings, SupervisorOptions()) for device in devices)
    trials = [
        try_device(supervisor, announce, warnings.get("compiler")) for supervisor in supervisors
    ]
    return Report(
        accepted=bool(trials) and not any(faults(trial.findings) for trial in trials),
        spec=spec,
        created_at=datetime.now(timezone.utc),
        ttbench=__version__,
        platform=platform.platform(),
        findings=survey.findings,
        trials=trials,
    )


def try_device(
    supervisor: ExecutorSupervisor,
    announce: Callable[[Finding], None],
    compiler_warning: str | None = None,
) -> Trial:
    """`compiler_warning` says that the kernel compiler is not the one that ttnn is made for."""
    trial = Trial(supervisor.device.name)

    def note(finding: Finding) -> None:
        trial.findings.append(finding)
        announce(finding)

    step = "open"
    try:
        description = trial.description = supervisor.open()
        note(ok(step, f"{trial.device} is a {description.device_class}"))
        step = "pinning"
        if supervisor.device.chips:
            note(_check_pinning(supervisor.device, description))
        if description.fidelity == "mock":
            note(skipped("kernels", "a mock device runs no kernels or ops"))
        elif not faults(trial.findings):
            for check in _checks(description):
                step = check.topic
                note(_run(supervisor, check, compiler_warning))
        trial.sensors = supervisor.sensors()
    except TTBenchError as error:  # a chip that has hung or crashed is not tried again
        note(fault(step, str(error)))
    finally:
        supervisor.release()
    trial.environment = {k: v for k, v in supervisor.environment.items() if k.startswith("TT_")}
    trial.log = supervisor.take_log()
    return trial


def _check_pinning(device: Device, description: Description) -> Finding:
    """Compare what ttnn says it opened with what it was given."""
    chips = parse_descriptor(description.cluster or "").chips
    if device.cluster:
        right, seen = len(chips) == len(device.chips), f"{len(chips)} of the file's chips"
    else:
        addresses = sorted(chip.pci_address or "no address" for chip in chips if chip.pcie)
        right, seen = addresses == sorted(device.chips), ", ".join(addresses)
    if right:
        return ok("pinning", f"the executor sees just {seen}")
    return fault("pinning", f"the executor was given {', '.join(device.chips)}, but sees {seen}")


def _checks(description: Description) -> Iterator[_Check]:
    """The collectives come last, as they reopen the chips and are the likeliest to hang."""
    count = 8 if description.fidelity == "simulated" else 4096
    for kernel, options in _kernel_options(description):
        name = ", ".join([kernel, *(f"{key} {value}".lower() for key, value in options.items())])
        case = {"kernel": kernel, "count": count, "nruns": 2, **_PATTERNS[kernel]}
        yield _Check("kernels", name, spatter_request(case, description, options))
    if description.backend == "cpu":
        return
    yield _Check("upload", "40 MiB", spatter_request(_LARGE_GATHER, description, {}))
    matmul = {"op": "matmul", "inputs": [_TILE, _TILE], "timing": "eager"}
    yield _Check("FPU", "matmul", _op_request(matmul, description))
    yield _Check("SFPU", "exp", _op_request(matmul | {"op": "exp", "inputs": [_TILE]}, description))
    yield _Check("trace", "matmul", _op_request(matmul | {"timing": "trace"}, description))
    rows, columns = description.mesh
    parts = {"shape": [1, 1, 32, 32 * rows * columns], "shard_dim": 3}
    gather = {"op": "all_gather", "inputs": [parts], "mesh": [rows, columns], "timing": "eager"}
    for axis, chips in enumerate(description.mesh):
        if chips > 1:
            request = _op_request(gather | {"args": {"cluster_axis": axis}}, description)
            yield _Check("collective", f"all_gather over {chips} chips, on axis {axis}", request)


def _kernel_options(description: Description) -> Iterator[tuple[str, dict[str, object]]]:
    is_cpu = description.backend == "cpu"
    for kernel in _PATTERNS:
        for layout in [{}] if is_cpu else [{"layout": layout} for layout in LAYOUTS]:
            yield kernel, dict(layout)
    yield "scatter", {"atomic_writes": True}
    for kernel in ("gather", "scatter"):
        yield kernel, {"threads": "all"} if is_cpu else {"coalesce": True, "cores": 2}


def _op_request(case: Mapping[str, object], description: Description) -> Request:
    kind = get_kind("op")
    settled = kind.settle(kind.resolve([{**case, "nruns": 2}], {}).cases[0], description)
    return Request(kind="op", config=settled.config, options={}, seed=secrets.randbits(63))


def _run(supervisor: ExecutorSupervisor, check: _Check, compiler_warning: str | None) -> Finding:
    try:
        outcome = supervisor.run(check.request, timeout_s=_CASE_TIMEOUT_S)
    except TTBenchError as error:
        raise TTBenchError(f"{check.name}: {error}") from error
    if outcome.verified:
        return ok(check.topic, f"{check.name}: verified")
    detail = f"{check.name}: {outcome.error}"
    if outcome.unsupported:
        return skipped(check.topic, detail)
    if compiler_warning and (outcome.error or "").startswith(NOT_COMPILED):
        detail += f" ({compiler_warning})"
        # A card that cannot run such ops is not fit for users' jobs.
        if check.topic == "SFPU" and supervisor.device.fidelity == "simulated":
            return skipped(check.topic, detail)
    return fault(check.topic, detail)
