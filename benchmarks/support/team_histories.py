"""Seeded histories of one case as a team would run it, with the step that was planted in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from tests.support.results import CHIP, config, hour, measurement
from ttbench.models.results import SERVICE, Measurement

NOISE = 0.02
STEP = 0.10
HOST_GAP = 0.25  # between the two chips of a team that has two
CHIP_SPREAD = 0.02  # the standard deviation among more, so 32 chips span about 8%
REPEATS = 12
HOURS_APART = 6  # of commits
IMPORTER = "grace"


@dataclass(frozen=True)
class Team:
    """How a team runs its benchmark. The line of `main` has a run of each commit."""

    commits: int = 100
    chips: int = 1
    placement: str = "turns"
    """`turns`, `random`, `blocks` of 5 to 20 commits, `move` once, or `all` chips each commit."""
    branches: int = 0
    """Other branches, of which every second one is steadily slower."""
    second_runtime: bool = False
    """A slower runtime also runs 14 commits in a row."""
    imports: str | None = None
    """Another user imports slower results, `scattered` among the commits or dated `ahead`."""
    late_runs: bool = False
    """A fifth of the commits run only after the last one."""
    repeats: bool = False
    """Three commits run 12 times, sharing most of their noise."""


@dataclass(frozen=True)
class Line:
    branch: str = "main"
    runtime: str = "default"
    origin: str = SERVICE


@dataclass(frozen=True)
class PlantedStep:
    line: Line
    device: str | None
    """None for a step of the whole line."""
    commit: str
    near: frozenset[tuple[str, str]]
    """The commit and device of the first slow point and its neighbours. For a chip, of its own."""


@dataclass(frozen=True)
class History:
    results: list[Measurement]
    """In the order of their arrival."""
    lines: set[Line]
    step: PlantedStep | None


@dataclass(frozen=True)
class _Run:
    line: Line
    commit: int
    chip: int
    factor: float = 1.0
    delay_hours: float = 0.0


def make(team: Team, seed: int, scope: str | None = None) -> History:
    """A series of its own, labelled `history=SEED`. `scope` plants a step: `line` or `chip`.

    The step is in the middle half of a branch, and a chip that steps has five runs on each side.
    """
    rng = np.random.default_rng(seed)
    offsets = np.exp(rng.normal(0, CHIP_SPREAD, team.chips))
    if team.chips == 2:
        offsets = rng.permutation([1, 1 + HOST_GAP])
    runs = list(_own_runs(team, rng))
    step, slowed = _plant(runs, scope, rng) if scope else (None, set())
    runs += _other_runs(team, rng)
    repeated = set(rng.choice(team.commits, 3).tolist()) if team.repeats else set()
    results = []
    for run in runs:
        time_s = 1e-3 * run.factor * offsets[run.chip] * (1 + STEP * (run in slowed))
        time_s *= np.exp(rng.normal(0, NOISE))
        for repeat in range(REPEATS if run.commit in repeated else 1):
            again = np.exp(rng.normal(0, NOISE / 4)) if repeat else 1
            results.append(_result(run, seed, float(time_s * again), repeat))
    results.sort(key=lambda result: result.created_at)
    return History(results, {run.line for run in runs}, step)


def _own_runs(team: Team, rng: np.random.Generator) -> Iterator[_Run]:
    for number in range(1 + team.branches):
        line = Line(f"topic-{number}") if number else Line()
        factor = 1.5 if number % 2 else 1.0
        for commit, chips in enumerate(_placements(team, rng)):
            late = team.late_runs and rng.random() < 0.2
            delay = HOURS_APART * team.commits if late else number / 10
            yield from (_Run(line, commit, chip, factor, delay) for chip in chips)


def _other_runs(team: Team, rng: np.random.Generator) -> Iterator[_Run]:
    """Runs of `main` that must stay out of its line."""
    if team.second_runtime:
        first = int(rng.integers(team.commits - 14))
        for commit in range(first, first + 14):
            yield _Run(Line(runtime="next"), commit, commit % team.chips, 1.5, 1)
    if team.imports:
        scattered = rng.choice(team.commits, team.commits // 3, replace=False).tolist()
        ahead = range(team.commits, team.commits + 20)
        for commit in {"scattered": scattered, "ahead": ahead}[team.imports]:
            yield _Run(Line(origin=f"import:{IMPORTER}"), commit, 0, 1.4, 2)


def _placements(team: Team, rng: np.random.Generator) -> list[list[int]]:
    """The chips of each commit."""
    if team.placement == "all":
        return [list(range(team.chips))] * team.commits
    if team.placement == "random":
        return rng.integers(team.chips, size=(team.commits, 1)).tolist()
    blocks = {"turns": 1, "blocks": int(rng.choice([5, 10, 14, 20])), "move": team.commits // 2}
    block = blocks[team.placement]
    return [[commit // block % team.chips] for commit in range(team.commits)]


def _plant(runs: list[_Run], scope: str, rng: np.random.Generator) -> tuple[PlantedStep, set[_Run]]:
    """A step, and the runs that it slows."""
    chosen = runs[rng.integers(len(runs))]
    runs = [run for run in runs if run.line == chosen.line]
    if scope == "chip":
        runs = [run for run in runs if run.chip == chosen.chip]
    commits = sorted({run.commit for run in runs})
    margin = max(len(commits) // 4, 5)
    at = int(rng.integers(margin, len(commits) - margin + 1))
    slowed = {run for run in runs if run.commit >= commits[at]}
    first = len(runs) - len(slowed)
    near = [(_commit_id(r.line, r.commit), _device(r.chip)) for r in runs[first - 1 : first + 2]]
    device = _device(chosen.chip) if scope == "chip" else None
    return PlantedStep(chosen.line, device, near[1][0], frozenset(near)), slowed


def _commit_id(line: Line, commit: int) -> str:
    return f"{line.branch}-{commit:04}"


def _device(chip: int) -> str:
    return f"host{chip}/0000:01:00.0"


def _result(run: _Run, seed: int, time_s: float, repeat: int) -> Measurement:
    committed = hour(HOURS_APART * run.commit)
    imported = run.line.origin != SERVICE
    return measurement(
        time_s=time_s,
        created_at=committed + timedelta(hours=run.delay_hours, minutes=repeat, seconds=run.chip),
        config=config(count=seed),
        labels={
            "history": str(seed),
            "branch": run.line.branch,
            "commit": _commit_id(run.line, run.commit),
            "commit_time": committed.isoformat(),
        },
        device=CHIP | {"name": _device(run.chip)},
        software={"runtime": run.line.runtime},
        imported=imported,
        user=IMPORTER if imported else "ada",
    )
