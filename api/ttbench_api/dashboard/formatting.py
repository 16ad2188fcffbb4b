"""Figures, times and settings as the pages spell them."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from ttbench.history.report import no_figure, quantity, title
from ttbench.models.history import Change, Point, Subject
from ttbench.models.jobs import Job
from ttbench.models.results import Result

_ANSWERS = {
    "reference": "verified",
    "self": "self-checked",
    "imported": "imported",
    "none": "unchecked",
}


def subject(what: Subject) -> str:
    """Its title without the name: the configuration, or the name of a user's metric."""
    return title(what).removeprefix(f"{what.name}: ")


def figure(result: Result, series: str | None = None) -> str:
    """Its metric in that series, or else in its own."""
    for metric in result.metrics:
        if metric.series == (series or result.series):
            return quantity(metric.value, metric.unit, result.fidelity)
    return no_figure(result) if result.verified else "-"


def answer(result: Result) -> str:
    """Only what ttbench compared with an independent reference is called verified."""
    if not result.verified:
        return "failed"
    return _ANSWERS[result.verification or "none"]


def cycles_and_clock(result: Result) -> str:
    """What goes beside a card's time. A simulator's cycles are its figure."""
    if result.time_s is None or result.device.backend != "tenstorrent":
        return ""
    cycles, clock = result.device_cycles, result.device.clock_mhz
    parts = [count(cycles, "cycle") if cycles else "", f"{clock:,.0f} MHz" if clock else ""]
    if result.kernel_time_s:
        parts.append(f"{quantity(result.kernel_time_s, 's')} without dispatch")
    return ", ".join(filter(None, parts))


def accuracy(run: Result | Point) -> str:
    pcc = "" if run.pcc is None else f"PCC {run.pcc:.6f}"
    error = "" if run.max_abs_error is None else f"largest error {run.max_abs_error:.3g}"
    return ", ".join(filter(None, [pcc, error]))


def bandwidth(mb_s: float | None) -> str:
    if mb_s is None:
        return ""
    return f"{mb_s:,.0f} MB/s" if mb_s >= 100 else f"{mb_s:.3g} MB/s"


def step(change: Change) -> str:
    way = "higher" if change.after > change.before else "lower"
    word = (way if change.verdict == "changed" else change.verdict) + ", advisory" * change.advisory
    if not change.ratio or change.ratio < 0:  # it starts at zero, ends there or crosses it
        return word
    return f"{max(change.ratio, 1 / change.ratio):.2f}\N{MULTIPLICATION SIGN} {word}"


def scope(change: Change) -> str:
    return f"only {change.device}" if change.scope == "chip" else "the whole line"


def is_explaining(changes: Iterable[Change]) -> bool:
    return any(each.explanation and each.explanation.state == "running" for each in changes)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for name, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {name}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2f} s"


def took(job: Job) -> str:
    if job.started_at is None or job.finished_at is None:
        return ""
    return duration((job.finished_at - job.started_at).total_seconds())


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def age(time: datetime) -> str:
    seconds = (datetime.now(timezone.utc) - time).total_seconds()
    if not -60 < seconds < 7 * 86_400:
        return f"{time:%Y-%m-%d}"
    return f"{duration(seconds)} ago" if seconds >= 120 else "just now"


def settings(values: Mapping[str, Any]) -> str:
    """Such as `layout=packed coalesce`. Switches that are off are left out."""
    return " ".join(
        name
        if value is True
        else f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in values.items()
        if value is not False and value is not None
    )
