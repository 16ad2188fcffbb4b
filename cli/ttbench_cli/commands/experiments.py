"""Commands that run sides in turns: `ab` for two, and `bisect` for many."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ttbench.errors import InvalidInput, TTBenchError
from ttbench_cli import options
from ttbench_cli.options import NOTHING_COMPARED, REGRESSED, Format
from ttbench_cli.terminal import complain, print_json, say

if TYPE_CHECKING:
    from ttbench import Client
    from ttbench.models.bisections import Bisection
    from ttbench.models.experiments import Experiment
    from ttbench_cli.sides import Workload

app = typer.Typer()

_INTERRUPTED = 130
_SIDE = "A git revision, . for the working tree, ttnn==0.80.0, a wheel, or runtime:NAME."

Threshold = Annotated[str, typer.Option(metavar="SHARE", help="The smallest change that counts.")]
MaxRounds = Annotated[int, typer.Option(metavar="N", help="A round runs each side once.")]
MaxTime = Annotated[
    str, typer.Option(metavar="TIME", help="For an experiment's runs: 90s, 10m, or seconds.")
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="Only this metric decides; * is a wildcard. May be repeated."
    ),
]
Shared = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="Give every revision the working tree's file or folder. May be repeated.",
    ),
]
Gate = Annotated[
    bool,
    typer.Option(
        "--fail-on-regression",
        help="Exit 1 if head is slower or broken, and 2 if nothing could be compared.",
    ),
]


@app.command(cls=options.TakesCommand)
def ab(
    context: typer.Context,
    base: Annotated[str, typer.Option(metavar="SIDE", help=_SIDE)],
    words: Annotated[list[str] | None, typer.Argument(metavar="(FILE | -- COMMAND...)")] = None,
    head: Annotated[str, typer.Option(metavar="SIDE", help="The side to be judged.")] = ".",
    threshold: Threshold = "2%",
    max_rounds: MaxRounds = 200,
    max_time: MaxTime = "10m",
    metric: Metrics = None,
    shared: Shared = None,
    device: options.Device = None,
    chips: options.Chips = None,
    name: options.Name = None,
    label: options.Label = None,
    setup: options.Setup = None,
    with_: options.With = None,
    env: options.Env = None,
    lower: options.Lower = None,
    higher: options.Higher = None,
    timeout: options.Timeout = None,
    runtime: options.Runtime = None,
    priority: options.Priority = None,
    detach: options.Detach = False,
    fail_on_regression: Gate = False,
    output: options.Output = Format.table,
    as_json: options.AsJson = False,
) -> None:
    """Run two sides in turns on one chip, and say whether head is faster or slower than base."""
    from concurrent.futures import ThreadPoolExecutor

    from ttbench_cli import experiment_view as view
    from ttbench_cli.sides import Workload, are_identical, read_side

    output = Format.json if as_json else output
    with _errors_as_no_comparison(fail_on_regression):
        settings, argv = read_settings(context.params), context.meta["argv"]
        sides = [read_side(base, "--base"), read_side(head, "--head")]
        workload = Workload(_file(words or [], argv), argv, context.params, sides)
        with _service(workload, detach=detach) as client, ThreadPoolExecutor(1) as pool:
            jobs = workload.send(client)
            if are_identical(*jobs):
                complain("warning: the two sides are identical, so only noise can differ")
            settings |= workload.queueing
            # On a thread, or Ctrl-C in the middle of it would lose the id of a job that then runs.
            submitted = pool.submit(client.submit_experiment, *jobs, retry=True, **settings)
            try:
                experiment = submitted.result()
                for warning in experiment.job.warnings:
                    complain(f"warning: {warning}")
                if detach:
                    _leave(experiment, f"ttbench show {experiment.id} --wait", output)
                    return
                experiment = view.follow(client, experiment.id)
            except KeyboardInterrupt:
                job = client.cancel(submitted.result().id)
                complain(f"experiment {job.id} is being cancelled")
                client.wait(job.id)
                view.present(client, client.experiment(job.id), output)
                raise typer.Exit(_INTERRUPTED) from None
            view.present(client, experiment, output)
    raise typer.Exit(_status(experiment, experiment, is_gate=fail_on_regression))


@app.command(cls=options.TakesCommand)
def bisect(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="GOOD BAD (FILE | -- COMMAND...)")
    ] = None,
    sides: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help=f"In place of GOOD BAD, from good to bad. {_SIDE}"),
    ] = None,
    threshold: Threshold = "2%",
    max_rounds: MaxRounds = 200,
    max_time: MaxTime = "10m",
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Device time in all, with builds.")
    ] = None,
    metric: Metrics = None,
    shared: Shared = None,
    device: options.Device = None,
    chips: options.Chips = None,
    name: options.Name = None,
    label: options.Label = None,
    setup: options.Setup = None,
    with_: options.With = None,
    env: options.Env = None,
    lower: options.Lower = None,
    higher: options.Higher = None,
    timeout: options.Timeout = None,
    runtime: options.Runtime = None,
    priority: options.Priority = None,
    detach: options.Detach = False,
    fail_on_regression: Gate = False,
    output: options.Output = Format.table,
    as_json: options.AsJson = False,
) -> None:
    """Find the commit between GOOD and BAD, of up to 1,000, that made a command slower or fail."""
    from concurrent.futures import ThreadPoolExecutor

    from ttbench_cli import bisection_view as view
    from ttbench_cli.service import is_running
    from ttbench_cli.sides import Workload, read_range, read_sides

    output, words = Format.json if as_json else output, words or []
    with _errors_as_no_comparison(fail_on_regression):
        settings, argv = read_settings(context.params), context.meta["argv"]
        if budget:
            settings["budget_s"] = _seconds(budget, "--budget")
        if sides is None and len(words) < 2:
            raise InvalidInput("give GOOD and BAD, or --sides A,B,...")
        file = _file(words[2:] if sides is None else words, argv)
        listed = read_range(*words[:2]) if sides is None else read_sides(sides)
        workload, outlives_us = Workload(file, argv, context.params, listed), is_running()
        with _service(workload, detach=detach) as client, ThreadPoolExecutor(1) as pool:
            jobs, settings = workload.send(client), settings | workload.queueing
            submitted = pool.submit(client.submit_bisection, jobs, retry=True, **settings)
            try:
                bisection = submitted.result()
                if detach:
                    _leave(bisection, f"ttbench bisections {bisection.id} --wait", output)
                    return
                bisection = view.follow(client, bisection)
            except KeyboardInterrupt:
                if outlives_us:
                    _say_it_goes_on(submitted.result().id)
                else:
                    complain("the service stops with this command, so the bisection is cancelled")
                    view.present(client.cancel_bisection(submitted.result().id), output)
                raise typer.Exit(_INTERRUPTED) from None
    view.present(bisection, output)
    ends = next(iter(bisection.experiments), None)
    raise typer.Exit(_status(bisection, ends, is_gate=fail_on_regression))


@app.command()
def bisections(
    number: Annotated[
        int | None, typer.Argument(metavar="[ID]", min=0, help="Without it, list them.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until it ends.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop it.")] = False,
    user: Annotated[str | None, typer.Option(help="List only this user's.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 30,
    output: options.Output = Format.table,
    as_json: options.AsJson = False,
) -> None:
    """List bisections, newest first, or show, follow or cancel one."""
    from ttbench_cli import bisection_view as view
    from ttbench_cli.service import connect

    output = Format.json if as_json else output
    if number is None and (wait or cancel):
        raise InvalidInput("give a bisection's id, which `ttbench bisections` lists")
    with connect() as client:
        if number is None:
            found = list(client.bisections(user=user, limit=limit))
            (print_json if output is Format.json else view.print_bisections)(found)
            return
        bisection = client.cancel_bisection(number) if cancel else client.bisection(number)
        if wait:
            try:
                bisection = view.follow(client, bisection)
            except KeyboardInterrupt:
                _say_it_goes_on(number)
                raise
        elif output is Format.table:
            for line in view.step_lines(bisection):
                say(line)
    view.present(bisection, output)
    raise typer.Exit(int(wait and bisection.state != "succeeded"))


def _file(words: list[str], argv: list[str]) -> str | None:
    if len(words) > 1:
        raise InvalidInput(f"put -- before a command, as in: -- {' '.join(words)}")
    if bool(words) == bool(argv):
        raise InvalidInput("give either a job's FILE, or -- and then a command")
    return words[0] if words else None


def read_settings(params: Mapping[str, Any]) -> dict[str, Any]:
    """Checked now, and not after a long upload."""
    from ttbench.models.experiments import ExperimentSettings
    from ttbench.validation import validate

    if params.get("detach") and params["fail_on_regression"]:
        raise InvalidInput("--fail-on-regression has to wait for the verdict", field="--detach")
    settings = {
        "threshold": options.parse_share(params["threshold"]),
        "max_rounds": params["max_rounds"],
        "max_time_s": _seconds(params["max_time"], "--max-time"),
        "metrics": list(params.get("metric") or ()),
    }
    return validate(ExperimentSettings, settings).model_dump()


def _seconds(text: str, flag: str) -> float:
    """A bare number is seconds, as it is for --timeout."""
    return options.parse_duration(text + "s" * text.replace(".", "").isdigit(), flag)


@contextmanager
def _service(workload: "Workload", *, detach: bool) -> Iterator["Client"]:
    from ttbench import Client
    from ttbench_cli.service import connect, devices_to_start
    from ttbench_cli.supervisor import interrupt_on_sigterm

    interrupt_on_sigterm()
    with Client() if detach else connect(devices_to_start(workload.request.target)) as client:
        yield client


@contextmanager
def _errors_as_no_comparison(is_gate: bool) -> Iterator[None]:
    try:
        yield
    except (TTBenchError, OSError) as error:
        if not is_gate:
            raise
        complain(f"error: {error}")  # status 1 would say that something got slower
        raise typer.Exit(NOTHING_COMPARED) from None


def _status(whole: "Experiment | Bisection", ends: "Experiment | None", *, is_gate: bool) -> int:
    if not is_gate:
        return int(whole.state != "succeeded")
    if ends and ends.is_regression:
        return REGRESSED
    judged = ends and any(m.gates and m.verdict != "failing" for m in ends.metrics)
    return 0 if judged and whole.state == "succeeded" else NOTHING_COMPARED


def _leave(queued: "Experiment | Bisection", command: str, output: Format) -> None:
    complain(f"queued: `{command}` follows it")
    if output is Format.json:
        print_json(queued)
    else:
        say(str(queued.id))


def _say_it_goes_on(number: int) -> None:
    command = f"ttbench bisections {number}"
    complain(f"bisection {number} goes on: `{command} --wait` follows it, and --cancel stops it")
