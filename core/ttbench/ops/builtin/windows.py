"""Ops that slide a window over images of [batch, height, width, channels].

As in ttnn, their output is [1, 1, batch * height * width, channels], and an input may be too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ttbench.ops.builtin.elementwise import ACTIVATIONS
from ttbench.ops.definition import (
    COMPUTE,
    Arg,
    Call,
    Op,
    Operand,
    Shape,
    Tensor,
    Tolerance,
    accumulated,
    draw_bias,
    rearranged,
)
from ttbench.ops.dtypes import Array
from ttbench.rounding import ceil_div, round_up

_CONV_IMAGE = ("batch_size", "input_height", "input_width", "in_channels")
_POOL_IMAGE = ("batch_size", "input_h", "input_w", "channels")
_CONV_TYPES = ("bfloat16", "float32", "bfloat8_b")
_PREPARED_BYTES_A_WEIGHT = 24  # ttnn copies the weights at each step of rearranging them


@dataclass(frozen=True)
class _Axis:
    """How the window moves down an image, or across it."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        room = self.before + self.size + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = ceil_div(room, self.stride)
        return last + (last * self.stride < self.before + self.size)  # none starts past the image

    @property
    def padding(self) -> tuple[int, int]:
        """With what a last window overhangs in `ceil_mode`."""
        end = (self.steps - 1) * self.stride + self.span
        return self.before, max(self.after, end - self.before - self.size)

    def taps(self) -> Iterator[slice]:
        """For each element of the kernel, the places of the padded image that it meets."""
        for start in range(0, self.span, self.dilation):
            yield slice(start, start + self.steps * self.stride, self.stride)


@dataclass(frozen=True)
class _Window:
    image: Shape
    down: _Axis
    across: _Axis

    @classmethod
    def of(cls, args: Mapping[str, Any], names: tuple[str, ...]) -> "_Window":
        image = tuple(args[name] for name in names)
        down, across = (
            _Axis(
                size=image[1 + at],
                kernel=args["kernel_size"][at],
                stride=args["stride"][at],
                dilation=args["dilation"][at],
                before=args["padding"][2 * at],
                after=args["padding"][2 * at + 1],
                ceil_mode=args.get("ceil_mode", False),
            )
            for at in (0, 1)
        )
        return cls(image, down, across)

    @property
    def positions(self) -> int:
        return self.image[0] * self.down.steps * self.across.steps

    @property
    def padded_elements(self) -> int:
        height, width = (axis.size + sum(axis.padding) for axis in (self.down, self.across))
        return self.image[0] * height * width * self.image[3]

    def padded(self, values: Array, fill: float) -> Array:
        padding = [(0, 0), self.down.padding, self.across.padding, (0, 0)]
        return np.pad(values.reshape(self.image), padding, constant_values=fill)


def _image(inputs: list[Tensor], names: tuple[str, ...]) -> dict[str, Any]:
    if len(inputs[0].shape) != 4:
        raise ValueError("the input must be [batch, height, width, channels]")
    return dict(zip(names, inputs[0].shape, strict=True))


def _checked_window(call: Call, names: tuple[str, ...]) -> _Window:
    window, shape = _Window.of(call.args, names), call.shapes[0]
    if shape not in (window.image, flat := (1, 1, prod(window.image[:3]), window.image[3])):
        raise ValueError(
            f"by {', '.join(names[:3])} and {names[3]}, the input must be {list(window.image)} "
            f"or {list(flat)}, not {list(shape)}"
        )
    for name, axis in (("height", window.down), ("width", window.across)):
        if axis.span > (room := axis.before + axis.size + axis.after):
            raise ValueError(f"the kernel spans {axis.span}, but the padded {name} is only {room}")
    return window


# Convolution.


def _conv2d(values: Array, weight: Array, bias: Array | None = None, **args: Any) -> Array:
    """One product for each element of the kernel, so that no copy is larger than the image."""
    window, groups = _Window.of(args, _CONV_IMAGE), args["groups"]
    padded = window.padded(values, 0)
    kernels = weight.reshape(groups, -1, weight.shape[1], prod(weight.shape[2:]))
    sums = np.zeros((groups, window.positions, kernels.shape[1]), values.dtype)
    for tap, (rows, columns) in enumerate(product(window.down.taps(), window.across.taps())):
        met = padded[:, rows, columns].reshape(window.positions, groups, -1)
        sums += met.swapaxes(0, 1) @ np.ascontiguousarray(kernels[..., tap].swapaxes(1, 2))
    output = sums.swapaxes(0, 1).reshape(1, 1, window.positions, -1)
    if bias is not None:
        output = output + bias
    activation = args["conv_config"].get("activation")
    return ACTIVATIONS[activation](output) if activation else output


def _conv_implied(inputs: list[Tensor], given: Mapping[str, Any]) -> dict[str, Any]:
    image, weight = _image(inputs, _CONV_IMAGE), inputs[1].shape
    if len(weight) != 4:
        raise ValueError("the weight must be [out_channels, in_channels / groups, height, width]")
    layout = given.get("conv_config", {}).get("output_layout", "tile")
    return image | {"out_channels": weight[0], "kernel_size": list(weight[2:]), "layout": layout}


