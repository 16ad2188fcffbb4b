"""One case on the chip: its source data, and the launches that read it."""

from dataclasses import replace

import numpy as np

from ttbench.spatter.chip_needs import chunk_rows
from ttbench.spatter.workload import Workload
from ttbench_backend.protocol import Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter.dram import Array
from ttbench_backend.tenstorrent.spatter.launch import Launch
from ttbench_backend.tenstorrent.spatter.plan import writes_collide
from ttbench_backend.tenstorrent.spatter.program import Variant
from ttbench_backend.verify import Verifier, Words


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
