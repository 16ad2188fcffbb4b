"""Ops that move single elements along `dim`, to or from the places that an index names."""

from math import prod

import numpy as np

from ttbench.ops.definition import Arg, Call, Op, Operand, Shape, copied
from ttbench.ops.dtypes import DTYPES, Array

_VALUES = ("bfloat16", "float32", "int32", "uint32", "uint16")
_DIM = {"dim": Arg("dim", -1)}


def _reached(index: Array, dim: int) -> tuple[slice, ...]:
    """An index that is smaller than the input reaches only its start, except along `dim`."""
    return tuple(slice(None if axis == dim else size) for axis, size in enumerate(index.shape))


def _gather(values: Array, index: Array, dim: int) -> Array:
    return np.take_along_axis(values[_reached(index, dim)], index, dim)


def _scatter(values: Array, index: Array, src: Array, dim: int) -> Array:
    output = values.copy()
    np.put_along_axis(output[_reached(index, dim)], index, src[tuple(map(slice, index.shape))], dim)
    return output


def _any_places(rng: np.random.Generator, call: Call) -> Array:
    return rng.integers(0, call.shapes[0][call.args["dim"]], call.shapes[1], np.uint32)


def _distinct_places(rng: np.random.Generator, call: Call) -> Array:
    """Two writes to one place could land in either order."""
    dim, shape = call.args["dim"], call.shapes[1]
    places = np.arange(call.shapes[0][dim], dtype=np.uint32)
    lines = np.tile(places, (*shape[:dim], *shape[dim + 1 :], 1))
    return np.moveaxis(rng.permuted(lines, axis=-1, out=lines)[..., : shape[dim]], -1, dim)


def _gathered(call: Call) -> Shape:
    (shape, index), dim = call.shapes[:2], call.args["dim"]
    if any(len(each) != len(shape) for each in call.shapes):
        raise ValueError(f"every input must have {len(shape)} dimensions, as the first")
    if any(index[axis] > size for axis, size in enumerate(shape) if axis != dim):
        raise ValueError(f"index may be larger than the input only in dimension {dim}")
    if shape[dim] - 1 > DTYPES[call.inputs[1].dtype].limits[1]:
        raise ValueError(f"an index of {call.inputs[1].dtype} cannot reach {shape[dim]:,} places")
    return index


def _scattered(call: Call) -> Shape:
    (shape, index, src), dim = call.shapes, call.args["dim"]
    if len(index) == len(shape) and any(map(int.__gt__, index, shape)):
        raise ValueError(
            f"index may not be larger than the input. Along dimension {dim}, some places would "
            "be written twice, with no one right answer"
        )
    _gathered(call)
    if any(map(int.__gt__, index, src)):
        raise ValueError("src must be at least as large as index in every dimension")
    if call.inputs[2].dtype != call.inputs[0].dtype:
        raise ValueError("src must have the input's dtype")
    return shape


OPS = [
    Op(
        name="gather",
        summary="The elements along `dim` that the index selects",
        reference=_gather,
        tolerance=copied,
        moved=lambda call: [prod(call.output_shape)] * 3,
        shape=_gathered,
        inputs=(
            Operand(dtypes=_VALUES),
            Operand("index", "indices", ("uint32", "uint16"), by_name=True, draw=_any_places),
        ),
        args=_DIM,
    ),
    Op(
        name="scatter",
        summary="A copy, with src's elements written along `dim` to where the index says",
        reference=_scatter,
        tolerance=copied,
        moved=lambda call: [prod(call.shapes[at]) for at in (0, 1, 1, 0)],
        shape=_scattered,
        inputs=(
            Operand(dtypes=_VALUES),
            Operand(
                "index",
                "indices",
                ("int32", "uint32", "uint16"),
                layout="row_major",  # in tiles, ttnn takes only 256 wide indices in a line
                by_name=True,
                draw=_distinct_places,
            ),
            Operand("src", dtypes=_VALUES, by_name=True),
        ),
        args=_DIM,
    ),
]
