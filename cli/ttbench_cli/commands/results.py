"""Listing, retracting, exporting and importing results."""

import io
import shutil
import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from ttbench.errors import InvalidInput, TTBenchError
from ttbench_cli.filters import Filters, why_nothing, with_filters
from ttbench_cli.options import AsJson, Label, parse_pairs
from ttbench_cli.terminal import complain, print_json, say

if TYPE_CHECKING:
    from ttbench import Client
    from ttbench.models.history import ImportReport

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


def _about_run(metavar: str, about: str) -> object:
    return typer.Option(metavar=metavar, help=f"With --name or --suite: {about}.")


def _direction(way: str) -> object:
    about = f"With --name: a metric that is better {way}. May hold * and be repeated."
    return typer.Option(metavar="METRIC", help=about)


@app.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="JSON Lines, a benchmark's JSON, a profile or Spatter's output; - for stdin.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="For metrics, as in `ttbench run`. For a profile, the model.",
        ),
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="FILE", help="The suite that Spatter ran to print FILE.")
    ] = None,
    device: Annotated[str | None, _about_run("NAME", "the device or machine that ran it")] = None,
    card: Annotated[str | None, _about_run("MODEL", "the model of its card, CPU or GPU")] = None,
    backend: Annotated[
        str | None,
        _about_run("NAME", "cpu, tenstorrent or cuda; for Spatter, serial, openmp or cuda"),
    ] = None,
    arch: Annotated[str | None, _about_run("NAME", "such as x86_64 or blackhole")] = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="With --suite: the threads that it ran on.")
    ] = None,
    peak: Annotated[
        float | None,
        typer.Option(metavar="GB/S", help="With --suite: the peak bandwidth of its memory."),
    ] = None,
    created_at: Annotated[
        str | None, _about_run("TIME", "when it ran; else the file's date, or now")
    ] = None,
    label: Label = None,
    lower: Annotated[list[str] | None, _direction("lower")] = None,
    higher: Annotated[list[str] | None, _direction("higher")] = None,
    as_me: Annotated[
        bool, typer.Option("--as-me", help="Record every result under your own name.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import results. A file with a bad line adds nothing, and neither does a duplicate."""
    from ttbench.spatter.suites import read_suite
    from ttbench_cli.service import connect

    described: dict[str, Any] = {"device": device, "card": card, "arch": arch, "threads": threads}
    described |= {"created_at": created_at, "backend": backend, "peak_gb_s": peak}
    origin = {key: value for key, value in described.items() if value is not None}
    if suite is None and name is None and (origin or label):
        raise InvalidInput(
            "those options describe a Spatter table, which needs its --suite, "
            "or files of metrics or a profile, which need a --name"
        )
    if suite is None and peak is not None:
        raise InvalidInput("--peak describes a Spatter table, which needs its --suite")
    if suite is not None and (name is not None or len(files) > 1):
        raise InvalidInput("--suite goes with one Spatter table, and no --name")
    if name is None and (lower or higher):
        raise InvalidInput("--lower and --higher are for files of metrics, which need a --name")
    if name is not None and threads is not None:
        raise InvalidInput("--threads describes a Spatter table. Use --label threads=N")
    with connect() as client, ExitStack() as stack:
        report: ImportReport
        profiles: list[int] = []
        named = {_shown(path): _on_disk(path, stack) for path in files if name is not None}
        if name is not None and _are_profiles(named):
            if lower or higher or origin.pop("backend", "tenstorrent") != "tenstorrent":
                raise InvalidInput("--lower, --higher and --backend do not apply to a profile")
            report = client.import_profiles(named, name=name, labels=parse_pairs(label), **origin)
            profiles = report.result_ids
        elif name is not None:
            report = client.import_metrics(
                named,
                name=name,
                labels=parse_pairs(label),
                lower=lower or [],
                higher=higher or [],
                **origin,
            )
        elif suite is not None:
            text = io.TextIOWrapper(stack.enter_context(_opened(files[0])), "utf-8", "replace")
            report = client.import_table(
                text, read_suite(suite), labels=parse_pairs(label), **origin
            )
        else:
            report = _import_results(client, files, as_me=as_me)
    if as_json:
        print_json(report)
    else:
        say(f"Results added: {report.added:,}. Duplicates skipped: {report.duplicates:,}.")
        for warning in report.warnings:
            complain(f"warning: {warning}")
        for result_id in profiles:
            say(f"See it with `ttbench profile {result_id}`.")


def _are_profiles(files: dict[str, Path]) -> bool:
    """Any file named .csv counts, so that the reader of profiles says what is wrong with it."""
    from ttbench.command.formats import recognise
    from ttbench.profiles.header import START_BYTES, find_header

    found = {}
    for name, path in files.items():
        with path.open("rb") as file:
            start = file.read(START_BYTES)
        named_so = name.lower().endswith((".csv", ".tsv", ".xlsx", ".csv.gz"))
        found[bool(find_header(start) or (named_so and not recognise(start)))] = name
    if len(found) > 1:
        raise InvalidInput(f"{found[True]} is a profile and {found[False]} not: import them apart")
    return True in found


def _import_results(client: "Client", files: list[Path], *, as_me: bool) -> "ImportReport":
    from ttbench.command.formats import START_BYTES, recognise
    from ttbench.models.history import ImportReport
    from ttbench.profiles.header import find_header

    total = ImportReport(added=0, duplicates=0)
    for path in files:
        with _opened(path) as file:
            if found := recognise(start := file.read(START_BYTES)):
                raise InvalidInput(
                    f"{_shown(path)} holds metrics in {found.title}'s format. Give --name, with "
                    "the name that `ttbench run` will have for the same benchmarks"
                )
            if find_header(start):
                raise InvalidInput(
                    f"{_shown(path)} is a profile. Give --name with the model's name, and --card"
                )
            # A pipe has no length to announce, so the file goes in chunks.
            chunks = chain([start], iter(partial(file.read, 2**20), b""))
            try:
                report = client.import_results(chunks, as_me=as_me)
            except TTBenchError as error:
                if len(files) > 1:
                    error.args = (f"{_shown(path)}: {error}. Any files before it were imported",)
                raise
        total.added += report.added
        total.duplicates += report.duplicates
        total.warnings += report.warnings
    return total


def _shown(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")


def _on_disk(path: Path, stack: ExitStack) -> Path:
    """The file itself, or a copy of a pipe that lasts as long as the stack."""
    if str(path) != "-" and path.is_file():
        return path
    copy = Path(stack.enter_context(TemporaryDirectory())) / "metrics"
    with _opened(path) as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy
