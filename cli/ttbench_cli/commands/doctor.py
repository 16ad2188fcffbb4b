"""`ttbench doctor`: what this machine lacks, and the acceptance test of a device."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import InvalidInput, Unavailable
from ttbench.text import printable
from ttbench_cli.options import AsJson
from ttbench_cli.terminal import complain, print_json, say

if TYPE_CHECKING:
    from ttbench.settings import Settings
    from ttbench_worker.doctor.finding import Finding
    from ttbench_worker.doctor.survey import Survey

app = typer.Typer()

_INDENT = " " * 24


@app.command()
def doctor(
    device: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="Check this device alone, and exit 1 on a fault."),
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Also open it, and verify kernels, ops and a trace.")
    ] = False,
    report: Annotated[
        Path, typer.Option(metavar="FILE", help="Where --accept writes its report.")
    ] = Path("ttbench-acceptance.json"),
    fix: Annotated[
        bool,
        typer.Option("--fix", help="First download the compiler that ttnn names, or exit with 1."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say what each kind of device lacks here, and how to get it."""
    from ttbench.settings import Settings
    from ttbench_worker.doctor.survey import survey_device, survey_host

    if accept and device is None:
        raise InvalidInput("--accept needs a device, such as --device tt:0")
    device = device and printable(device)
    settings = Settings()
    fixed = not fix or _fix()
    survey = survey_host(settings) if device is None else survey_device(device, settings)
    for finding in [] if as_json else survey.findings:
        _print_finding(finding)
    if accept and device is not None:
        passed = _accept(device, survey, settings, report, as_json)
    else:
        _print_readiness(survey, as_json)
        passed = device is None or not survey.lacks[device]
    raise typer.Exit(0 if passed and fixed else 1)


def _fix() -> bool:
    from ttbench_worker.doctor.software import fix_compiler

    try:
        fix_compiler(complain)
    except Unavailable as error:
        complain(f"error: {error}")
        return False
    return True


def _accept(spec: str, survey: "Survey", settings: "Settings", path: Path, as_json: bool) -> bool:
    from pydantic_core import to_json

    from ttbench_worker.doctor.acceptance import accept

    path.touch()  # a report that cannot be written should fail before the long part
    report = accept(spec, survey, settings, (lambda _: None) if as_json else _print_finding)
    path.write_bytes(to_json(report, indent=2) + b"\n")
    if as_json:
        print_json(report)
    else:
        verdict = "is accepted" if report.accepted else "is not accepted"
        untried = "" if report.trials else ", and was not opened: mend the faults above first"
        statuses = [finding.status for trial in report.trials for finding in trial.findings]
        if skips := statuses.count("skipped"):
            untried = f", with {skips} of its checks skipped"
        say(f"\n{spec} {verdict}{untried}. The report is in {path}.")
    return report.accepted


def _print_readiness(survey: "Survey", as_json: bool) -> None:
    if as_json:
        ready = {name: not lacks for name, lacks in survey.lacks.items()}
        print_json({"ready": ready, "findings": survey.findings})
        return
    say("")
    for name, lacks in survey.lacks.items():
        say(f"{name:<4}  " + (f"not ready: see {', '.join(lacks)}" if lacks else "ready"))


def _print_finding(finding: "Finding") -> None:
    lines = [*finding.detail.splitlines(), *(f"  {line}" for line in finding.remedy)]
    say(f"{finding.status:<9}{finding.check:<15}" + f"\n{_INDENT}".join(lines))
