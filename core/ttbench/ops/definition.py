"""What an op is: its definition in the registry, a call of it, and that call's tolerance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, floor, log2, prod
from typing import Any, Literal

import numpy as np

from ttbench.ops.dtypes import DTYPES, FLOATS, Array, draw
from ttbench.ops.mesh import Mesh, ShardDim, shard_shape

Memory = str | dict[str, Any]  # dram, l1, or sharded by {"strategy", "grid", ...}

_NOT_FOR_NUMPY = ("dtype", "layout", "memory", "cluster_axis")

TF32_STEP = 2**-10  # the source registers keep 10 bits of a mantissa
# A multiplication reads those bits in up to four passes.
_FIDELITY_STEP = {"LoFi": 2**-5, "HiFi2": 2**-7, "HiFi3": 2**-8, "HiFi4": 2**-9}
_DEFAULT_FIDELITY = "HiFi2"  # the lowest that ttnn picks by itself for inputs wider than 8 bits
_APPROXIMATE_STEP = 2**-6

Shape = tuple[int, ...]
ArgType = Literal[
    "bool", "float", "int", "ints", "count", "shape", "dim", "dims", "dtype", "layout",
    "grid", "activation", "topology", "program_config", "pair", "padding", "paddings",
    "sharding", "conv_config", "slice_config", "attention_config",
]  # fmt: skip
REQUIRED: Any = object()
MAX_INPUTS = 32
COMPUTE = ("math_fidelity", "fp32_dest_acc_en", "math_approx_mode")


@dataclass(frozen=True, kw_only=True)
class Tensor:
    """One chip's part of a tensor."""

    shape: Shape
    dtype: str
    layout: str
    memory: Memory | None  # None for an output that ttnn places
    shard_dim: ShardDim = None
    range: list[float] | None = None  # of an input's values
    prepared: bool = False  # see `Operand`

    @property
    def buffer(self) -> str | None:
        """dram or l1."""
        return self.memory.get("buffer", "l1") if isinstance(self.memory, dict) else self.memory

    @property
    def mean_and_rms(self) -> tuple[float, float]:
        """Of an input's values."""
        if not self.range:
            return 0, 1
        low, high = self.range
        return (low + high) / 2, ((low * low + low * high + high * high) / 3) ** 0.5


@dataclass(frozen=True)
class Call:
    op: "Op"
    config: Mapping[str, Any]

    @cached_property
    def mesh(self) -> Mesh:
        rows, columns = self.config["mesh"]
        return rows, columns

    @cached_property
    def inputs(self) -> list[Tensor]:
        return [
            Tensor(
                **given | {"shape": shard_shape(given["shape"], given["shard_dim"], self.mesh)},
                prepared=operand.prepared,
            )
            for given, operand in zip(self.config["inputs"], self.operands, strict=True)
        ]

    @property
    def operands(self) -> tuple["Operand", ...]:
        return self.op.operands(len(self.config["inputs"]))

    @property
    def data(self) -> list[Tensor]:
        """The inputs whose values reach the output, which leaves out indices."""
        pairs = zip(self.inputs, self.operands, strict=True)
        return [tensor for tensor, operand in pairs if operand.values != "indices"]

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.inputs]

    @cached_property
    def args(self) -> dict[str, Any]:
        return {**self.unspoken_args, **self.config["args"], **self.op.fixed}

    @property
    def unspoken_args(self) -> dict[str, Any]:
        """The arguments that hold unless the configuration names them."""
        defaults = {
            name: arg.default
            for name, arg in self.op.args.items()
            if arg.only_if_given and arg.default is not None
        }
        return defaults | self.op.implied(self.inputs, self.config["args"])

    @property
    def reference_args(self) -> dict[str, Any]:
        return {key: value for key, value in self.args.items() if key not in _NOT_FOR_NUMPY}

    @property
    def compute(self) -> Mapping[str, Any]:
        return self.config["compute"] or {}

    @cached_property
    def output_shape(self) -> Shape:
        return tuple(self.op.shape(self))

    @cached_property
    def output(self) -> Tensor:
        return Tensor(
            shape=self.output_shape,
            dtype=self.args.get("dtype") or self.data[0].dtype,
            layout=self.args.get("layout") or self.data[0].layout,
            memory=self.args["memory"],
        )

    @property
    def group_size(self) -> int:
        """How many chips a collective joins."""
        return self.mesh[int(self.args["cluster_axis"])]

    @property
    def wants_ring(self) -> bool:
        return self.op.collective and self.args.get("topology") == "Ring"

    @property
    def flops(self) -> int:
        return self.op.flops(self) * prod(self.mesh)

    def bytes_moved(self, element_size: int | None = None) -> int:
        """Over all chips, with no padding. Sizes are the dtypes' own unless one is given."""
        pairs = zip([*self.inputs, self.output], self.op.moved(self), strict=True)
        sizes = (ceil(n * (element_size or DTYPES[tensor.dtype].size)) for tensor, n in pairs)
        return sum(sizes) * prod(self.mesh)


