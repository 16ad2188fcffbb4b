"""Measuring and verifying one Spatter case on a chip."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import ttnn

from ttbench.spatter.requirements import chip_dram_bytes, chunk_rows
from ttbench.spatter.workload import Workload
from ttbench_backend.protocol import Outcome, Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter.dram import Array
from ttbench_backend.tenstorrent.spatter.launch import Launch, Report
from ttbench_backend.tenstorrent.spatter.plan import writes_collide
from ttbench_backend.tenstorrent.spatter.program import Variant, kernel_digest
from ttbench_backend.verify import Share, Verifier, Words, WrongAnswer

WARM_UP_RUNS = 2

_TIMED, _UNWRAPPED = "after the timed run", "with no wrapping"


class Case:
    def __init__(self, chip: Chip, request: Request) -> None:
        self._chip = chip
        self.workload = workload = Workload.from_config(request.config, request.blobs)
        self.variant = Variant.of(workload.kernel, request.options, chip.description)
        self.verifier = verifier = Verifier(workload, request.seed)
        self.chunk_rows = chunk_rows(request.config, request.options, chip.description)
        reads, writes = workload.reads(), workload.writes()
        # Whether any two moves have the same destination.
        self.overwrites = (
            writes_collide(writes, workload.count) if writes else workload.wrap < workload.count
        )
        self._sparse_source = reads and Array(
            chip, reads.elements, self.variant.stride, verifier.poison, verifier.fill_source
        )

    def launch(self) -> Launch:
        return self._launch(self.workload, 0, one_owner=self.variant.atomic and self.overwrites)

    def launch_unwrapped(self, iterations: range) -> Launch:
        """Those iterations, with a place in the destination for each move, in order."""
        return self._launch(
            _unwrapped(self.workload, iterations), iterations.start, one_owner=False
        )

    def _launch(self, workload: Workload, first: int, *, one_owner: bool) -> Launch:
        source = self._sparse_source or self._dense_source(workload, first)
        poison = self.verifier.poison
        return Launch(self._chip, self.variant, workload, source, poison, one_owner=one_owner)

    def _dense_source(self, workload: Workload, first: int) -> Words:
        dense = np.empty(min(workload.wrap, workload.count) * workload.length, np.uint64)
        self.verifier.fill_source(dense, first * workload.length)
        return dense


def _unwrapped(workload: Workload, iterations: range) -> Workload:
    rows, length = len(iterations), workload.length
    chunk, in_order = replace(workload, count=rows, wrap=rows), np.arange(length, dtype=np.int64)
    if workload.kernel == "gs":
        gather = workload.pattern_gather + workload.delta_gather * iterations.start
        return replace(chunk, pattern_gather=gather, pattern_scatter=in_order, delta_scatter=length)
    if workload.kernel.endswith("scatter"):
        return replace(chunk, pattern=in_order, pattern_scatter=in_order, delta=length)
    return replace(chunk, pattern=workload.pattern + workload.delta * iterations.start)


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
            _check_report(case, report)
        check_output(case, launch)
        del launch  # to make room for the next
        _check_overwritten_moves(case)
    except WrongAnswer as error:
        return replace(outcome, wrong_answer=True, error=str(error))
    best = reports[samples.index(min(samples)) if samples else 0]
    return replace(
        outcome, verified=True, samples_s=samples, device_cycles=best.cycles, cores=best.cores
    )


def check(chip: Chip, request: Request) -> dict[str, Any]:
    return {"device_bytes": chip_dram_bytes(request.config, request.options, chip.description)}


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


# Handing what a launch left to the verifier. Each check raises `WrongAnswer`.


def _check_report(case: Case, report: Report) -> None:
    wanted = case.workload.count * case.workload.length
    if (report.moved - wanted) % 2**32:
        raise WrongAnswer(f"the kernel moved {report.moved} elements; expected {wanted}")


def check_output(case: Case, launch: Launch) -> None:
    if case.variant.writes:
        case.verifier.check_sparse(_destination(case.verifier, launch), ordered=False)
        return
    shares = _check_tiles(case.verifier, launch, 0, _TIMED)
    if not case.overwrites:
        case.verifier.check_shares(shares)


def _check_overwritten_moves(case: Case) -> None:
    """Where later moves hid earlier ones, run again with a place for every move."""
    if not case.overwrites:
        return
    iterations, shares = range(case.workload.count), []
    for first in iterations[:: case.chunk_rows]:
        shares += _check_chunk(case, iterations[first : first + case.chunk_rows])
    case.verifier.check_shares(shares)


def _check_chunk(case: Case, iterations: range) -> list[Share]:
    launch = case.launch_unwrapped(iterations)
    launch.run()
    if not case.variant.writes:
        return _check_tiles(case.verifier, launch, iterations.start, _UNWRAPPED)
    share = Share(iterations, range(case.workload.length))
    _check_moves(case.verifier, _destination(case.verifier, launch), share, _UNWRAPPED)
    return [share]


def _destination(verifier: Verifier, launch: Launch) -> Words:
    """The sparse destination's elements, once the rest of their slots is seen to be untouched."""
    slots = launch.read_destination()
    values = np.ascontiguousarray(slots[:, 0])
    if slots.shape[1] > 1:
        slots[:, 0] = verifier.poison
        verifier.check_untouched(slots.reshape(-1), "the words of the slots")
    return values


def _check_tiles(verifier: Verifier, launch: Launch, first: int, run: str) -> list[Share]:
    """The launch's iteration 0 is the case's iteration `first`."""
    shares = []
    for tile, page in launch.read_tiles():
        rows = tile.iterations
        shares.append(Share(range(first + rows.start, first + rows.stop), tile.elements))
        _check_moves(verifier, page, shares[-1], run)
    return shares


def _check_moves(verifier: Verifier, output: Words, share: Share, run: str) -> None:
    """The output is the share's moves in order, and then padding."""
    moves = len(share.iterations) * len(share.elements)
    verifier.check_unwrapped(output[:moves], share, run)
    verifier.check_untouched(output[moves:], "the output's padding")
