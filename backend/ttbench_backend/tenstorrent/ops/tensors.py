"""Between NumPy arrays and ttnn tensors, a part for each chip."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ttnn

from ttbench.ops.definition import Tensor
from ttbench.ops.dtypes import DTYPES, Array
from ttbench.ops.requirements import core_shard

_POISON = 2**31 - 2**24  # every wide dtype holds it, far from what an op makes of our inputs


def dtype(name: str) -> ttnn.DataType:
    return getattr(ttnn, name)


def layout(name: str) -> ttnn.Layout:
    return ttnn.TILE_LAYOUT if name == "tile" else ttnn.ROW_MAJOR_LAYOUT


def sharding(strategy: str) -> ttnn.TensorMemoryLayout:
    return getattr(ttnn.TensorMemoryLayout, f"{strategy.upper()}_SHARDED")


def memory_config(tensor: Tensor) -> ttnn.MemoryConfig:
    if not isinstance(tensor.memory, dict):
        return ttnn.L1_MEMORY_CONFIG if tensor.memory == "l1" else ttnn.DRAM_MEMORY_CONFIG
    x, y = tensor.memory["grid"]
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(x - 1, y - 1))])
    order = getattr(ttnn.ShardOrientation, tensor.memory.get("orientation", "row_major").upper())
    shard = ttnn.ShardSpec(cores, core_shard(tensor), order)
    buffer = getattr(ttnn.BufferType, str(tensor.buffer).upper())
    return ttnn.MemoryConfig(sharding(tensor.memory["strategy"]), buffer, shard)


def allocate(tensor: Tensor, mesh: ttnn.MeshDevice) -> ttnn.Tensor:
    if tensor.prepared:
        return upload([np.zeros(tensor.shape, np.float32)] * mesh.get_num_devices(), tensor, mesh)
    form = dtype(tensor.dtype), layout(tensor.layout)
    return ttnn.empty(list(tensor.shape), *form, mesh, memory_config(tensor))


def upload(shards: Sequence[Array], tensor: Tensor, mesh: ttnn.MeshDevice) -> ttnn.Tensor:
    """An input that is to be prepared stays on the host, where no type has blocks."""
    if tensor.prepared:
        name = "float32" if DTYPES[tensor.dtype].blocked else tensor.dtype
        return _on_host(shards, dtype(name), ttnn.ROW_MAJOR_LAYOUT, mesh)
    on_host = _on_host(shards, dtype(tensor.dtype), layout(tensor.layout), mesh)
    return on_host.to(mesh, memory_config(tensor))


def download(tensor: ttnn.Tensor) -> list[Array]:
    parts = ttnn.get_device_tensors(tensor.cpu())
    if tensor.dtype == ttnn.bfloat16:  # which NumPy lacks
        parts = [ttnn.to_dtype(part, ttnn.float32) for part in parts]
    return [np.reshape(part.to_numpy(), tuple(tensor.shape)) for part in parts]


def poison(tensor: ttnn.Tensor, mesh: ttnn.MeshDevice) -> None:
    """Overwrite a tensor, so that what it held cannot pass for a later run's output."""
    held = DTYPES[describe(tensor)["dtype"]]
    values = np.full(tuple(tensor.shape), min(_POISON, held.limits[1] or _POISON), held.host)
    shards = [values] * mesh.get_num_devices()
    ttnn.copy_host_to_device_tensor(_on_host(shards, tensor.dtype, tensor.layout, mesh), tensor)


def describe(tensor: ttnn.Tensor) -> dict[str, Any]:
    """One chip's part, in the words of a case."""
    config = tensor.memory_config()
    memory: Any = config.buffer_type.name.lower()
    if config.shard_spec is not None:
        grid = config.shard_spec.grid.bounding_box().grid_size()
        strategy = config.memory_layout.name.lower().removesuffix("_sharded")
        memory = {"strategy": strategy, "grid": [grid.x, grid.y]}
        if config.shard_spec.orientation == ttnn.ShardOrientation.COL_MAJOR:
            memory["orientation"] = "col_major"
        if config.buffer_type == ttnn.BufferType.DRAM:
            memory["buffer"] = "dram"
    return {
        "shape": list(tensor.shape),
        "dtype": tensor.dtype.name.lower(),
        "layout": tensor.layout.name.lower(),
        "memory": memory,
    }


def _on_host(
    shards: Sequence[Array], data_type: ttnn.DataType, form: ttnn.Layout, mesh: ttnn.MeshDevice
) -> ttnn.Tensor:
    parts = [
        ttnn.Tensor(tensor=np.require(shard, requirements="C"), data_type=data_type, layout=form)
        for shard in shards
    ]
    return ttnn.from_host_shards(parts, mesh.shape)
