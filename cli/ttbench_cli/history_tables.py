"""Series, comparisons and changes on a terminal."""

from collections.abc import Sequence

from ttbench.history import report
from ttbench.models.history import Change, Comparison, Series
from ttbench_cli.terminal import print_table, say

_MINUTE = "%Y-%m-%d %H:%M"


def print_comparison(comparison: Comparison) -> None:
    if comparison.cases:
        print_table(report.CASE_HEADERS, map(report.case_row, comparison.cases), "")
        say(report.key(comparison) + "\n")
    if comparison.unmatched:
        print_table(report.UNMATCHED_HEADERS, report.unmatched_rows(comparison), "")
        say("")
    differences = [f"Differs in {line}" for line in report.difference_lines(comparison)]
    for line in [*differences, *report.error_lines(comparison), report.summary(comparison)]:
        say(" ".join(line.split()))


def print_series(found: Sequence[Series]) -> None:
    print_table(
        ("series", "what", "on", "results", "latest", "at (UTC)"),
        map(_series_row, found),
        "No series match. `ttbench submit FILE` starts some.",
    )


def print_changes(found: Sequence[Change]) -> None:
    headers = ("change", "at (UTC)", "job", "what", "device", "before", "after", "step")
    print_table(
        (*headers, "what else changed", "expected"),
        map(_change_row, found),
        "No changes found. A step shows once a few results have stayed at its new level.",
    )


def _series_row(series: Series) -> list[object]:
    latest = series.latest
    value = latest.device_cycles if series.unit == "cycles" else latest.time_s
    return [
        series.id,
        report.title(series),
        series.device_class,
        series.results,
        report.quantity(value, series.unit) if latest.verified else "FAILED",
        latest.created_at.strftime(_MINUTE),
    ]


def _change_row(change: Change) -> list[object]:
    mark = change.expected
    direction = "slower" if change.after > change.before else "faster"
    return [
        change.id,
        change.created_at.strftime(_MINUTE),
        change.job_id,
        report.title(change),
        change.device,
        report.quantity(change.before, change.unit),
        report.quantity(change.after, change.unit),
        direction if change.ratio is None else f"{change.ratio - 1:+.1%} {direction}",
        "; ".join(map(report.describe, change.differences)) or None,
        mark and f"by {mark.user}" + (f": {mark.note}" if mark.note else ""),
    ]
