"""What an op case may say: its keys, and the type of each."""

import re
from math import prod
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    Strict,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from ttbench.errors import InvalidInput
from ttbench.models.common import Text
from ttbench.ops.definition import MAX_INPUTS
from ttbench.ops.dtypes import DTYPES
from ttbench.text import printable

T = TypeVar("T")

MAX_KEYS = 100
_MAX_RANK = 8
MAX_ELEMENTS = 2**40
_MAX_BUFFER_INDEX = 255  # a device has far fewer, and `fit` holds a case to those


def _choose(value: object, *choices: str) -> str:
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ValueError(f"use one of {', '.join(choices)}")


def _one_of(*choices: str) -> PlainValidator:
    return PlainValidator(lambda value: _choose(value, *choices))


def _countable(shape: list[int]) -> list[int]:
    if prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"a tensor may have {MAX_ELEMENTS:,} elements at most")
    return shape


def _whole(value: object) -> object:
    """JSON has one sort of number, and many programs write 32 as 32.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Int = Annotated[int, Strict(), Field(gt=-(2**31), lt=2**31), BeforeValidator(_whole)]
Ints = Annotated[list[Int], Field(min_length=1, max_length=_MAX_RANK)]
Size = Annotated[int, Strict(), Field(ge=1, lt=2**31), BeforeValidator(_whole)]
Shape = Annotated[list[Size], Field(min_length=1, max_length=_MAX_RANK), AfterValidator(_countable)]
Pair = Annotated[list[Annotated[Size, Field(le=64)]], Field(min_length=2, max_length=2)]
Count = Annotated[int, Strict(), Field(ge=0, lt=2**31), BeforeValidator(_whole)]
Bool = Annotated[bool, Strict()]
Float = Annotated[float, Strict(), Field(ge=-1e38, le=1e38, allow_inf_nan=False)]
Activation = Annotated[str, _one_of("relu", "gelu", "silu")]
DTypeName = Annotated[str, _one_of(*DTYPES)]
Layout = Annotated[str, _one_of("tile", "row_major")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, value: object) -> object:
        """Pydantic would build an error for each unknown key, however many there are."""
        if isinstance(value, dict) and len(value) > MAX_KEYS:
            raise ValueError(f"an object has at most {MAX_KEYS} keys, not {len(value):,}")
        return value


class _Sharded(_Strict):
    strategy: Annotated[str, _one_of("height", "width", "block")]
    grid: Pair
    shape: Annotated[list[Size], Field(min_length=2, max_length=2)] | None = None
    orientation: Annotated[str, _one_of("row_major", "col_major")] = "row_major"
    buffer: Annotated[str, _one_of("l1", "dram")] = "l1"


def _memory(value: object) -> str | dict[str, Any]:
    if isinstance(value, dict):
        return _Sharded.model_validate(value).model_dump(exclude_defaults=True)
    if isinstance(value, str) and value.lower() in ("dram", "l1"):
        return value.lower()
    raise ValueError('use dram, l1, or for sharded L1 {"strategy": "height", "grid": [x, y]}')


def _unpack_modes(value: object) -> str | dict[str, str]:
    """One mode for all buffers, or the modes of some by index."""
    modes = ("Default", "UnpackToDestFp32")
    if isinstance(value, list):
        value = {str(index): mode for index, mode in enumerate(value[: _MAX_BUFFER_INDEX + 2])}
    if not isinstance(value, dict):
        return _choose(value, *modes)
    named = {}
    for key, mode in value.items():
        index = str(key)
        if not (re.fullmatch("[0-9]{1,4}", index) and int(index) <= _MAX_BUFFER_INDEX):
            raise ValueError(f"{index[:32]!r} is not the index of a circular buffer")
        named[str(int(index))] = _choose(mode, *modes)
    return named


def _shard_dim(value: object) -> object:
    if isinstance(value, list) and len(value) == 2:
        return [None if dim is None else _INT.validate_python(dim) for dim in value]
    if isinstance(value, list):
        raise ValueError("give one dimension, or one each for the mesh's rows and columns")
    return _INT.validate_python(value)


Memory = Annotated[Any, PlainValidator(_memory)]
_INT = TypeAdapter(Int)


class Input(_Strict):
    shape: Shape
    dtype: DTypeName | None = None
    layout: Layout | None = None
    memory: Memory = "dram"
    shard_dim: Annotated[Any, PlainValidator(_shard_dim)] | None = None
    range: Annotated[list[Float], Field(min_length=2, max_length=2)] | None = None


class Compute(_Strict):
    math_fidelity: Annotated[str, _one_of("LoFi", "HiFi2", "HiFi3", "HiFi4")] | None = None
    fp32_dest_acc_en: Bool | None = None
    math_approx_mode: Bool = False
    packer_l1_acc: Bool = False
    unpack_to_dest_mode: Annotated[Any, PlainValidator(_unpack_modes)] = "Default"


class OpCase(_Strict):
    op: Annotated[str, Strict()]
    name: Text = ""
    inputs: Annotated[list[Input], Field(max_length=MAX_INPUTS, fail_fast=True)] = []
    args: dict[str, Any] = {}
    compute: Compute | None = None
    mesh: Pair = [1, 1]
    nruns: Annotated[Size, Field(le=10_000)] = 10
    timing: Annotated[str, _one_of("trace", "eager")] | None = None


# A matmul's program configurations, under ttnn's own names. Sizes are in tiles.


class _Program(_Strict):
    type: str
    in0_block_w: Size
    per_core_M: Size  # noqa: N815
    per_core_N: Size  # noqa: N815


class _Reuse(_Program):
    compute_with_storage_grid_size: Pair
    out_subblock_h: Size
    out_subblock_w: Size


class _Multicast(_Reuse):
    out_block_h: Size | None = None
    out_block_w: Size | None = None
    fuse_batch: Bool = True
    fused_activation: Activation | None = None

    @model_validator(mode="after")
    def _one_block_a_core(self) -> "_Multicast":
        self.out_block_h = self.out_block_h or self.per_core_M
        self.out_block_w = self.out_block_w or self.per_core_N
        return self


class _Multicast2D(_Multicast):
    transpose_mcast: Bool = False


class _Multicast1D(_Multicast):
    mcast_in0: Bool


class _DramSharded(_Program):
    fused_activation: Activation | None = None


PROGRAM_CONFIGS: dict[str, type[_Program]] = {
    "MatmulMultiCoreReuseProgramConfig": _Reuse,
    "MatmulMultiCoreReuseMultiCastProgramConfig": _Multicast2D,
    "MatmulMultiCoreReuseMultiCast1DProgramConfig": _Multicast1D,
    "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig": _DramSharded,
}


def _program_config(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("give an object with the `type` of the configuration, and its fields")
    try:
        name = _choose(value.get("type"), *PROGRAM_CONFIGS)
    except ValueError as error:
        raise ValueError(f"as its `type`, {error}") from None
    config = PROGRAM_CONFIGS[name].model_validate(value | {"type": name})
    return config.model_dump(exclude_none=True)


# The arguments of convolution, pooling and attention, under ttnn's own names too.


def _both_ways(value: object) -> object:
    """One number stands for the height's and the width's."""
    if isinstance(value, list) and len(value) != 2:
        raise ValueError("give one number, or [height, width]")
    return value if isinstance(value, list) else [value] * 2


def _four_sides(value: object) -> object:
    if not isinstance(value, list):
        return [value] * 4
    if len(value) not in (2, 4):
        raise ValueError("give one number, [height, width], or [top, bottom, left, right]")
    return [side for side in value for _ in range(4 // len(value))]


def _sharding(value: object) -> str:
    name = value.lower().removesuffix("_sharded") if isinstance(value, str) else value
    return _choose(name, "height", "width", "block")


def _whole_tiles(size: int) -> int:
    if size % 32:
        raise ValueError("give a multiple of 32")
    return size


_Sharding = Annotated[str, PlainValidator(_sharding)]
_BeforeAndAfter = Annotated[list[Count], Field(min_length=2, max_length=2)]


class _Conv(_Strict):
    activation: Activation | None = None
    shard_layout: _Sharding | None = None
    output_layout: Layout = "tile"
    act_block_h_override: Annotated[Count, AfterValidator(_whole_tiles)] = 0
    act_block_w_div: Size = 1
    reshard_if_not_optimal: Bool = False
    transpose_shards: Bool = False
    full_inner_dim: Bool = False
    enable_act_double_buffer: Bool = False
    enable_weights_double_buffer: Bool = False
    enable_activation_reuse: Bool = False
    config_tensors_in_dram: Bool = False


class _Slices(_Strict):
    slice_type: Annotated[str, _one_of("L1Full", "DRAMSliceHeight", "DRAMSliceWidth")]
    num_slices: Count = 0  # ttnn then chooses


class _Attention(_Strict):
    compute_with_storage_grid_size: Pair
    q_chunk_size: Annotated[Size, AfterValidator(_whole_tiles)]
    k_chunk_size: Annotated[Size, AfterValidator(_whole_tiles)]
    exp_approx_mode: Bool | None = None


def _without_defaults(model: type[_Strict]) -> TypeAdapter[Any]:
    def read(value: object) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError(f"give an object, whose keys may be {', '.join(model.model_fields)}")
        return model.model_validate(value).model_dump(exclude_defaults=True)

    return TypeAdapter(Annotated[Any, PlainValidator(read)])


CASE = TypeAdapter(OpCase)
ARGUMENTS: dict[str, TypeAdapter[Any]] = {
    "bool": TypeAdapter(Bool),
    "float": TypeAdapter(Float),
    "int": _INT,
    "ints": TypeAdapter(Ints),
    "shape": TypeAdapter(Shape),
    "dim": _INT,
    "dims": TypeAdapter(Ints),
    "dtype": TypeAdapter(DTypeName),
    "layout": TypeAdapter(Layout),
    "memory": TypeAdapter(Memory),
    "count": TypeAdapter(Size),
    "grid": TypeAdapter(Pair),
    "activation": TypeAdapter(Activation),
    "topology": TypeAdapter(Annotated[str, _one_of("Linear", "Ring")]),
    "program_config": TypeAdapter(Annotated[Any, PlainValidator(_program_config)]),
    "pair": TypeAdapter(Annotated[list[Size], BeforeValidator(_both_ways)]),
    "padding": TypeAdapter(Annotated[list[Count], BeforeValidator(_four_sides)]),
    "paddings": TypeAdapter(
        Annotated[list[_BeforeAndAfter], Field(min_length=1, max_length=_MAX_RANK)]
    ),
    "sharding": TypeAdapter(_Sharding),
    "conv_config": _without_defaults(_Conv),
    "slice_config": _without_defaults(_Slices),
    "attention_config": _without_defaults(_Attention),
}


def validate(adapter: TypeAdapter[T], value: object, field: str) -> T:
    """The value as the adapter reads it, or `InvalidInput` for its first fault."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in first["loc"])
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        message = "unknown key"
    raise InvalidInput(message, field=printable(field + "".join(steps)))
