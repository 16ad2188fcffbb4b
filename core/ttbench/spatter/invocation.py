"""From the flags of `ttbench spatter` to the job that they ask for."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.kinds import Suite
from ttbench.models.jobs import JobRequest
from ttbench.spatter.flags import CASE_FLAGS, Flag, flag_for
from ttbench.spatter.options import LAYOUTS, OPTIONS, read_options, read_scale
from ttbench.spatter.parsing import NUMBER_RANGES, read_kernel, resolve
from ttbench.spatter.patterns import read_pattern
from ttbench.spatter.suites import read_suite
from ttbench.spatter.values import choice, decimal, shown
from ttbench.spatter.workload import DELTA_OF, PATTERN_KEYS
from ttbench.submission.body import ValueCounter, decode_job
from ttbench.validation import validate

_BACKENDS = {"serial": "cpu", "openmp": "cpu", "tenstorrent": "tenstorrent"}
_LEAST = {"--omp-threads": 1, "--verbosity": 0, "-q": 0, "--shared-memory": 0, "--op": 0}

_MAX_SEED = 2**31 - 1
_RENAMED = {"--runs": "nruns", "--random": "seed"}


@dataclass(frozen=True, kw_only=True)
class Invocation:
    request: JobRequest
    suite: Suite  # the request's cases, resolved here so that a mistake starts nothing
    backend: str | None  # as -b names it
    verbosity: int
    aggregate: bool
    as_json: bool
    requirements: list[str]  # as --with gives them
    warnings: list[str]  # about the flags


def read_invocation(
    flags: Sequence[Flag], labels: Mapping[str, str], environment: Mapping[str, str]
) -> Invocation:
    flags = [_modern(flag) for flag in flags]
    case_flags = [flag for flag in flags if flag.name in CASE_FLAGS]
    case = _case_from_flags(case_flags)
    given = {flag.name: _value(flag) for flag in flags if flag.name not in CASE_FLAGS}
    warnings = []
    if "--file" in given:
        request = _read_file(given["--file"])
        if ignored := ", ".join(dict.fromkeys(flag.label for flag in case_flags)):
            warnings.append(f"the suite's own values are used, so these are ignored: {ignored}")
    elif case.keys() & PATTERN_KEYS:
        request = JobRequest(cases=[case])
    else:
        raise InvalidInput("give a pattern, such as -p UNIFORM:8:1, or a suite with -f")
    if given.get("--backend") == "serial" and given.get("--omp-threads", 1) > 1:
        warnings.append("the serial backend has one thread, so -t/--omp-threads is ignored")
    changes = {
        "target": _target(request, given),
        "options": _options(request, given, environment),
        "labels": request.labels | dict(labels),
        "timeout_s": given.get("--timeout", request.timeout_s),
    }
    request = validate(JobRequest, dict(request) | changes)
    suite = resolve(request.cases, request.options)
    if given.get("--backend") == "serial" and any(c.options["threads"] != 1 for c in suite.cases):
        raise InvalidInput(
            "the suite sweeps threads, and the serial backend has one: use -b openmp"
        )
    return Invocation(
        request=request,
        suite=suite,
        backend=given.get("--backend"),
        verbosity=given.get("--verbosity", 0 if given.get("-q") else 1),
        aggregate="--aggregate" in given,
        as_json="--json" in given,
        requirements=[flag.value or "" for flag in flags if flag.name == "--with"],
        warnings=warnings,
    )


def _modern(flag: Flag) -> Flag:
    if flag.name == "--pattern" and flag.value and flag.value.startswith("FILE="):
        return Flag("--file", flag.value.removeprefix("FILE="))
    return flag


def _value(flag: Flag) -> Any:
    if flag.value is None:
        return True
    if flag.name in _LEAST:
        return decimal(flag.value, flag.label, _LEAST[flag.name])
    match flag.name:
        case "--atomic-writes":
            return bool(decimal(flag.value, flag.label, 0, 1))
        case "--backend":
            return choice(flag.value, flag.label, tuple(_BACKENDS))
        case "--layout":
            return choice(flag.value, flag.label, LAYOUTS)
        case "--cores":
            return "all" if flag.value.lower() == "all" else decimal(flag.value, flag.label, 1)
        case "--scale":
            return str(read_scale(flag.value, flag.label))
        case "--timeout":
            return _seconds(flag.value, flag.label)
    return flag.value


def _seconds(text: str, field: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]{1,20}", text):
        raise InvalidInput(f"must be a number of seconds, not {shown(text)}", field=field)
    return float(text)


def _read_file(name_or_path: str) -> JobRequest:
    body = read_suite(name_or_path)
    ValueCounter().add(body)
    request = validate(JobRequest, decode_job(body))
    if request.kind != "spatter" or request.target.each:
        raise InvalidInput(
            "Spatter's table shows Spatter cases on one device; use `ttbench submit` for this job"
        )
    return request


def _target(request: JobRequest, given: Mapping[str, Any]) -> dict[str, Any]:
    """A job file's target stands unless a flag chooses another."""
    target = request.target.model_dump()
    if given.keys() & {"--device", "--backend"}:
        target = {
            "runtime": request.target.runtime,
            "backend": _BACKENDS.get(given.get("--backend", "")),
            "device": given.get("--device"),
        }
    return target if "--device" in given else target | {"fidelity": "measured"}


def _options(
    request: JobRequest, given: Mapping[str, Any], environment: Mapping[str, str]
) -> dict[str, Any]:
    options = {"threads": _default_threads(environment)} | read_options(request.options)
    if "scale" in options:
        options["scale"] = str(options["scale"])
    options |= {name: given[flag_for(name)] for name in OPTIONS if flag_for(name) in given}
    if given.get("--backend") == "serial":
        return options | {"threads": 1}
    return options | {"threads": given.get("--omp-threads", options["threads"])}


def _default_threads(environment: Mapping[str, str]) -> int | str:
    outermost = environment.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return decimal(outermost, "OMP_NUM_THREADS", 1) if outermost else "all"


# The case that Spatter's flags describe, in the keys of a suite.


def _case_from_flags(flags: Iterable[Flag]) -> dict[str, Any]:
    """Each value is checked alone. Whether they make a case together is left to `resolve`."""
    case: dict[str, Any] = {}
    generated: dict[str, str] = {}  # for a delta that a generator sets, that generator's key
    for flag in flags:
        key = _RENAMED.get(flag.name, flag.name[2:].replace("-", "_"))
        if key in DELTA_OF:
            if key in case:
                raise InvalidInput("is given twice; a case has one of each", field=flag.label)
            pattern = read_pattern(flag.value, flag.label)
            pattern.expand()  # a list's indices are checked only here
            if pattern.delta is not None:
                case.pop(DELTA_OF[key], None)
                generated[DELTA_OF[key]] = key
        elif pattern_key := generated.pop(key, None):
            case[pattern_key] = _without_delta(case[pattern_key])
        case[key] = _case_value(key, flag)
    return case


def _case_value(key: str, flag: Flag) -> object:
    if flag.value is None:  # only the seed may be left out
        return int(time.time())
    if key == "seed":
        return decimal(flag.value, flag.label, 0, _MAX_SEED)
    if key in NUMBER_RANGES:
        return decimal(flag.value, flag.label, *NUMBER_RANGES[key])
    return read_kernel(flag.value, flag.label) if key == "kernel" else flag.value


def _without_delta(generator: str) -> str | list[int]:
    """Among flags a later delta beats a generator's, but in a suite the generator always wins."""
    if generator.startswith("UNIFORM"):
        return generator.rpartition(":")[0]
    return list(read_pattern(generator, "pattern").expand().tolist())
