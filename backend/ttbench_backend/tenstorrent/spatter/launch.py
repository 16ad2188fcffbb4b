"""A workload made ready on the chip: its tables in DRAM, and the program that runs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import ttnn
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from ttbench.arrays import Indices
from ttbench.spatter.requirements import RISCS, TILE_ELEMENTS
from ttbench.spatter.workload import ELEMENT_BYTES, Access, Workload
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter.dram import Array, Table
from ttbench_backend.tenstorrent.spatter.plan import (
    Pieces,
    Plan,
    Walk,
    choose_tiling,
    cut_pattern,
    share_by_address,
    share_evenly,
    spans,
    stagger,
)
from ttbench_backend.tenstorrent.spatter.program import Variant, build_program
from ttbench_backend.verify import Share, Words

# The kernel's `Report`.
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


@dataclass(frozen=True)
class _Sparse:
    """One sparse side: the kernel's `Sparse`."""

    array: Array
    pieces: Pieces
    table: Table  # of the pieces' entries
    delta: int

    @property
    def arguments(self) -> list[int]:
        return [*self.array.arguments, *self.table.arguments, self.delta]

    @property
    def walk(self) -> Walk:
        _, page_elements, _ = self.array.arguments
        return Walk(self.pieces.lowest, self.delta, page_elements)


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
        self._chip, self._variant = chip, variant
        # gs has no dense buffer. It passes through L1 as if through one that never wraps.
        wrap = workload.count if workload.kernel == "gs" else workload.wrap
        self._tiling = choose_tiling(
            workload.count, workload.length, wrap, variant.workers, TILE_ELEMENTS
        )
        reads, writes = workload.reads(), workload.writes()
        self._read = self._write = None
        if reads and isinstance(source, Array):
            self._read = self._sparse(source, reads, workload.pattern_gather)
        if writes:
            destination = Array(chip, writes.elements, variant.stride, poison)
            self._write = self._sparse(destination, writes, workload.pattern_scatter)
        self._outer = _outer_pattern(chip, workload.pattern, poison) if variant.indirect else None

        plan = self._plan(one_owner)
        self._tasks = plan.tasks
        self._dense = self._dense_table(source, poison)
        self._task_table = Table(chip, self._task_records(workload))
        self._reports = Table(chip, _blank_reports(plan))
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

    def _sparse(self, array: Array, access: Access, inner: Indices) -> _Sparse:
        stored = inner if self._variant.indirect else access.indices
        pieces = cut_pattern(
            stored, access.indices, self._tiling.columns, coalesce=self._variant.coalesce
        )
        # A delta can pass 32 bits only when the count is 1, and then it has no effect.
        return _Sparse(array, pieces, Table(self._chip, pieces.entries), access.delta % 2**32)

    def _plan(self, one_owner: bool) -> Plan:
        workers, write = self._variant.workers, self._write
        if one_owner and write:
            grain = ttnn.get_dram_alignment() // ELEMENT_BYTES
            plan = share_by_address(self._tiling, write.pieces, write.delta, workers, grain)
        else:
            plan = share_evenly(self._tiling, workers)
        banks = self._chip.description.dram_banks
        assert banks
        walks = [side.walk for side in (self._read, write) if side]
        return stagger(plan, self._tiling, walks, banks)

    def _dense_table(self, source: Array | Words, poison: np.uint64) -> Table | None:
        """A scatter's tasks share tiles. A gather's each get a page, so that all are checked."""
        if not isinstance(source, Array):
            return Table(self._chip, self._tiling.cut(source))
        if self._write:
            return None
        self._tasks["dense_page"] = np.arange(len(self._tasks))
        return Table(self._chip, np.full((len(self._tasks), self._tiling.elements), poison))

    def _task_records(self, workload: Workload) -> NDArray[np.uint32]:
        """The kernel's `Task` for each."""
        records = [structured_to_unstructured(self._tasks)]
        for side in (self._read, self._write):
            absent = np.zeros((len(self._tasks), 3), np.int64)
            records.append(side.pieces.summaries()[self._tasks["piece"]] if side else absent)
        if self._variant.indirect:
            inner = workload.pattern_gather if self._read else workload.pattern_scatter
            records.append(spans(inner, self._tiling.columns)[self._tasks["piece"]])
        else:
            records.append(np.zeros((len(self._tasks), 2), np.int64))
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


def _outer_pattern(chip: Chip, pattern: Indices, poison: np.uint64) -> Array:
    words = pattern.view(np.uint64)
    return Array(chip, len(words), ELEMENT_BYTES, poison, lambda out: np.copyto(out, words))


def _blank_reports(plan: Plan) -> NDArray[Any]:
    """A worker finds its tasks in the page that it then reports to."""
    reports = np.zeros(len(plan.bounds) - 1, _REPORT)
    reports["tasks"] = np.column_stack([plan.bounds[:-1], plan.bounds[1:]])
    return reports
