"""The checks that apply to every kind of device, or to one SPEC."""

import platform
from dataclasses import dataclass, field

from ttbench.errors import InvalidInput
from ttbench.settings import Settings
from ttbench_worker.devices import sysfs
from ttbench_worker.devices.device import Device
from ttbench_worker.doctor.finding import Finding, fault, faults
from ttbench_worker.doctor.folders import check_data_folder
from ttbench_worker.doctor.software import (
    check_numba,
    check_sandbox,
    check_server,
    check_ttnn,
    check_wolfpine,
)


@dataclass(frozen=True)
class Survey:
    findings: list[Finding]
    lacks: dict[str, list[str]]  # for each kind of device, or the SPEC, the checks that it fails
    devices: list[Device] = field(default_factory=list)


def survey_host(settings: Settings) -> Survey:
    if platform.system() == "Windows":
        return _on_windows("cpu", "sim", "mock", "tt")
    from ttbench_worker.doctor.cards import check_cards

    common = [check_server(), check_data_folder(settings.data)]
    numba, ttnn, wolfpine = check_numba(), check_ttnn(), check_wolfpine()
    cards = check_cards(sysfs.chips())
    needs = {"cpu": [numba], "sim": [*ttnn, wolfpine], "mock": ttnn, "tt": [*ttnn, *cards]}
    return Survey(
        findings=[*common, numba, *ttnn, wolfpine, *cards, check_sandbox()],
        lacks={kind: _failed(common + findings) for kind, findings in needs.items()},
    )


def survey_device(spec: str, settings: Settings) -> Survey:
    if platform.system() == "Windows":
        return _on_windows(spec)
    from ttbench_worker.devices.specs import resolve
    from ttbench_worker.doctor.cards import check_cards

    findings = [check_server(), check_data_folder(settings.data)]
    try:
        devices, refusal = resolve(spec, settings), []
    except InvalidInput as error:
        devices, refusal = [], [fault("device", str(error))]
    kinds = {device.kind for device in devices}
    wants_cards = spec.strip().lower().startswith("tt:")  # also where none was found
    if "cpu" in kinds:
        findings.append(check_numba())
    elif kinds or wants_cards:
        findings += check_ttnn()
    if "wolfpine" in kinds:
        findings.append(check_wolfpine())
    if wants_cards:
        named = {address for device in devices for address in device.chips}
        findings += check_cards([c for c in sysfs.chips() if c.address in named or not named])
    findings += [*refusal, check_sandbox()]
    return Survey(findings, {spec: _failed(findings)}, devices)


def _on_windows(*devices: str) -> Survey:
    """The modules that find and lock devices cannot even be imported there."""
    finding = fault(
        "system",
        "on Windows, ttbench can only be a client of a service elsewhere",
        "# Set TTBENCH_URL and TTBENCH_TOKEN, or install ttbench under WSL",
    )
    return Survey([finding], {device: [finding.check] for device in devices})


def _failed(findings: list[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.check for finding in faults(findings)))
