"""The program configurations that suit a matmul, and one of them as ttnn code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product, zip_longest
from math import isqrt, prod
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.ops.definition import Call, Tensor, default_fidelity
from ttbench.ops.dtypes import DTYPES
from ttbench.ops.requirements import TILE, core_shard, l1_bytes
from ttbench.rounding import ceil_div

Program = dict[str, Any]  # as a case's `args.program_config`

_DEST_TILES = 8  # that the compute registers hold at once, or half as many of float32
_CHOICES = ("program_config", "core_grid", "activation")


def with_fixed_compute(call: Call) -> dict[str, Any]:
    """The call as a case that spells out the compute configuration that ttnn would give it.

    Left to itself, ttnn lowers the fidelity as soon as it gets a program configuration, and the
    gain from that would pass for the configuration's.
    """
    if call.op.name not in ("matmul", "linear"):
        raise InvalidInput(f"only matmul and linear can be tuned, not {call.op.name}", field="op")
    exact = all(tensor.dtype == "float32" for tensor in call.inputs[:2])
    wide = call.output.dtype == "float32"
    usual = {
        "math_fidelity": None if exact else default_fidelity(call),
        "fp32_dest_acc_en": wide,
        "packer_l1_acc": not wide,
    }
    return {**call.config, "compute": dict(call.compute or usual)}


def args_with(call: Call, program: Program | None) -> dict[str, Any]:
    """The call's arguments with another program, or with ttnn's own choice of one."""
    args = {key: value for key, value in call.config["args"].items() if key not in _CHOICES}
    given = call.args.get("program_config", {})
    activation = call.args.get("activation") or given.get("fused_activation")
    if activation and program and program["type"] != _type(""):
        program = program | {"fused_activation": activation}
    elif activation:
        args["activation"] = activation
    return args | ({"program_config": program} if program else {})


@dataclass(frozen=True)
class _Split:
    """How the output is divided among cores. Sizes are in tiles."""

    family: str
    rows: int
    columns: int
    fields: Mapping[str, Any]
    turns: int = 1  # the parts that a core does one after another

    @property
    def in_blocks(self) -> bool:
        """Whether the program may work through a core's part in smaller blocks."""
        return "fuse_batch" in self.fields


def candidates(call: Call, device: Description) -> list[Program]:
    """Those whose buffers fit in L1, the most promising first.

    Each way of sharing the work among cores is ranked by the tiles that its busiest core handles.
    The ways then take turns, since no count says which of them a chip is best at.
    """
    assert device.grid and device.l1_bytes
    tensors = [*call.inputs, call.output]
    room = device.l1_bytes - sum(l1_bytes(tensor, device.cores) for tensor in tensors)
    matmul = _Matmul(call)
    ways: dict[str, list[tuple[int, Program]]] = {}
    for split in matmul.splits(device.grid):
        way = ways.setdefault(f"{split.family} {split.fields.get('mcast_in0')}", [])
        way += matmul.programs(split, room)
    ranked = (sorted(way, key=lambda each: each[0]) for way in ways.values())
    return [each[1] for each in chain.from_iterable(zip_longest(*ranked)) if each]


