"""Measuring and verifying one Spatter case on a chip."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from ttbench.spatter import chip_needs
from ttbench.spatter.workload import Workload
from ttbench_backend.protocol import Outcome, Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter.dram import Array
from ttbench_backend.tenstorrent.spatter.launch import Launch, Report
from ttbench_backend.tenstorrent.spatter.plan import writes_collide
from ttbench_backend.tenstorrent.spatter.program import Variant, kernel_digest
from ttbench_backend.verify import Share, Verifier, Words, WrongAnswer

WARM_UP_RUNS = 2


def run(chip: Chip, request: Request) -> Outcome:
    software = {"kernel": kernel_digest()}
    case = _Case(chip, request)
    with chip.watching_cache() as cache:
        launch = case.first_run()
    try:
        samples, report = case.sample(launch) if chip.measured else ([], case.report(launch))
        case.check_output(launch)
        del launch
        case.check_hidden_moves()
    except WrongAnswer as error:
        return Outcome(
            verified=False,
            wrong_answer=True,
            error=str(error),
            cache=cache.state,
            software=software,
        )
    return Outcome(
        verified=True,
        cache=cache.state,
        samples_s=samples,
        device_cycles=report.cycles,
        cores=report.cores,
        software=software,
    )


def check(chip: Chip, request: Request) -> dict[str, Any]:
    needed = chip_needs.device_bytes(request.config, request.options, chip.description)
    return {"device_bytes": needed}


class _Case:
    def __init__(self, chip: Chip, request: Request) -> None:
        self._chip = chip
        self._workload = workload = Workload.from_config(request.config, request.blobs)
        self._variant = Variant.of(workload.kernel, request.options, chip.description)
        self._verifier = verifier = Verifier(workload, request.seed)
        self._chunk_rows = chip_needs.chunk_rows(request.config, request.options, chip.description)
        reads, writes = workload.reads(), workload.writes()
        self._collides = bool(writes and writes_collide(writes, workload.count))
        self._sparse_source = reads and Array(
            chip, reads.elements, self._variant.stride, verifier.poison, verifier.fill_source
        )

    def first_run(self) -> Launch:
        """On a simulator, the measured run. On a card, the warm-up."""
        launch = self._launch(self._workload)
        if not self._chip.measured:
            launch.run()
            return launch
        for _ in range(WARM_UP_RUNS):
            launch.run()
        del launch  # what the warm-up wrote must not pass for the timed runs' output
        return self._launch(self._workload)

    def sample(self, launch: Launch) -> tuple[list[float], Report]:
        """Every run's time, and the report of the fastest."""
        samples, reports = [], []
        with self._chip.no_cache_misses():
            for _ in range(self._workload.nruns):
                start = time.perf_counter()
                launch.run()
                samples.append(time.perf_counter() - start)
                reports.append(self.report(launch))
        return samples, reports[samples.index(min(samples))]

    def report(self, launch: Launch) -> Report:
        report, wanted = launch.report(), self._workload.count * self._workload.length
        if (report.moved - wanted) % 2**32:
            raise WrongAnswer(f"the kernel moved {report.moved} elements; expected {wanted}")
        return report

    def check_output(self, launch: Launch) -> None:
        if self._variant.writes:
            self._verifier.check_sparse(self._values_of(launch), ordered=False)
            return
        shares = self._check_tiles(launch, 0, "after the timed run")
        if self._workload.wrap >= self._workload.count:
            self._verifier.check_shares(shares)

    def check_hidden_moves(self) -> None:
        """Where later moves overwrote earlier ones, run again with a place for every move."""
        workload = self._workload
        if not (self._collides if self._variant.writes else workload.wrap < workload.count):
            return
        shares = []
        for first in range(0, workload.count, self._chunk_rows):
            iterations = range(first, min(first + self._chunk_rows, workload.count))
            shares += self._check_unwrapped(iterations)
        self._verifier.check_shares(shares)

    def _check_unwrapped(self, iterations: range) -> list[Share]:
        chunk = _unwrapped(self._workload, iterations)
        launch = self._launch(chunk, iterations.start)
        launch.run()
        if not self._variant.writes:
            return self._check_tiles(launch, iterations.start, "with no wrapping")
        share = Share(iterations, range(chunk.length))
        self._check_moves(self._values_of(launch), share, "with no wrapping")
        return [share]

    def _launch(self, workload: Workload, first: int = 0) -> Launch:
        source = self._sparse_source or self._dense_source(workload, first)
        one_owner = self._variant.atomic and self._collides and workload is self._workload
        return Launch(
            self._chip, self._variant, workload, source, self._verifier.poison, one_owner=one_owner
        )

    def _dense_source(self, workload: Workload, first: int) -> Words:
        dense = np.empty(min(workload.wrap, workload.count) * workload.length, np.uint64)
        self._verifier.fill_source(dense, first * workload.length)
        return dense

    def _values_of(self, launch: Launch) -> Words:
        """The sparse destination's elements, once the rest of their slots is seen untouched."""
        slots = launch.read_destination()
        values = np.ascontiguousarray(slots[:, 0])
        if slots.shape[1] > 1:
            slots[:, 0] = self._verifier.poison
            self._verifier.check_untouched(slots.reshape(-1), "the slots' words")
        return values

    def _check_tiles(self, launch: Launch, first: int, run: str) -> list[Share]:
        shares = []
        for tile, page in launch.read_tiles():
            rows = tile.iterations
            shares.append(Share(range(first + rows.start, first + rows.stop), tile.elements))
            self._check_moves(page, shares[-1], run)
        return shares

    def _check_moves(self, output: Words, share: Share, run: str) -> None:
        """The output is the share's moves in order, and then padding."""
        moves = len(share.iterations) * len(share.elements)
        self._verifier.check_unwrapped(output[:moves], share, run=run)
        self._verifier.check_untouched(output[moves:], "the output's padding")


def _unwrapped(workload: Workload, iterations: range) -> Workload:
    """Those iterations, reading what they always read, and writing their moves in order."""
    rows, length = len(iterations), workload.length
    chunk, in_order = replace(workload, count=rows, wrap=rows), np.arange(length, dtype=np.int64)
    if workload.kernel == "gs":
        gather = workload.pattern_gather + workload.delta_gather * iterations.start
        return replace(chunk, pattern_gather=gather, pattern_scatter=in_order, delta_scatter=length)
    if workload.writes():
        return replace(chunk, pattern=in_order, pattern_scatter=in_order, delta=length)
    return replace(chunk, pattern=workload.pattern + workload.delta * iterations.start)
