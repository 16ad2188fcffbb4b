"""Checking an op case against its op, and filling every default that no device decides."""

from dataclasses import replace
from difflib import get_close_matches
from math import prod
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.ops.definition import REQUIRED, Arg, Call, Op, Operand, Tensor
from ttbench.ops.dtypes import DTYPES, held_bounds
from ttbench.ops.registry import registered
from ttbench.ops.requirements import core_shard
from ttbench.ops.schema import ARGUMENTS, MAX_ELEMENTS, Compute, Input, OpCase, validate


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
    for tensor in (*call.inputs, call.output):
        _drop_usual_shard_shape(tensor)
    for name, usual in call.unspoken_args.items():  # nor must giving these
        if args.get(name) == usual:
            del args[name]
    return call


def _drop_usual_shard_shape(tensor: Tensor) -> None:
    """Giving the shape that a shard would have anyway must not make another series."""
    if isinstance(memory := tensor.memory, dict) and "shape" in memory:
        usual = core_shard(replace(tensor, memory=memory | {"shape": None}))
        if tuple(memory["shape"]) == usual:
            del memory["shape"]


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
    dtype = given.dtype or operand.dtypes[0]
    only_tiles = DTYPES[dtype].blocked and not operand.prepared
    layout = given.layout or ("tile" if only_tiles else operand.layout)
    if dtype not in operand.dtypes:
        raise InvalidInput(f"this input takes {', '.join(operand.dtypes)}", field=f"{field}.dtype")
    if operand.prepared and (layout, given.memory) != (operand.layout, "dram"):
        message = "ttnn arranges this input for the chip, so leave out its layout and memory"
        raise InvalidInput(message, field=field)
    if only_tiles and layout != "tile":
        raise InvalidInput(f"{dtype} exists only in tiles", field=f"{field}.layout")
    shard_dim = _from_zero(given.shard_dim, len(given.shape), f"{field}.shard_dim")
    if given.range:
        _check_range(given.range, dtype, operand, f"{field}.range")
    keys = given.model_dump(exclude=None if given.range else {"range"})
    return keys | {"dtype": dtype, "layout": layout, "shard_dim": shard_dim}


def _check_range(bounds: list[float], dtype: str, operand: Operand, field: str) -> None:
    if operand.values == "indices":
        raise InvalidInput("indices are drawn from all that are valid", field=field)
    if operand.values == "mask":
        raise InvalidInput("a mask only shows or hides, so it takes no range", field=field)
    if operand.values == "positive" and bounds[0] <= 0:
        raise InvalidInput("this input takes only values above 0", field=field)
    low, high = held_bounds(bounds, dtype)
    if low >= high:
        raise InvalidInput(f"give [low, high], with two values of {dtype} in it", field=field)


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
        name: _arg(arg, given.get(name), rank, f"{field}.{name}")
        for name, arg in op.args.items()
        if given.get(name) is not None or not arg.only_if_given
    }
    if given.get("memory") is not None:
        memory = validate(ARGUMENTS["memory"], given["memory"], f"{field}.memory")
    else:  # ttnn knows better how to shard the output of a sharded input
        memory = inputs[0]["memory"] if inputs else "dram"
        memory = memory if isinstance(memory, str) else None
    return args | {"memory": memory}


def _arg(arg: Arg, given: object, rank: int, field: str) -> Any:
    if given is None and arg.default is REQUIRED:
        raise InvalidInput("this argument is required", field=field)
    value = arg.default
    if given is not None:
        value = validate(ARGUMENTS[arg.type], given, field)
    if arg.type == "paddings":  # ttnn takes a short list for the last dimensions
        return [[0, 0]] * (rank - len(value)) + value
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
    # Off is what a case got before it could say this, so its series stays the same.
    return {key: compute[key] for key in op.compute if key != "packer_l1_acc" or compute[key]}


def _check_output(call: Call, field: str) -> None:
    # A dimension that does not divide is for the device to refuse, so that a check can say so.
    try:
        output = call.output
    except ValueError as error:
        on_each = " (on each chip)" if prod(call.mesh) > 1 else ""
        raise InvalidInput(f"{call.op.name}: {error}{on_each}", field=field) from None
    if prod(output.shape) > MAX_ELEMENTS or max(output.shape, default=1) >= 2**31:
        raise InvalidInput(f"an output of shape {list(output.shape)} is too large", field=field)
    if DTYPES[output.dtype].blocked and output.layout != "tile":
        key = next((key for key in ("layout", "output_layout") if key in call.op.args), "dtype")
        raise InvalidInput(f"{output.dtype} exists only in tiles", field=f"{field}.args.{key}")
    if call.data and bool(DTYPES[output.dtype].step) != bool(DTYPES[call.data[0].dtype].step):
        message = "the output must be of a floating-point type if, and only if, the input is"
        raise InvalidInput(message, field=f"{field}.args.dtype")
