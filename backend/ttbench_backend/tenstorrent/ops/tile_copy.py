"""Our own compute kernel, in the form of a ttnn op. It shows what unpacking does to a value."""

import hashlib
from math import prod
from pathlib import Path
from typing import Any

import ttnn

from ttbench_backend.tenstorrent.ops.tensors import download
from ttbench_backend.tenstorrent.stamped_root import OWN_KERNEL

IN, OUT, CLOCK = 0, 16, 1  # circular buffers
_TILE_ELEMENTS = 32 * 32
_SOURCES = {
    role: (Path(__file__).parent / f"kernels/tile_{role}.cpp").read_text()
    for role in ("reader", "copier", "writer")
}


class TileCopy:
    """The calls of one case."""

    def __init__(self, mesh: ttnn.MeshDevice) -> None:
        self._mesh = mesh
        self._grid = mesh.compute_with_storage_grid_size()
        self._cores_used = 0
        self._programs: dict[tuple[int, int], ttnn.ProgramDescriptor] = {}
        self._clock_page = ttnn.get_dram_alignment()  # one for each core's count
        shape = [self._grid.x * self._grid.y, self._clock_page // 4]
        self._cycles = ttnn.empty(
            shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, mesh, ttnn.DRAM_MEMORY_CONFIG
        )

    def __call__(
        self,
        source: ttnn.Tensor,
        *,
        compute_kernel_config: ttnn.ComputeConfigDescriptor,
        memory_config: ttnn.MemoryConfig | None = None,
    ) -> ttnn.Tensor:
        memory = memory_config or source.memory_config()
        output = ttnn.empty(source.shape, source.dtype, source.layout, self._mesh, memory)
        places = source.buffer_address(), output.buffer_address()
        if places not in self._programs:  # a loop over every core, which eager timing must not see
            self._programs[places] = self._program(source, output, compute_kernel_config)
        ttnn.generic_op([source, self._cycles, output], self._programs[places])
        return output

    def figures(self) -> dict[str, Any]:
        """What the last call adds to an outcome."""
        counts = [chip[: self._cores_used, 0].max() for chip in download(self._cycles)]
        digest = hashlib.sha256("".join(_SOURCES.values()).encode()).hexdigest()[:12]
        return {
            "device_cycles": int(max(counts)),
            "cores": self._cores_used,
            "software": {"kernel": digest},
        }

    def _program(
        self, source: ttnn.Tensor, output: ttnn.Tensor, compute: ttnn.ComputeConfigDescriptor
    ) -> ttnn.ProgramDescriptor:
        tiles = prod(source.padded_shape) // _TILE_ELEMENTS
        count = self._cores_used = min(tiles, self._grid.x * self._grid.y)
        cores = ttnn.num_cores_to_corerangeset(count, self._grid, row_wise=True)
        reads, copies, writes = ttnn.RuntimeArgs(), ttnn.RuntimeArgs(), ttnn.RuntimeArgs()
        for core in range(count):
            y, x = divmod(core, self._grid.x)
            first, end = core * tiles // count, (core + 1) * tiles // count
            reads[x][y] = [source.buffer_address(), first, end]
            copies[x][y] = [end - first]
            writes[x][y] = [
                output.buffer_address(),
                first,
                end,
                self._cycles.buffer_address(),
                core,
            ]

        def kernel(role: str, constants: list[int], args: Any, config: Any) -> Any:
            return ttnn.KernelDescriptor(
                kernel_source=_SOURCES[role],
                source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
                core_ranges=cores,
                compile_time_args=constants,
                runtime_args=args,
                defines=OWN_KERNEL,
                config=config,
            )

        def buffer(index: int, dtype: ttnn.DataType, page: int) -> Any:
            form = ttnn.CBFormatDescriptor(buffer_index=index, data_format=dtype, page_size=page)
            return ttnn.CBDescriptor(
                total_size=2 * page, core_ranges=cores, format_descriptors=[form]
            )

        tile = _TILE_ELEMENTS * source.element_size()
        written = [OUT, CLOCK, self._clock_page, *_accessor(output)]
        return ttnn.ProgramDescriptor(
            kernels=[
                kernel("reader", [IN, *_accessor(source)], reads, ttnn.ReaderConfigDescriptor()),
                kernel("copier", [IN, OUT], copies, compute),
                kernel("writer", written, writes, ttnn.WriterConfigDescriptor()),
            ],
            semaphores=[],
            cbs=[
                buffer(IN, source.dtype, tile),
                buffer(OUT, source.dtype, tile),
                buffer(CLOCK, ttnn.uint32, self._clock_page),
            ],
        )


def _accessor(tensor: ttnn.Tensor) -> list[int]:
    return list(ttnn.TensorAccessorArgs(tensor).get_compile_time_args())
