"""Measuring and verifying one Spatter case on a chip."""

import time
from dataclasses import replace
from typing import Any

import ttnn

from ttbench.spatter.chip_needs import device_bytes
from ttbench_backend.protocol import Outcome, Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter import checks
from ttbench_backend.tenstorrent.spatter.case import Case
from ttbench_backend.tenstorrent.spatter.launch import Launch, Report
from ttbench_backend.tenstorrent.spatter.program import kernel_digest
from ttbench_backend.verify import WrongAnswer

WARM_UP_RUNS = 2


def run(chip: Chip, request: Request) -> Outcome:
    case = Case(chip, request)
    launch = case.launch()
    with chip.watching_cache() as cache:
        for _ in range(WARM_UP_RUNS if chip.measured else 1):
            launch.run()
    if chip.measured:
        del launch  # what the warm-up wrote must not pass for the timed runs' output
        launch = case.launch()
        samples, reports = _time_runs(chip, launch, case.workload.nruns)
    else:
        samples, reports = [], [launch.report()]

    outcome = Outcome(verified=False, cache=cache.state, software={"kernel": kernel_digest()})
    try:
        for report in reports:
            checks.check_report(case, report)
        checks.check_output(case, launch)
        del launch  # to make room for the next
        checks.check_overwritten_moves(case)
    except WrongAnswer as error:
        return replace(outcome, wrong_answer=True, error=str(error))
    best = reports[samples.index(min(samples)) if samples else 0]
    return replace(
        outcome, verified=True, samples_s=samples, device_cycles=best.cycles, cores=best.cores
    )


def check(chip: Chip, request: Request) -> dict[str, Any]:
    return {"device_bytes": device_bytes(request.config, request.options, chip.description)}


def _time_runs(chip: Chip, launch: Launch, runs: int) -> tuple[list[float], list[Report]]:
    samples, reports = [], []
    with chip.no_cache_misses():
        for _ in range(runs):
            ttnn.synchronize_device(chip.device)  # an upload returns before it is done
            start = time.perf_counter()
            launch.run()
            samples.append(time.perf_counter() - start)
            reports.append(launch.report())
    return samples, reports
