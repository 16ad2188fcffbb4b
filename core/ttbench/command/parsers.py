"""Each benchmark program's JSON: how to know it by its start, and what figures it holds.

Nothing here takes the data on trust. Everyone can read a message, so none quotes a file beyond a
metric's name or unit. Whole documents arrive with every number as a float.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttbench.errors import InvalidInput
from ttbench.history.metrics import is_time
from ttbench.models.results import Better
from ttbench.text import displayable

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,16}")  # in Python's default repr, and new in each run


class Figure(NamedTuple):
    """A metric as its file gives it. With no value, it is the best or middle sample."""

    name: str
    value: float | None
    unit: str
    samples: Sequence[float] = ()
    better: Better | None = None


class Note(NamedTuple):
    """Why a benchmark has no figure, or not the name that it asked for."""

    name: str
    reason: str


@dataclass(frozen=True)
class Facts:
    """What a file says about its run, unchecked."""

    created_at: object = None
    commit: object = None
    commit_time: object = None
    branch: object = None
    dirty: object = None
    host: object = None
    arch: object = None
    cpu: object = None


@dataclass(frozen=True)
class Format:
    title: str
    recognises: Callable[[Any], bool]  # is given the document's start, which may end anywhere
    figures: Callable[[Any], Iterator[Figure | Note]]
    facts: Callable[[Any], Facts] = field(default=lambda _: Facts())


def fitted(text: str, width: int = 256) -> str:
    """One line that can be stored and shown. A long one is cut, and ends in a digest."""
    text = _ADDRESS.sub("", text.strip())
    shown = displayable(text[: width + 1]).replace("\n", "\\n").replace("\t", "\\t")
    if len(shown) <= width:
        return shown
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"{shown[: width - 10]} #{digest[:8]}"


# Looking into data that may have any shape.


def _at(data: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(step, int):
            data = data[step] if isinstance(data, list) and data else None
        else:
            data = data.get(step) if isinstance(data, dict) else None
    return data


def _keys(data: Any, *path: str | int) -> set[str]:
    found = _at(data, *path)
    return set(found) if isinstance(found, dict) else set()


def _object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{what} must be an object")
    return value


def _rows(value: object, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        raise InvalidInput(f"{what} must be a list of objects")
    return value


def _name(value: object, key: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InvalidInput(f"each entry needs a `{key}`, as text")
    return fitted(value) or "unnamed"


def _unit(value: object, name: str) -> str:
    if not isinstance(value, str | None):
        raise InvalidInput(f"the unit of {name!r} is not text")
    return fitted(value or "", 64)


def _number(value: object, name: str) -> float:
    if not isinstance(value, float):
        fault = "is missing" if value is None else "is not a number"
        raise InvalidInput(f"a value of {name!r} {fault}")
    return value


def _numbers(values: object, name: str) -> list[float]:
    if not isinstance(values, list | None):
        raise InvalidInput(f"the samples of {name!r} are not a list")
    return [_number(value, name) for value in values or []]


def _with_parameters(name: str, parameters: Mapping[str, object]) -> str:
    pairs = [
        f"{key}={value:.15g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in sorted(parameters.items())
        if isinstance(value, str | float | bool)
    ]
    return fitted(f"{name}[{','.join(pairs)}]") if pairs else name


def _numbered(names: Sequence[str]) -> Iterator[tuple[str, list[Note]]]:
    """Only their order tells apart the benchmarks that share a name."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        if seen[name] == 1:
            yield name, []
        else:
            reason = "these share a name, so they are numbered in order; name them apart"
            yield f"{name} #{seen[name]}", [Note(name, reason)]


def _time(name: str, samples: object, statistics: Mapping[str, Any]) -> Figure:
    """`min` is the best sample, so a file that leaves the samples out gives the same figure."""
    if found := _numbers(samples, name):
        return Figure(name, None, "s", found)
    given = (statistics.get(key) for key in ("min", "median", "mean"))
    return Figure(name, _number(next((v for v in given if v is not None), None), name), "s")


# pytest-benchmark


def _is_pytest(start: Any) -> bool:
    if "machine_info" in _keys(start) and _keys(start) & {"commit_info", "benchmarks"}:
        return True
    in_machine, in_row = _keys(start, "machine_info"), _keys(start, "benchmarks", 0)
    return "python_compiler" in in_machine or {"fullname", "stats"} <= in_row


def _pytest(data: Any) -> Iterator[Figure | Note]:
    rows = _rows(data.get("benchmarks"), "`benchmarks`")
    names = _numbered([_name(row.get("fullname"), "fullname") for row in rows])
    for row, (name, notes) in zip(rows, names, strict=True):
        stats = _object(row.get("stats"), f"the `stats` of {name!r}")
        yield from notes
        yield _time(name, stats.get("data"), stats)


