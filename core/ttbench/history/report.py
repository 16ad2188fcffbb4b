"""A comparison in words and rows, for a terminal or a pull request."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from ttbench.history.lines import LineKey
from ttbench.history.metrics import first_metric
from ttbench.models.history import (
    Change,
    ComparedCase,
    Comparison,
    Difference,
    Lineage,
    Side,
    Subject,
    Unit,
    Verdict,
)
from ttbench.models.results import COMMAND, Result
from ttbench.text import displayable

CASE_HEADERS = ("case", "what", "device", "base", "head", "ratio", "interval", "verdict")
BANDWIDTH_HEADERS = ("case", "what", "base MB/s", "of peak", "head MB/s", "of peak")
UNMATCHED_HEADERS = ("only in", "case", "what", "device", "reason")
NO_SIMULATED_FIGURE = "a simulator gives no time, and this op's cycles were not counted"
ADVISORY = (
    "`wall_time` includes starting and compiling, so it is only advisory where a command has other "
    "metrics"
)

# The worst first.
_VERDICTS: dict[Verdict, str] = {
    "broken": "no longer verifies",
    "slower": "slower",
    "failing": "fails on both sides",
    "too_noisy": "too noisy",
    "changed": "changed",
    "fixed": "verifies again",
    "faster": "faster",
    "same": "same",
}
_SUGGESTIONS = 12
_MARKDOWN_ROWS = 100  # a comment on a pull request holds about 65,000 characters
_MARKDOWN_DIFFERENCES = 20


def title(subject: Subject) -> str:
    own, _ = first_metric(subject.kind, subject.fidelity)
    what = subject.summary if subject.metric == own and subject.kind != COMMAND else subject.metric
    return f"{subject.name}: {what}" if subject.name else what


def line_name(line: Lineage) -> str:
    return str(LineKey(line.branch, line.runtime, line.origin))


def quantity(value: float | None, unit: Unit, fidelity: str = "measured") -> str:
    if value is None:
        return "-"
    if unit != "s":
        number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return f"{number} {'simulated ' if fidelity == 'simulated' else ''}{unit}".rstrip()
    for name, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if abs(value) >= size:
            return f"{value / size:.4g} {name}"
    return f"{value / 1e-9:.4g} ns"


def any_without_figure(results: Iterable[Result]) -> bool:
    """Whether `NO_SIMULATED_FIGURE` needs saying."""
    return any(
        r.verified and r.fidelity == "simulated" and r.kind != COMMAND and not r.metrics
        for r in results
    )


def no_figure(of: Result | Subject) -> str:
    """What to show for a good run that has no figure in its case's own series."""
    if of.kind != COMMAND:
        return "no figure"
    return "succeeded" if of.fidelity == "simulated" else "not timed"


def describe(difference: Difference) -> str:
    old, new = ("(none)" if side is None else side for side in (difference.base, difference.head))
    text, points = f"{difference.field}: {old} -> {new}", abs(difference.offset)
    when = "later" if difference.offset > 0 else "earlier"
    return f"{text} ({points} run{'s' * (points > 1)} {when})" if points else text


def suspects(change: Change) -> str | None:
    """The commit at a step and, where noise leaves that unsure, the range that it lies in."""
    if change.commit is None or len(change.commits) < 2:
        return change.commit and short_commit(change.commit)
    first, last = short_commit(change.commits[0]), short_commit(change.commits[-1])
    return f"{short_commit(change.commit)} (likeliest of {first} to {last})"


def short_commit(commit: str) -> str:
    return commit[:12] if re.fullmatch("[0-9a-f]{40,}", commit) else commit


def unknown_label(label: str, known: Mapping[str, Sequence[str]]) -> str:
    """That no result has this label, and which they do have."""
    key, _, value = label.partition("=")
    if not known:
        return f"No result has the label {label}, or any other."
    if key in known:
        return f"No result has the label {label}. Its values are: {_some(known[key], value)}."
    return f"No result has a label {key}. The labels are: {_some(list(known), key)}."


def _some(known: Sequence[str], typed: str) -> str:
    if len(known) <= _SUGGESTIONS:
        return ", ".join(known)
    holding = [each for each in known if typed in each]  # such as a commit's id, for its start
    likely = [*holding, *get_close_matches(typed, known[:2000], _SUGGESTIONS), *known]
    shown = list(dict.fromkeys(likely))[:_SUGGESTIONS]
    return f"{', '.join(shown)} and {len(known) - len(shown):,} more"


def summary(comparison: Comparison) -> str:
    advisory = sum(case.advisory and case.verdict == "slower" for case in comparison.cases)
    counts = comparison.counts | {"slower": comparison.counts.get("slower", 0) - advisory}
    parts = [f"{words}: {counts[name]}" for name, words in _VERDICTS.items() if counts.get(name)]
    if advisory:
        parts.append(f"slower but advisory: {advisory}")
    if comparison.unmatched:
        parts.append(f"unmatched: {len(comparison.unmatched)}")
    base, head = (f"job {s}" if s.isdigit() else s for s in (comparison.base, comparison.head))
    found = ", ".join(parts) or "neither has results"
    start = "Compared" if comparison.compared else "Nothing to compare in"
    return f"{start} {head} against {base} ({found})."


def key(comparison: Comparison) -> str:
    all_lower = all(case.better == "lower" for case in comparison.cases)
    ratio = "A ratio above 1 is slower" if all_lower else "A ratio is head's figure over base's"
    return (
        f"{ratio}. The threshold is {100 * comparison.threshold:g}%, and the "
        f"intervals hold together at {100 * comparison.confidence:g}% confidence."
    )


