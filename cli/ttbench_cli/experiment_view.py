"""An experiment on a terminal: its intervals while it runs, and what it found."""

import time
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ttbench.client import Client
from ttbench.errors import Forbidden, Unavailable
from ttbench.experiments import report
from ttbench.models.experiments import Experiment, PairedMetric
from ttbench.text import displayable
from ttbench_cli.options import Format
from ttbench_cli.terminal import complain, print_json, print_table, say

_LIVE_METRICS, _SHOWN_METRICS, _SHOWN_LINES = 10, 40, 40
_REDRAW_S, _PIPE_NEWS_S = 0.25, 30
_HALF_BAR = 12


def follow(client: Client, job_id: int) -> Experiment:
    """On standard error, until it ends. A pipe gets a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            for experiment in _updates(client, job_id, _REDRAW_S):
                live.update(picture(experiment, console.width), refresh=True)
    else:
        for experiment in _updates(client, job_id, _PIPE_NEWS_S):
            leading = [m for m in report.worst_first(experiment)[:1] if m.rounds]
            found = "".join(f": {report.describe(metric, experiment)}" for metric in leading)
            complain(_status(experiment) + found)
    return client.experiment(job_id)


def _updates(client: Client, job_id: int, pause_s: float) -> Iterator[Experiment]:
    due = 0.0
    for job in client.events(job_id):
        if not job.ended and time.monotonic() >= due:
            with suppress(Unavailable):  # the events ride out an outage
                yield client.experiment(job_id)
            due = time.monotonic() + pause_s


def _status(experiment: Experiment) -> str:
    base, head = report.sides(experiment)
    job = experiment.job
    if job.waiting and not job.waiting.startswith("a device is free"):
        doing = f"waits: {job.waiting}"
    elif experiment.rounds:
        doing = f"round {experiment.rounds} of up to {experiment.max_rounds}"
    else:
        doing = "building and warming up"
    return displayable(f"experiment {job.id}, {head} against {base}, {doing}")


def picture(experiment: Experiment, width: int) -> Group:
    metrics = [m for m in report.worst_first(experiment) if m.rounds or m.error]
    table = Table(box=None, pad_edge=False, show_header=False)
    for metric in metrics[:_LIVE_METRICS]:
        name = Text(" ".join(displayable(metric.name).split()))
        name.truncate(max(width - 75, 12), overflow="ellipsis")
        words = report.percent(metric.ratio), report.interval(metric, experiment)
        cells = (words[0], _bar(metric, experiment.threshold), words[1], report.verdict(metric))
        table.add_row(name, *(Text(cell, no_wrap=True) for cell in cells))
    more = len(metrics) - _LIVE_METRICS
    return Group(Text(_status(experiment)), table, *[Text(f"and {more:,} more")] * (more > 0))


def _bar(metric: PairedMetric, threshold: float) -> str:
    """The interval about a mark for no change, on a scale that stays put while it narrows."""
    if metric.ratio is None:
        return ""
    reach = max(5 * threshold, 0.1)
    while reach < abs(metric.ratio - 1):
        reach *= 4

    def place(ratio: float) -> int:
        return _HALF_BAR + round(_HALF_BAR * max(-1, min((ratio - 1) / reach, 1)))

    low, high = place(metric.low or 1 - reach), place(metric.high or 1 + reach)
    cells = ["=" if low <= at <= high else " " for at in range(2 * _HALF_BAR + 1)]
    cells[_HALF_BAR] = "|"
    cells[place(metric.ratio)] = "o"
    return "".join(cells)


def present(client: Client, experiment: Experiment, output: Format) -> None:
    _show_failure(client, experiment)
    if output is Format.json:
        print_json(experiment)
    elif output is Format.markdown:
        say(report.markdown(experiment))
    else:
        print_experiment(experiment)


def print_experiment(experiment: Experiment) -> None:
    if rows := report.rows(experiment):
        print_table(report.HEADERS, rows[:_SHOWN_METRICS], "")
        if len(rows) > _SHOWN_METRICS:
            say(f"and {len(rows) - _SHOWN_METRICS:,} more, which --json gives")
        say(report.method(experiment) + "\n")
    for line in [*report.remarks(experiment), report.headline(experiment)]:
        say(" ".join(line.split()))


def _show_failure(client: Client, experiment: Experiment) -> None:
    """The end of what was printed, if a side or the experiment failed."""
    if experiment.state != "failed" and not report.errors(experiment):
        return
    with suppress(Forbidden):  # only its owner may read it
        if lines := client.log(experiment.id).splitlines()[-_SHOWN_LINES:]:
            complain(f"The end of `ttbench logs {experiment.id}`:")
            complain("".join(f"  {line[:500]}\n" for line in lines))
