"""False and found changes in seeded histories of teams, through a real SQLite store.

    python -m benchmarks.lines [--histories 40]

Each kind of team has that many steady histories, as many with a 10% step of one line, and, where
2 or 4 chips run side by side, as many with a 10% step of one chip. Only the last table, of the
detector's cost, depends on the machine.
"""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from contextlib import closing

import numpy as np

from benchmarks.support import team_histories
from benchmarks.support.tables import print_table
from benchmarks.support.team_histories import Line, Team
from tests.support.results import store
from ttbench.analysis import detect_changes, detect_line_changes
from ttbench.models.filters import ChangeFilter
from ttbench_migrations import upgrade
from ttbench_store.database import Database
from ttbench_store.results import changes, detection

FIRST_SEED = 1_000_000  # the detector was designed on seeds below 100,000
TEAMS = {
    "1 chip": Team(60),
    "2 hosts, in turns": Team(80, 2),
    "2 hosts, in blocks": Team(100, 2, "blocks"),
    "2 hosts, at random": Team(80, 2, "random"),
    "2 hosts, one move": Team(100, 2, "move"),
    "4 chips, in turns": Team(120, 4),
    "4 chips, at random": Team(120, 4, "random"),
    "4 chips, all at once": Team(30, 4, "all"),
    "32 chips, 40 nights": Team(40, 32, "random"),
    "32 chips, 300 nights": Team(300, 32, "random"),
    "4 branches": Team(40, branches=3),
    "A second runtime": Team(60, second_runtime=True),
    "Scattered imports": Team(60, imports="scattered"),
    "Imports dated ahead": Team(60, imports="ahead"),
    "Late runs": Team(60, late_runs=True),
    "Commits run 12 times": Team(60, repeats=True),
    "All of these, on 2 hosts": Team(60, 2, "random", 1, True, "scattered", True, True),
}
SHORT_TEAMS = {"1 chip, 30 commits": Team(30), "1 chip, 20 commits": Team(20)}


def stored_changes(histories):
    """Store each history, and return the changes that the store lists for each seed."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(f"sqlite:///{folder}/lines.db")) as database,
    ):
        upgrade(database)
        for history in histories.values():
            store(database, history.results)
        while detection.catch_up(database):
            pass
        return {
            seed: changes.page(database, ChangeFilter(label=[f"history={seed}"])).items
            for seed in histories
        }


def line_of(change):
    return Line(change.branch, change.runtime, change.origin)


def is_of(change, step):
    """It has the step's branch, runtime, origin and chip, and goes the same way."""
    device = change.device if change.scope == "chip" else None
    return (line_of(change), device, change.verdict) == (step.line, step.device, "slower")


def score(history, found):
    """Every line without the planted step counts as steady."""
    step = history.step
    steady = history.lines - {step.line} if step else history.lines
    alarms = {line_of(change) for change in found} - ({step.line} if step else set())
    counts = Counter(steady=len(steady), false=len(alarms))
    if step:
        scope = "chip" if step.device else "line"
        right = [change for change in found if is_of(change, step)][:1]
        counts[scope] += 1
        counts[f"{scope} found"] += any((c.commit, c.device) in step.near for c in right)
        counts["reported"] += len(right)
        counts["covered"] += any(step.commit in change.commits for change in right)
        counts["wrong"] += sum(line_of(change) == step.line for change in found) > len(right)
    return counts


def score_team(team, seeds, size):
    side_by_side = team.chips in (2, 4) and team.placement != "move"
    histories = {
        seed: team_histories.make(team, seed, scope)
        for scope in ([None, "line", "chip"] if side_by_side else [None, "line"])
        for seed in itertools.islice(seeds, size)
    }
    found = stored_changes(histories)
    return sum((score(histories[seed], found[seed]) for seed in histories), Counter())


def share(part, whole):
    return f"{part:,} of {whole:,}" if whole else ""


def row(name, counts):
    return [
        name,
        share(counts["false"], counts["steady"]),
        share(counts["line found"], counts["line"]),
        share(counts["chip found"], counts["chip"]),
        share(counts["wrong"], counts["line"] + counts["chip"]),
        share(counts["covered"], counts["reported"]),
    ]


def cost(points, chips, steps):
    """Processor time for a line, beside that for the same figures from one chip."""
    rng, ours, plain, repeats = np.random.default_rng(FIRST_SEED), 0, 0, 30_000 // points
    for _ in range(repeats):
        levels = 1 + team_histories.STEP * (np.arange(points) * (steps + 1) // points % 2)
        values = levels * rng.lognormal(0, team_histories.NOISE, points)
        placed = rng.integers(chips, size=points)
        offsets = rng.lognormal(0, team_histories.CHIP_SPREAD, chips)[placed]
        ours += seconds(detect_line_changes, (values * offsets).tolist(), list(map(str, placed)))
        plain += seconds(detect_changes, values.tolist())
    return [
        f"{points:,}",
        str(chips),
        str(steps),
        f"{ours / repeats * 1e3:.1f}",
        f"{ours / plain:.1f}",
    ]


def seconds(function, *arguments):
    start = time.thread_time()
    function(*arguments)
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--histories", type=int, default=40, help="of each kind")
    size = parser.parse_args().histories
    seeds = itertools.count(FIRST_SEED)
    scores = {name: score_team(team, seeds, size) for name, team in TEAMS.items()}
    scores["Together"] = sum(scores.values(), Counter())
    scores |= {name: score_team(team, seeds, size) for name, team in SHORT_TEAMS.items()}
    header = ["Team", "Steady lines with a change", "Line steps found", "Chip steps found"]
    header += ["Stepped lines with a wrong change", "Commit within the uncertainty"]
    print_table(header, [row(*each) for each in scores.items()])
    shapes = [(300, chips, steps) for chips in (1, 2, 32) for steps in (0, 1)]
    costs = [cost(*shape) for shape in [*shapes, (10_000, 32, 0), (10_000, 32, 20)]]
    print_table(["Points", "Chips", "Steps", "ms", "Times a plain series"], costs)


if __name__ == "__main__":
    main()