def difference_lines(comparison: Comparison) -> list[str]:
    total = len(comparison.cases)
    return [
        describe(found) + (f" ({found.cases} of {total} cases)" if found.cases < total else "")
        for found in comparison.differences
    ]


def error_lines(comparison: Comparison) -> list[str]:
    return [_error_line(case) for case in comparison.cases if case.verdict == "broken"]


def _error_line(case: ComparedCase) -> str:
    head = case.head
    if case.kind == COMMAND:
        return f"On {head.device}, {case.name} now fails: {head.error}"
    return f"On {head.device}, case {head.case} no longer verifies: {head.error}"


def case_row(case: ComparedCase) -> list[str]:
    interval = "-" if case.low is None else f"{case.low:.3f} to {case.high:.3f}"
    return [
        str(case.head.case),
        title(case),
        " -> ".join(dict.fromkeys([case.base.device, case.head.device])),
        quantity(case.base.value, case.unit, case.fidelity),
        quantity(case.head.value, case.unit, case.fidelity),
        "-" if case.ratio is None else f"{case.ratio:.3f}",
        "exact" if case.ratio and case.fidelity == "simulated" else interval,
        _VERDICTS[case.verdict] + " (advisory)" * (case.advisory and case.verdict != "same"),
    ]


def bandwidth_rows(cases: Iterable[ComparedCase]) -> list[list[str]]:
    """For the cases that are paired across devices or options, and have a bandwidth."""
    return [
        [str(case.head.case), title(case), *_bandwidth(case.base), *_bandwidth(case.head)]
        for case in cases
        if case.base.series != case.head.series
        if case.base.bandwidth_mb_s and case.head.bandwidth_mb_s
    ]


def _bandwidth(side: Side) -> tuple[str, str]:
    return quantity(side.bandwidth_mb_s, ""), share(side.peak_share)


def share(of_peak: float | None) -> str:
    if of_peak is None:
        return "-"
    return f"{of_peak:.1%}" if of_peak >= 0.01 else f"{100 * of_peak:.2g}%"


class Bandwidth(NamedTuple):
    card: str
    backend: str
    kernel: str
    mb_s: float | None
    peak_share: float | None


def bandwidth_notes(figures: Iterable[Bandwidth]) -> Iterator[str]:
    """What to know of bandwidths from several devices: each one's peak, and what CUDA omits."""
    peaks: dict[str, None] = {}
    unknown: dict[str, None] = {}
    skips_stores = False
    for each in figures:
        if each.mb_s and each.peak_share:
            peaks[f"{each.mb_s / each.peak_share / 1000:,.6g} GB/s for {each.card}"] = None
        else:
            unknown[each.card] = None
        skips_stores |= each.backend == "cuda" and each.kernel in ("gather", "multigather")
    if peaks:
        yield f"Shares are of these peaks: {_some(list(peaks), '')}."
    if unknown:
        yield (
            f"No peak is known for results of {_some(list(unknown), '')}, so they have no share. "
            "`ttbench import --peak` gives one to a Spatter table."
        )
    if skips_stores:
        yield "Spatter's CUDA gather and multigather skip the dense stores that other backends do."


def unmatched_rows(comparison: Comparison) -> list[list[str]]:
    return [
        [case.side, str(case.result.case), title(case), case.result.device, case.reason]
        for case in comparison.unmatched
    ]


def _worsening(case: ComparedCase) -> float:
    """Above 1 where head is worse, whichever way the metric points. 0 with no ratio."""
    return 1 / case.ratio if case.ratio and case.better == "higher" else case.ratio or 0


def markdown(comparison: Comparison) -> str:
    severity = list(_VERDICTS)
    cases = sorted(
        comparison.cases, key=lambda c: (severity.index(c.verdict), c.advisory, -_worsening(c))
    )
    blocks = [f"**{escape(summary(comparison))}**"]
    if notes := [*error_lines(comparison)[:_MARKDOWN_DIFFERENCES], *comparison.notes]:
        blocks.append(bullets(notes))
    if differences := difference_lines(comparison)[:_MARKDOWN_DIFFERENCES]:
        blocks += ["What differs:", bullets(differences)]
    if cases:
        blocks += [*markdown_table(CASE_HEADERS, list(map(case_row, cases))), key(comparison)]
    if bandwidths := bandwidth_rows(cases):
        blocks += markdown_table(BANDWIDTH_HEADERS, bandwidths)
    if comparison.unmatched:
        blocks += markdown_table(UNMATCHED_HEADERS, unmatched_rows(comparison))
    return "\n\n".join(blocks)


def escape(text: str) -> str:
    """Markdown that shows this text on one line, and links or notifies nobody."""
    text = html.escape(" ".join(displayable(text).split()), quote=False)
    text = re.sub(r"[\\`*_\[\]|~$]|^[-+=]|(?<=\d)[.)](?!\S)|:(?=\S)|(?<=www)\.", r"\\\g<0>", text)
    # GitHub finds mentions and issue numbers after it has read the escapes.
    return re.sub("[@#]", r"\\\g<0><!---->", text)


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line[:600])}" for line in lines)


def markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    shown = [list(map(escape, row)) for row in rows[:_MARKDOWN_ROWS]]
    lines = [headers, ["---"] * len(headers), *shown]
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    if len(rows) > len(shown):
        yield f"{len(rows) - len(shown):,} more rows are left out."
