"""The command that borrows chips for a shell."""

import os
from typing import Annotated

import typer

from ttbench_cli import options
from ttbench_cli.options import parse_duration, parse_pairs

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def shell(
    argv: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    chips: options.Chips = None,
    duration: Annotated[
        str, typer.Option("--for", metavar="TIME", help="The longest that you need them.")
    ] = "30m",
    device: options.Device = None,
    label: options.Label = None,
    priority: options.Priority = None,
) -> None:
    """Wait your turn for chips of this host, then open a shell that sees only those.

    With a command, run that instead, and exit as it does; or with 124 if the time runs out.
    """
    from ttbench import Client
    from ttbench_cli.leasing import run_on_lease

    seconds, labels = parse_duration(duration, "--for"), parse_pairs(label)
    with Client() as client:
        lease = client.request_lease(
            seconds, chips=chips or 1, device=device, labels=labels, priority=priority or 0
        )
        status = run_on_lease(client, lease, argv or [os.environ.get("SHELL") or "/bin/sh"])
    raise typer.Exit(status)
