"""Listing, retracting, exporting and importing results."""

import io
import sys
from contextlib import ExitStack
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from ttbench.errors import InvalidInput
from ttbench_cli.filters import Filters, why_nothing, with_filters
from ttbench_cli.options import AsJson, Label, parse_pairs
from ttbench_cli.terminal import complain, print_json, say

app = typer.Typer()


class FileFormat(str, Enum):
    jsonl = "jsonl"
    csv = "csv"


@app.command()
@with_filters
def results(
    filters: Filters,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="At most this many: by default 100, or all of a job."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List results, newest first."""
    from ttbench_cli.result_table import print_results
    from ttbench_cli.service import connect

    if limit is None and filters["job_id"] is None:
        limit = 100
    with connect() as client:
        found = list(client.results(limit=limit and limit + 1, include_all=True, **filters))
        if as_json:
            print_json(found[:limit])
        elif found:
            print_results(found[:limit], with_ids=True)
        else:
            hint = "No results match. `ttbench submit FILE` runs a suite."
            say(why_nothing(client, filters, hint))
    if limit and len(found) > limit:
        complain(f"These are the newest {limit}: raise --limit, or use `ttbench export`.")


@app.command()
def retract(
    ids: Annotated[
        list[int] | None, typer.Argument(metavar="[ID]...", help="From `ttbench results`.")
    ] = None,
    job: Annotated[int | None, typer.Option(metavar="ID", help="All of this job's.")] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What was wrong with them.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Bring them back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take bad results out of every line, comparison and flag. They stay stored."""
    from ttbench_cli.service import connect

    if bool(ids) == (job is not None):
        raise InvalidInput("give either results' ids or --job")
    with connect() as client:
        report = client.retract(ids or [], job_id=job, note=note, undo=undo)
    if as_json:
        print_json(report)
    else:
        done, rest = ("restored", "Not retracted") if undo else ("retracted", "Retracted already")
        say(f"Results {done}: {report.changed:,}. {rest}: {report.unchanged:,}.")


@app.command()
@with_filters
def export(
    filters: Filters,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Else standard output.")
    ] = None,
    file_format: Annotated[
        FileFormat | None, typer.Option("--format", help="jsonl, unless FILE ends in .csv.")
    ] = None,
) -> None:
    """Write results, oldest first, as JSON Lines to import or as CSV to plot."""
    from ttbench_cli.service import connect

    named_csv = output is not None and output.suffix.lower() == ".csv"
    is_csv = file_format is FileFormat.csv if file_format else named_csv
    with connect() as client, ExitStack() as stack:
        chunks = client.export(format="csv" if is_csv else "jsonl", **filters)
        first = next(chunks, b"")  # a refused request must leave an old file as it is
        file = stack.enter_context(output.open("wb")) if output else sys.stdout.buffer
        file.writelines(chain([first], chunks))
        file.flush()


def _of_table(metavar: str, about: str) -> object:
    return typer.Option(metavar=metavar, help=f"With --suite: {about}.")


@app.command("import")
def import_(
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="JSON Lines or Spatter's output; - for stdin.")
    ],
    suite: Annotated[
        str | None, typer.Option(metavar="FILE", help="The suite that Spatter ran to print FILE.")
    ] = None,
    device: Annotated[str | None, _of_table("NAME", "the machine that ran it")] = None,
    card: Annotated[str | None, _of_table("MODEL", "the model of its CPU or GPU")] = None,
    backend: Annotated[str | None, _of_table("NAME", "serial, openmp or cuda")] = None,
    arch: Annotated[str | None, _of_table("NAME", "such as x86_64")] = None,
    threads: Annotated[int | None, _of_table("N", "the threads that it ran on")] = None,
    created_at: Annotated[str | None, _of_table("TIME", "when it ran; else now")] = None,
    label: Label = None,
    as_me: Annotated[
        bool, typer.Option("--as-me", help="Record every result under your own name.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import results. A file with a bad line adds nothing, and neither does a duplicate."""
    from ttbench.spatter.suites import read_suite
    from ttbench_cli.service import connect

    described = {"device": device, "card": card, "arch": arch, "threads": threads}
    described |= {"created_at": created_at, "backend": backend}
    origin = {key: value for key, value in described.items() if value is not None}
    if suite is None and (origin or label):
        raise InvalidInput("those options describe a Spatter table, which needs its --suite")
    with connect() as client:
        if suite is None:
            # A pipe has no length to announce, so the file goes in chunks.
            report = client.import_results(iter(lambda: file.read(2**20), b""), as_me=as_me)
        else:
            text = io.TextIOWrapper(file, "utf-8", "replace")
            report = client.import_table(
                text, read_suite(suite), labels=parse_pairs(label), **origin
            )
    if as_json:
        print_json(report)
    else:
        say(f"Results added: {report.added:,}. Duplicates skipped: {report.duplicates:,}.")
        for warning in report.warnings:
            complain(f"warning: {warning}")
