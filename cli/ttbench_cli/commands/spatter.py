"""Commands for people who come from Spatter."""

import os
from typing import Annotated

import typer

from ttbench_cli.options import AsJson, parse_pairs
from ttbench_cli.terminal import complain, print_json, print_table

app = typer.Typer()


@app.command(
    add_help_option=False,
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
)
def spatter(context: typer.Context) -> None:
    """Run Spatter's flags or a suite, and print Spatter's table."""
    # Each step imports only what it needs, so that help and refusals come quickly.
    from ttbench.spatter.flags import parse_flags

    flags = parse_flags(context.args)
    labels = parse_pairs([flag.value or "" for flag in flags if flag.name == "--label"])

    from ttbench.spatter.invocation import read_invocation

    run = read_invocation(flags, labels, os.environ)

    from ttbench_cli.spatter_run import run_and_report

    raise typer.Exit(run_and_report(run))


@app.command()
def suites(
    suite: Annotated[
        str | None,
        typer.Argument(
            help="Print this file or suite for Spatter itself, with sweeps written out."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the shipped suites, which run by name: ttbench spatter -f NAME."""
    from ttbench.spatter.suites import for_spatter, list_suites

    if suite is not None:
        cases, warnings = for_spatter(suite)
        for warning in warnings:
            complain(f"warning: {warning}")
        print_json(cases)
        return
    listed = list_suites()
    if as_json:
        print_json(listed)
    else:
        rows = [(s.name, len(s.cases), f"{s.data_bytes:,}", s.description) for s in listed]
        print_table(["name", "cases", "largest data (bytes)", "description"], rows, "No suites.")
