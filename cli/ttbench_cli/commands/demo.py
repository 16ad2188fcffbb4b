"""The whole path, once, in a folder of its own."""

from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import Unavailable
from ttbench_cli.options import Format
from ttbench_cli.terminal import say

if TYPE_CHECKING:
    from ttbench import Client

app = typer.Typer()

_SIMULATED_COUNT = 32
_MEASURED_COUNT = 2**17
_EXPERIMENT_S = 8
_SCRIPT = """
import json, os, time
numbers = list(range(300_000))
start = time.perf_counter()
total = {expression}
seconds = time.perf_counter() - start
with open(os.environ["TTBENCH_OUT"] + "/bench.json", "w") as file:
    json.dump([{{"name": "sum", "unit": "s", "value": seconds}}], file)
"""
_EXPRESSIONS = "sum(n for n in numbers)", "sum(numbers)"


@app.command()
def demo(
    fix: Annotated[bool, typer.Option(help="Download ttnn's compiler if it has none.")] = True,
) -> None:
    """Run a small suite on every device there is, and then one experiment on the CPU."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from ttbench import Client
    from ttbench.settings import Settings
    from ttbench_cli import embedded, supervisor
    from ttbench_worker.doctor import simulator_problem

    supervisor.interrupt_on_sigterm()
    with TemporaryDirectory(prefix="ttbench-demo-") as folder:
        settings = Settings(data=Path(folder), database_url=None, broker_url=None)
        specs = embedded.worker_specs([], settings)
        if problem := _compiler_problem(fix=fix):
            say(f"No chip in this demo: {problem}")
            specs = ["cpu"]
        elif problem := simulator_problem():
            say(f"No simulated chip in this demo: {problem}")
        else:
            specs.append("sim:blackhole")
        say(f"Starting the service with {', '.join(specs)}")
        with (
            embedded.running(settings, specs, transient=True) as stack,
            Client(stack.url, stack.token) as client,
        ):
            if not (_run_everywhere(client) and _run_experiment(client)):
                raise typer.Exit(1)


def _compiler_problem(*, fix: bool) -> str | None:
    """Why ttnn has no compiler that runs. One of another version will do, so it is left alone."""
    from ttbench_worker.doctor.finding import faults
    from ttbench_worker.doctor.software import check_ttnn, fix_compiler

    problem = next((each.detail for each in faults(check_ttnn()) if each.check == "compiler"), None)
    if not (problem and fix):
        return problem
    try:
        fix_compiler(say)
    except Unavailable as error:
        return str(error)
    return None


def _run_everywhere(client: "Client") -> bool:
    from ttbench_cli.job_tables import follow
    from ttbench_cli.result_table import print_results

    succeeded = True
    for device in sorted(client.devices(), key=lambda device: device.name):
        count = _MEASURED_COUNT if device.fidelity == "measured" else _SIMULATED_COUNT
        cases = [
            {"kernel": kernel, "pattern": f"UNIFORM:8:{stride}:NR", "count": count}
            for kernel in ("gather", "scatter")
            for stride in (1, 4)
        ]
        job = follow(client, client.submit({"cases": cases, "target": {"device": device.name}}))
        say(f"\n{device.name} ({device.fidelity}): job {job.id} {job.state}")
        print_results(sorted(client.results(job_id=job.id), key=lambda result: result.case))
        succeeded &= job.state == "succeeded"
    return succeeded


def _run_experiment(client: "Client") -> bool:
    from ttbench_cli import experiment_view

    cpu = next(device for device in client.devices() if device.backend == "cpu")
    cases: list[tuple[str, dict[str, object]]]
    if cpu.commands:
        kind, scripts = "command", {each: _SCRIPT.format(expression=each) for each in _EXPRESSIONS}
        cases = [(name, {"argv": ["python", "-c", script]}) for name, script in scripts.items()]
    else:
        say("\nNo commands run here, for want of a sandbox: `ttbench doctor` says why.")
        kind, gather = "spatter", {"count": _MEASURED_COUNT}
        cases = [(f"stride {n}", gather | {"pattern": f"UNIFORM:8:{n}:NR"}) for n in (8, 1)]
    say(f"\nIs {cases[1][0]} faster than {cases[0][0]}? They take turns, as in `ttbench ab`.")
    base, head = (
        {"kind": kind, "cases": [case], "target": {"device": cpu.name}, "labels": {"side": name}}
        for name, case in cases
    )
    queued = client.submit_experiment(base, head, max_time_s=_EXPERIMENT_S)
    experiment = experiment_view.follow(client, queued.id)
    experiment_view.present(client, experiment, Format.table)
    return experiment.state == "succeeded" and not any(m.error for m in experiment.metrics)
