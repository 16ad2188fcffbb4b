"""Run the kernel in prefix_sum.cpp, check its answer, and report its cycles.

ttbench run -- python run.py
"""

from pathlib import Path

import numpy as np
import ttnn

import ttbench

KERNEL = Path(__file__).resolve().with_name("prefix_sum.cpp")
COUNT = 256


def upload(values: np.ndarray, device: ttnn.MeshDevice) -> ttnn.Tensor:
    """One row, which is one page of DRAM."""
    return ttnn.Tensor(
        tensor=values.astype(np.uint32).reshape(1, -1),
        data_type=ttnn.uint32,
        layout=ttnn.ROW_MAJOR_LAYOUT,
        device=device,
        mem_config=ttnn.DRAM_MEMORY_CONFIG,
    )


def describe_program(tensors: list[ttnn.Tensor], align: int) -> ttnn.ProgramDescriptor:
    core = ttnn.CoreCoord(0, 0)
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(core, core)])
    size = 4 * COUNT + align
    form = ttnn.CBFormatDescriptor(buffer_index=0, data_format=ttnn.uint32, page_size=size)
    scratch = ttnn.CBDescriptor(total_size=size, core_ranges=cores, format_descriptors=[form])
    arguments = ttnn.RuntimeArgs()
    arguments[0][0] = [tensor.buffer_address() for tensor in tensors]
    kernel = ttnn.KernelDescriptor(
        kernel_source=str(KERNEL),
        core_ranges=cores,
        compile_time_args=[COUNT, align],
        runtime_args=arguments,
        config=ttnn.ReaderConfigDescriptor(),
    )
    return ttnn.ProgramDescriptor(kernels=[kernel], semaphores=[], cbs=[scratch])


def run(device: ttnn.MeshDevice) -> None:
    align = ttnn.get_dram_alignment()
    values = np.random.default_rng(0).integers(1, 1000, COUNT)
    arrays = values, np.zeros(COUNT), np.zeros(align // 4)
    _, output, cycles = tensors = [upload(array, device) for array in arrays]
    program = describe_program(tensors, align)

    def prefix_sum() -> ttnn.Tensor:
        ttnn.generic_op(tensors, program)
        return output

    # This checks the answer everywhere. On a card it also reports the time of a launch.
    ttbench.measure(prefix_sum, device, reference=np.cumsum(values).reshape(1, -1))
    ttbench.report("prefix_sum.cycles", cycles.cpu().to_numpy().flat[0], "cycles", "lower")


if __name__ == "__main__":
    device = ttnn.open_device(device_id=0)
    try:
        run(device)
    finally:
        ttnn.close_device(device)
