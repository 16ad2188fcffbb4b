"""The layers of neural networks."""

from collections.abc import Mapping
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
    Tolerance,
    accumulated,
    broadcast_shapes,
    copied,
    draw_bias,
    precision,
    rounded,
)
from ttbench.ops.dtypes import Array, draw_within

_PRODUCT_ARGS = {
    "transpose_a": Arg("bool", False),
    "transpose_b": Arg("bool", False),
    "dtype": Arg("dtype", None),
    "activation": Arg("activation", None, only_if_given=True),
    "core_grid": Arg("grid", None, only_if_given=True),
    "program_config": Arg("program_config", None, only_if_given=True),
}
_PRODUCT_COMPUTE = (*COMPUTE, "packer_l1_acc")
_UNBLOCKED = ("bfloat16", "float32")
_EPSILON = {"epsilon": Arg("float", 1e-5)}


def _linear(
    a: Array,
    b: Array,
    bias: Array | None = None,
    *,
    transpose_a: bool,
    transpose_b: bool,
    **others: Any,
) -> Array:
    product = (a.swapaxes(-1, -2) if transpose_a else a) @ (
        b.swapaxes(-1, -2) if transpose_b else b
    )
    output = np.asarray(product if bias is None else product + bias)
    activations = _activations(others)
    return ACTIVATIONS[activations[0]](output) if activations else output


def _activations(args: Mapping[str, Any]) -> list[str]:
    fused = args.get("program_config", {}).get("fused_activation")
    return [name for name in (fused, args.get("activation")) if name]


def _product_shape(call: Call) -> Shape:
    a, b = call.shapes[:2]
    if "core_grid" in call.args and "program_config" in call.args:
        raise ValueError("give core_grid or program_config, and not both")
    if len(_activations(call.args)) > 1:
        raise ValueError("give activation or the program's fused_activation, and not both")
    if min(len(a), len(b)) < 2:
        raise ValueError("both matrices need at least two dimensions")
    rows, depth = reversed(a[-2:]) if call.args["transpose_a"] else a[-2:]
    b_depth, columns = reversed(b[-2:]) if call.args["transpose_b"] else b[-2:]
    if depth != b_depth:
        raise ValueError(f"a has {depth} columns, but b has {b_depth} rows")
    return broadcast_shapes([(*a[:-2], rows, columns), (*b[:-2], 1, 1), *call.shapes[2:]])


def _depth(call: Call) -> int:
    return call.shapes[0][-2 if call.args["transpose_a"] else -1]


def _product_flops(call: Call) -> int:
    biases = len(call.inputs) - 2
    return prod(call.output_shape) * (2 * _depth(call) + biases)


def _product_tolerance(call: Call) -> Tolerance:
    return accumulated(call, _depth(call), magnitude=_depth(call) ** 0.5)


def _bias(rng: np.random.Generator, call: Call) -> Array:
    return draw_bias(rng, call, _depth(call))


def _embedded(call: Call) -> Shape:
    if any(len(shape) != 2 for shape in call.shapes):
        raise ValueError("indices must be [batch, sequence], and weight [rows, width]")
    return (*call.shapes[0], call.shapes[1][1])


def _softmax(values: Array, dim: int, **_: Any) -> Array:
    powers = np.exp(values - values.max(dim, keepdims=True))
    return np.asarray(powers / powers.sum(dim, keepdims=True))


def _rms_norm(values: Array, epsilon: float) -> Array:
    return np.asarray(values / np.sqrt(np.mean(values * values, -1, keepdims=True) + epsilon))


def _layer_norm(values: Array, epsilon: float) -> Array:
    return _rms_norm(values - values.mean(-1, keepdims=True), epsilon)


def _normalised(call: Call) -> Shape:
    if call.args["epsilon"] <= 0:
        raise ValueError("epsilon must be above 0")
    return call.shapes[0]


def _unlike_rows(rng: np.random.Generator, call: Call) -> Array:
    """Each row has its own mean and spread. The usual values would be normalised already."""
    shape, dtype = call.shapes[0], call.inputs[0].dtype
    factors = np.array([-2, -1, -0.25, 0.25, 1, 2], np.float32)  # which keep the values exact
    values = draw_within(rng, shape, dtype, [-2, 3.5])
    return np.asarray(values * rng.choice(factors, (*shape[:-1], 1)))


def _in_groups(shape: Shape, num_groups: int) -> Shape:
    """Samples, positions, groups, and the channels of a group."""
    return shape[0], prod(shape[1:-1]), num_groups, shape[-1] // num_groups


def _group_norm(
    values: Array,
    weight: Array | float = 1,
    bias: Array | float = 0,
    *,
    num_groups: int,
    epsilon: float,
    **_: Any,
) -> Array:
    groups = values.reshape(_in_groups(values.shape, num_groups))
    centred = groups - groups.mean((1, 3), keepdims=True)
    centred /= np.sqrt(np.mean(centred * centred, (1, 3), keepdims=True) + epsilon)
    return np.asarray(centred.reshape(values.shape) * weight + bias)


