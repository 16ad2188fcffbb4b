"""Series, comparisons and changes."""

from contextlib import suppress
from typing import Annotated

import typer

from ttbench.errors import InvalidInput, NotFound, TTBenchError
from ttbench_cli.commands import backup
from ttbench_cli.filters import Filters, why_nothing, with_filters
from ttbench_cli.options import NOTHING_COMPARED, REGRESSED, AsJson, Format, Output, parse_share
from ttbench_cli.terminal import complain, print_json, say

app = typer.Typer()
app.add_typer(backup.app)

Limit = Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")]
_SIDE = "A job's id, label:KEY=VALUE (each case's newest run) or previous (in its line)."
_NO_CHANGES = "No changes found. A step shows once a few results have stayed at its new level."
_FIRST_RESULT = " Filters apply to a change's first result, which another chip may have run."


@app.command()
def compare(
    base: Annotated[str, typer.Argument(help=_SIDE)],
    head: Annotated[str, typer.Argument(help="The same, for the side to be judged.")],
    threshold: Annotated[
        str, typer.Option(metavar="SHARE", help="The smallest change that counts.")
    ] = "5%",
    confidence: Annotated[
        str, typer.Option(metavar="SHARE", help="Of all the intervals together.")
    ] = "95%",
    across: Annotated[
        bool, typer.Option("--across", help="Pair cases across cards, the CPU and options.")
    ] = False,
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression",
            help="Exit 1 if a case is slower or no longer verifies, and 2 if none was compared.",
        ),
    ] = False,
    output: Output = Format.table,
    as_json: AsJson = False,
) -> None:
    """Say for each case whether HEAD is faster or slower than BASE."""
    from ttbench.history.report import markdown
    from ttbench_cli.history_tables import print_comparison
    from ttbench_cli.service import connect

    shares = {"threshold": parse_share(threshold), "confidence": parse_share(confidence)}
    try:
        with connect() as client:
            comparison = client.compare(base, head, across=across, **shares)
    except TTBenchError as error:
        if not fail_on_regression:
            raise
        complain(f"error: {error}")  # status 1 would say that something got slower
        raise typer.Exit(NOTHING_COMPARED) from None
    if as_json or output is Format.json:
        print_json(comparison)
    elif output is Format.markdown:
        say(markdown(comparison))
    else:
        print_comparison(comparison)
    if fail_on_regression and (comparison.regressions or not comparison.compared):
        raise typer.Exit(REGRESSED if comparison.regressions else NOTHING_COMPARED)


@app.command()
@with_filters
def series(filters: Filters, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the series, which are results that can be compared across time."""
    from ttbench_cli.history_tables import print_series
    from ttbench_cli.service import connect

    with connect() as client:
        found = list(client.series(limit=limit, include_all=True, **filters))
        if as_json:
            print_json(found)
        elif found:
            print_series(found)
        else:
            say(why_nothing(client, filters, "No series match. `ttbench submit FILE` starts some."))


@app.command()
@with_filters
def lines(
    series_id: Annotated[str, typer.Argument(metavar="SERIES", help="From `ttbench series`.")],
    filters: Filters,
    as_json: AsJson = False,
) -> None:
    """List a series' lines: one for each branch, runtime and origin."""
    from ttbench_cli.history_tables import print_lines
    from ttbench_cli.service import connect

    if filters.pop("series") not in (None, series_id):
        raise InvalidInput("give one series", field="--series")
    with connect() as client:
        history = client.history(series_id, max_points=10, **filters)
    if as_json:
        print_json(history.lines)
    else:
        print_lines(history)


@app.command()
@with_filters
def changes(
    filters: Filters,
    expected: Annotated[
        bool | None,
        typer.Option("--expected/--unexpected", help="Only those marked, or only the others."),
    ] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List lasting steps in lines, with what else changed at each."""
    from ttbench_cli.history_tables import print_changes
    from ttbench_cli.service import connect

    with connect() as client:
        found = list(client.changes(expected=expected, limit=limit, include_all=True, **filters))
        if as_json:
            print_json(found)
        elif found:
            print_changes(found)
        else:
            say(why_nothing(client, filters, _NO_CHANGES + _FIRST_RESULT * bool(filters["device"])))


@app.command()
def expect(
    change: Annotated[int | None, typer.Argument(help="An id from `ttbench changes`.")] = None,
    job: Annotated[
        int | None, typer.Option(metavar="ID", help="Every change that starts at this job.")
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why it is expected.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Withdraw your marks.")] = False,
) -> None:
    """Mark a change, or all of a job's, as expected."""
    from ttbench_cli.service import connect

    number = change if job is None else job
    if number is None or None not in (change, job):
        raise InvalidInput("give either a change's id or --job")
    subject = f"Change {number} is" if job is None else f"The changes at job {number} are"
    with connect() as client:
        if undo:
            (client.unmark_change if job is None else client.unmark_job)(number)
            with suppress(NotFound):  # one that has vanished goes with its last mark
                if job is None and (other := client.change(number).expected):
                    say(f"Your mark is withdrawn. Change {number} is still marked by {other.user}.")
                    return
        else:
            (client.mark_change if job is None else client.mark_job)(number, note)
    say(f"{subject} {'no longer ' if undo else ''}marked as expected.")
