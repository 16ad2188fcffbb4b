"""A bisection on a terminal: each step as it ends, and then the culprit."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ttbench.client import Client
from ttbench.command.revisions import find_commit
from ttbench.errors import Unavailable
from ttbench.experiments import report
from ttbench.history.report import bullets, escape, short_commit
from ttbench.models.bisections import Bisection
from ttbench_cli.experiment_view import picture
from ttbench_cli.job_tables import local_time
from ttbench_cli.options import Format
from ttbench_cli.terminal import complain, print_json, print_table, say

_OUTAGE_S = 60
_SHOWN_SIDES = 10
_PURPOSES = {"ends": "the ends", "middle": "a middle", "confirm": "to confirm", "rest": "the rest"}


def follow(client: Client, bisection: Bisection) -> Bisection:
    """On standard error, until it ends. An outage of a minute is ridden out."""
    complain(f"bisection {bisection.id} has {len(bisection.sides):,} sides")
    console, shown, answered = Console(stderr=True), set(), time.monotonic()
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            waits = [f"waits: {bisection.waiting}"] if _is_held_up(bisection) else []
            for line in [*step_lines(bisection), *waits * (not console.is_terminal)]:
                if line not in shown:
                    shown.add(line)
                    complain(line)
            if bisection.ended:
                return bisection
            if console.is_terminal:
                running = [each for each in bisection.experiments if not each.job.ended]
                view = picture(running[0], console.width) if running else Text(*waits)
                live.update(view, refresh=True)
            try:
                bisection = client.bisection(bisection.id, wait=1 if console.is_terminal else 3)
                answered = time.monotonic()
            except Unavailable:
                if time.monotonic() > answered + _OUTAGE_S:
                    raise
                time.sleep(1)


def _is_held_up(bisection: Bisection) -> bool:
    return bool(bisection.waiting and not bisection.waiting.startswith("a device is free"))


def step_lines(bisection: Bisection) -> Iterator[str]:
    """Of those that have ended."""
    for step, experiment in zip(bisection.steps, bisection.experiments, strict=True):
        if not experiment.job.ended:
            continue
        found = report.headline(experiment)
        yield " ".join(f"experiment {experiment.id}, {_PURPOSES[step.purpose]}: {found}".split())


def present(bisection: Bisection, output: Format) -> None:
    if output is Format.json:
        print_json(bisection)
    elif output is Format.markdown:
        lists = list(_findings(bisection)), list(step_lines(bisection))
        blocks = [f"**{escape(bisection.summary)}**", *map(bullets, filter(None, lists))]
        say("\n\n".join(blocks))
    else:
        for line in [bisection.summary, *_findings(bisection)]:
            say(" ".join(line.split()))


def _findings(bisection: Bisection) -> Iterator[str]:
    suspects = [side for side in bisection.suspects if side not in bisection.culprits]
    groups = {"Culprit": bisection.culprits, "Suspect": suspects, "Skipped": bisection.skipped}
    for title, sides in groups.items():
        yield from (f"{title}: {_with_subject(side)}" for side in sides[:_SHOWN_SIDES])
        if len(sides) > _SHOWN_SIDES:
            yield f"and {len(sides) - _SHOWN_SIDES:,} more, which --json gives"
    if any(map(report.is_simulated, bisection.experiments)):
        yield report.SIMULATED


def _with_subject(side: str) -> str:
    """If it is a commit that the clone in this folder has."""
    commit = short_commit(side) != side and find_commit(Path(), side)
    return f"{side} {commit.subject} ({commit.author})" if commit else side


def print_bisections(found: Sequence[Bisection]) -> None:
    rows = (
        (b.id, b.user, b.state, len(b.sides), len(b.steps), local_time(b.submitted_at), b.summary)
        for b in found
    )
    headers = ("bisection", "user", "state", "sides", "steps", "submitted", "summary")
    print_table(headers, rows, "No bisections. `ttbench bisect GOOD BAD -- COMMAND` starts one.")
