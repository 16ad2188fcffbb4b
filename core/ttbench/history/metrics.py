"""A result's named figures: their units, which way is better, and their series."""

import math
import re
from collections.abc import Container

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest
from ttbench.models.results import Better, Measurement, Metric

MAX_METRICS = 1000  # of one result

_PER_SECOND = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "milliseconds"], 1e3),
    **dict.fromkeys(["us", "µs", "μs", "usec", "microseconds"], 1e6),
    **dict.fromkeys(["ns", "nsec", "nanoseconds"], 1e9),
}
_TINY = 1e-30  # a figure below it counts as 0, so that no ratio overflows
_SIZE = re.compile(r"(?:[kmgt]i?)?b|bytes", re.IGNORECASE)
_FIRST = {"measured": ("time", "s"), "simulated": ("cycles", "cycles")}


def first_metric(fidelity: str) -> tuple[str, str]:
    """The name and unit of the figure that a case's own series follows."""
    return _FIRST[fidelity]


def first_value(result: Measurement) -> float | None:
    return result.device_cycles if result.fidelity == "simulated" else result.time_s


def named_metrics(result: Measurement) -> list[Metric]:
    """Its metrics but for the time or cycles, which it holds in fields of their own."""
    first, _ = first_metric(result.fidelity)
    return [metric for metric in result.metrics if metric.name != first]


def metric_series_id(result: Measurement, metric: Metric, device_class: str) -> str:
    """Code and builds are not in it, as they are what changes along a line."""
    parts = [result.kind, result.name, metric.name, metric.unit, result.fidelity, device_class]
    return "m1-" + content_digest(parts)[:20]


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
    first, _ = first_metric(result.fidelity)
    named: dict[str, Metric] = {}
    for number, given in enumerate(result.metrics):
        if (given.series or "").startswith("s1-"):
            continue  # an export's copy of fields that a program may have edited since
        metric = normalised(given)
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
    counted = metric.unit in ("cycles", "count") or _SIZE.fullmatch(metric.unit)
    if result.fidelity == "simulated" and not counted:
        return "a simulator gives only cycles, sizes and counts"
    return None


def _better(unit: str) -> Better | None:
    amount, _, per = unit.partition("/")
    if _PER_SECOND.keys() & per.split("/"):  # such as tokens/s, or tokens/s/user
        return "higher"
    return "lower" if amount in (*_PER_SECOND, "cycles") or _SIZE.fullmatch(unit) else None
