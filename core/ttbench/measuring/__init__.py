"""`ttbench.report` and `ttbench.measure`, for users' own scripts.

They run on any Python that has ttnn, so they need nothing but NumPy. Only `chip` imports ttnn.
"""

import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from time import perf_counter
from typing import Any, Generic, Literal, SupportsFloat, TypeVar

from ttbench.errors import InvalidInput
from ttbench.measuring.checking import Reference
from ttbench.measuring.errors import CannotTrace, CompiledWhileTimed, WrongAnswer

__all__ = ["CannotTrace", "CompiledWhileTimed", "Measurement", "WrongAnswer", "measure", "report"]

Better = Literal["lower", "higher"]
Mode = Literal["trace", "eager", "cpu"]
Output = TypeVar("Output")

_NO_REAL_CHIP = ("TT_METAL_SIMULATOR", "TT_METAL_MOCK_CLUSTER_DESC_PATH")


def report(name: str, value: SupportsFloat, unit: str = "", better: Better | None = None) -> None:
    """Record one figure in the job's result, or print it outside a job.

    Figures with the same name become samples of one metric. Without `better`, the unit decides.
    """
    _check_name(name, "name")
    number = _finite(value, f"the value of {name!r}")
    if not isinstance(unit, str):
        raise InvalidInput(f"the unit of {name!r} must be text, such as 'ms', not {unit!r}")
    if better not in ("lower", "higher", None):
        raise InvalidInput(f"better must be 'lower', 'higher' or None, not {better!r}")
    _record(name, number, unit, better, [number])


@dataclass(frozen=True)
class Measurement(Generic[Output]):
    """What `measure` found. On a simulator it has no samples and no rates."""

    name: str
    mode: Mode
    samples: list[float]  # seconds a call
    rates: dict[str, float]  # each kind of work a second, in the best sample
    output: Output  # what the last timed call gave

    @property
    def best(self) -> float | None:
        return min(self.samples, default=None)


def measure(
    function: Callable[[], Output],
    device: Any = None,
    *,
    name: str | None = None,
    mode: Literal["auto", "trace", "eager"] = "auto",
    runs: int = 10,
    calls: int = 1,
    warmup: int = 1,
    work: Mapping[str, SupportsFloat] | None = None,
    reference: Any = None,
    tolerance: float | None = None,
    pcc: float | None = None,
) -> Measurement[Output]:
    """Time `function()` on an open ttnn device, or on the CPU, and report `NAME.MODE.time`.

    `mode="auto"` replays a trace where it can, and otherwise calls the function eagerly. Each of
    the `runs` samples is the mean of `calls` calls. `work={"tokens": 32}` says what one call does,
    and adds the metric `NAME.MODE.tokens` in tokens/s.

    `reference` is the right output, or a function without arguments that gives it. The timed
    output must be within `tolerance` of it, or have a correlation of at least `pcc`; if both are
    given, it must pass both. Otherwise this raises `WrongAnswer` and reports nothing.
    """
    name = _name_of(function, name)
    _check_timing(device, mode, runs=runs, calls=calls, warmup=warmup)
    amounts = _amounts(work)
    expected = Reference.of(reference, tolerance, pcc)
    simulated = any(os.environ.get(variable) for variable in _NO_REAL_CHIP)
    if simulated:  # one sample is enough to try the mode, the guard and the check
        runs = calls = 1

    used: Mode
    if device is None:
        used, (output, samples) = "cpu", _on_cpu(function, runs, calls, warmup)
        if expected:
            expected.check(name, output)
    else:
        from ttbench.measuring import chip

        timer = chip.Timer(function, device, runs, calls, poisons=expected is not None)
        with timer.warmed_up(name, warmup):
            used, (output, samples) = _on_chip(timer.traced, timer.eager, name, mode)
        if expected:
            expected.check(name, output, chip.download)

    if simulated:
        checked = "and its output is right" if expected else "with no reference to check"
        _note(f"{name} ran in {used} mode, {checked}. A simulator gives no time or rate.")
        return Measurement(name, used, [], {}, output)
    _record(f"{name}.{used}.time", min(samples), "s", "lower", samples)
    for kind, amount in amounts.items():
        rates = [amount / seconds for seconds in samples]
        _record(f"{name}.{used}.{kind}", max(rates), f"{kind}/s", "higher", rates)
    best_rates = {kind: amount / min(samples) for kind, amount in amounts.items()}
    return Measurement(name, used, samples, best_rates, output)


