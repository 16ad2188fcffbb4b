"""What ttnn says that a case would need, from a capture that dispatches nothing."""

from math import prod
from typing import Any

import ttnn

from ttbench.ops import requirements
from ttbench.ops.definition import Call
from ttbench.ops.registry import call_of
from ttbench_backend.protocol import Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.ops import tensors
from ttbench_backend.tenstorrent.ops.launch import bind, function_of, mesh_of, reason

_DIRECTIONS = {"buffer_allocate": 1, "buffer_deallocate": -1}


def check(chip: Chip, request: Request) -> dict[str, Any]:
    call = call_of(request.config)
    if problem := requirements.problem(call, chip.description):
        return _answer(problem)
    if problem := _preparation_problem(call, chip.description.host_memory_bytes):
        return _answer(problem)
    with mesh_of(chip, call) as mesh:
        ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NO_DISPATCH)
        ttnn.graph.disable_python_io_recording()  # which would import torch
        try:
            output = _output(call, mesh)
        except RuntimeError as error:
            return _answer(reason(error))
        finally:
            graph = ttnn.graph.end_graph_capture()
    # A capture hands out no real memory, so it never runs short of it.
    l1, dram = ttnn.graph.extract_resource_usage_per_core(graph).peak_total, _peak_dram(graph)
    return _answer(requirements.memory_problem(l1, dram, chip.description), l1, dram, output)


def _preparation_problem(call: Call, available: int) -> str | None:
    """ttnn really prepares weights on the host, even for a mock."""
    if any(tensor.prepared for tensor in call.inputs):
        needed = call.op.scratch(call) * prod(call.mesh)
        if needed > available:
            return f"it needs {needed:,} bytes of host memory, and the mock's has {available:,}"
    return None


def _output(call: Call, mesh: ttnn.MeshDevice) -> dict[str, Any]:
    if call.op.on_host:  # the call would fill a whole tensor in the host's memory, even here
        return tensors.describe(tensors.allocate(call.output, mesh))
    inputs = [tensors.allocate(tensor, mesh) for tensor in call.inputs]
    return tensors.describe(bind(function_of(call, mesh), call, inputs)())


def _peak_dram(graph: list[dict[str, Any]]) -> int:
    held = peak = 0
    for node in graph:
        if node["node_type"] in _DIRECTIONS and node["params"]["type"] == "DRAM":
            held += _DIRECTIONS[node["node_type"]] * int(node["params"]["size"])
            peak = max(peak, held)
    return peak


def _answer(
    problem: str | None,
    l1: int | None = None,
    dram: int | None = None,
    output: dict[str, Any] | None = None,
) -> dict[str, Any]:
    return {
        "valid": problem is None,
        "reason": problem,
        "peak_l1_bytes": l1,
        "dram_bytes_per_chip": dram,
        "output": output,
    }
