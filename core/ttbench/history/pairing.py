"""Which result of one side is compared with which of the other."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ttbench.history.runs import Run

Pair = tuple[Run, Run]  # base and head

# A suite may hold a case twice, and a job may have run on several chips. Closest matches go first.
_LIKENESSES: list[Callable[[Run], Hashable]] = [
    lambda run: (run.device, run.series, run.subject["name"]),
    lambda run: (run.device, run.series),
    lambda run: (run.series, run.subject["name"]),
    lambda run: run.series,
]
_LIKENESSES_ACROSS: list[Callable[[Run], Hashable]] = [
    lambda run: (run.device, run.workload, run.subject["unit"]),
    lambda run: (run.workload, run.subject["unit"], run.subject["name"]),
    lambda run: (run.workload, run.subject["unit"]),
]


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]  # in the order of head
    base_only: list[Run]
    head_only: list[Run]


def pair(base: Sequence[Run], head: Sequence[Run], *, across: bool = False) -> Pairing:
    """Use each run once. Among equal matches, the first of base goes with the first of head."""
    partners: dict[int, Run] = {}  # by the id of head's run
    spare = list(base)
    for likeness in _LIKENESSES + (_LIKENESSES_ACROSS if across else []):
        waiting: dict[Hashable, deque[Run]] = defaultdict(deque)
        for run in spare:
            waiting[likeness(run)].append(run)
        for run in head:
            if run.result_id not in partners and (alike := waiting.get(likeness(run))):
                partners[run.result_id] = alike.popleft()
        taken = {run.result_id for run in partners.values()}
        spare = [run for run in spare if run.result_id not in taken]
    return Pairing(
        pairs=[(partners[run.result_id], run) for run in head if run.result_id in partners],
        base_only=spare,
        head_only=[run for run in head if run.result_id not in partners],
    )


def one_per_case(runs: Sequence[Run]) -> list[Run]:
    """The newest run of each case, whichever chip it was on, in the order given."""
    by_age = sorted(runs, key=lambda run: (run.created_at, run.result_id))
    newest = {(run.series, run.subject["name"]): run.result_id for run in by_age}
    kept = set(newest.values())
    return [run for run in runs if run.result_id in kept]
