"""Figures, times and settings as the pages spell them."""

import json
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from ttbench.history.report import quantity
from ttbench.kinds import get_kind
from ttbench.models.jobs import Job
from ttbench.models.results import Result


def summary(result: Result) -> str:
    return get_kind(result.kind).summary(result.config)


def figure(result: Result) -> str:
    if result.fidelity == "simulated":
        return quantity(result.device_cycles, "cycles")
    return quantity(result.time_s, "s")


def bandwidth(mb_s: float | None) -> str:
    if mb_s is None:
        return ""
    return f"{mb_s:,.0f} MB/s" if mb_s >= 100 else f"{mb_s:.3g} MB/s"


def step(ratio: float | None) -> str:
    """A change in time or cycles."""
    if ratio is None:
        return "up from zero"
    if ratio >= 1:
        return f"{ratio:.2f}\N{MULTIPLICATION SIGN} slower"
    return f"{1 / ratio:.2f}\N{MULTIPLICATION SIGN} faster" if ratio else "down to zero"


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
