"""A resolved case, with everything that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod
from typing import Any

from ttbench.ops.definition import Op, Operand, Shape
from ttbench.ops.dtypes import DTYPES
from ttbench.ops.mesh import Mesh, ShardDim, shard_shape

Memory = str | dict[str, Any]  # dram, l1, or L1 sharded by {"strategy", "grid"}

_NOT_FOR_NUMPY = ("dtype", "layout", "memory", "cluster_axis")


@dataclass(frozen=True, kw_only=True)
class Tensor:
    """One chip's part of a tensor."""

    shape: Shape
    dtype: str
    layout: str
    memory: Memory | None  # None for an output that ttnn places
    shard_dim: ShardDim = None


@dataclass(frozen=True)
class Call:
    op: Op
    config: Mapping[str, Any]

    @cached_property
    def mesh(self) -> Mesh:
        rows, columns = self.config["mesh"]
        return rows, columns

    @cached_property
    def inputs(self) -> list[Tensor]:
        return [
            Tensor(**given | {"shape": shard_shape(given["shape"], given["shard_dim"], self.mesh)})
            for given in self.config["inputs"]
        ]

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.op.operands(len(self.inputs))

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
        return {**self.config["args"], **self.op.fixed}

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
    def flops(self) -> int:
        return self.op.flops(self) * prod(self.mesh)

    def bytes_moved(self, element_size: int | None = None) -> int:
        """Over all chips, with no padding. Sizes are the dtypes' own unless one is given."""
        pairs = zip([*self.inputs, self.output], self.op.moved(self), strict=True)
        sizes = (ceil(n * (element_size or DTYPES[tensor.dtype].size)) for tensor, n in pairs)
        return sum(sizes) * prod(self.mesh)
