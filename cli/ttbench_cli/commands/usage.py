"""Who had the devices, and how long their jobs waited."""

import sys
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import InvalidInput
from ttbench_cli.options import AsJson, Label, format_duration, parse_duration, parse_pairs
from ttbench_cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from ttbench.models.usage import Usage

app = typer.Typer()

_TIME = "an ISO date or time, UTC by default, or a time ago such as 7d"


@app.command()
def usage(
    by: Annotated[str, typer.Option(metavar="KEY", help="user, device or label:KEY.")] = "user",
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"From {_TIME}. 30 days by default.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help=f"Before {_TIME}.")] = None,
    step: Annotated[
        str | None, typer.Option(metavar="UNIT", help="A row for each hour, day or week.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's.")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="As `ttbench devices` names it.")
    ] = None,
    label: Label = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show chip time, jobs and waits, by user, device or label."""
    from ttbench.usage import to_csv
    from ttbench_cli.service import connect

    if as_csv and as_json:
        raise InvalidInput("give --csv or --json, not both")
    period = {"since": _time(since, "--since"), "until": _time(until, "--until")}
    labels = parse_pairs(label)
    with connect() as client:
        report = client.usage(by, step=step, user=user, device=device, labels=labels, **period)
    if as_json:
        print_json(report)
    elif as_csv:
        sys.stdout.buffer.write(to_csv(report).encode())
    else:
        _print(report)


def _time(text: str | None, flag: str) -> datetime | str | None:
    """A time ago is worked out here. The service reads anything else."""
    if not (text and text.endswith(tuple("dhms"))):
        return text
    try:
        return datetime.now(timezone.utc) - timedelta(seconds=parse_duration(text, flag))
    except OverflowError:
        raise InvalidInput(f"{text} is too long ago", field=flag) from None


def _print(report: "Usage") -> None:
    from ttbench.usage import unit_for

    unit, seconds = unit_for(report.total.chip_seconds)
    shown = [(row.key, row) for row in (report.steps if report.step else report.items)]
    rows = [
        (
            *([f"{row.since:%Y-%m-%d %H:%M}"] if report.step else []),
            key,
            f"{row.chip_seconds / seconds:,.2f}",
            f"{row.reserved_chip_seconds / seconds:,.2f}",
            f"{row.jobs:,}",
            format_duration(row.median_wait_s),
            format_duration(row.max_wait_s),
        )
        for key, row in shown + [("(all)", report.total)] * (len(shown) > 1 and not report.step)
    ]
    say(f"From {report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC")
    figures = unit, "of which reserved", "jobs", "median wait", "longest wait"
    headers = *([report.step] if report.step else []), report.by, *figures
    print_table(headers, rows, "Nothing that matches used a device in this period.")
