"""From an op case as it was sent to checked cases, with every default that no device decides."""

import re
from difflib import get_close_matches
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
from ttbench.ops.definition import MAX_INPUTS, REQUIRED, Arg, Call, Op, Operand
from ttbench.ops.dtypes import DTYPES
from ttbench.ops.registry import registered
from ttbench.text import printable

T = TypeVar("T")

MAX_KEYS = 100
_MAX_RANK = 8
_MAX_ELEMENTS = 2**40
_MAX_BUFFER_INDEX = 255  # a device has far fewer, and `fit` holds a case to those


def _choose(value: object, *choices: str) -> str:
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ValueError(f"use one of {', '.join(choices)}")


def _one_of(*choices: str) -> PlainValidator:
    return PlainValidator(lambda value: _choose(value, *choices))


def _countable(shape: list[int]) -> list[int]:
    if prod(shape) > _MAX_ELEMENTS:
        raise ValueError(f"a tensor may have {_MAX_ELEMENTS:,} elements at most")
    return shape


def _whole(value: object) -> object:
    """JSON has one sort of number, and many programs write 32 as 32.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Int = Annotated[int, Strict(), Field(gt=-(2**31), lt=2**31), BeforeValidator(_whole)]
Ints = Annotated[list[Int], Field(min_length=1, max_length=_MAX_RANK)]
Size = Annotated[int, Strict(), Field(ge=1, lt=2**31), BeforeValidator(_whole)]
Shape = Annotated[list[Size], Field(min_length=1, max_length=_MAX_RANK), AfterValidator(_countable)]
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
_ARGUMENTS: dict[str, TypeAdapter[Any]] = {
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


# Checking a case against its op, and filling every default that no device decides.


def resolve_case(case: OpCase, field: str) -> Call:
    op = _find(case.op, f"{field}.op")
    operands = _operands(op, len(case.inputs), f"{field}.inputs")
    inputs = [
        _input(given, operand, f"{field}.inputs[{index}]")
        for index, (given, operand) in enumerate(zip(case.inputs, operands, strict=True))
    ]
    args = _args(op, case.args, inputs, f"{field}.args")
    if op.collective:
        args["cluster_axis"] = _cluster_axis(args.get("cluster_axis"), case.mesh, field)
    if case.timing == "trace" and op.on_host:
        raise InvalidInput(f"ttnn cannot trace {op.name}; use eager", field=f"{field}.timing")
    config = {
        "op": op.name,
        "inputs": inputs,
        "args": args,
        "compute": _compute(op, case.compute, inputs, f"{field}.compute"),
        "mesh": case.mesh,
        "nruns": case.nruns,
        "timing": case.timing,
    }
    call = Call(op, config)
    _check_output(call, field)
    return call


def _find(name: str, field: str) -> Op:
    if name.lower() in registered():
        return registered()[name.lower()]
    close = get_close_matches(name[:64].lower(), registered(), n=1)
    hint = f"did you mean {close[0]}?" if close else "`ttbench ops` lists them"
    raise InvalidInput(f"{name[:64]!r} is not a registered op; {hint}", field=field)


def _operands(op: Op, count: int, field: str) -> tuple[Operand, ...]:
    fewest, most = op.input_counts
    if not fewest <= count <= most:
        wanted = str(most) if fewest == most else f"{fewest} to {most}"
        raise InvalidInput(f"{op.name} takes {wanted}, not {count}", field=field)
    return op.operands(count)


def _input(given: Input, operand: Operand, field: str) -> dict[str, Any]:
    dtype, layout = given.dtype or operand.dtypes[0], given.layout or operand.layout
    if dtype not in operand.dtypes:
        raise InvalidInput(f"this input takes {', '.join(operand.dtypes)}", field=f"{field}.dtype")
    if DTYPES[dtype].blocked and layout != "tile":
        raise InvalidInput(f"{dtype} exists only in tiles", field=f"{field}.layout")
    shard_dim = _from_zero(given.shard_dim, len(given.shape), f"{field}.shard_dim")
    return given.model_dump() | {"dtype": dtype, "layout": layout, "shard_dim": shard_dim}


def _from_zero(dim: Any, rank: int, field: str) -> Any:
    """Count a dimension, or a list of them, from the front: -1 and 1 must be one series."""
    if isinstance(dim, list):
        return [_from_zero(each, rank, field) for each in dim]
    if dim is not None and not -rank <= dim < rank:
        raise InvalidInput(f"the input has {rank} dimensions, so none is {dim}", field=field)
    return None if dim is None else dim % rank


def _args(
    op: Op, given: dict[str, Any], inputs: list[dict[str, Any]], field: str
) -> dict[str, Any]:
    for name in given:
        if name not in op.args and name != "memory":
            known = ", ".join([*op.args, "memory"])
            raise InvalidInput(f"unknown argument {name[:64]!r}; use {known}", field=field)
    rank = len(inputs[0]["shape"]) if inputs else 0
    args = {
        name: _arg(arg, given.get(name), rank, f"{field}.{name}") for name, arg in op.args.items()
    }
    if given.get("memory") is not None:
        memory = validate(_ARGUMENTS["memory"], given["memory"], f"{field}.memory")
    else:  # ttnn knows better how to shard the output of a sharded input
        memory = inputs[0]["memory"] if inputs else "dram"
        memory = memory if isinstance(memory, str) else None
    return args | {"memory": memory}


def _arg(arg: Arg, given: object, rank: int, field: str) -> Any:
    if given is None and arg.default is REQUIRED:
        raise InvalidInput("this argument is required", field=field)
    value = arg.default
    if given is not None:
        value = validate(_ARGUMENTS[arg.type], given, field)
    return _from_zero(value, rank, field) if arg.type in ("dim", "dims") else value


def _cluster_axis(given: int | None, mesh: list[int], field: str) -> int:
    axis = int(mesh[1] > 1) if given is None else given
    if axis not in (0, 1):
        message = "use 0 for the chips of each column, or 1 for those of each row"
        raise InvalidInput(message, field=f"{field}.args.cluster_axis")
    if mesh[axis] == 1:
        message = f"a collective needs two or more chips along axis {axis}, as in [1, 2] for axis 1"
        raise InvalidInput(message, field=f"{field}.mesh")
    return axis


def _compute(
    op: Op, given: Compute | None, inputs: list[dict[str, Any]], field: str
) -> dict[str, Any] | None:
    """None leaves a stock op to ttnn's own choices."""
    if given is None or not given.model_fields_set:
        if "unpack_to_dest_mode" not in op.compute:
            return None
        given = Compute()
    for key in sorted(given.model_fields_set - set(op.compute)):
        takes = ", ".join(op.compute) or "no compute configuration"
        raise InvalidInput(f"{op.name} takes {takes}", field=f"{field}.{key}")
    compute = given.model_dump()
    if given.fp32_dest_acc_en is None:
        compute["fp32_dest_acc_en"] = any(each["dtype"] == "float32" for each in inputs)
    if given.math_fidelity is None and not compute["fp32_dest_acc_en"]:
        compute["math_fidelity"] = "HiFi4"  # with a float32 accumulator, the device decides
    return {key: compute[key] for key in op.compute}


def _check_output(call: Call, field: str) -> None:
    # A dimension that does not divide is for the device to refuse, so that a check can say so.
    try:
        output = call.output
    except ValueError as error:
        on_each = " (on each chip)" if prod(call.mesh) > 1 else ""
        raise InvalidInput(f"{call.op.name}: {error}{on_each}", field=field) from None
    if prod(output.shape) > _MAX_ELEMENTS or max(output.shape, default=1) >= 2**31:
        raise InvalidInput(f"an output of shape {list(output.shape)} is too large", field=field)
    if DTYPES[output.dtype].blocked and output.layout != "tile":
        raise InvalidInput(f"{output.dtype} exists only in tiles", field=f"{field}.args.layout")
    if call.data and bool(DTYPES[output.dtype].step) != bool(DTYPES[call.data[0].dtype].step):
        message = "the output must be of a floating-point type if, and only if, the input is"
        raise InvalidInput(message, field=f"{field}.args.dtype")
