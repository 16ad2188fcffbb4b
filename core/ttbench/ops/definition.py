"""What the registry holds for an op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ttbench.ops.dtypes import DTYPES, FLOATS
from ttbench.ops.tolerance import Tolerance

if TYPE_CHECKING:
    from ttbench.ops.call import Call

Shape = tuple[int, ...]
ArgType = Literal["bool", "float", "int", "ints", "shape", "dim", "dims", "dtype", "layout"]
REQUIRED: Any = object()
MAX_INPUTS = 32
COMPUTE = ("math_fidelity", "fp32_dest_acc_en", "math_approx_mode")


@dataclass(frozen=True)
class Arg:
    """An argument that a case may give. A `dim` is one of the first input's dimensions."""

    type: ArgType
    default: Any = REQUIRED  # None leaves the choice to ttnn
    positional: bool = False  # ttnn takes it by position, after the tensors


@dataclass(frozen=True)
class Operand:
    """An input tensor, and the values to fill it with. Indices select rows of the next input."""

    name: str = "input"
    values: Literal["any", "positive", "indices"] = "any"
    dtypes: tuple[str, ...] = FLOATS
    layout: str = "tile"  # the default
    optional: bool = False  # and passed to ttnn by its name


ANY_TENSOR = Operand(dtypes=tuple(DTYPES))


def broadcast_shapes(shapes: list[Shape]) -> Shape:
    """Unlike NumPy's, this names the shapes as a case spells them."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {[list(shape) for shape in shapes]} do not broadcast") from None


def every_element(call: "Call") -> list[int]:
    return [prod(shape) for shape in (*call.shapes, call.output_shape)]


@dataclass(frozen=True, kw_only=True)
class Op:
    """One op. The functions of a `Call` speak of one chip's share of the work."""

    name: str
    summary: str
    # Takes the inputs, then the arguments but for dtype, layout and memory, by name. For a
    # collective it takes a list with each chip's input, and gives a list with each chip's output.
    reference: Callable[..., Any]
    tolerance: Callable[["Call"], Tolerance]
    flops: Callable[["Call"], int] = lambda call: 0
    # The elements read of each input, then those written. Their dtypes turn them into bytes.
    moved: Callable[["Call"], list[int]] = every_element
    # The output's shape. Raises ValueError with the reason if the inputs do not suit the op.
    shape: Callable[["Call"], Shape] = lambda call: broadcast_shapes(call.shapes)
    inputs: tuple[Operand, ...] = (Operand(),)
    variadic: bool = False  # any number of the one operand, which ttnn takes as a list
    args: Mapping[str, Arg] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)  # arguments that a case cannot change
    compute: tuple[str, ...] = ()  # the keys of a case's `compute` that it takes
    function: str | None = None  # its path under ttnn, if that is not its name
    collective: bool = False
    scatters: bool = False  # a collective that cuts `dim` into a part for each chip
    on_host: bool = False  # ttnn makes the output on the host and copies it, which no trace holds

    @property
    def input_counts(self) -> tuple[int, int]:
        """The fewest and the most inputs that a case may have."""
        fewest = sum(not operand.optional for operand in self.inputs)
        return fewest, MAX_INPUTS if self.variadic else len(self.inputs)

    def operands(self, count: int) -> tuple[Operand, ...]:
        return self.inputs * count if self.variadic else self.inputs[:count]
