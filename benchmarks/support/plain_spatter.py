"""Runs plain_spatter.cpp, the peer of the tuned kernels, and checks its output."""

from pathlib import Path

import numpy as np
import ttnn

from ttbench.spatter.workload import Workload
from ttbench_backend.tenstorrent.spatter.dram import Table
from ttbench_backend.verify import Verifier

PAGE = 2**16


def plain_cycles(chip, request):
    workload = Workload.from_config(request.config, request.blobs)
    verifier = Verifier(workload, request.seed)
    reads, writes, indirect = workload.reads(), workload.writes(), "multi" in workload.kernel

    def pages(elements):
        return np.full((-(-elements * 8 // PAGE), PAGE // 8), verifier.poison)

    source, destination = (pages(side.elements if side else 1) for side in (reads, writes))
    tables = pages(4 * PAGE // 8)
    verifier.fill_source(source.reshape(-1) if reads else tables[3])
    patterns = [workload.pattern_gather, workload.pattern_scatter, workload.pattern]
    if workload.kernel in ("gather", "scatter"):
        patterns = [workload.pattern] * 2
    for row, pattern in zip(tables, patterns, strict=False):
        row[: len(pattern)] = pattern

    held = source, destination, tables = [Table(chip, a) for a in (source, destination, tables)]
    arguments = [table.tensor.buffer_address() for table in held]
    arguments += [side.delta if side else 0 for side in (reads, writes)]
    arguments += [workload.length, workload.count]
    settings = [int(bool(reads)), int(bool(writes)), int(indirect), PAGE]
    ttnn.generic_op([table.tensor for table in held], _program(settings, arguments))

    dense = tables.read()[3]
    if writes:
        verifier.check_sparse(destination.read().reshape(-1), ordered=False)
    else:
        verifier.check_dense(dense[: workload.length], verifier.whole, ordered=True)
    return int(dense[-1])


def _program(settings, arguments):
    core = ttnn.num_cores_to_corerangeset(1, ttnn.CoreCoord(1, 1), True)
    kernel = ttnn.KernelDescriptor(
        kernel_source=Path(__file__).with_suffix(".cpp").read_text(),
        source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
        core_ranges=core,
        compile_time_args=settings,
        common_runtime_args=arguments,
        config=ttnn.ReaderConfigDescriptor(),
    )
    form = ttnn.CBFormatDescriptor(buffer_index=0, data_format=ttnn.uint32, page_size=64)
    memory = ttnn.CBDescriptor(total_size=13 * PAGE, core_ranges=core, format_descriptors=[form])
    return ttnn.ProgramDescriptor(kernels=[kernel], semaphores=[], cbs=[memory])
