"""From paired results to a comparison."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from ttbench.analysis import CaseSamples, Estimate, compare_cases
from ttbench.history.pairing import Pair, Pairing
from ttbench.history.runs import Run, differences
from ttbench.models.filters import CompareQuery
from ttbench.models.history import (
    ComparedCase,
    Comparison,
    SharedDifference,
    Side,
    UnmatchedCase,
    Verdict,
)

_BY_VERIFICATION: dict[tuple[bool, bool], Verdict] = {
    (True, False): "broken",
    (False, True): "fixed",
    (False, False): "failing",
}


def judge(
    query: CompareQuery, pairing: Pairing, histories: Mapping[int, Sequence[float]]
) -> Comparison:
    """`histories` gives the times that came before each of head's results, by its id."""
    rated = [(base, head) for base, head in pairing.pairs if base.value and head.value]
    estimates = compare_cases(
        [_samples(base, head, histories.get(head.result_id, ())) for base, head in rated],
        threshold=query.threshold,
        confidence=query.confidence,
    )
    by_head = {head.result_id: found for (_, head), found in zip(rated, estimates, strict=True)}
    cases, unmatched = [], list(_unpaired(pairing))
    for base, head in pairing.pairs:
        if head.result_id in by_head or not (base.verified and head.verified):
            cases.append(_compared(base, head, by_head.get(head.result_id)))
        else:
            unmatched.append(_unmatched("head", head, "one side has no figure"))
    counts = Counter(case.verdict for case in cases)
    return Comparison(
        **query.model_dump(exclude={"across"}),
        counts=counts,
        compared=len(rated) + counts["broken"],
        regressions=counts["slower"] + counts["broken"],
        differences=_shared_differences(pairing.pairs),
        cases=cases,
        unmatched=unmatched,
    )


def _samples(base: Run, head: Run, history: Sequence[float]) -> CaseSamples:
    return CaseSamples(base.samples, head.samples, history, exact=head.subject["unit"] == "cycles")


def _compared(base: Run, head: Run, estimate: Estimate | None) -> ComparedCase:
    outcome: dict[str, Any] = (
        vars(estimate) if estimate else {"verdict": _BY_VERIFICATION[base.verified, head.verified]}
    )
    return ComparedCase(**head.subject, base=_side(base), head=_side(head), **outcome)


def _side(run: Run) -> Side:
    return Side.model_validate(run, from_attributes=True)


def _unmatched(side: Literal["base", "head"], run: Run, reason: str) -> UnmatchedCase:
    return UnmatchedCase(**run.subject, side=side, result=_side(run), reason=reason)


def _unpaired(pairing: Pairing) -> Iterator[UnmatchedCase]:
    in_base = {run.workload: run for run in pairing.base_only}
    in_head = {run.workload: run for run in pairing.head_only}
    for run in pairing.base_only:
        yield _unmatched("base", run, _reason(run, in_head.get(run.workload), "head"))
    for run in pairing.head_only:
        yield _unmatched("head", run, _reason(run, in_base.get(run.workload), "base"))


def _reason(run: Run, nearest: Run | None, other_side: str) -> str:
    if nearest is None:
        return f"not in {other_side}"
    if nearest.subject["unit"] != run.subject["unit"]:
        return "simulated cycles cannot be compared with a measured time"
    same_class = nearest.subject["device_class"] == run.subject["device_class"]
    how = "with other options" if same_class else "on another class of device"
    return f"{other_side} ran it {how}; ask for `across` to compare them"


def _shared_differences(pairs: Sequence[Pair]) -> list[SharedDifference]:
    counts = Counter(found for base, head in pairs for found in differences(base, head))
    return [
        SharedDifference(field=field, base=base, head=head, cases=cases)
        for (field, base, head), cases in counts.most_common()
    ]
