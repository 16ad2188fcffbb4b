"""A case as a call to ttnn."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from operator import attrgetter
from typing import Any

import ttnn

from ttbench.ops.definition import Call
from ttbench_backend.protocol import NOT_COMPILED
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.ops import tensors
from ttbench_backend.tenstorrent.ops.tile_copy import TileCopy
from ttbench_backend.tenstorrent.ops.weights import Conv2d, GroupNorm

Launch = Callable[[], ttnn.Tensor]

MAX_REASON = 600


def mesh_of(chip: Chip, call: Call) -> AbstractContextManager[ttnn.MeshDevice]:
    return chip.mesh(call.mesh, fabric=call.op.collective, ring=call.wants_ring)


def function_of(call: Call, mesh: ttnn.MeshDevice) -> Callable[..., ttnn.Tensor]:
    """The name comes from the registry, never from the case."""
    name = call.op.function or call.op.name
    if name == "tile_copy":
        return TileCopy(mesh)
    if name == "conv2d":
        return Conv2d(mesh)
    if name == "group_norm":
        return GroupNorm(call, mesh)
    function: Callable[..., ttnn.Tensor] = attrgetter(name)(ttnn)
    return function if call.inputs else partial(function, device=mesh)


def bind(function: Callable[..., ttnn.Tensor], call: Call, inputs: Sequence[ttnn.Tensor]) -> Launch:
    """Convert every argument now, so that none of that work is timed."""
    positional: list[Any] = []
    named: dict[str, Any] = dict(call.op.fixed)
    for operand, tensor in zip(call.operands, inputs, strict=True):
        if operand.optional or operand.by_name:
            named[operand.name] = tensor
        else:
            positional.append(tensor)
    if call.op.variadic:
        positional = [positional]
    for name, value in _arguments(call):
        if call.op.args[name].positional:
            positional.append(value)
        else:
            named[name] = value
    if call.output.memory is not None:
        named["memory_config"] = tensors.memory_config(call.output)
    if call.compute:
        named["compute_kernel_config"] = _compute_config(call)
    return partial(function, *positional, **named)


def reason(error: Exception) -> str:
    """ttnn's own explanation, without its C++ backtrace or the compiler's command line."""
    text = str(error)
    if compiler := re.search(r"build failed(?s:.*?)\berror: (.+)", text):
        return f"{NOT_COMPILED}: {compiler[1]}"[:MAX_REASON]
    explanation = text.partition("\nbacktrace:")[0].rpartition("\ninfo:\n")[2]
    return f"ttnn: {' '.join(explanation.split())}"[:MAX_REASON]


def _arguments(call: Call) -> Iterator[tuple[str, Any]]:
    converters: dict[str, Callable[[Any], Any]] = {
        "dtype": tensors.dtype,
        "layout": tensors.layout,
        "grid": lambda grid: ttnn.CoreGrid(x=grid[0], y=grid[1]),
        "topology": partial(getattr, ttnn.Topology),
        "program_config": _program_config,
        "sharding": tensors.sharding,
        "conv_config": partial(_conv_config, call),
        "slice_config": _slice_config,
        "attention_config": lambda config: _program_config(config | {"type": "SDPAProgramConfig"}),
    }
    for name, arg in call.op.args.items():
        if (value := call.args.get(name)) is not None:
            yield name, converters[arg.type](value) if arg.type in converters else value


def _program_config(config: dict[str, Any]) -> Any:
    fields = dict(config)
    if grid := fields.get("compute_with_storage_grid_size"):
        fields["compute_with_storage_grid_size"] = ttnn.CoreCoord(*grid)
    if name := fields.get("fused_activation"):
        fields["fused_activation"] = _activation(name)
    return getattr(ttnn, fields.pop("type"))(**fields)


def _conv_config(call: Call, config: dict[str, Any]) -> ttnn.Conv2dConfig:
    converters: dict[str, Callable[[Any], Any]] = {
        "activation": _activation,
        "shard_layout": tensors.sharding,
        "output_layout": tensors.layout,
    }
    fields = config | {key: converters[key](config[key]) for key in config.keys() & converters}
    return ttnn.Conv2dConfig(weights_dtype=tensors.dtype(call.inputs[1].dtype), **fields)


def _slice_config(config: dict[str, Any]) -> ttnn.Conv2dSliceConfig:
    slice_type = getattr(ttnn.Conv2dSliceConfig.SliceTypeEnum, config["slice_type"])
    return ttnn.Conv2dSliceConfig(**config | {"slice_type": slice_type})


def _activation(name: str) -> ttnn.UnaryWithParam:
    exact = [0.0] * (name == "gelu")  # its one parameter asks for an approximation
    return ttnn.UnaryWithParam(getattr(ttnn.UnaryOpType, name.upper()), *exact)


def _compute_config(call: Call) -> Any:
    settings = dict(call.compute)
    settings["math_fidelity"] = getattr(ttnn.MathFidelity, settings.get("math_fidelity", "HiFi4"))
    if "unpack_to_dest_mode" not in settings:
        return ttnn.WormholeComputeKernelConfig(**settings)  # Blackhole's is the same class
    modes = settings.pop("unpack_to_dest_mode")
    config = ttnn.ComputeConfigDescriptor(**settings)
    config.unpack_to_dest_mode = [getattr(ttnn.UnpackToDestMode, mode) for mode in modes]
    return config
