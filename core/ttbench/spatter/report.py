"""What `ttbench spatter` prints: Spatter's own output, which other people's scripts parse."""

import math
from collections.abc import Iterator, Mapping

from ttbench import __version__
from ttbench.kinds import Case
from ttbench.models.results import Result
from ttbench.spatter.flags import flag_for
from ttbench.spatter.invocation import Invocation
from ttbench.spatter.kind import summary
from ttbench.spatter.options import CHIP_DEFAULTS, CPU_DEFAULTS
from ttbench.spatter.patterns import from_config
from ttbench.spatter.table import COLUMNS
from ttbench.spatter.workload import DELTA_OF, sizes_of

_SPATTER_VERSION = "2.1.0"  # the release whose input and output these are
_COLUMN_WIDTH = 15

Results = Mapping[int, Result]  # by case, and never empty


def table_lines(run: Invocation, results: Results) -> Iterator[str]:
    """Standard output."""
    cases = run.suite.cases
    first = next(iter(results.values()))
    if run.verbosity >= 3:
        yield from (_sizes(number, case) for number, case in enumerate(cases))
    if run.verbosity >= 1:
        yield from _banner(run, first)
    if run.verbosity >= 2:
        yield "Run Configurations"
        for number in range(len(cases)):
            entry = _entry(run, number, results.get(number, first).options.get("threads", 1))
            yield ("  " if number else "[ ") + entry + ("," if number + 1 < len(cases) else " ]")
        yield ""
    yield _row(*COLUMNS)
    for number, case in enumerate(cases):
        result = results.get(number)
        figures = (result.time_s, result.bandwidth_mb_s) if result else (None, None)
        yield _row(number, case.bytes, *(f"{math.nan if f is None else f:g}" for f in figures))


def note_lines(run: Invocation, results: Results) -> Iterator[str]:
    """Standard error: the options that did not apply, and why a row has no figure."""
    first = next(iter(results.values()))
    asked = {name for case in run.suite.cases for name, value in case.options.items() if value}
    for name in CPU_DEFAULTS | CHIP_DEFAULTS:
        if name != "threads" and name in asked and name not in first.options:
            yield f"warning: {flag_for(name)} has no effect on {first.device.name}"
    teams = (
        (run.suite.cases[number].options["threads"], result.options.get("threads"))
        for number, result in results.items()
    )
    for wanted, threads in dict.fromkeys(teams):
        if threads and wanted not in ("all", threads):
            yield f"warning: {wanted} threads were asked for, and the CPU allows {threads}"
    if run.verbosity >= 1 and len(run.suite.cases) > len(run.request.cases):
        for number, case in enumerate(run.suite.cases):  # no file lists a sweep's cases
            name = f"{case.name}: " if case.name else ""
            yield f"config {number} is {name}{summary(case.config)}"
    for number in range(len(run.suite.cases)):
        result = results.get(number)
        if result is None:
            yield f"config {number} did not run"
        elif not result.verified:
            yield f"config {number} failed: {result.error}"
        elif result.fidelity == "simulated":
            cores = f"{result.cores} core{'s' * (result.cores != 1)}"
            yield (
                f"config {number}: {result.device_cycles} cycles on {cores}, verified, "
                f"simulated by {result.device.card}"
            )


def _row(*cells: object) -> str:
    return "".join(f"{cell} ".ljust(_COLUMN_WIDTH) for cell in cells)


def _banner(run: Invocation, result: Result) -> list[str]:
    if result.device.backend == "cpu":
        backend = "Serial" if run.backend == "serial" else "OpenMP"
        compiler = f"Numba ver. {result.software.get('numba', 'unknown')}"
    else:
        backend = "Tenstorrent"
        compiler = f"ttnn ver. {result.software.get('ttnn', 'unknown')}"
    return [
        "",
        f"Running Spatter version {_SPATTER_VERSION} (ttbench {__version__})",
        f"Compiler: {compiler}",
        f"Backend: {backend}",
        f"Aggregate Results? {'YES' if run.aggregate else 'NO'}",
        "",
    ]


def _entry(run: Invocation, number: int, threads: int) -> str:
    case = run.suite.cases[number]
    config = case.config
    entry = {
        "id": number,
        "name": case.name or None,
        "kernel": case.kernel,
        **{key: from_config(config[key], run.suite.blobs).tolist() for key in DELTA_OF},
        **{key: config[key] for key in DELTA_OF.values()},
        "count": config["count"],
        "seed": config.get("seed") or None,
        "agg (nruns)": config["nruns"] if run.aggregate else None,
        "wrap": config["wrap"],
        "threads": threads,
    }
    literal = repr({k.replace("_", "-"): v for k, v in entry.items() if v is not None})
    # Spatter's notebook looks for the table between these words, so a name must not show them.
    return literal.replace("config", r"confi\x67").replace("Min", r"Mi\x6e")


def _sizes(number: int, case: Case) -> str:
    sizes = sizes_of(case.config)
    return (
        f"Elements of case {number}: {sizes.length} per iteration, sparse source {sizes.source}, "
        f"sparse destination {sizes.destination}, dense {sizes.dense}"
    )
