"""Trying a device for the first time: its pinning, then every kernel and layout, verified."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from ttbench import __version__
from ttbench.errors import TTBenchError
from ttbench.hardware import Description
from ttbench.settings import Settings
from ttbench.spatter.options import LAYOUTS
from ttbench.topology.descriptor import parse_descriptor
from ttbench_worker.devices.device import Device
from ttbench_worker.diagnosis.finding import Finding, fault, faults, ok
from ttbench_worker.diagnosis.survey import Survey
from ttbench_worker.probe import spatter_request
from ttbench_worker.station import Station, StationOptions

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
    spec: str, survey: Survey, settings: Settings, tell: Callable[[Finding], None]
) -> Report:
    """No device is opened while the survey shows a fault."""
    devices = [] if faults(survey.findings) else survey.devices
    trials = [try_device(Station(d, settings, StationOptions()), tell) for d in devices]
    return Report(
        accepted=bool(trials) and not any(faults(trial.findings) for trial in trials),
        spec=spec,
        created_at=datetime.now(timezone.utc),
        ttbench=__version__,
        platform=platform.platform(),
        findings=survey.findings,
        trials=trials,
    )


def try_device(station: Station, tell: Callable[[Finding], None]) -> Trial:
    trial = Trial(station.device.name)

    def note(finding: Finding) -> None:
        trial.findings.append(finding)
        tell(finding)

    step = "open"
    try:
        description = trial.description = station.open()
        note(ok(step, f"{trial.device} is a {description.device_class}"))
        step = "pinning"
        if station.device.chips:
            note(_check_pinning(station.device, description))
        step = "kernels"
        for kernel, options in _runs(description) if not faults(trial.findings) else []:
            note(_run(station, description, kernel, options))
        trial.sensors = station.sensors()
    except TTBenchError as error:  # a chip that has hung or crashed is not tried again
        note(fault(step, str(error)))
    finally:
        station.release()
    trial.environment = {k: v for k, v in station.environment.items() if k.startswith("TT_")}
    trial.log = station.take_log()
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


def _runs(description: Description) -> Iterator[tuple[str, dict[str, object]]]:
    if description.fidelity == "mock":
        return
    is_cpu = description.backend == "cpu"
    for kernel in _PATTERNS:
        for layout in [{}] if is_cpu else [{"layout": layout} for layout in LAYOUTS]:
            yield kernel, dict(layout)
    yield "scatter", {"atomic_writes": True}
    for kernel in ("gather", "scatter"):
        yield kernel, {"threads": "all"} if is_cpu else {"coalesce": True, "cores": 2}


def _run(
    station: Station, description: Description, kernel: str, options: dict[str, object]
) -> Finding:
    count = 8 if description.fidelity == "simulated" else 4096
    case = {"kernel": kernel, "count": count, "nruns": 2, **_PATTERNS[kernel]}
    name = ", ".join([kernel, *(f"{key} {value}".lower() for key, value in options.items())])
    try:
        request = spatter_request(case, description, options)
        outcome = station.run(request, timeout_s=_CASE_TIMEOUT_S)
    except TTBenchError as error:
        raise TTBenchError(f"{name}: {error}") from error
    if outcome.verified:
        return ok("kernels", f"{name}: verified")
    return fault("kernels", f"{name}: {outcome.error}")
