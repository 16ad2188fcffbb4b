"""Judging the paired results of two sides."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

from ttbench.analysis import CaseSamples, Estimate, compare_cases
from ttbench.history.pairing import Pair, Pairing
from ttbench.history.report import ADVISORY, NO_SIMULATED_FIGURE, Bandwidth, bandwidth_notes
from ttbench.history.runs import Run, differences
from ttbench.models.filters import CompareQuery
from ttbench.models.history import (
    ComparedCase,
    Comparison,
    Direction,
    SharedDifference,
    Side,
    UnmatchedCase,
    Verdict,
)
from ttbench.models.results import COMMAND

_BY_VERIFICATION: dict[tuple[bool, bool], Verdict] = {
    (True, False): "broken",
    (False, True): "fixed",
    (False, False): "failing",
}
_SETTLED_RUNS = 15  # about when a quiet line's margins have narrowed
_NAMED_IN_A_NOTE = 5


def direction(better: str | None, *, rose: bool) -> Direction:
    if better is None:
        return "changed"
    return "slower" if rose == (better == "lower") else "faster"


def judge(
    query: CompareQuery,
    pairing: Pairing,
    histories: Sequence[Sequence[float]],
    notes: Sequence[str],
) -> Comparison:
    """`histories` gives, for each pair, the values of earlier runs that show its noise."""
    pairs = pairing.pairs
    advisory = _advisory(pairs)
    rated = [n for n, sides in enumerate(pairs) if _has_ratio(*sides)]
    estimates: dict[int, Estimate] = {}
    # Apart, so that a cold compile does not widen the intervals of the metrics that count.
    for some in ([n for n in rated if n not in advisory], [n for n in rated if n in advisory]):
        samples = [_samples(*pairs[n], histories[n]) for n in some]
        found = compare_cases(samples, threshold=query.threshold, confidence=query.confidence)
        estimates |= zip(some, found, strict=True)
    cases, unmatched = [], list(_unpaired(pairing))
    for number, (base, head) in enumerate(pairs):
        if _only_succeeded(base, head):
            continue
        if number in estimates:
            outcome = _outcome(estimates[number], head.subject["better"], query.threshold)
        elif not (base.verified and head.verified):
            outcome = {"verdict": _BY_VERIFICATION[base.verified, head.verified]}
        elif _has_a_zero(base, head):
            outcome = _with_a_zero(base.value or 0, head.value or 0, head.subject["better"])
        else:
            unmatched.append(_unmatched("head", head, _why_no_ratio(base, head)))
            continue
        outcome["advisory"] = number in advisory
        cases.append(ComparedCase(**head.subject, base=_side(base), head=_side(head), **outcome))
    counts = Counter(case.verdict for case in cases)
    return Comparison(
        **query.model_dump(exclude={"across", "include"}),
        counts=counts,
        compared=len(cases) - counts["fixed"] - counts["failing"],
        regressions=sum(c.verdict in ("slower", "broken") and not c.advisory for c in cases),
        differences=_shared_differences([each for each in pairs if not _only_succeeded(*each)]),
        cases=cases,
        unmatched=unmatched,
        notes=[
            *notes,
            *_lost_metrics(pairing),
            *_of_commands(pairs, cases),
            *_blind_spots([case for case in cases if not case.advisory], query.threshold),
            *_other_chips(cases),
            *bandwidth_notes(_bandwidths(pairs)),
        ],
    )


def _has_ratio(base: Run, head: Run) -> bool:
    return (base.value or 0) > 0 and (head.value or 0) > 0


def _has_a_zero(base: Run, head: Run) -> bool:
    return None not in (base.value, head.value) and 0 in (base.value, head.value)


def _only_succeeded(base: Run, head: Run) -> bool:
    """A command that was simulated or imported has no wall time, and that needs no remark."""
    untimed = head.is_whole_command and None in (base.value, head.value)
    return untimed and base.verified and head.verified


def _advisory(pairs: Sequence[Pair]) -> set[int]:
    """The places of the wall times of those commands that have another metric to go by."""
    measured = {
        head.result_id
        for base, head in pairs
        if head.number and (_has_ratio(base, head) or _has_a_zero(base, head))
    }
    return {
        number
        for number, (base, head) in enumerate(pairs)
        if head.is_whole_command and head.result_id in measured and _has_ratio(base, head)
    }


def _of_commands(pairs: Sequence[Pair], cases: Sequence[ComparedCase]) -> Iterator[str]:
    slower = [c for c in cases if c.verdict == "slower" and c.metric == "wall_time"]
    if advisory := [case.name for case in slower if case.advisory]:
        yield f"{ADVISORY}. It is slower, but no regression, in: {_some(advisory)}."
    if alone := [case.name for case in slower if case.kind == COMMAND and not case.advisory]:
        yield (
            "`wall_time` includes starting and compiling, but no other metric was compared, so it "
            f"counts as a regression in: {_some(alone)}."
        )
    judged = {case.head.result_id for case in cases}
    if silent := [
        head.subject["name"]
        for base, head in pairs
        if _only_succeeded(base, head) and head.result_id not in judged
    ]:
        yield f"Succeeded on both sides, with no metric to compare: {_some(silent)}."


def _lost_metrics(pairing: Pairing) -> Iterator[str]:
    """A benchmark that no longer runs cannot get slower, so a pass must not hide it."""
    succeeded = {base.result_id for base, head in pairing.pairs if head.verified}
    lost = [run for run in pairing.base_only if run.number and run.result_id in succeeded]
    if names := list(dict.fromkeys(run.subject["metric"] for run in lost)):
        yield f"Head lacks {len(names):,} of base's metrics, or has another unit: {_some(names)}."


def _some(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _NAMED_IN_A_NOTE
    return ", ".join(names[:_NAMED_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")


def _samples(base: Run, head: Run, history: Sequence[float]) -> CaseSamples:
    """The statistics take lower as better, so a rate goes in as its inverse."""
    exact = head.subject["fidelity"] == "simulated"
    if head.subject["better"] != "higher":
        return CaseSamples(_from_best(base, 1), _from_best(head, 1), history, exact)
    inverse = [1 / value for value in history if value > 0]
    return CaseSamples(_from_best(base, -1), _from_best(head, -1), inverse, exact)


def _from_best(run: Run, power: int) -> Sequence[float]:
    """Its value, which counts as its best sample, and the samples that are worse."""
    if power == 1 and run.value == min(run.samples, default=None):
        return run.samples
    best = (run.value or 0) ** power
    samples = run.samples if power == 1 else [1 / each for each in run.samples if each > 0]
    return [best, *(sample for sample in samples if sample > best)]


def _outcome(estimate: Estimate, better: str | None, threshold: float) -> dict[str, Any]:
    outcome = vars(estimate) | {"detectable": max(estimate.ratio / estimate.low - 1, threshold)}
    if better == "higher":
        outcome |= {"ratio": 1 / estimate.ratio, "low": 1 / estimate.high, "high": 1 / estimate.low}
    elif better is None and estimate.verdict in ("slower", "faster"):
        outcome["verdict"] = "changed"
    return outcome


def _with_a_zero(base: float, head: float, better: str | None) -> dict[str, Any]:
    """There is no ratio, but a rate that stops or a count of errors that starts is no noise."""
    return {"verdict": "same" if base == head else direction(better, rose=head > base)}


def _blind_spots(cases: Sequence[ComparedCase], threshold: float) -> Iterator[str]:
    """Nobody should take a pass for proof where a large slowdown would have passed too."""
    passed = [case for case in cases if case.verdict in ("same", "too_noisy") and case.ratio]
    young = [c for c in passed if c.history_runs < _SETTLED_RUNS and c.detectable != threshold]
    noisy = [c for c in passed if c.history_runs >= _SETTLED_RUNS and c.verdict == "too_noisy"]
    for group, cause in [
        (young, f"with under {_SETTLED_RUNS} earlier runs to learn the noise from"),
        (noisy, "whose runs vary widely"),
    ]:
        if group:
            sizes = [case.detectable or 0 for case in group]
            span = " to ".join(dict.fromkeys(f"{size:.0%}" for size in (min(sizes), max(sizes))))
            yield (
                f"A slowdown of under {span} could not have been seen in "
                f"{count_cases(len(group))} {cause}."
            )
    if young or any(case.verdict == "too_noisy" for case in cases):
        yield "To see smaller changes, `ttbench ab` runs both sides in turns. It needs no history."


def _other_chips(cases: Sequence[ComparedCase]) -> Iterator[str]:
    moved = [
        case
        for case in cases
        if case.ratio and case.fidelity == "measured"
        if case.base.device != case.head.device and case.base.series == case.head.series
    ]
    if moved:
        yield (
            f"Base ran on another chip in {count_cases(len(moved))}. Chips of one model can "
            "differ, so run both sides on one chip to be sure."
        )


def _bandwidths(pairs: Sequence[Pair]) -> Iterator[Bandwidth]:
    """Those that the table shows, which it does for pairs across devices or options."""
    for base, head in pairs:
        if base.series != head.series and base.bandwidth_mb_s and head.bandwidth_mb_s:
            for run in (base, head):
                card, kernel = run.circumstances["card"], run.subject["kernel"]
                yield Bandwidth(card, run.backend, kernel, run.bandwidth_mb_s, run.peak_share)


def count_cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"


def _side(run: Run) -> Side:
    return Side(
        result_id=run.result_id,
        job_id=run.job_id,
        case=run.case,
        series=run.series,
        device=run.device,
        value=run.value,
        bandwidth_mb_s=run.bandwidth_mb_s,
        peak_share=run.peak_share,
        error=run.error,
        branch=run.line_key.branch,
        runtime=run.line_key.runtime,
        origin=run.line_key.origin,
    )


def _why_no_ratio(base: Run, head: Run) -> str:
    if base.value is not None and head.value is not None:
        return "a ratio needs two figures above zero"
    if head.subject["fidelity"] == "simulated":
        return f"it has no figure: {NO_SIMULATED_FIGURE}"
    return "one side has no figure"


def _unmatched(side: Literal["base", "head"], run: Run, reason: str) -> UnmatchedCase:
    return UnmatchedCase(**run.subject, side=side, result=_side(run), reason=reason)


def _unpaired(pairing: Pairing) -> Iterator[UnmatchedCase]:
    in_base = {_kin(run): run for run in pairing.base_only}
    in_head = {_kin(run): run for run in pairing.head_only}
    for run in _worth_listing(pairing.base_only, pairing.pairs):
        yield _unmatched("base", run, _reason(run, in_head.get(_kin(run)), "head"))
    for run in _worth_listing(pairing.head_only, [(head, base) for base, head in pairing.pairs]):
        yield _unmatched("head", run, _reason(run, in_base.get(_kin(run)), "base"))


def _kin(run: Run) -> Hashable:
    """The same on any device. A command's first metric has another name on a simulator."""
    return (COMMAND, run.subject["name"]) if run.is_whole_command else run.workload


