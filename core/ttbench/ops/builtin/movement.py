"""Ops that move values and do no arithmetic."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ttbench.ops.definition import (
    ANY_TENSOR,
    COMPUTE,
    TF32_STEP,
    Arg,
    Call,
    Op,
    Operand,
    Shape,
    Tensor,
    Tolerance,
    copied,
    rearranged,
)
from ttbench.ops.dtypes import DTYPES, Array, check_whole, held_bounds

_IN_EITHER_LAYOUT = ("bfloat16", "float32", "int32", "uint32", "uint16")
_MULTICORE = {"use_multicore": Arg("bool", None, only_if_given=True)}


def _concatenated(call: Call) -> Shape:
    dim, first = call.args["dim"], call.shapes[0]
    rest = {(len(shape), shape[:dim], shape[dim + 1 :]) for shape in call.shapes}
    if len(rest) > 1:
        raise ValueError(f"the inputs may differ only in dimension {dim}")
    return (*first[:dim], sum(shape[dim] for shape in call.shapes), *first[dim + 1 :])


def _transposed(call: Call) -> Shape:
    shape, a, b = list(call.shapes[0]), call.args["dim1"], call.args["dim2"]
    shape[a], shape[b] = shape[b], shape[a]
    return tuple(shape)


def _permuted(call: Call) -> Shape:
    shape, dims = call.shapes[0], call.args["dims"]
    if sorted(dims) != list(range(len(shape))):
        raise ValueError(f"dims must name each of the {len(shape)} dimensions once")
    return tuple(shape[dim] for dim in dims)


def _reshaped(call: Call) -> Shape:
    if prod(call.args["shape"]) != prod(call.shapes[0]):
        raise ValueError(f"the new shape must have {prod(call.shapes[0]):,} elements, as the input")
    return tuple(call.args["shape"])


def _repeated(call: Call) -> Shape:
    shape, repeats = call.shapes[0], call.args["repeats"]
    if len(repeats) != len(shape):
        raise ValueError(f"repeats needs a count for each of the {len(shape)} dimensions")
    return tuple(size * count for size, count in zip(shape, repeats, strict=True))


def _slice(values: Array, start: list[int], end: list[int]) -> Array:
    return values[tuple(map(slice, start, end))]


def _sliced(call: Call) -> Shape:
    shape, start, end = call.shapes[0], call.args["start"], call.args["end"]
    if not len(start) == len(end) == len(shape):
        raise ValueError(f"start and end need an index for each of the {len(shape)} dimensions")
    if not all(0 <= a < b <= size for a, b, size in zip(start, end, shape, strict=True)):
        raise ValueError(f"each dimension of {list(shape)} needs 0 <= start < end <= its size")
    return tuple(b - a for a, b in zip(start, end, strict=True))


def _in_tiles(call: Call) -> Shape:
    if call.inputs[0].layout != "tile":
        raise ValueError("the input's layout must be tile")
    return call.shapes[0]


def _in_rows(call: Call) -> Shape:
    if call.inputs[0].layout != "row_major":
        raise ValueError("the input's layout must be row_major")
    if any(size % 32 for size in (1, *call.shapes[0])[-2:]):
        raise ValueError("the last two dimensions must be multiples of 32; to_layout pads them")
    dtype = call.inputs[0].dtype
    if not DTYPES[dtype].step and call.args["dtype"] not in (None, dtype):
        raise ValueError(f"an input of {dtype} keeps its type, so leave out dtype")
    return call.shapes[0]


def _untilized(inputs: list[Tensor], given: Mapping[str, Any]) -> dict[str, Any]:
    dtype = inputs[0].dtype
    return {"layout": "row_major", "dtype": "bfloat16" if DTYPES[dtype].blocked else dtype}


def _pad(values: Array, padding: list[list[int]], value: float, **_: Any) -> Array:
    return np.pad(values, padding, constant_values=value)


def _padded(call: Call) -> Shape:
    tensor, padding = call.inputs[0], call.args["padding"]
    if len(padding) > len(tensor.shape):
        raise ValueError(f"padding has more pairs than the input's {len(tensor.shape)} dimensions")
    if tensor.layout == "tile" and any(before for before, _ in padding):
        raise ValueError("ttnn pads tiles only at the end; give the input the layout row_major")
    _check_held(call.args["value"], tensor.dtype)
    return tuple(size + sum(pair) for size, pair in zip(tensor.shape, padding, strict=True))


def _check_held(value: float, name: str) -> None:
    """To allow for the rounding of a large value would hide errors in all the others."""
    dtype, (above, below) = DTYPES[name], held_bounds([value, value], name)
    if dtype.blocked and value:
        raise ValueError(f"values of {name} share exponents, so pad it only with 0")
    if not dtype.step:
        check_whole(value, name, "value")
    if above != below:
        raise ValueError(f"{name} does not hold the value {value}; use {below} or {above}")


def _through_registers(call: Call) -> Tolerance:
    """A float32 keeps 7 bits in 16-bit registers, and 10 unless it is unpacked straight to dest."""
    if call.output.dtype != "float32":
        return Tolerance(0)
    if call.compute and not call.compute["fp32_dest_acc_en"]:
        return Tolerance(DTYPES["bfloat16"].step, 0.5)
    direct = call.compute and call.compute["unpack_to_dest_mode"][0] == "UnpackToDestFp32"
    return Tolerance(0 if direct else TF32_STEP, 0.5)


OPS = [
    Op(
        name="clone",
        summary="A copy",
        reference=np.copy,
        tolerance=copied,
        inputs=(ANY_TENSOR,),
    ),
    Op(
        name="concat",
        summary="Tensors joined along a dimension",
        reference=lambda *inputs, dim: np.concatenate(inputs, dim),
        tolerance=rearranged,
        shape=_concatenated,
        inputs=(ANY_TENSOR,),
        variadic=True,
        args={"dim": Arg("dim", 0)},
    ),
    Op(
        name="transpose",
        summary="Two dimensions swapped",
        reference=lambda values, dim1, dim2: values.swapaxes(dim1, dim2),
        tolerance=rearranged,
        shape=_transposed,
        inputs=(ANY_TENSOR,),
        args={"dim1": Arg("dim", -2, positional=True), "dim2": Arg("dim", -1, positional=True)},
    ),
    Op(
        name="permute",
        summary="The dimensions in another order",
        reference=lambda values, dims: values.transpose(dims),
        tolerance=rearranged,
        shape=_permuted,
        inputs=(ANY_TENSOR,),
        args={"dims": Arg("dims", positional=True)},
    ),
    Op(
        name="reshape",
        summary="The same elements in another shape",
        reference=lambda values, shape: values.reshape(shape),
        tolerance=rearranged,
        shape=_reshaped,
        inputs=(ANY_TENSOR,),
        args={"shape": Arg("shape", positional=True)},
    ),
    Op(
        name="repeat",
        summary="A tensor repeated along each dimension",
        reference=lambda values, repeats: np.tile(values, repeats),
        tolerance=rearranged,
        shape=_repeated,
        inputs=(ANY_TENSOR,),
        args={"repeats": Arg("shape", positional=True)},
    ),
    Op(
        name="slice",
        summary="The part from `start` up to `end`",
        reference=_slice,
        tolerance=rearranged,
        moved=lambda call: [prod(call.output_shape)] * 2,
        shape=_sliced,
        inputs=(ANY_TENSOR,),
        args={"start": Arg("ints", positional=True), "end": Arg("ints", positional=True)},
    ),
    Op(
        name="to_layout",
        summary="From rows to tiles, or back",
        reference=np.copy,
        tolerance=copied,
        inputs=(Operand(dtypes=_IN_EITHER_LAYOUT),),
        args={"layout": Arg("layout", positional=True)},
    ),
    Op(
        name="tilize",
        summary="From rows to tiles",
        reference=lambda values, **_: values.copy(),
        tolerance=copied,
        shape=_in_rows,
        inputs=(Operand(dtypes=_IN_EITHER_LAYOUT, layout="row_major"),),
        args={"dtype": Arg("dtype", None), **_MULTICORE},
        implied=lambda inputs, given: {"layout": "tile"},
    ),
    Op(
        name="untilize",
        summary="From tiles to rows",
        reference=lambda values, **_: values.copy(),
        tolerance=lambda call: Tolerance(0),
        shape=_in_tiles,
        inputs=(Operand(dtypes=(*_IN_EITHER_LAYOUT, "bfloat8_b")),),
        args=_MULTICORE,
        implied=_untilized,
    ),
    Op(
        name="pad",
        summary="A tensor with `value` added before and after each dimension",
        reference=_pad,
        tolerance=rearranged,
        shape=_padded,
        inputs=(Operand(dtypes=(*_IN_EITHER_LAYOUT, "bfloat8_b")),),
        args={
            "padding": Arg("paddings", positional=True),
            "value": Arg("float", 0.0, positional=True),
            **_MULTICORE,
        },
    ),
    Op(
        name="typecast",
        summary="The values in another floating-point type",
        reference=np.copy,
        tolerance=copied,
        args={"dtype": Arg("dtype", positional=True)},
    ),
    Op(
        name="tile_copy",
        summary="Tiles through a compute core's registers, from circular buffer 0 to 16",
        reference=np.copy,
        tolerance=_through_registers,
        shape=_in_tiles,
        inputs=(Operand(dtypes=("bfloat16", "float32")),),
        compute=(*COMPUTE, "unpack_to_dest_mode"),
    ),
]
