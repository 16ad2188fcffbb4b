"""The two ways to time a launch. Both take the warm-up's output, and give the last run's."""

from time import perf_counter

import ttnn

from ttbench_backend.tenstorrent.ops.launch import Launch
from ttbench_backend.tenstorrent.ops.tensors import poison

Timed = tuple[ttnn.Tensor, list[float]]


def eager(launch: Launch, output: ttnn.Tensor, mesh: ttnn.MeshDevice, runs: int) -> Timed:
    """Each sample has one call's dispatch, output allocation and work."""
    poison(output, mesh)  # the allocator gives the next output the same place
    samples = []
    for _ in range(runs):
        output.deallocate()
        ttnn.synchronize_device(mesh)
        start = perf_counter()
        output = launch()
        ttnn.synchronize_device(mesh)
        samples.append(perf_counter() - start)
    return output, samples


def traced(
    launch: Launch, output: ttnn.Tensor, mesh: ttnn.MeshDevice, runs: int, calls: int
) -> Timed:
    """Each sample is one replay of `calls` calls, divided by their number."""
    trace = ttnn.begin_trace_capture(mesh)
    try:
        try:
            for _ in range(calls):
                output.deallocate()
                output = launch()
        finally:
            ttnn.end_trace_capture(mesh, trace)
        poison(output, mesh)
        samples = []
        for _ in range(runs):
            ttnn.synchronize_device(mesh)
            start = perf_counter()
            ttnn.execute_trace(mesh, trace, blocking=True)
            samples.append((perf_counter() - start) / calls)
    finally:
        ttnn.release_trace(mesh, trace)
    return output, samples
