"""The table of results that several commands print."""

from collections.abc import Callable, Iterable

from ttbench.kinds import get_kind
from ttbench.models.results import Result
from ttbench_cli.terminal import print_table, say

_COLUMNS: dict[str, Callable[[Result], object]] = {
    "job": lambda result: result.job_id,
    "case": lambda result: result.case,
    "name": lambda result: result.name or None,
    "config": lambda result: get_kind(result.kind).summary(result.config),
    "device": lambda result: result.device.name,
    "bytes": lambda result: result.bytes,
    "time (s)": lambda result: result.time_s and f"{result.time_s:.4g}",
    "MB/s": lambda result: result.bandwidth_mb_s,
    "of peak": lambda result: result.peak_share and f"{result.peak_share:.1%}",
    "GFLOP/s": lambda result: result.flops and result.flops / 1e9,
    "max error": lambda result: result.max_abs_error,
    "PCC": lambda result: result.pcc,
    "cycles": lambda result: result.device_cycles,
    "cores": lambda result: result.cores,
    "cache": lambda result: result.cache,
    "status": lambda result: _status(result),
}


def print_results(results: Iterable[Result], empty: str = "No results.") -> None:
    """Print the newest job first and its cases in order, leaving out empty columns."""
    ordered = _by_job(results)
    cells = {header: list(map(cell, ordered)) for header, cell in _COLUMNS.items()}
    shown = {h: column for h, column in cells.items() if any(c is not None for c in column)}
    print_table(list(shown), zip(*shown.values(), strict=True), empty)
    for result in ordered:
        if result.error:
            job = "Imported" if result.job_id is None else f"Job {result.job_id},"
            say(f"{job} case {result.case}: {result.error}")
    if any(result.fidelity == "simulated" for result in ordered):
        say("Simulated rows give a simulator's cycles: no time or bandwidth was measured.")


def _by_job(results: Iterable[Result]) -> list[Result]:
    jobs: dict[object, list[Result]] = {}
    for result in results:
        jobs.setdefault(result.job_id or result.created_at, []).append(result)
    return [result for job in jobs.values() for result in sorted(job, key=lambda r: r.case)]


def _status(result: Result) -> str:
    taken_as = "imported" if result.imported else "verified"  # this service did not check it
    verdict = taken_as if result.verified else "FAILED"
    return f"{verdict}, simulated" if result.fidelity == "simulated" else verdict
