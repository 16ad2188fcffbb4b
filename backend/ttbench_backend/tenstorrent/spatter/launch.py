"""A workload made ready on the chip: its tables in DRAM, and the program that runs it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import ttnn
from numpy.lib.recfunctions import structured_to_unstructured

from ttbench.arrays import Indices
from ttbench.spatter.chip_needs import RISCS, TILE_ELEMENTS
from ttbench.spatter.workload import ELEMENT_BYTES, Access, Workload
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter.dram import Array, Table
from ttbench_backend.tenstorrent.spatter.pieces import cut_pattern
from ttbench_backend.tenstorrent.spatter.plan import choose_tiling, share_by_address, share_evenly
from ttbench_backend.tenstorrent.spatter.program import Variant, build_program
from ttbench_backend.verify import Share, Words

_REPORT = np.dtype(
    [("tasks", np.uint32, 2), ("started", np.int64), ("ended", np.int64), ("moved", np.uint32)],
    align=True,
)
_NO_TABLE, _NO_ARRAY, _NO_SPARSE = [0] * 2, [0] * 3, [0] * 6


@dataclass(frozen=True)
class Report:
    """What the RISC-Vs say of the latest run."""

    cycles: int
    cores: int
    moved: int  # elements, to be compared modulo 2^32


class _Sparse:
    """One sparse side: the kernel's `Sparse`."""

    def __init__(
        self,
        chip: Chip,
        array: Array,
        access: Access,
        columns: int,
        *,
        coalesce: bool,
        inner: Indices | None,
    ) -> None:
        stored = access.indices if inner is None else inner
        self.array = array
        self.pieces = cut_pattern(stored, access.indices, columns, coalesce=coalesce)
        self._table = Table(chip, self.pieces.entries)
        # A delta can pass 32 bits only when the count is 1, and then it has no effect.
        self.delta = access.delta % 2**32
        self.arguments = [*array.arguments, *self._table.arguments, self.delta]


class Launch:
    """Holds what a run needs of DRAM until it is dropped. The destination starts out poisoned."""

    def __init__(
        self,
        chip: Chip,
        variant: Variant,
        workload: Workload,
        source: Array | Words,
        poison: np.uint64,
        *,
        one_owner: bool = False,
    ) -> None:
        """`source` is the sparse array, or a scatter's dense buffer, which is still on the host."""
        self._chip, self._variant, self._workload = chip, variant, workload
        # gs has no dense buffer. It passes through L1 as if through one that never wraps.
        wrap = workload.count if workload.kernel == "gs" else workload.wrap
        self._tiling = choose_tiling(
            workload.count, workload.length, wrap, variant.workers, TILE_ELEMENTS
        )
        self._read = self._write = self._outer = self._dense = None
        if isinstance(source, Array):
            self._read = self._sparse(source, workload.reads(), workload.pattern_gather)
        if writes := workload.writes():
            destination = Array(chip, writes.elements, variant.stride, poison)
            self._write = self._sparse(destination, writes, workload.pattern_scatter)
        if variant.indirect:
            outer = workload.pattern.view(np.uint64)
            self._outer = Array(
                chip, len(outer), ELEMENT_BYTES, poison, lambda out: np.copyto(out, outer)
            )

        if one_owner and self._write:
            grain = ttnn.get_dram_alignment() // ELEMENT_BYTES
            plan = share_by_address(
                self._tiling, self._write.pieces, self._write.delta, variant.workers, grain
            )
        else:
            plan = share_evenly(self._tiling, variant.workers)
        self._tasks = plan.tasks

        if not isinstance(source, Array):
            self._dense = Table(chip, self._tiling.cut(source))
        elif not self._write:
            self._tasks["dense_page"] = np.arange(len(self._tasks))
            self._dense = Table(chip, np.full((len(self._tasks), self._tiling.elements), poison))
        self._task_table = Table(chip, self._task_records())
        reports = np.zeros(variant.workers, _REPORT)
        reports["tasks"] = np.column_stack([plan.bounds[:-1], plan.bounds[1:]])
        self._reports = Table(chip, reports)
        self._program = build_program(variant, chip.description, self._arguments())

    def run(self) -> None:
        """Enqueue the program, and wait for it to finish."""
        ttnn.generic_op([self._task_table.tensor, self._reports.tensor], self._program)
        ttnn.synchronize_device(self._chip.device)

    def report(self) -> Report:
        by_core = self._reports.read().reshape(-1, RISCS)
        used = by_core[by_core["tasks"][:, 0, 0] < by_core["tasks"][:, -1, 1]]
        cycles = used["ended"].max(axis=1) - used["started"].min(axis=1)
        return Report(int(cycles.max()), len(used), int(by_core["moved"].sum()))

    def read_destination(self) -> Words:
        assert self._write
        return self._write.array.read()

    def read_tiles(self) -> Iterator[tuple[Share, Words]]:
        """A gather's output: the last round of each task, and the page that it was packed into."""
        assert self._dense
        fields = ["piece", "columns", "first", "rows", "rounds"]
        for task, page in zip(self._tasks[fields].tolist(), self._dense.read(), strict=True):
            piece, columns, first, rows, rounds = task
            last, left = first + (rounds - 1) * self._tiling.wrap, piece * self._tiling.columns
            yield Share(range(last, last + rows), range(left, left + columns)), page

    def _sparse(self, array: Array, access: Access | None, inner: Indices) -> _Sparse:
        assert access
        return _Sparse(
            self._chip,
            array,
            access,
            self._tiling.columns,
            coalesce=self._variant.coalesce,
            inner=inner if self._variant.indirect else None,
        )

    def _task_records(self) -> Words:
        records = [structured_to_unstructured(self._tasks)]
        for side in (self._read, self._write):
            absent = np.zeros((len(self._tasks), 3), np.int64)
            records.append(side.pieces.summaries()[self._tasks["piece"]] if side else absent)
        return np.hstack(records).astype(np.uint32)

    def _arguments(self) -> list[int]:
        return [
            *(self._read.arguments if self._read else _NO_SPARSE),
            *(self._write.arguments if self._write else _NO_SPARSE),
            *(self._outer.arguments if self._outer else _NO_ARRAY),
            *(self._dense.arguments if self._dense else _NO_TABLE),
            *self._task_table.arguments,
            *self._reports.arguments,
            self._tiling.wrap,
        ]