class _Matmul:
    """A product's sizes in tiles, and the rules that ttnn has for dividing it."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.a, self.b = call.inputs[:2]
        *batches, rows, columns = call.output_shape
        self.batch, self.m, self.n = prod(batches), ceil_div(rows, TILE), ceil_div(columns, TILE)
        self.k = ceil_div(self.a.shape[-2 if call.args["transpose_a"] else -1], TILE)
        self.is_batched = prod(self.b.shape[:-2]) > 1
        if not self.is_batched:  # one matrix of weights, so the batch is only more rows
            self.batch, self.m = 1, self.batch * self.m
        self._tile_bytes = [  # a tensor that is sharded in L1 is its own buffer
            0 if _strategy(each) and each.buffer == "l1" else DTYPES[each.dtype].size * TILE * TILE
            for each in (self.a, self.b, call.output)
        ]

    @cached_property
    def _depths(self) -> list[int]:
        """The values for `in0_block_w`. A block of a sharded input lies on one core."""
        width = core_shard(self.a)[1] // TILE if _strategy(self.a) else self.k
        return [depth for depth in _divisors(width) if self.k % depth == 0]

    def splits(self, grid: tuple[int, int]) -> Iterator[_Split]:
        (x, y), m, n = grid, self.m, self.n
        if _strategy(self.a):
            if not any(size % TILE for size in core_shard(self.a)):
                yield from self._sharded_splits()
            return
        for across, down in product(_counts(n, x), _counts(m, y)):
            yield self._in_2d(ceil_div(m, down), [across, down], transposed=False)
        for across, down in product(_counts(n, y), _counts(m, x)):
            if across * down > 1:
                yield self._in_2d(ceil_div(m, down), [down, across], transposed=True)
        for cores in _counts(n, x * y)[1:]:
            yield self._in_1d(m, ceil_div(n, cores), _grid_of(cores, x), mcast_in0=True)
        for cores in _counts(m, x * y)[1:]:
            yield self._in_1d(ceil_div(m, cores), n, _grid_of(cores, x), mcast_in0=False)
        if self.is_batched and len(self.call.inputs) == 2:  # this program takes no bias
            for rows in _divisors(m):
                parts = self.batch * m // rows
                fields = {"compute_with_storage_grid_size": _grid_of(min(parts, x * y), x)}
                yield _Split("", rows, n, fields, ceil_div(parts, x * y))

    def _sharded_splits(self) -> Iterator[_Split]:
        """The first input's shards decide the cores, and the rows that each has."""
        assert isinstance(self.a.memory, dict)
        grid, rows = self.a.memory["grid"], core_shard(self.a)[0] // TILE
        strategy, columns = _strategy(self.a), ceil_div(self.n, prod(grid))
        if strategy == "block":
            transposed = self.a.memory.get("orientation") == "col_major"
            yield self._in_2d(rows, grid, transposed=transposed)
        elif strategy == "height" and self.is_batched:
            yield _Split("", rows, self.n, {"compute_with_storage_grid_size": grid})
        elif strategy == "height":
            yield self._in_1d(rows, self.n, grid, mcast_in0=False)
        elif _strategy(self.b) and self.b.buffer == "dram":
            yield _Split("MultiCastDRAMSharded", rows, columns, {})
        else:
            yield self._in_1d(rows, columns, grid, mcast_in0=True)

    def _in_2d(self, rows: int, grid: list[int], *, transposed: bool) -> _Split:
        fields = self._multicast(grid) | {"transpose_mcast": transposed}
        return _Split("MultiCast", rows, ceil_div(self.n, grid[transposed]), fields, self.batch)

    def _in_1d(self, rows: int, columns: int, grid: list[int], *, mcast_in0: bool) -> _Split:
        fields = self._multicast(grid) | {"mcast_in0": mcast_in0}
        return _Split("MultiCast1D", rows, columns, fields, self.batch)

    def _multicast(self, grid: list[int]) -> dict[str, Any]:
        return {"compute_with_storage_grid_size": grid, "fuse_batch": not self.is_batched}

    def programs(self, split: _Split, room: int) -> Iterator[tuple[int, Program]]:
        """For each depth, with the best block that fits, and the tiles that a core then handles."""
        blocks = [(split.rows, split.columns)]
        if split.in_blocks and not _strategy(self.a) and not _strategy(self.call.output):
            blocks = list(product(_divisors(split.rows), _divisors(split.columns)))
        for depth in self._depths:  # a block that is too large stays so at every greater depth
            blocks = [block for block in blocks if self._buffer_bytes(*block, depth) <= room]
            if not blocks:
                return
            cost, block = min((self._cost(split, each, depth), each) for each in blocks)
            yield cost, self._program(split, *block, depth)

    def _program(self, split: _Split, rows: int, columns: int, depth: int) -> Program:
        program = {"type": _type(split.family), **split.fields, "in0_block_w": depth}
        program |= {"per_core_M": split.rows, "per_core_N": split.columns}
        if split.in_blocks:
            program |= {"out_block_h": rows, "out_block_w": columns}
        if split.fields:
            program["out_subblock_h"], program["out_subblock_w"] = self._subblock(rows, columns)
        return program

    def _cost(self, split: _Split, block: tuple[int, int], depth: int) -> int:
        """Tiles multiplied, tiles packed after each block of depth, and tiles read."""
        outputs = split.turns * split.rows * split.columns
        read = outputs // prod(block) * sum(block) * self.k
        return outputs * self.k + outputs * (self.k // depth) + read

    def _buffer_bytes(self, rows: int, columns: int, depth: int) -> float:
        """The least that the circular buffers take. A mock cluster gives the true figure."""
        copies = 1 if depth == self.k else 2  # one is filled while the other is read
        a, b, output = self._tile_bytes
        return copies * depth * (a * rows + b * columns) + output * rows * columns

    def _subblock(self, rows: int, columns: int) -> tuple[int, int]:
        """The largest that the registers hold. A sharded output is written in whole rows."""
        most = _DEST_TILES // (2 if self.call.compute.get("fp32_dest_acc_en") else 1)
        sizes = [
            (height, width)
            for height, width in product(range(1, most + 1), repeat=2)
            if height * width <= most and rows % height == columns % width == 0
            if height == 1 or width == columns or not _strategy(self.call.output)
        ]
        return max(sizes, key=lambda size: (prod(size), size[1]))


def _type(family: str) -> str:
    return f"MatmulMultiCoreReuse{family}ProgramConfig"


def _strategy(tensor: Tensor) -> str | None:
    return tensor.memory["strategy"] if isinstance(tensor.memory, dict) else None


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _counts(tiles: int, cores: int) -> list[int]:
    """The numbers of cores that can share so many tiles with none left idle."""
    return sorted({ceil_div(tiles, ceil_div(tiles, count)) for count in range(1, cores + 1)})


def _grid_of(cores: int, width: int) -> list[int]:
    return [min(cores, width), ceil_div(cores, width)]


def as_code(call: Call) -> str:
    """The call of a settled case, for tensors named as the op's inputs are."""
    args, output = call.args, call.output
    given = [f"{name}=True" for name in ("transpose_a", "transpose_b") if args[name]]
    given += ["bias=bias"] * (len(call.inputs) > 2)
    given += [f"dtype=ttnn.{output.dtype}"] * bool(args["dtype"])
    given += [f'activation="{args.get("activation")}"'] * ("activation" in args)
    if output.memory:
        sharded = f"_{_strategy(output)}_SHARDED" * bool(_strategy(output))
        given.append("memory_config=ttnn." + f"{output.buffer}{sharded}_MEMORY_CONFIG".upper())
    lines = []
    if program := dict(args.get("program_config", {})):
        lines.append(_assignment("program_config", program.pop("type"), program))
        given.append("program_config=program_config")
    elif grid := args.get("core_grid"):
        given.append("core_grid=ttnn.CoreGrid(x={}, y={})".format(*grid))
    lines.append(_assignment("compute_config", "WormholeComputeKernelConfig", call.compute))
    given.append("compute_kernel_config=compute_config")
    return "\n".join([*lines, _call("output", call.op.name, ["a", "b", *given])])


def _assignment(name: str, function: str, fields: Mapping[str, Any]) -> str:
    return _call(name, function, [f"{key}={_value(key, value)}" for key, value in fields.items()])


def _call(name: str, function: str, arguments: list[str]) -> str:
    return f"{name} = ttnn.{function}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"


def _value(key: str, value: Any) -> str:
    if key == "compute_with_storage_grid_size":
        return "ttnn.CoreCoord({}, {})".format(*value)
    if key == "math_fidelity":
        return f"ttnn.MathFidelity.{value}"
    if key == "fused_activation":
        return f"ttnn.UnaryWithParam(ttnn.UnaryOpType.{value.upper()}{', 0.0' * (value == 'gelu')})"
    return str(value)
