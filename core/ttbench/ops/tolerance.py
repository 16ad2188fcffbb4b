"""How far an output may be from its reference, given the types and fidelity of the case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ttbench.ops.dtypes import DTYPES

if TYPE_CHECKING:
    from ttbench.ops.call import Call

TF32_STEP = 2**-10  # the source registers keep 10 bits of a mantissa
# A multiplication reads those bits in up to four passes.
_FIDELITY_STEP = {"LoFi": 2**-5, "HiFi2": 2**-7, "HiFi3": 2**-8, "HiFi4": 2**-9}
_DEFAULT_FIDELITY = "HiFi2"  # the lowest that ttnn picks by itself for inputs wider than 8 bits
_APPROXIMATE_STEP = 2**-6


@dataclass(frozen=True)
class Tolerance:
    """The root-mean-square error allowed, as a share of the reference's. Zero means exact."""

    relative: float
    magnitude: float = 0  # the outputs' usual size, in case a few of them happen to be small


def copied(call: "Call") -> Tolerance:
    """Values only move, so they are exact unless the output's type has to round them."""
    output = DTYPES[call.output.dtype]
    same = all(tensor.dtype == call.output.dtype for tensor in call.data)
    return Tolerance(0 if same else output.step, 0.5)


def rounded(steps: float, magnitude: float = 0.5) -> Callable[["Call"], Tolerance]:
    """Arithmetic that is good to so many steps of the case's precision."""
    return lambda call: Tolerance(steps * precision(call), magnitude)


def precision(call: "Call") -> float:
    """The coarsest rounding on the way through a Tensix core."""
    steps = [DTYPES[call.output.dtype].step, TF32_STEP]
    if "math_fidelity" in call.op.compute:
        steps.append(_FIDELITY_STEP[call.compute.get("math_fidelity", _default_fidelity(call))])
        if not call.compute.get("fp32_dest_acc_en"):
            steps.append(DTYPES["bfloat16"].step)
    if call.compute.get("math_approx_mode"):
        steps.append(_APPROXIMATE_STEP)
    return max(steps)


def accumulated(call: "Call", terms: int, magnitude: float) -> Tolerance:
    """A sum of many terms: a 16-bit accumulator rounds again for each tile of them."""
    accumulator = "float32" if call.compute.get("fp32_dest_acc_en") else "bfloat16"
    drift = DTYPES[accumulator].step * (terms / 32) ** 0.5 / 2
    return Tolerance(1.5 * precision(call) + drift, magnitude)


def _default_fidelity(call: "Call") -> str:
    narrow = all(DTYPES[tensor.dtype].blocked for tensor in call.data[:2])
    return "LoFi" if narrow else _DEFAULT_FIDELITY