def _pytest_facts(data: Any) -> Facts:
    def of_commit(key: str) -> object:
        value = _at(data, "commit_info", key)
        unknown = ("unversioned", "unknown", "(unknown)", "(detached head)")
        return None if value in unknown else value

    cpu = _at(data, "machine_info", "cpu")
    return Facts(
        created_at=data.get("datetime"),
        commit=of_commit("id"),
        commit_time=of_commit("time"),
        branch=of_commit("branch"),
        dirty=of_commit("dirty"),
        host=_at(data, "machine_info", "node"),
        arch=_at(data, "machine_info", "machine"),
        cpu=_at(cpu, "brand_raw") or _at(cpu, "brand"),
    )


# Google Benchmark

_NOT_COUNTERS = {
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index"),
    *("threads", "iterations", "real_time", "cpu_time"),
}
_COUNTER_UNITS = {"bytes_per_second": "B/s", "items_per_second": "items/s"}


def _is_google(start: Any) -> bool:
    in_context, in_row = _keys(start, "context"), _keys(start, "benchmarks", 0)
    return (
        {"date", "num_cpus"} <= in_context
        or {"real_time", "time_unit"} <= in_row
        or {"run_name", "run_type"} <= in_row
        or ("context" in _keys(start) and _at(start, "benchmarks") == [])
    )


def _google(data: Any) -> Iterator[Figure | Note]:
    runs = defaultdict(list)
    for row in _rows(data.get("benchmarks"), "`benchmarks`"):
        if not row.keys() & {"big_o", "rms"}:
            name = _name(row.get("run_name", row.get("name")), "name")
            family = row.get("family_index")  # one name can be registered twice
            runs[name, family if isinstance(family, float) else None].append(row)
    names = _numbered([name for name, _ in runs])
    for rows, (name, notes) in zip(runs.values(), names, strict=True):
        yield from notes
        if any(row.get("error_occurred") for row in rows):
            yield Note(name, "these reported an error, so they have no figure")
        elif any(row.get("skipped") for row in rows):
            yield Note(name, "these were skipped, so they have no figure")
        else:
            yield from _google_run(name, rows)


def _google_run(name: str, rows: list[dict[str, Any]]) -> Iterator[Figure]:
    repetitions = [row for row in rows if row.get("run_type") != "aggregate"]
    middles = [r for kind in ("median", "mean") for r in rows if r.get("aggregate_name") == kind]
    if not (rows := repetitions or middles[:1]):
        raise InvalidInput(f"{name!r} has no repetition, median or mean")
    unit = _unit(rows[0].get("time_unit"), name)
    if not is_time(unit) or any(row.get("time_unit") != unit for row in rows):
        raise InvalidInput(f"{name!r} needs one `time_unit`: ns, us, ms or s")

    def figure(name: str, values: list[float], unit: str) -> Figure:
        return Figure(name, None, unit, values) if repetitions else Figure(name, values[0], unit)

    yield figure(name, [_number(row.get("real_time"), name) for row in rows], unit)
    counters = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            if isinstance(value, float) and key not in _NOT_COUNTERS:
                counters[key].append(value)
    for key, values in counters.items():
        yield figure(f"{name}/{key}", values, _COUNTER_UNITS.get(key, ""))


def _google_facts(data: Any) -> Facts:
    return Facts(created_at=_at(data, "context", "date"), host=_at(data, "context", "host_name"))


# hyperfine


def _is_hyperfine(start: Any) -> bool:
    keys = _keys(start, "results", 0)
    return "command" in keys and bool(keys & {"mean", "times", "exit_codes"})


def _hyperfine(data: Any) -> Iterator[Figure | Note]:
    rows = _rows(data.get("results"), "`results`")
    for row, (name, notes) in zip(rows, _numbered(list(map(_command, rows))), strict=True):
        yield from notes
        codes = row.get("exit_codes")
        if isinstance(codes, list) and any(code != 0 for code in codes):
            yield Note(name, "these exited with an error, so they have no figure")
        else:
            yield _time(name, row.get("times"), row)


def _command(row: Mapping[str, Any]) -> str:
    """A command that has a name of its own may not show its parameters."""
    name = _name(row.get("command"), "command")
    parameters = _object(row.get("parameters") or {}, f"the `parameters` of {name!r}")
    words = {*name.split(), *re.split(r"[^\w.]+", name)}
    return _with_parameters(name, {k: v for k, v in parameters.items() if str(v) not in words})


# github-action-benchmark's custom JSON


def _is_action(start: Any) -> bool:
    return isinstance(start, list) and any({"name", "unit", "value"} <= _keys(r) for r in start)


def _action(data: Any) -> Iterator[Figure | Note]:
    rows = _rows(data, "the file")
    given = [(name := _name(r.get("name"), "name"), _unit(r.get("unit"), name)) for r in rows]
    units = Counter(name for name, _ in set(given))
    names = _numbered([name if units[name] == 1 else f"{name}[{unit}]" for name, unit in given])
    for row, (_, unit), (name, notes) in zip(rows, given, names, strict=True):
        if isinstance(value := row.get("value"), str):
            with suppress(ValueError):
                value = float(value)
        yield from notes
        yield Figure(name, _number(value, name), unit)


# Bencher