# How far an output may be from its reference, given the types and fidelity of the case.


@dataclass(frozen=True)
class Tolerance:
    """The root-mean-square error allowed, as a share of the reference's. Zero means exact."""

    relative: float
    magnitude: float = 0  # the outputs' usual size, in case a few of them happen to be small
    uneven_rows: bool = False  # some rows are far larger than the rest, and so are their errors


def copied(call: Call) -> Tolerance:
    """Values only move, so they are exact unless the output's type has to round them."""
    output = DTYPES[call.output.dtype]
    same = all(tensor.dtype == call.output.dtype for tensor in call.data)
    return Tolerance(0 if same else output.step, 0.5)


def rearranged(call: Call) -> Tolerance:
    """Values of a block type land beside new neighbours, and may share a coarser exponent."""
    dtype = DTYPES[call.output.dtype]
    return Tolerance(dtype.step, 0.5) if dtype.blocked else copied(call)


def rounded(steps: float, magnitude: float = 0.5) -> Callable[[Call], Tolerance]:
    """Arithmetic that is good to so many steps of the case's precision."""
    return lambda call: Tolerance(steps * precision(call), magnitude)


def precision(call: Call) -> float:
    """The coarsest rounding on the way through a Tensix core."""
    steps = [DTYPES[call.output.dtype].step, TF32_STEP]
    if "math_fidelity" in call.op.compute:
        steps.append(_FIDELITY_STEP[call.compute.get("math_fidelity", default_fidelity(call))])
        if not call.compute.get("fp32_dest_acc_en"):
            steps.append(DTYPES["bfloat16"].step)
    if call.compute.get("math_approx_mode"):
        steps.append(_APPROXIMATE_STEP)
    return max(steps)


def accumulated(call: Call, terms: int, magnitude: float) -> Tolerance:
    """A sum of many terms: a 16-bit accumulator rounds again for each tile of them."""
    accumulator = "float32" if call.compute.get("fp32_dest_acc_en") else "bfloat16"
    drift = DTYPES[accumulator].step * (terms / 32) ** 0.5 / 2
    return Tolerance(1.5 * precision(call) + drift, magnitude)


def default_fidelity(call: Call) -> str:
    narrow = all(DTYPES[tensor.dtype].blocked for tensor in call.data[:2])
    product = call.op.name in ("matmul", "linear")
    tuned = product and call.args.keys() & {"core_grid", "program_config"}  # ttnn then lowers it
    return "LoFi" if narrow or tuned else _DEFAULT_FIDELITY


# What the registry holds for an op.


@dataclass(frozen=True)
class Arg:
    """An argument that a case may give. A `dim` is one of the first input's dimensions."""

    type: ArgType
    default: Any = REQUIRED  # None leaves the choice to ttnn
    positional: bool = False  # ttnn takes it by position, after the tensors
    # At its default it is left out of the configuration, so adding it to an op changes no series.
    only_if_given: bool = False


