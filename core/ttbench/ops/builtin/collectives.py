"""Ops over the chips of each row or column of a mesh."""

from math import prod

import numpy as np

from ttbench.ops.definition import ANY_TENSOR, Arg, Call, Op, Shape, Tolerance, copied, precision
from ttbench.rounding import ceil_div

_AXIS = {
    "cluster_axis": Arg("int", None),
    "num_links": Arg("count", None, only_if_given=True),
    "topology": Arg("topology", None, only_if_given=True),
}
_DIM_AND_AXIS = {"dim": Arg("dim", -1), **_AXIS}


def _resized(call: Call, times: int = 1, parts: int = 1) -> Shape:
    shape = list(call.shapes[0])
    shape[call.args["dim"]] = ceil_div(shape[call.args["dim"]] * times, parts)
    return tuple(shape)


def _summed(call: Call) -> Tolerance:
    """Each hop rounds the partial sum."""
    growth = call.group_size**0.5
    return Tolerance(precision(call) * growth, growth)


def _additions(call: Call) -> int:
    return prod(call.shapes[0]) * (call.group_size - 1) // call.group_size


OPS = [
    Op(
        name="all_gather",
        summary="Every chip gets all chips' tensors, joined along `dim`",
        reference=lambda shards, dim, **_: [np.concatenate(shards, dim)] * len(shards),
        tolerance=copied,
        shape=lambda call: _resized(call, times=call.group_size),
        inputs=(ANY_TENSOR,),
        args=_DIM_AND_AXIS,
        collective=True,
    ),
    Op(
        name="reduce_scatter",
        summary="Every chip gets its part, along `dim`, of the sum of all chips' tensors",
        reference=lambda shards, dim, **_: np.split(np.sum(shards, 0), len(shards), dim),
        tolerance=_summed,
        flops=_additions,
        shape=lambda call: _resized(call, parts=call.group_size),
        args=_DIM_AND_AXIS,
        collective=True,
        scatters=True,
    ),
    Op(
        name="all_reduce",
        summary="Every chip gets the sum of all chips' tensors",
        reference=lambda shards, **_: [np.sum(shards, 0)] * len(shards),
        tolerance=_summed,
        flops=_additions,
        args=_AXIS,
        collective=True,
    ),
]
