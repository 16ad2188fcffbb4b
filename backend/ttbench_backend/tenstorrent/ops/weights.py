"""Ops whose weights must be rearranged for the chip.

As in a model, the first call does that and keeps the result. It is the warm-up, so the timed calls
write nothing from the host, and a trace can hold them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import ttnn

from ttbench.ops.definition import Call
from ttbench.ops.dtypes import Array
from ttbench.ops.requirements import TILE, core_shard
from ttbench.rounding import round_up
from ttbench_backend.tenstorrent.ops import tensors


class Conv2d:
    """ttnn itself prepares the weights, as their order depends on the sharding that it picks."""

    def __init__(self, mesh: ttnn.MeshDevice) -> None:
        self._mesh = mesh
        self._prepared: dict[str, ttnn.Tensor | None] = {}

    def __call__(self, *, compute_kernel_config: Any = None, **named: Any) -> ttnn.Tensor:
        named.update(self._prepared, device=self._mesh, compute_config=compute_kernel_config)
        if self._prepared:
            return ttnn.conv2d(**named)
        output, (weight, bias) = ttnn.conv2d(**named, return_weights_and_bias=True)
        self._prepared = {"weight_tensor": weight, "bias_tensor": bias}
        return output


class GroupNorm:
    """The weight, the bias and a mask of the groups are cut up as the channels are."""

    def __init__(self, call: Call, mesh: ttnn.MeshDevice) -> None:
        self._call, self._mesh = call, mesh
        self._prepared: dict[str, Any] = {}

    def __call__(self, values: ttnn.Tensor, **named: Any) -> ttnn.Tensor:
        if not self._prepared:
            self._prepared = self._prepare(named)
        return ttnn.group_norm(values, **named | self._prepared)

    def _prepare(self, named: dict[str, Any]) -> dict[str, Any]:
        call, cores = self._call, self._cores_across_channels(named.get("core_grid"))
        *_, positions, channels = call.shapes[0]
        # Releases before this argument take only whole tiles.
        partial_tile = {"rows_in_last_tile": positions % TILE} if positions % TILE else {}
        mask = ttnn.create_group_norm_input_mask(
            channels, call.args["num_groups"], cores, ttnn.bfloat16, **partial_tile
        )
        prepared = {"input_mask": ttnn.to_device(mask, self._mesh)}
        if call.output.memory is None:  # ttnn would choose DRAM for a sharded input, and refuse it
            prepared["memory_config"] = tensors.memory_config(call.inputs[0])
        for operand, tensor in zip(call.operands[1:], call.inputs[1:], strict=True):
            parts = [by_core(part, cores) for part in tensors.download(named[operand.name])]
            on_chip = replace(tensor, prepared=False)
            prepared[operand.name] = tensors.upload(parts, on_chip, self._mesh)
        return prepared

    def _cores_across_channels(self, grid: ttnn.CoreGrid | None) -> int:
        tensor, groups = self._call.inputs[0], self._call.args["num_groups"]
        batch, _, positions, channels = tensor.shape
        if isinstance(tensor.memory, dict):
            cores, rest = divmod(channels, core_shard(tensor)[1])
            if rest or groups % cores:
                raise RuntimeError("each shard must hold the same number of whole groups")
            return cores
        grid = grid or ttnn.determine_expected_group_norm_dram_grid_size(
            device=self._mesh,
            num_channels=channels,
            num_groups=groups,
            input_nhw=batch * round_up(positions, TILE),
            num_batches=batch,
        )
        helpers = ttnn.operations.normalization
        return int(helpers.dram_group_norm_virtual_columns(grid, channels, groups))


def by_core(values: Array, cores: int) -> Array:
    """Each core's channels, filled up to whole rows of a tile's width."""
    parts = values.reshape(cores, -1)
    return np.pad(parts, [(0, 0), (0, -parts.shape[1] % TILE)]).reshape(1, 1, -1, TILE)
