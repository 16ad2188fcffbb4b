"""The whole path, once, in a folder of its own."""

from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import Unavailable
from ttbench_cli.terminal import say

if TYPE_CHECKING:
    from ttbench import Client

app = typer.Typer()

_SIMULATED_COUNT = 32
_MEASURED_COUNT = 2**17


@app.command()
def demo(
    fix: Annotated[bool, typer.Option(help="Download ttnn's compiler if it has none.")] = True,
) -> None:
    """Run a small suite on every device there is, and print the verified results."""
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
            if not _run_everywhere(client):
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
