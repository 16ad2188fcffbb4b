"""Which result of base each result of head is compared with."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ttbench.history.lines import SOURCE, LineKey, is_main, repository, user_of
from ttbench.history.runs import Run, RunId
from ttbench.models.results import SERVICE

Pair = tuple[Run, Run]  # base and head

# A suite may hold a case twice, and a job may have run on several chips. Closest matches go first.
_LIKENESSES: list[Callable[[Run], Hashable]] = [
    lambda run: (run.device, run.series, run.subject["name"]),
    lambda run: (run.device, run.series),
    lambda run: (run.series, run.subject["name"]),
    lambda run: run.series,
]
_LIKENESSES_ACROSS: list[Callable[[Run], Hashable]] = [
    lambda run: (run.device, run.workload, *_scale(run)),
    lambda run: (run.workload, *_scale(run), _options(run), run.subject["name"]),
    lambda run: (run.workload, *_scale(run), _options(run)),
    lambda run: (run.workload, *_scale(run), run.subject["name"]),
    lambda run: (run.workload, *_scale(run)),
]


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]  # in the order of head
    base_only: list[Run]
    head_only: list[Run]


def pair(base: Sequence[Run], head: Sequence[Run], *, across: bool = False) -> Pairing:
    """Use each run once. Among equal matches, the first of base goes with the first of head.

    Where head ran on more chips than base, the others share a run of base, so that none is missed.
    With `across`, so do head's runs of one case with several options, as from a sweep over cores.
    """
    partners: dict[RunId, Run] = {}  # by head's run
    spare = list(base)
    for likeness in _LIKENESSES + (_LIKENESSES_ACROSS if across else []):
        waiting: dict[Hashable, deque[Run]] = defaultdict(deque)
        for run in spare:
            waiting[likeness(run)].append(run)
        for run in head:
            if run.id not in partners and (alike := waiting.get(likeness(run))):
                partners[run.id] = alike.popleft()
        taken = {run.id for run in partners.values()}
        spare = [run for run in spare if run.id not in taken]
        if len(partners) == len(head):
            break
    paired = [run for run in head if run.id in partners]
    shared = {(run.series, run.subject["name"]): partners[run.id] for run in paired}
    covered = {(run.series, run.device) for run in paired}
    for run in head:
        partner = shared.get((run.series, run.subject["name"]))
        if partner and (run.series, run.device) not in covered:
            partners[run.id] = partner
    if across:
        partners |= _with_other_options(head, partners)
    return Pairing(
        pairs=[(partners[run.id], run) for run in head if run.id in partners],
        base_only=spare,
        head_only=[run for run in head if run.id not in partners],
    )


def _with_other_options(head: Sequence[Run], partners: dict[RunId, Run]) -> dict[RunId, Run]:
    """Partners for head's spare series, where base ran their case in only one way."""
    paired = {run.series for run in head if run.id in partners}
    ways: dict[Hashable, dict[str, Run]] = defaultdict(dict)
    for base in partners.values():
        ways[base.workload, _scale(base)][base.series] = base
    found = {}
    for run in head:
        alike = list(ways[run.workload, _scale(run)].values())
        # A run that base has in head's own series is a baseline, not another device's figure.
        if run.series not in paired and len(alike) == 1 and alike[0].series not in paired:
            found[run.id] = alike[0]
    return found


def is_trusted(line: LineKey, own: LineKey) -> bool:
    """Whether a line's results may speak for another's, other than as a last resort."""
    if line.origin in (own.origin, SERVICE):
        return True
    # A team's main branch is usually run by another user, such as its CI.
    of_the_team = line.origin.startswith(SOURCE) and is_main(line.branch)
    same_user = user_of(line.origin) == user_of(own.origin)
    return own.origin.startswith(SOURCE) and (of_the_team or same_user)


def stand_in_rank(line: LineKey, own: LineKey) -> tuple[bool, ...]:
    """How well another line can stand in for one with no earlier result. Higher is better."""
    trusted = is_trusted(line, own)
    same_repository = repository(line.branch) == repository(own.branch)
    return trusted, is_main(line.branch), same_repository, *kinship(line.origin, line.runtime, own)


def kinship(origin: str, runtime: str, own: LineKey) -> tuple[bool, ...]:
    """How like a line the results of an origin and runtime are. Others' imports come last."""
    ran_here = origin == SERVICE, origin.startswith(SOURCE)
    same_user = user_of(origin) == user_of(own.origin)
    return origin == own.origin, *ran_here, same_user, runtime == own.runtime


def one_per_case(runs: Sequence[Run]) -> list[Run]:
    """The last run of each case, whichever chip it was on, in the order given."""
    in_order = sorted(runs, key=lambda run: run.position)
    kept = set({(run.series, run.subject["name"]): run.id for run in in_order}.values())
    return [run for run in runs if run.id in kept]


def _scale(run: Run) -> tuple[str, str]:
    return run.subject["unit"], run.subject["fidelity"]


def _options(run: Run) -> Hashable:
    return frozenset(each for each in run.circumstances.items() if each[0].startswith("option."))