def _worth_listing(unpaired: Sequence[Run], pairs: Sequence[Pair]) -> Iterator[Run]:
    """A case that failed on the other side, or a command that is not there, is said only once.

    Each pair has this side first.
    """
    paired = {own.result_id for own, _ in pairs}
    compared = {own.result_id for own, other in pairs if other.verified}
    absent = {r.named_case for r in unpaired if r.is_whole_command and r.result_id not in paired}
    for run in unpaired:
        if run.result_id not in paired:
            listed = not (run.number and run.named_case in absent)
        elif run.number:
            listed = run.result_id in compared
        else:
            listed = not run.is_command or run.value is not None
        if listed:
            yield run


def _reason(run: Run, nearest: Run | None, other_side: str) -> str:
    if nearest is None:
        return f"not in {other_side}"
    if nearest.subject["fidelity"] != run.subject["fidelity"]:
        return "simulated cycles cannot be compared with a measured time"
    if nearest.subject["unit"] != run.subject["unit"]:
        return f"{other_side} gives it in another unit, {nearest.subject['unit']}"
    same_class = nearest.subject["device_class"] == run.subject["device_class"]
    how = "with other options" if same_class else "on another class of device"
    return f"{other_side} ran it {how}; ask for `across` to compare them"


def _shared_differences(pairs: Sequence[Pair]) -> list[SharedDifference]:
    counts = Counter(found for base, head in pairs for found in differences(base, head))
    return [
        SharedDifference(field=field, base=base, head=head, cases=cases)
        for (field, base, head), cases in counts.most_common()
    ]
