"""Ops that make a tensor from nothing."""

from dataclasses import replace

import numpy as np

from ttbench.ops.definition import Arg, Call, Op, Shape, Tolerance
from ttbench.ops.dtypes import DTYPES, Array, check_whole

_TENSOR = {
    "shape": Arg("shape", positional=True),
    "dtype": Arg("dtype", "bfloat16"),
    "layout": Arg("layout", "tile"),
}
_SMALLEST = 2.0**-100  # near where a chip flushes values to zero


def _full(shape: list[int], fill_value: float) -> Array:
    return np.full(shape, fill_value, np.float32)


def _shape(call: Call) -> Shape:
    if not DTYPES[dtype := call.args["dtype"]].step:
        check_whole(call.args["fill_value"], dtype, "fill_value")
    return tuple(call.args["shape"])


def _tolerance(call: Call) -> Tolerance:
    exact = call.args["fill_value"] in (0, 1)
    return Tolerance(0 if exact else DTYPES[call.output.dtype].step, _SMALLEST)


_FULL = Op(
    name="full",
    summary="A tensor filled with one value",
    reference=_full,
    tolerance=_tolerance,
    shape=_shape,
    inputs=(),
    args={**_TENSOR, "fill_value": Arg("float")},
    function="full",
    on_host=True,
)

OPS = [
    _FULL,
    replace(_FULL, name="ones", summary="`full` with 1", args=_TENSOR, fixed={"fill_value": 1}),
    replace(_FULL, name="zeros", summary="`full` with 0", args=_TENSOR, fixed={"fill_value": 0}),
]
