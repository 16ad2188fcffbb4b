"""The table of results that several commands print."""

from collections.abc import Callable, Iterable

from ttbench.history.lines import is_dirty
from ttbench.history.metrics import named_metrics
from ttbench.history.report import NO_SIMULATED_FIGURE, any_without_figure, quantity
from ttbench.models.results import COMMAND, NAMED_KINDS, Result
from ttbench_cli.terminal import print_table, say

_SHOWN_METRICS = 5
_COLUMNS: dict[str, Callable[[Result], object]] = {
    "job": lambda result: result.job_id,
    "case": lambda result: result.case,
    "name": lambda result: result.name or None,
    "config": lambda result: result.summary or None,
    "device": lambda result: result.device.name,
    "bytes": lambda result: None if result.kind in NAMED_KINDS else result.bytes,
    "time (s)": lambda result: result.time_s and f"{result.time_s:.4g}",
    "cycles": lambda result: result.device_cycles,
    "MHz": lambda result: result.device.clock_mhz and f"{result.device.clock_mhz:.0f}",
    "kernel (s)": lambda result: result.kernel_time_s and f"{result.kernel_time_s:.4g}",
    "MB/s": lambda result: result.bandwidth_mb_s,
    "of peak": lambda result: result.peak_share and f"{result.peak_share:.1%}",
    "GFLOP/s": lambda result: result.flops and result.flops / 1e9,
    "max error": lambda result: result.max_abs_error,
    "PCC": lambda result: result.pcc,
    "cores": lambda result: result.cores,
    "cache": lambda result: result.cache,
    "metrics": lambda result: _metrics(result),
    "status": lambda result: _status(result),
    "id": lambda result: result.id,
}


def print_results(results: Iterable[Result], *, with_ids: bool = False) -> None:
    """Print the newest job first and its cases in order, leaving out empty columns."""
    ordered = _by_job(results)
    cells = {header: list(map(cell, ordered)) for header, cell in _COLUMNS.items()}
    shown = {h: column for h, column in cells.items() if any(c is not None for c in column)}
    if not with_ids:
        shown.pop("id", None)
    print_table(list(shown), zip(*shown.values(), strict=True), "No results.")
    for result in ordered:
        if result.error:
            job = "Imported" if result.job_id is None else f"Job {result.job_id},"
            say(f"{job} case {result.case}: {result.error}")
    if any(result.verified and result.verification == "none" for result in ordered):
        say("Unchecked rows time the NumPy reference itself, so nothing independent checked them.")
    if any(result.verified and result.verification == "self" for result in ordered):
        say("Self-checked rows ran a user's own code, which reported success.")
    if any(result.kind == COMMAND and result.time_s for result in ordered):
        say("A command's time is its wall time, which includes starting and compiling.")
    if any(map(_is_dirty, ordered)):
        say("Dirty rows ran with uncommitted changes, so they are in no line of history.")
    if any(result.fidelity == "simulated" for result in ordered):
        say("Simulated rows give a simulator's cycles: no time or bandwidth was measured.")
    if any_without_figure(ordered):
        say(f"Rows with no cycles were checked, and have no figure: {NO_SIMULATED_FIGURE}.")
    for reason in dict.fromkeys(result.software.get("no_cycles") for result in ordered):
        if reason:
            say(f"Some rows have no cycles, because {reason}.")


def _by_job(results: Iterable[Result]) -> list[Result]:
    jobs: dict[object, list[Result]] = {}
    for result in results:
        jobs.setdefault(result.job_id or result.created_at, []).append(result)
    return [result for job in jobs.values() for result in sorted(job, key=lambda r: r.case)]


def _metrics(result: Result) -> str | None:
    named = named_metrics(result)
    shown = [f"{each.name} {quantity(each.value, each.unit)}" for each in named[:_SHOWN_METRICS]]
    more = [f"{len(named) - len(shown):,} more"] if len(named) > len(shown) else []
    return "; ".join(shown + more) or None


def _is_dirty(result: Result) -> bool:
    return is_dirty(result.kind, result.labels, result.software)


def _status(result: Result) -> str:
    taken_as = "imported" if result.imported else "verified"  # this service did not check it
    if result.verification == "none":
        taken_as = "unchecked"
    elif result.verification == "self":
        taken_as = "self-checked"
    verdict = taken_as if result.verified else "FAILED"
    verdict += ", simulated" if result.fidelity == "simulated" else ""
    verdict += ", dirty" if _is_dirty(result) else ""
    return f"{verdict}, RETRACTED" if result.retracted else verdict
