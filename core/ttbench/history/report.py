"""A comparison in words and rows, for a terminal or a pull request."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from ttbench.models.history import ComparedCase, Comparison, Difference, Subject, Unit, Verdict
from ttbench.text import printable

CASE_HEADERS = ("case", "what", "base", "head", "ratio", "interval", "verdict")
UNMATCHED_HEADERS = ("only in", "case", "what", "reason")

# The worst first.
_VERDICTS: dict[Verdict, str] = {
    "broken": "no longer verifies",
    "slower": "slower",
    "failing": "fails on both sides",
    "too_noisy": "too noisy",
    "fixed": "verifies again",
    "faster": "faster",
    "same": "same",
}
_FEW_RUNS = 15
_MARKDOWN_ROWS = 100  # a comment on a pull request holds about 65,000 characters
_MARKDOWN_DIFFERENCES = 20


def title(subject: Subject) -> str:
    return f"{subject.name}: {subject.summary}" if subject.name else subject.summary


def quantity(value: float | None, unit: Unit) -> str:
    if value is None:
        return "-"
    if unit == "cycles":
        return f"{value:,.0f} simulated cycles"
    for name, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if value >= size:
            return f"{value / size:.4g} {name}"
    return f"{value / 1e-9:.4g} ns"


def describe(difference: Difference) -> str:
    old, new = ("(none)" if side is None else side for side in (difference.base, difference.head))
    return f"{difference.field}: {old} -> {new}"


def summary(comparison: Comparison) -> str:
    counts = comparison.counts
    parts = [f"{words}: {counts[name]}" for name, words in _VERDICTS.items() if counts.get(name)]
    if comparison.unmatched:
        parts.append(f"unmatched: {len(comparison.unmatched)}")
    base, head = (f"job {s}" if s.isdigit() else s for s in (comparison.base, comparison.head))
    found = ", ".join(parts) or "neither has results"
    start = "Compared" if comparison.compared else "Nothing to compare in"
    return f"{start} {head} against {base} ({found})."


def key(comparison: Comparison) -> str:
    text = (
        f"A ratio above 1 is slower. The threshold is {100 * comparison.threshold:g}%, and the "
        f"intervals hold together at {100 * comparison.confidence:g}% confidence."
    )
    if any(c.verdict == "too_noisy" and c.history_runs < _FEW_RUNS for c in comparison.cases):
        text += f" Intervals are wide until a case has run about {_FEW_RUNS} times."
    return text


def difference_lines(comparison: Comparison) -> list[str]:
    total = len(comparison.cases)
    return [
        describe(found) + (f" ({found.cases} of {total} cases)" if found.cases < total else "")
        for found in comparison.differences
    ]


def error_lines(comparison: Comparison) -> list[str]:
    failed = [case.head for case in comparison.cases if case.verdict == "broken"]
    return [f"Case {head.case} no longer verifies: {head.error}" for head in failed]


def case_row(case: ComparedCase) -> list[str]:
    interval = "-" if case.low is None else f"{case.low:.3f} to {case.high:.3f}"
    return [
        str(case.head.case),
        title(case),
        quantity(case.base.value, case.unit),
        quantity(case.head.value, case.unit),
        "-" if case.ratio is None else f"{case.ratio:.3f}",
        "exact" if case.ratio and case.unit == "cycles" else interval,
        _VERDICTS[case.verdict],
    ]


def unmatched_rows(comparison: Comparison) -> list[list[str]]:
    return [[c.side, str(c.result.case), title(c), c.reason] for c in comparison.unmatched]


def markdown(comparison: Comparison) -> str:
    severity = list(_VERDICTS)
    cases = sorted(comparison.cases, key=lambda c: (severity.index(c.verdict), -(c.ratio or 0)))
    blocks = [f"**{escape(summary(comparison))}**"]
    if notes := error_lines(comparison)[:_MARKDOWN_DIFFERENCES]:
        blocks.append(_bullets(notes))
    if differences := difference_lines(comparison)[:_MARKDOWN_DIFFERENCES]:
        blocks += ["What differs:", _bullets(differences)]
    if cases:
        blocks += [*_table(CASE_HEADERS, list(map(case_row, cases))), key(comparison)]
    if comparison.unmatched:
        blocks += _table(UNMATCHED_HEADERS, unmatched_rows(comparison))
    return "\n\n".join(blocks)


def escape(text: str) -> str:
    """Markdown that shows this text on one line, and links or notifies nobody."""
    text = html.escape(" ".join(printable(text).split()), quote=False)
    text = re.sub(r"[\\`*_\[\]|~$]|^[-+=]|(?<=\d)[.)](?!\S)|:(?=\S)|(?<=www)\.", r"\\\g<0>", text)
    # GitHub finds mentions and issue numbers after it has read the escapes.
    return re.sub("[@#]", r"\\\g<0><!---->", text)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line[:300])}" for line in lines)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    shown = [list(map(escape, row)) for row in rows[:_MARKDOWN_ROWS]]
    lines = [headers, ["---"] * len(headers), *shown]
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    if len(rows) > len(shown):
        yield f"{len(rows) - len(shown):,} more rows are left out."
