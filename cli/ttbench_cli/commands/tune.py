"""`ttbench tune`."""

from typing import Annotated

import typer

from ttbench_cli import options
from ttbench_cli.commands.experiments import MaxRounds, MaxTime, Threshold, read_settings

app = typer.Typer()


@app.command()
def tune(
    context: typer.Context,
    what: Annotated[
        str,
        typer.Argument(
            metavar="(FILE | MxKxN)",
            help="An op job with one matmul or linear, - to read it, or sizes such as 64x512x256.",
        ),
    ],
    device: options.Device = None,
    runtime: options.Runtime = None,
    limit: Annotated[
        int, typer.Option(min=1, max=900, help="Run this many, the most promising first.")
    ] = 32,
    only_list: Annotated[bool, typer.Option("--list", help="List them, and run nothing.")] = False,
    threshold: Threshold = "2%",
    max_rounds: MaxRounds = 200,
    max_time: MaxTime = "10m",
    label: options.Label = None,
    as_json: options.AsJson = False,
) -> None:
    """Find a matmul's fastest program configuration, and print it as ttnn code."""
    from ttbench_cli import tuner
    from ttbench_cli.service import connect, devices_to_start
    from ttbench_cli.supervisor import interrupt_on_sigterm

    settings = read_settings(context.params)
    request = tuner.read_matmul(what, device, runtime, options.parse_pairs(label))
    interrupt_on_sigterm()
    with connect(devices_to_start(request.target)) as client:
        search = tuner.Search(client, request, limit)
        if only_list:
            search.print_candidates(as_json=as_json)
        else:
            search.run(settings, as_json=as_json)
