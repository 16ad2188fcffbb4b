"""What a case needs of a device, as far as can be told without ttnn."""

from collections.abc import Iterator, Mapping
from math import ceil, prod
from typing import Any

from ttbench.hardware import Description
from ttbench.ops.definition import Call, Tensor
from ttbench.ops.dtypes import DTYPES
from ttbench.ops.mesh import closes_ring, holds, splits, turns_inside
from ttbench.rounding import ceil_div, round_up

TILE = 32
# A value as drawn, its copy for the device, and the doubles that the comparison works in.
_HOST_BYTES_AN_INPUT = 20
_HOST_BYTES_AN_OUTPUT = 56


def host_bytes(call: Call) -> int:
    inputs = sum(prod(tensor.shape) for tensor in call.inputs) * _HOST_BYTES_AN_INPUT
    output = prod(call.output_shape) * _HOST_BYTES_AN_OUTPUT
    return (inputs + output + call.op.scratch(call)) * prod(call.mesh)


def dram_bytes(call: Call) -> int:
    """On each chip, for the inputs and the output."""
    tensors = [*call.inputs, call.output]
    return sum(_bytes(each.dtype, _matrix(each)) for each in tensors if each.buffer == "dram")


def core_shard(tensor: Tensor) -> tuple[int, int]:
    """The rows and columns that each core, or each bank of DRAM, holds of a sharded tensor."""
    assert isinstance(tensor.memory, dict)
    if given := tensor.memory.get("shape"):
        return given[0], given[1]
    (down, across), (rows, columns) = _shard_counts(tensor.memory), _matrix(tensor)
    unit = TILE if tensor.layout == "tile" else 1
    return round_up(ceil_div(rows, down), unit), round_up(ceil_div(columns, across), unit)


def problem(call: Call, device: Description) -> str | None:
    """The first reason why the device cannot run this case."""
    return next(_problems(call, device), None)


def memory_problem(l1: int, dram: int, device: Description) -> str | None:
    if device.l1_bytes is not None and l1 > device.l1_bytes:
        return f"it needs {l1:,} bytes of L1 on a core, which has {device.l1_bytes:,}"
    if device.dram_bytes is not None and dram > device.dram_bytes:
        return f"it needs {dram:,} bytes of DRAM on a chip, which has {device.dram_bytes:,}"
    return None


def _problems(call: Call, device: Description) -> Iterator[str]:
    if not holds(device.mesh, call.mesh):
        yield "a mesh of {} x {} does not fit in this cluster of {} x {}".format(
            *call.mesh, *device.mesh
        )
    if call.op.collective and turns_inside(device.mesh, call.group_size):
        rows, columns = device.mesh
        yield (
            f"a collective along one line of {call.group_size} chips is known to hang a mesh of "
            f"{rows} x {columns}, as the fabric cannot follow the line's turns; use a mesh of "
            f"[{rows}, {columns}], with cluster_axis 0 or 1"
        )
    if call.wants_ring and not closes_ring(device, call.mesh):
        yield (
            "no cable closes a ring on a mesh of {} x {} here, so it would hang: use Linear, all "
            "of a torus, or one line through every chip of two rows".format(*call.mesh)
        )
    yield from _uneven_splits(call)
    if device.grid is None or device.circular_buffers is None:
        return
    modes = call.compute.get("unpack_to_dest_mode", [])
    if len(modes) > device.circular_buffers:
        yield (
            f"unpack_to_dest_mode names circular buffer {len(modes) - 1}, but {device.arch} has "
            f"{device.circular_buffers}, from 0 to {device.circular_buffers - 1}"
        )
    tensors = [*call.inputs, call.output]
    program = call.args.get("program_config", {})
    grids = [call.args.get("core_grid"), program.get("compute_with_storage_grid_size")]
    for tensor in tensors:
        if isinstance(tensor.memory, dict):
            yield from _shard_problems(tensor, tensor.memory, device)
            grids += [tensor.memory["grid"]] * (tensor.buffer == "l1")
    for x, y in filter(None, grids):
        if x > device.grid[0] or y > device.grid[1]:
            yield "a grid of {} x {} does not fit in the chip's {} x {}".format(x, y, *device.grid)
    l1 = sum(l1_bytes(tensor, device.cores) for tensor in tensors)
    if too_large := memory_problem(l1, dram_bytes(call), device):
        yield too_large


def _shard_counts(memory: Mapping[str, Any]) -> tuple[int, int]:
    """How many shards there may be down the tensor, and across it."""
    x, y = memory["grid"]
    block = (x, y) if memory.get("orientation") == "col_major" else (y, x)
    return {"height": (x * y, 1), "width": (1, x * y), "block": block}[memory["strategy"]]


def _shard_problems(
    tensor: Tensor, memory: Mapping[str, Any], device: Description
) -> Iterator[str]:
    (down, across), (rows, columns) = _shard_counts(memory), _matrix(tensor)
    height, width = core_shard(tensor)
    if tensor.layout == "tile" and (height % TILE or width % TILE):
        yield f"a shard of {height} x {width} is not made of whole tiles of {TILE} x {TILE}"
    if height * down < rows or width * across < columns:
        yield f"{down} x {across} shards of {height} x {width} do not cover {rows} x {columns}"
    banks, (x, y) = device.dram_banks, memory["grid"]
    if tensor.buffer == "dram" and banks and (x > banks or y > 1):
        yield f"the grid of shards in DRAM is one row of banks, [{banks}, 1] at most"


def _uneven_splits(call: Call) -> Iterator[str]:
    for index, given in enumerate(call.config["inputs"]):
        shape = list(given["shape"])
        cuts = splits(given["shard_dim"], call.mesh)
        if call.op.scatters:
            cuts.append((call.args["dim"], call.group_size))
        for dim, parts in cuts:
            if dim is None:
                continue
            if shape[dim] % parts:
                yield (
                    f"dimension {dim} of input {index} has {shape[dim]} elements, "
                    f"which does not divide among {parts} chips"
                )
            shape[dim] //= parts


def l1_bytes(tensor: Tensor, cores: int) -> int:
    if tensor.buffer != "l1":
        return 0
    if isinstance(tensor.memory, dict):
        return _bytes(tensor.dtype, core_shard(tensor))
    return _bytes(tensor.dtype, _matrix(tensor)) // cores


def _matrix(tensor: Tensor) -> tuple[int, int]:
    """The rows and columns in memory, with the padding of tiles."""
    *batches, rows, columns = (1, 1, *tensor.shape)
    unit = TILE if tensor.layout == "tile" else 1
    return prod(batches) * round_up(rows, unit), round_up(columns, unit)


def _bytes(dtype: str, matrix: tuple[int, int]) -> int:
    return ceil(prod(matrix) * DTYPES[dtype].size)