@dataclass(frozen=True)
class Operand:
    """An input tensor, and the values to fill it with."""

    name: str = "input"
    values: Literal["any", "positive", "indices", "mask"] = "any"
    dtypes: tuple[str, ...] = FLOATS
    layout: str = "tile"  # the default
    optional: bool = False  # and passed to ttnn by its name
    by_name: bool = False  # passed so, although it is required
    # One chip's values, in place of the usual ones. The usual indices are rows of the next input.
    draw: Callable[[np.random.Generator, Call], Array] | None = None
    prepared: bool = False  # it starts on the host, and is rearranged for the chip before timing


ANY_TENSOR = Operand(dtypes=tuple(DTYPES))


def draw_bias(rng: np.random.Generator, call: Call, terms: int) -> Array:
    """Up to half as large as the sums that it joins, whose rounding would hide a small bias."""
    a, b, bias = call.inputs
    size = terms**0.5 * a.mean_and_rms[1] * b.mean_and_rms[1] / 2
    exponent = min(max(floor(log2(size)), -100), 100)  # a power of two keeps the values exact
    return draw(rng, bias.shape, bias.dtype, positive=False) * np.float32(2.0**exponent)


def broadcast_shapes(shapes: list[Shape]) -> Shape:
    """Unlike NumPy's, this names the shapes as a case spells them."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {[list(shape) for shape in shapes]} do not broadcast") from None


def _every_element(call: Call) -> list[int]:
    return [prod(shape) for shape in (*call.shapes, call.output_shape)]


@dataclass(frozen=True, kw_only=True)
class Op:
    """One op. The functions of a `Call` speak of one chip's share of the work."""

    name: str
    summary: str
    # Takes the inputs, then the arguments but for dtype, layout and memory, by name. For a
    # collective it takes a list with each chip's input, and gives a list with each chip's output.
    reference: Callable[..., Any]
    tolerance: Callable[[Call], Tolerance]
    flops: Callable[[Call], int] = lambda call: 0
    # The elements read of each input, then those written. Their dtypes turn them into bytes.
    moved: Callable[[Call], list[int]] = _every_element
    # The output's shape. Raises ValueError with the reason if the inputs do not suit the op.
    shape: Callable[[Call], Shape] = lambda call: broadcast_shapes(call.shapes)
    inputs: tuple[Operand, ...] = (Operand(),)
    variadic: bool = False  # any number of the one operand, which ttnn takes as a list
    args: Mapping[str, Arg] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)  # arguments that a case cannot change
    # Arguments that follow from the inputs and the given ones. `dtype` and `layout` describe the
    # output, even if ttnn takes no such argument. Raises ValueError, as `shape` does.
    implied: Callable[[list[Tensor], Mapping[str, Any]], dict[str, Any]] = lambda inputs, given: {}
    # The host's bytes for intermediates that may be larger than the inputs and the output.
    scratch: Callable[[Call], int] = lambda call: 0
    compute: tuple[str, ...] = ()  # the keys of a case's `compute` that it takes
    function: str | None = None  # its path under ttnn, if that is not its name
    collective: bool = False
    scatters: bool = False  # a collective that cuts `dim` into a part for each chip
    flattens: bool = False  # the output's leading dimensions are joined, but ttnn may part them
    on_host: bool = False  # ttnn makes the output on the host and copies it, which no trace holds

    @property
    def input_counts(self) -> tuple[int, int]:
        """The fewest and the most inputs that a case may have."""
        fewest = sum(not operand.optional for operand in self.inputs)
        return fewest, MAX_INPUTS if self.variadic else len(self.inputs)

    def operands(self, count: int) -> tuple[Operand, ...]:
        return self.inputs * count if self.variadic else self.inputs[:count]
