"""Listing results."""

from typing import Annotated

import typer

from ttbench_cli.filters import Filters, with_filters
from ttbench_cli.options import AsJson
from ttbench_cli.terminal import complain, print_json

app = typer.Typer()


@app.command()
@with_filters
def results(
    filters: Filters,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List results, newest first."""
    from ttbench_cli.result_table import print_results
    from ttbench_cli.service import connect

    with connect() as client:
        found = list(client.results(limit=limit + 1, **filters))
    if as_json:
        print_json(found[:limit])
    else:
        print_results(found[:limit], "No results match. `ttbench submit FILE` runs a suite.")
    if len(found) > limit:
        complain(f"These are the newest {limit}: raise --limit, or use `ttbench export`.")
