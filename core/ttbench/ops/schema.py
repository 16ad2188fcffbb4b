"""The form of an op case, before its op is looked up."""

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
MAX_RANK = 8
MAX_ELEMENTS = 2**40
MAX_BUFFER_INDEX = 255  # a device has far fewer, and `fit` holds a case to those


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
Ints = Annotated[list[Int], Field(min_length=1, max_length=MAX_RANK)]
Size = Annotated[int, Strict(), Field(ge=1, lt=2**31), BeforeValidator(_whole)]
Shape = Annotated[list[Size], Field(min_length=1, max_length=MAX_RANK), AfterValidator(_countable)]
Pair = Annotated[list[Annotated[Size, Field(le=64)]], Field(min_length=2, max_length=2)]
Bool = Annotated[bool, Strict()]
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


def _memory(value: object) -> str | dict[str, Any]:
    if isinstance(value, dict):
        return _Sharded.model_validate(value).model_dump()
    if isinstance(value, str) and value.lower() in ("dram", "l1"):
        return value.lower()
    raise ValueError('use dram, l1, or for sharded L1 {"strategy": "height", "grid": [x, y]}')


def _unpack_modes(value: object) -> str | dict[str, str]:
    """One mode for all buffers, or the modes of some by index."""
    modes = ("Default", "UnpackToDestFp32")
    if isinstance(value, list):
        value = {str(index): mode for index, mode in enumerate(value[: MAX_BUFFER_INDEX + 2])}
    if not isinstance(value, dict):
        return _choose(value, *modes)
    named = {}
    for key, mode in value.items():
        index = str(key)
        if not (re.fullmatch("[0-9]{1,4}", index) and int(index) <= MAX_BUFFER_INDEX):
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


class Compute(_Strict):
    math_fidelity: Annotated[str, _one_of("LoFi", "HiFi2", "HiFi3", "HiFi4")] | None = None
    fp32_dest_acc_en: Bool | None = None
    math_approx_mode: Bool = False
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


CASE = TypeAdapter(OpCase)
ARGUMENTS: dict[str, TypeAdapter[Any]] = {
    "bool": TypeAdapter(Bool),
    "float": TypeAdapter(Annotated[float, Strict(), Field(ge=-1e38, le=1e38, allow_inf_nan=False)]),
    "int": _INT,
    "ints": TypeAdapter(Ints),
    "shape": TypeAdapter(Shape),
    "dim": _INT,
    "dims": TypeAdapter(Ints),
    "dtype": TypeAdapter(DTypeName),
    "layout": TypeAdapter(Layout),
    "memory": TypeAdapter(Memory),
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
