"""A result as comparisons see it, and what differs between two."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ttbench.models.history import Unit

_CLOCK_JITTER = 0.01

Differing = tuple[str, str | None, str | None]  # a field, and its two values


@dataclass(slots=True, kw_only=True)
class Run:
    result_id: int
    job_id: int | None
    case: int
    created_at: datetime
    series: str
    workload: str
    device: str
    verified: bool
    error: str | None
    value: float | None  # the best time, or the cycles
    samples: Sequence[float]
    bandwidth_mb_s: float | None
    clock_mhz: float | None
    subject: dict[str, Any]  # the fields of ttbench.models.history.Subject
    circumstances: Mapping[str, str]


def unit_of(fidelity: str) -> Unit:
    return "cycles" if fidelity == "simulated" else "s"


def circumstances(
    device: Mapping[str, Any],
    software: Mapping[str, str],
    labels: Mapping[str, str],
    options: Mapping[str, Any],
) -> dict[str, str]:
    """Everything about a run that could explain its figure, under the names that people see."""
    found = {
        **software,
        "chip": device["name"],
        "card": device["card"],
        "firmware": device["firmware"],
        **{f"label.{key}": value for key, value in labels.items()},
        **{
            f"option.{key}": v if isinstance(v, str) else json.dumps(v)
            for key, v in options.items()
        },
    }
    return {field: value for field, value in found.items() if value is not None}


def differences(base: Run, head: Run) -> list[Differing]:
    old, new = base.circumstances, head.circumstances
    found = [
        (field, old.get(field), new.get(field))
        for field in {**old, **new}
        if old.get(field) != new.get(field)
    ]
    clocks = base.clock_mhz, head.clock_mhz
    if clocks[0] and clocks[1] and not math.isclose(clocks[0], clocks[1], rel_tol=_CLOCK_JITTER):
        found.append(("clock_mhz", f"{clocks[0]:g}", f"{clocks[1]:g}"))
    return found
