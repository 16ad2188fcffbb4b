"""Series, comparisons and changes on a terminal."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ttbench.history import report
from ttbench.models.history import Change, Comparison, Series, SeriesHistory, Subject
from ttbench.models.results import COMMAND
from ttbench_cli.terminal import print_table, say

_MINUTE = "%Y-%m-%d %H:%M"


def print_comparison(comparison: Comparison) -> None:
    if comparison.cases:
        print_table(report.CASE_HEADERS, map(report.case_row, comparison.cases), "")
        say(report.key(comparison) + "\n")
    if bandwidths := report.bandwidth_rows(comparison.cases):
        print_table(report.BANDWIDTH_HEADERS, bandwidths, "")
        say("")
    if comparison.unmatched:
        print_table(report.UNMATCHED_HEADERS, report.unmatched_rows(comparison), "")
        say("")
    differences = [f"Differs in {line}" for line in report.difference_lines(comparison)]
    notes = [*differences, *report.error_lines(comparison), *comparison.notes]
    for line in [*notes, report.summary(comparison)]:
        say(" ".join(line.split()))


def print_series(found: Sequence[Series]) -> None:
    print_table(
        ("series", "what", "on", "results", "latest", "at (UTC)"), map(_series_row, found), ""
    )
    if any(map(_has_no_figure, found)):
        say(f"Some have no figure: {report.NO_SIMULATED_FIGURE}.")


def print_lines(history: SeriesHistory) -> None:
    say(f"{report.title(history)}, on {history.device_class}")
    steps = Counter(change.line for change in history.changes)
    rows = (
        [
            line.id,
            line.branch,
            line.runtime,
            line.origin,
            line.results,
            len(line.devices),
            steps[line.id],
            line.last_at.strftime(_MINUTE),
        ]
        for line in history.lines
    )
    headers = ("line", "branch", "runtime", "origin", "results", "chips", "changes", "last (UTC)")
    print_table(headers, rows, "None of its results match.")


def print_changes(found: Sequence[Change]) -> None:
    headers = ("change", "at (UTC)", "job", "what", "line", "commit", "on", "before", "after")
    print_table((*headers, "step", "what else changed", "expected"), map(_change_row, found), "")
    if any(change.advisory for change in found):
        say(f"{report.ADVISORY}.")
    explained = defaultdict(list)
    for change in found:
        if told := change.explanation:
            bisection = f", by bisection {told.bisection_id}" * (told.state != "running")
            how = told.state.replace("_", " ") + (bisection if told.bisection_id else "")
            explained[f"{how}. {told.summary}"].append(str(change.id))
    for text, ids in explained.items():
        more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
        say(f"Change {ids[0]}{more}: {text}")


def _has_no_figure(series: Series) -> bool:
    simulated = series.fidelity == "simulated" and series.kind != COMMAND
    return simulated and series.value is None and series.latest.verified


def _series_row(series: Series) -> list[object]:
    latest = series.latest
    figure = report.no_figure(series) if series.value is None else _figure(series.value, series)
    return [
        series.id,
        report.title(series),
        series.device_class,
        series.results,
        figure if latest.verified else "FAILED",
        latest.created_at.strftime(_MINUTE),
    ]


def _change_row(change: Change) -> list[object]:
    step = change.verdict if change.ratio is None else f"{change.ratio - 1:+.1%} {change.verdict}"
    step += " (advisory)" * change.advisory
    causes = [each for each in change.differences if each.field != "label.commit"]
    return [
        change.id,
        change.created_at.strftime(_MINUTE),
        change.job_id,
        report.title(change),
        report.line_name(change),
        report.suspects(change),
        f"only {change.device}" if change.scope == "chip" else change.device_class,
        _figure(change.before, change),
        _figure(change.after, change),
        f"{step} (no longer found)" if change.vanished else step,
        "; ".join(map(report.describe, causes)) or None,
        "; ".join(f"by {m.user}" + (f": {m.note}" if m.note else "") for m in change.marks) or None,
    ]


def _figure(value: float, subject: Subject) -> str:
    return report.quantity(value, subject.unit, subject.fidelity)