_MEASURE_UNITS = {"latency": "ns", "throughput": "ops/s"}
_BOUNDS = {"lower_value", "upper_value"}


def _is_bencher(start: Any) -> bool:
    """Version 0 has no key of its own, so all of the start must have its shape."""
    if not isinstance(start, dict):
        return False
    if any(_keys(_at(each, 0), "measures") for each in start.values()):
        return all(isinstance(each, list) for each in start.values())
    if not all(isinstance(each, dict) for each in start.values()):
        return False
    measures = [pair for each in start.values() for pair in each.items()]
    if not all(isinstance(m, dict) and m.keys() <= {"value", *_BOUNDS} for _, m in measures):
        return False
    return any(
        type(m.get("value")) in (int, float) or (m and key in _MEASURE_UNITS) for key, m in measures
    )


def _bencher(data: Any) -> Iterator[Figure | Note]:
    for key, entry in data.items():
        name = _name(key, "name")
        if not isinstance(entry, list):
            yield from _measures(name, entry)
            continue
        rows = _rows(entry, repr(name))
        sets = [_object(row.get("parameters") or {}, "`parameters`") for row in rows]
        names = _numbered([_with_parameters(name, each) for each in sets])
        for row, (variant, notes) in zip(rows, names, strict=True):
            yield from notes
            yield from _measures(variant, row.get("measures"))


def _measures(benchmark: str, measures: object) -> Iterator[Figure]:
    for measure, values in _object(measures, f"the measures of {benchmark!r}").items():
        name, unit = fitted(f"{benchmark}/{measure}"), _MEASURE_UNITS.get(measure.lower(), "")
        for key in [k for k in _object(values, repr(name)) if k not in _BOUNDS] or ["value"]:
            full = name if key == "value" else fitted(f"{name}/{key}")
            yield Figure(full, _number(values.get(key), full), unit)


# tt-metal


def _is_tt_metal(start: Any) -> bool:
    in_row = _keys(start, "measurements", 0)
    return {"run_start_ts", "run_type"} <= _keys(start) or {"step_name", "iteration"} <= in_row


def _tt_metal(data: Any) -> Iterator[Figure | Note]:
    """Each run has a file of its own, so names begin with what tells runs apart."""
    model, batch = data.get("ml_model_name"), {"batch": data.get("batch_size")}
    run = _with_parameters(fitted(model) if isinstance(model, str) else "", batch)
    samples = defaultdict(list)
    for row in _rows(data.get("measurements"), "`measurements`"):
        step, name = _name(row.get("step_name"), "step_name"), _name(row.get("name"), "name")
        samples[step, name].append(_number(row.get("value"), f"{step}/{name}"))
    for (step, name), values in samples.items():
        yield Figure("/".join(filter(None, [run, step, name])), None, _hinted_unit(name), values)


def _hinted_unit(name: str) -> str:
    """As in `time(s)`, `decode_t/s/u`, `images_per_sec` or `latency_ms`."""
    name = re.sub(r"/sec(ond)?\b", "/s", name.replace("_per_", "/"))
    hint = re.search(
        r"[(\[]([^()\[\]]{1,64})[)\]]$"
        r"|([A-Za-z]{1,24}/s(?:/[A-Za-z]{1,24})?)$"
        r"|(?:^|[_ ])([mun]?s|sec|seconds|cycles|bytes|count|fps)$",
        name,
    )
    return "".join(hint.groups("")).strip() if hint else ""


def _tt_metal_facts(data: Any) -> Facts:
    return Facts(
        created_at=data.get("run_start_ts"),
        commit=data.get("git_commit_hash"),
        commit_time=data.get("git_commit_ts"),
        branch=data.get("git_branch_name"),
        host=data.get("device_hostname"),
    )


# ttbench's own JSON Lines


def _is_own(start: Any) -> bool:
    keys = _keys(start)
    named = isinstance(_at(start, "metric"), str)
    return named and ("value" in keys or keys <= {"metric", "unit", "better", "samples"})


def _own(lines: Any) -> Iterator[Figure | Note]:
    """Each line is a figure. The caller joins those that share a name."""
    for line in lines:
        name = _name(_object(line, "each line").get("metric"), "metric")
        if (better := line.get("better")) not in ("lower", "higher", None):
            raise InvalidInput(f"`better` of {name!r} must be lower, higher or null")
        value, unit = _number(line.get("value"), name), _unit(line.get("unit"), name)
        yield Figure(name, value, unit, _numbers(line.get("samples"), name), better)


GOOGLE = Format("Google Benchmark", _is_google, _google, _google_facts)
TT_METAL = Format("tt-metal", _is_tt_metal, _tt_metal, _tt_metal_facts)
OWN = Format("ttbench", _is_own, _own)
FORMATS = (
    OWN,
    Format("pytest-benchmark", _is_pytest, _pytest, _pytest_facts),
    GOOGLE,
    Format("hyperfine", _is_hyperfine, _hyperfine),
    Format("github-action-benchmark", _is_action, _action),
    TT_METAL,
    Format("Bencher", _is_bencher, _bencher),
)