def _grouped(call: Call) -> Shape:
    shape, num_groups = _normalised(call), call.args["num_groups"]
    if len(shape) != 4 or shape[1] != 1:
        raise ValueError("the input must be [batch, 1, height * width, channels]")
    if shape[3] % num_groups or shape[3] % 32:
        raise ValueError(f"the {shape[3]} channels must divide by 32, and into {num_groups} groups")
    if any(each != shape[3:] for each in call.shapes[1:]):
        raise ValueError(f"weight and bias must be [{shape[3]}], with a value for each channel")
    if len({each.dtype for each in call.inputs[1:]}) > 1:
        raise ValueError("weight and bias must have the same dtype")
    return shape


def _unlike_groups(rng: np.random.Generator, call: Call) -> Array:
    """Each group has its own mean and spread. The usual values would be normalised already."""
    samples, _, groups, _ = shape = _in_groups(call.shapes[0], call.args["num_groups"])
    each = (samples, 1, groups, 1)
    values = rng.standard_normal(shape, np.float32).clip(-4, 4)
    values += rng.uniform(0.5, 1, each) * rng.choice([-1, 1], each)
    values *= 2 ** rng.uniform(-0.5, 1.5, each)
    return np.asarray(np.round(values * 16) / 16).reshape(call.shapes[0])  # bfloat16 holds these


def _group_tolerance(call: Call) -> Tolerance:
    """Many cores share a group's sums, and the root halves the variance's error."""
    _, positions, _, channels = _in_groups(call.shapes[0], call.args["num_groups"])
    sums = accumulated(call, positions * channels // 16, magnitude=0.5)
    return Tolerance(sums.relative + 3 * precision(call), sums.magnitude)


def _per_channel(name: str) -> Operand:
    return Operand(name, dtypes=_UNBLOCKED, layout="row_major", optional=True, prepared=True)


OPS = [
    Op(
        name="matmul",
        summary="The matrix product of a and b",
        reference=_linear,
        tolerance=_product_tolerance,
        flops=_product_flops,
        shape=_product_shape,
        inputs=(Operand("a"), Operand("b")),
        args=_PRODUCT_ARGS,
        compute=_PRODUCT_COMPUTE,
    ),
    Op(
        name="linear",
        summary="The matrix product of a and b, plus a bias",
        reference=_linear,
        tolerance=_product_tolerance,
        flops=_product_flops,
        shape=_product_shape,
        inputs=(Operand("a"), Operand("b"), Operand("bias", optional=True, draw=_bias)),
        args=_PRODUCT_ARGS,
        compute=_PRODUCT_COMPUTE,
    ),
    Op(
        name="embedding",
        summary="The rows of weight that the indices select",
        reference=lambda indices, weight: weight[indices],
        tolerance=copied,
        moved=lambda call: [prod(call.shapes[0]), *[prod(call.output_shape)] * 2],
        shape=_embedded,
        inputs=(
            Operand("indices", values="indices", dtypes=("uint32",), layout="row_major"),
            Operand("weight", dtypes=("bfloat16",), layout="row_major"),
        ),
        args={"layout": Arg("layout", None)},
    ),
    Op(
        name="softmax",
        summary="exp(x), scaled to sum to 1 along `dim`",
        reference=_softmax,
        tolerance=rounded(6, magnitude=0),  # ttnn's default here is the approximate exponential
        flops=lambda call: 5 * prod(call.output_shape),
        args={"dim": Arg("dim", -1), "numeric_stable": Arg("bool", None, only_if_given=True)},
        compute=COMPUTE,
    ),
    Op(
        name="layer_norm",
        summary="Each row scaled to mean 0 and variance 1",
        reference=_layer_norm,
        tolerance=rounded(4),
        flops=lambda call: 5 * prod(call.output_shape),
        shape=_normalised,
        inputs=(Operand(draw=_unlike_rows),),
        args=_EPSILON,
        compute=COMPUTE,
    ),
    Op(
        name="rms_norm",
        summary="Each row divided by its root mean square",
        reference=_rms_norm,
        tolerance=rounded(4),
        flops=lambda call: 3 * prod(call.output_shape),
        shape=_normalised,
        inputs=(Operand(draw=_unlike_rows),),
        args=_EPSILON,
        compute=COMPUTE,
    ),
    Op(
        name="group_norm",
        summary="Each group of channels scaled to mean 0 and variance 1, times weight, plus bias",
        reference=_group_norm,
        tolerance=_group_tolerance,
        flops=lambda call: (4 + len(call.inputs)) * prod(call.output_shape),
        shape=_grouped,
        inputs=(
            Operand(dtypes=_UNBLOCKED, draw=_unlike_groups),
            _per_channel("weight"),
            _per_channel("bias"),
        ),
        args={
            "num_groups": Arg("count"),
            **_EPSILON,
            "core_grid": Arg("grid", None, only_if_given=True),
            "num_out_blocks": Arg("count", None, only_if_given=True),
            "use_welford": Arg("bool", False, only_if_given=True),
        },
        fixed={"inplace": False},  # or each run would start from the last one's output
        compute=COMPUTE,
    ),
]
