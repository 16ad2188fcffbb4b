"""Ops that reduce one dimension, or all of them."""

from collections.abc import Callable
from math import prod

import numpy as np

from ttbench.ops.definition import COMPUTE, Arg, Call, Op, Shape, Tolerance, accumulated, rounded
from ttbench.ops.dtypes import Array


def _shape(call: Call) -> Shape:
    dim, kept = call.args["dim"], (1,) if call.args["keepdim"] else ()
    shape = call.shapes[0]
    return kept * len(shape) if dim is None else shape[:dim] + kept + shape[dim + 1 :]


def _summed(power: float) -> Callable[[Call], Tolerance]:
    """For a result whose usual size is the number of terms to this power."""

    def tolerance(call: Call) -> Tolerance:
        terms = prod(call.shapes[0]) // prod(call.output_shape)
        return accumulated(call, terms, magnitude=terms**power)

    return tolerance


def _op(name: str, reduce: Callable[..., Array], tolerance: Callable[[Call], Tolerance]) -> Op:
    return Op(
        name=name,
        summary=f"The {name} along `dim`, or of all elements",
        reference=lambda values, dim, keepdim: reduce(values, axis=dim, keepdims=keepdim),
        tolerance=tolerance,
        flops=lambda call: prod(call.shapes[0]),
        shape=_shape,
        args={"dim": Arg("dim", None), "keepdim": Arg("bool", False)},
        compute=COMPUTE,
    )


OPS = [
    _op("sum", np.sum, _summed(0.5)),
    _op("mean", np.mean, _summed(-0.5)),
    _op("max", np.max, rounded(1)),
    _op("min", np.min, rounded(1)),
]
