"""A result's named figures: their units, which way is better, and their series."""

import math
import re
from collections.abc import Container

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest
from ttbench.models.results import COMMAND, PROFILE, Better, Measurement, Metric

MAX_METRICS = 1000  # of one result
DEVICE_TIME = "device_time"

_PER_SECOND = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e3),
    **dict.fromkeys(["us", "µs", "μs", "usec", "microsecond", "microseconds"], 1e6),
    **dict.fromkeys(["ns", "nsec", "nanosecond", "nanoseconds"], 1e9),
}
_TINY = 1e-30  # a figure below it counts as 0, so that no ratio overflows
_SIZE = re.compile(r"(?:[kmgt]i?)?b|bytes", re.IGNORECASE)
_RATE = re.compile(r"fps|[kmgtp]?flops", re.IGNORECASE)
_FIRST = {"measured": ("time", "s"), "simulated": ("cycles", "cycles")}
# An outcome has no figure. Its series says whether the command succeeded.
_FIRST_OF_A_COMMAND = {"measured": ("wall_time", "s"), "simulated": ("outcome", "")}


def first_metric(kind: str, fidelity: str) -> tuple[str, str]:
    """The name and unit of the figure that a case's own series follows."""
    if kind == PROFILE:
        return DEVICE_TIME, "s"
    return (_FIRST_OF_A_COMMAND if kind == COMMAND else _FIRST)[fidelity]


def first_value(result: Measurement) -> float | None:
    if result.fidelity == "measured":
        return result.time_s
    return None if result.kind == COMMAND else result.device_cycles


def named_metrics(result: Measurement) -> list[Metric]:
    """Its metrics but for the time or cycles, which it holds in fields of their own."""
    first, _ = first_metric(result.kind, result.fidelity)
    return [metric for metric in result.metrics if metric.name != first]


def metric_series_id(result: Measurement, name: str, unit: str, device_class: str) -> str:
    """Code and builds are not in it, as they are what changes along a line."""
    parts = [result.kind, result.name, name, unit, result.fidelity, device_class]
    return "m1-" + content_digest(parts)[:20]


def is_time(unit: str) -> bool:
    return unit in _PER_SECOND


def is_counted(unit: str) -> bool:
    """Whether it is cycles, a size or a count, which are all that a simulator can give."""
    return unit in ("cycles", "count") or bool(_SIZE.fullmatch(unit))


def in_seconds(value: float, unit: str) -> float:
    """A value that is no time stays as it is."""
    return value / _PER_SECOND.get(unit, 1.0)


def normalised(metric: Metric) -> Metric:
    """With a time as its best sample in seconds, and `better` from the unit unless it is given."""
    unit, scale = metric.unit.strip(), 1.0
    if unit in _PER_SECOND:
        unit, scale = "s", _PER_SECOND[unit]
    value, *samples = (
        each / scale if abs(each) >= _TINY else 0.0 for each in [metric.value, *metric.samples]
    )
    if unit == "s" and samples:
        value = min(samples)
    better = metric.better or _better(unit)
    return Metric(name=metric.name, value=value, unit=unit, better=better, samples=samples)


def checked_metrics(result: Measurement) -> list[Metric]:
    """The named metrics of a result from outside, normalised, or an error that names one."""
    first, _ = first_metric(result.kind, result.fidelity)
    named: dict[str, Metric] = {}
    for number, given in enumerate(result.metrics):
        if given.series and (given.series.startswith("s1-") or given.name == first):
            continue  # an export's copy of fields that a program may have edited since
        metric = normalised(given)
        if metric.name == first == "outcome":
            raise InvalidInput(f"{first!r} is ttbench's own name", field=f"metrics[{number}]")
        if metric.name == first:
            if not math.isclose(metric.value, first_value(result) or 0, rel_tol=1e-3):
                own = "device_cycles" if result.fidelity == "simulated" else "time_s"
                raise InvalidInput(f"{first!r} must equal {own}", field=f"metrics[{number}]")
        elif fault := _fault(result, metric, named):
            raise InvalidInput(fault, field=f"metrics[{number}]")
        else:
            named[metric.name] = metric
    return list(named.values())


def _fault(result: Measurement, metric: Metric, seen: Container[str]) -> str | None:
    if not result.verified:
        return "a failed result cannot have this figure"
    if not result.name:
        return "its series goes by the case's name, so give the result a `name`"
    if metric.name in seen:
        return f"{metric.name!r} is given twice"
    if result.fidelity == "simulated" and not is_counted(metric.unit):
        return "a simulator gives only cycles, sizes and counts"
    return None


def _better(unit: str) -> Better | None:
    amount, _, per = unit.partition("/")
    if _PER_SECOND.keys() & per.split("/") or _RATE.fullmatch(unit):  # such as tokens/s/user
        return "higher"
    return "lower" if amount in (*_PER_SECOND, "cycles") or _SIZE.fullmatch(unit) else None
