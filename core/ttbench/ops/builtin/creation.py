"""Ops that make a tensor from nothing."""

from dataclasses import replace

import numpy as np

from ttbench.ops.definition import Arg, Call, Op, Shape, Tolerance
from ttbench.ops.dtypes import DTYPES, Array

_TENSOR = {
    "shape": Arg("shape", positional=True),
    "dtype": Arg("dtype", "bfloat16"),
    "layout": Arg("layout", "tile"),
}
_SMALLEST = 2.0**-100  # near where a chip flushes values to zero


def _full(shape: list[int], fill_value: float) -> Array:
    return np.full(shape, fill_value, np.float32)


def _shape(call: Call) -> Shape:
    value, dtype = call.args["fill_value"], call.args["dtype"]
    lowest = 0 if dtype == "uint32" else -(2**24)
    if not DTYPES[dtype].step and not (value == int(value) and lowest <= value <= 2**24):
        raise ValueError(f"for {dtype}, fill_value must be an integer from {lowest} to {2**24}")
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
