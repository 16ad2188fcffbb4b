"""Building the ttnn program that runs `kernels/spatter.cpp`."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ttnn

from ttbench.hardware import Description
from ttbench.spatter.requirements import RISCS, TILE_ELEMENTS, element_stride
from ttbench.spatter.workload import ELEMENT_BYTES
from ttbench_backend.tenstorrent.spatter.plan import MAX_RUN
from ttbench_backend.tenstorrent.stamped_root import OWN_KERNEL

_KERNELS = Path(__file__).parents[1] / "kernels"


@cache
def kernel_source() -> str:
    """The kernel with its own headers pasted in."""
    return re.sub(
        r'#include "(\w+\.h)"',
        lambda found: (_KERNELS / found[1]).read_text(),
        (_KERNELS / "spatter.cpp").read_text(),
    )


def kernel_digest() -> str:
    return hashlib.sha256(kernel_source().encode()).hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class Variant:
    """All that tells one program from another. Patterns, counts, deltas and data do not."""

    reads: bool
    writes: bool
    indirect: bool
    coalesce: bool
    atomic: bool
    stride: int
    cores: int

    @classmethod
    def of(cls, kernel: str, options: Mapping[str, Any], device: Description) -> "Variant":
        stride = element_stride(options, device)
        writes = not kernel.endswith("gather")
        return cls(
            reads=not kernel.endswith("scatter"),
            writes=writes,
            indirect=kernel.startswith("multi"),
            coalesce=options["coalesce"] and stride == ELEMENT_BYTES,
            atomic=options["atomic_writes"] and writes,
            stride=stride,
            cores=options["cores"],
        )

    @property
    def workers(self) -> int:
        return RISCS * self.cores


def build_program(
    variant: Variant, device: Description, arguments: list[int]
) -> ttnn.ProgramDescriptor:
    """`arguments` is the kernel's `Arguments`. ttnn's cache needs it to be always as long."""
    assert device.grid
    cores = ttnn.num_cores_to_corerangeset(variant.cores, ttnn.CoreCoord(*device.grid), True)
    flags = [variant.reads, variant.writes, variant.indirect, variant.coalesce, variant.atomic]
    settings = [*map(int, flags), variant.stride, TILE_ELEMENTS, MAX_RUN, device.grid[0]]
    kernels = [
        ttnn.KernelDescriptor(
            kernel_source=kernel_source(),
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=cores,
            compile_time_args=[*settings, risc],
            common_runtime_args=arguments,
            defines=OWN_KERNEL,
            config=config(),
        )
        for risc, config in enumerate([ttnn.ReaderConfigDescriptor, ttnn.WriterConfigDescriptor])
    ]
    return ttnn.ProgramDescriptor(kernels=kernels, semaphores=[], cbs=[_workspace(device, cores)])


def _workspace(device: Description, cores: ttnn.CoreRangeSet) -> ttnn.CBDescriptor:
    """A circular buffer, used as plain L1, that holds the largest `Workspace` of each RISC-V."""
    assert device.dram_alignment and device.l1_alignment
    entries_and_packed = 3 * ELEMENT_BYTES
    slots = device.dram_alignment + 2 * device.l1_alignment
    size = RISCS * (TILE_ELEMENTS * (entries_and_packed + slots) + 8 * device.dram_alignment)
    form = ttnn.CBFormatDescriptor(
        buffer_index=0, data_format=ttnn.uint32, page_size=device.dram_alignment
    )
    return ttnn.CBDescriptor(total_size=size, core_ranges=cores, format_descriptors=[form])