def _convolved(call: Call) -> Shape:
    window, args = _checked_window(call, _CONV_IMAGE), call.args
    ins, outs, groups = args["in_channels"], args["out_channels"], args["groups"]
    if ins % groups or outs % groups:
        raise ValueError(f"{ins} channels in and {outs} out must both divide into {groups} groups")
    if call.shapes[1] != (weight := (outs, ins // groups, *args["kernel_size"])):
        raise ValueError(
            f"the weight must be {list(weight)}: [out_channels, in_channels / groups, *kernel_size]"
        )
    if call.shapes[2:] not in ([], [(1, 1, 1, outs)]):
        raise ValueError(f"the bias must be [1, 1, 1, {outs}]")
    return 1, 1, window.positions, outs


def _conv_flops(call: Call) -> int:
    biases = len(call.inputs) - 2
    return prod(call.output_shape) * (2 * prod(call.shapes[1][1:]) + biases)


def _conv_terms(call: Call) -> int:
    """The most products in one sum, without those on padding."""
    window = _Window.of(call.args, _CONV_IMAGE)
    inside = prod(ceil_div(min(a.span, a.size), a.dilation) for a in (window.down, window.across))
    return call.shapes[1][1] * inside


def _conv_tolerance(call: Call) -> Tolerance:
    """Each element of the kernel adds at least one tile, however few channels a group has."""
    _, channels, *kernel = call.shapes[1]
    return accumulated(call, round_up(channels, 32) * prod(kernel), _conv_terms(call) ** 0.5 / 2)


def _conv_scratch(call: Call) -> int:
    """The padded image and two taps' copies of it, and ttnn's weights, which have no groups."""
    window, (outs, _, *kernel) = _Window.of(call.args, _CONV_IMAGE), call.shapes[1]
    weights = round_up(outs, 32) * round_up(window.image[3], 32) * prod(kernel)
    copies = window.padded_elements + 2 * window.positions * window.image[3]
    return 8 * copies + _PREPARED_BYTES_A_WEIGHT * weights


# Pooling.


def _max_pool2d(values: Array, **args: Any) -> Array:
    window = _Window.of(args, _POOL_IMAGE)
    padded = window.padded(values, -np.inf)
    rows = _largest(padded[:, tap] for tap in window.down.taps())
    output = _largest(rows[:, :, tap] for tap in window.across.taps())
    return output.reshape(1, 1, window.positions, -1)


def _largest(arrays: Iterator[Array]) -> Array:
    largest = next(arrays).copy()
    for each in arrays:
        np.maximum(largest, each, out=largest)
    return largest


def _pooled(call: Call) -> Shape:
    window = _checked_window(call, _POOL_IMAGE)
    for axis in (window.down, window.across):
        if max(axis.before, axis.after) > axis.kernel // 2:
            raise ValueError("padding may be half of kernel_size at most")
        if axis.before and axis.dilation > axis.size:
            raise ValueError("with a dilation beyond the image, a window may meet only padding")
    return 1, 1, window.positions, window.image[3]


def _pool_implied(inputs: list[Tensor], given: Mapping[str, Any]) -> dict[str, Any]:
    return _image(inputs, _POOL_IMAGE) | {"layout": given.get("output_layout", "row_major")}


def _sizes(*names: str) -> dict[str, Arg]:
    return {name: Arg("count", None, only_if_given=True) for name in names}


_PADDING_AND_DILATION = {
    "padding": Arg("padding", [0, 0, 0, 0], only_if_given=True),
    "dilation": Arg("pair", [1, 1], only_if_given=True),
}

OPS = [
    Op(
        name="conv2d",
        summary="Images convolved with a weight, plus a bias",
        reference=_conv2d,
        tolerance=_conv_tolerance,
        flops=_conv_flops,
        shape=_convolved,
        scratch=_conv_scratch,
        implied=_conv_implied,
        flattens=True,
        inputs=(
            Operand("input_tensor", "any", _CONV_TYPES, "row_major", by_name=True),
            Operand("weight_tensor", "any", _CONV_TYPES, "row_major", by_name=True, prepared=True),
            Operand(
                "bias_tensor",
                "any",
                _CONV_TYPES,
                "row_major",
                optional=True,
                prepared=True,
                draw=lambda rng, call: draw_bias(rng, call, _conv_terms(call)),
            ),
        ),
        args={
            "stride": Arg("pair", [1, 1], only_if_given=True),
            **_PADDING_AND_DILATION,
            "groups": Arg("count", 1, only_if_given=True),
            "dtype": Arg("dtype", None),
            "conv_config": Arg("conv_config", {}, only_if_given=True),
            "slice_config": Arg("slice_config", None, only_if_given=True),
            "kernel_size": Arg("pair", None, only_if_given=True),
            **_sizes(*_CONV_IMAGE, "out_channels"),
        },
        compute=(*COMPUTE, "packer_l1_acc"),
    ),
    Op(
        name="max_pool2d",
        summary="Each channel's largest value in each window",
        reference=_max_pool2d,
        tolerance=rearranged,
        flops=lambda call: prod(call.output_shape) * prod(call.args["kernel_size"]),
        shape=_pooled,
        scratch=lambda call: 2 * 8 * _Window.of(call.args, _POOL_IMAGE).padded_elements,
        implied=_pool_implied,
        flattens=True,
        inputs=(Operand(dtypes=("bfloat16", "bfloat8_b"), layout="row_major"),),
        args={
            "kernel_size": Arg("pair"),
            "stride": Arg("pair"),
            **_PADDING_AND_DILATION,
            "ceil_mode": Arg("bool", False, only_if_given=True),
            "applied_shard_scheme": Arg("sharding", None, only_if_given=True),
            "dtype": Arg("dtype", "bfloat16", only_if_given=True),
            "output_layout": Arg("layout", "row_major", only_if_given=True),
            **_sizes(*_POOL_IMAGE),
        },
    ),
]