def _on_cpu(
    function: Callable[[], Any], runs: int, calls: int, warmup: int
) -> tuple[Any, list[float]]:
    for _ in range(warmup):
        function()
    samples = []
    for _ in range(runs):
        output = None  # freeing the last one is not part of the next call
        start = perf_counter()
        for _ in range(calls):
            output = function()
        samples.append(max(perf_counter() - start, 1e-9) / calls)  # a coarse clock can give 0
    return output, samples


def _on_chip(
    traced: Callable[[], Output], eager: Callable[[], Output], name: str, mode: str
) -> tuple[Mode, Output]:
    if mode != "eager":
        try:
            return "trace", traced()
        except CannotTrace as error:
            if mode == "trace":
                raise
            _note(f"{name} runs in eager mode, because it cannot be traced: {error}")
    return "eager", eager()


def _record(
    name: str, value: float, unit: str, better: Better | None, samples: Sequence[float]
) -> None:
    folder = os.environ.get("TTBENCH_OUT")
    if not folder:
        shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        among = f" (best of {len(samples)})" if len(samples) > 1 else ""
        print(f"{name}: {shown} {unit}".rstrip() + among, flush=True)
        return
    metric = {"metric": name, "value": value, "unit": unit, "better": better, "samples": samples}
    line = f"{json.dumps(metric)}\n".encode()
    path = Path(folder, "metrics.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    # One unbuffered append, so that the lines of several processes never mix.
    with path.open("ab", buffering=0) as file:
        if file.write(line) != len(line):
            raise OSError(f"{path} has no room for the metric {name!r}")


def _note(text: str) -> None:
    print(f"ttbench: {text}", file=sys.stderr, flush=True)


# Checking the arguments, before anything slow has run.


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidInput(f"{what} must be one line of text, not {name!r}")


def _finite(value: Any, what: str) -> float:
    if getattr(value, "shape", None) == ():  # a NumPy scalar, or an array with no dimensions
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InvalidInput(f"{what} must be a number, not {type(value).__name__}")
    if not _is_finite(value):
        raise InvalidInput(f"{what} must be a finite number, not {value}")
    return int(value) if isinstance(value, Integral) else float(value)


def _is_finite(value: SupportsFloat) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # an integer too large for a float
        return False


def _name_of(function: object, name: str | None) -> str:
    if not callable(function):
        raise InvalidInput("measure takes a function to call, such as `lambda: model(x)`")
    if name is None:
        name = getattr(function, "__name__", "")
        if not name or not name.isidentifier():  # or all lambdas would share one history
            raise InvalidInput("this function has no name for its metrics: give measure a name=")
    _check_name(name, "name")
    return name


def _check_timing(device: object, mode: str, **counts: int) -> None:
    if mode not in ("auto", "trace", "eager"):
        raise InvalidInput(f"mode must be 'auto', 'trace' or 'eager', not {mode!r}")
    if device is None and mode == "trace":
        raise InvalidInput("mode='trace' needs a device")
    if device is not None and not hasattr(device, "set_program_cache_misses_allowed"):
        raise InvalidInput(f"device must be an open ttnn device, or None for the CPU: {device!r}")
    for what, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise InvalidInput(f"{what} must be a whole number of at least 1, not {count!r}")


def _amounts(work: Mapping[str, SupportsFloat] | None) -> dict[str, float]:
    if not isinstance(work, Mapping | None):
        raise InvalidInput(f"work must say what one call does, as in {{'tokens': 32}}: {work!r}")
    amounts = {}
    for kind, amount in (work or {}).items():
        _check_name(kind, "a kind of work")
        if kind == "time":
            raise InvalidInput("work cannot be named 'time', which is the name of the time")
        amounts[kind] = _finite(amount, f"work[{kind!r}]")
        if amounts[kind] <= 0:
            raise InvalidInput(f"work[{kind!r}] must be above 0, not {amount}")
    return amounts
