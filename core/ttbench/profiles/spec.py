"""The op job that repeats a row of a profile.

Each attribute of the row is either read here, or is at its default, or is named as left out.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import isfinite, prod
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.models.profiles import Tensor
from ttbench.ops import schema
from ttbench.ops.parsing import resolve_case
from ttbench.ops.registry import registered
from ttbench.profiles.rates import Chip
from ttbench.profiles.rows import Call, fields_of
from ttbench.profiles.timeline import Op

Json = dict[str, Any]

_TILE = 32
_LOOK_BACK = 200  # ops, for the one that made a sharded input
_UNSET = re.compile(r"|0|false|std::nullopt|\w*\(?[\[{][\]}]\)?|\w+::(NO_\w+|NOT_\w+|INVALID)")
# These follow from the tensors, or belong to the process that ran the model.
_IMPLIED = re.compile(
    r".*semaphore.*|(in|out)put_dtype|dtype|input_memory_config|bcast_batch|worker_grid|is_sfpu"
    r"|subtile_broadcast_type|(input|output)_layout.*|bfp8_pack_precise|preserve_fp32_precision"
)
_PARAMETERS = re.compile(r"param\w{0,9}=[^)]{0,99}[1-9][^)]*")
_SHARD_SPEC = re.compile(
    r"(?<!nd_)shard_spec=ShardSpec.((?:(?!shard_spec=).){0,9999}?)\bshape=[{\[]([^}\]]*)"
)
_DEFAULTS = {"groups": "1", "num_global_cb_receivers": "1", "scaler": "1"}
_OUTPUT_MEMORY = ("output_mem_config", "output_memory_config", "memory_config")
_SWITCHES = ("fuse_batch", "transpose_mcast", "mcast_in0", "exp_approx_mode")
_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "recip": "reciprocal"}
_SWAPS = {"WH": (2, 3), "HC": (1, 2), "CN": (0, 1), "NH": (0, 2), "NW": (0, 3), "CW": (1, 3)}


class _NoJob(Exception):
    """Its text says why."""


def job_of(
    ops: Sequence[Op], number: int, name: str, arch: str, chip: Chip | None
) -> tuple[Json | None, list[str]]:
    """The job and what it leaves out, or None and the reason."""
    earlier = [op.call for op in reversed(ops[max(number - 1 - _LOOK_BACK, 0) : number - 1])]
    row = _Row(ops[number - 1].call, earlier, chip)
    try:
        case = {"name": name} | row.case()
        _check(case, row)
    except _NoJob as reason:
        return None, [str(reason)]
    target = {"target": {"arch": arch}} if chip else {}
    return {"kind": "op", "cases": [case], **target}, row.left_out


def _check(case: Json, row: "_Row") -> None:
    try:
        output = resolve_case(schema.validate(schema.CASE, case, "case"), "case").output
    except InvalidInput as error:
        raise _NoJob(f"as a `{case['op']}` it would be refused: {error}") from None
    if _in_tiles(output.shape) != _in_tiles(row.output.shape) and "mesh" not in case:
        raise _NoJob(
            f"a `{case['op']}` of its inputs has the shape {list(output.shape)}, "
            f"but the row's output has {list(row.output.shape)}"
        )


def _in_tiles(shape: Sequence[int]) -> int:
    """An old file gives only padded shapes."""
    return prod(shape[:-2]) * prod(-(-size // _TILE) for size in shape[-2:])


class _Row:
    def __init__(self, call: Call, earlier: Sequence[Call], chip: Chip | None) -> None:
        self.call, self._earlier, self._chip = call, earlier, chip
        self._unread, tensors = call.attributes(), call.tensors()
        self.inputs = [tensor for name, tensor in tensors.items() if name.startswith("INPUT")]
        self._outputs = [tensor for name, tensor in tensors.items() if name.startswith("OUTPUT")]
        self.left_out: list[str] = []

    @property
    def output(self) -> Tensor:
        return self._outputs[-1]  # any before it are scratch

    def case(self) -> Json:
        if self.call.type != "device":
            raise _NoJob("it ran on the host")
        family = re.sub(r"(async|minimal|device|operation)", "", self.call.lower_code)
        build = next((b for pattern, b in _BUILDERS.items() if re.fullmatch(pattern, family)), None)
        if build is None:
            raise _NoJob(
                f"no op of `ttbench ops` matches {self.call.code}, so time it with `ttbench run`"
            )
        tensors = [*self.inputs, *self._outputs]
        if not (self.inputs and self._outputs and all(tensor.shape for tensor in tensors)):
            raise _NoJob("the file does not give the shapes of its inputs and output")
        case = build(self)
        op = registered()[case["op"]]
        if "inputs" not in case:
            most = op.input_counts[1]
            case["inputs"] = list(map(self.input, self.inputs[:most]))
            self.left_out += [
                f"{extra.name}, of shape {list(extra.shape)}, as `{op.name}` takes no more inputs"
                for extra in self.inputs[most:]
            ]
        args = {key: value for key, value in case.pop("args", {}).items() if value is not None}
        if "dtype" in op.args:
            args["dtype"] = self.output.dtype.lower()
        elif self.output.dtype not in {tensor.dtype for tensor in self.inputs}:
            self.left_out.append(f"the output's type, {self.output.dtype}")
        case["args"] = args | {"memory": self._output_memory(args.get("program_config"), case)}
        if compute := self._compute(op.compute):
            case["compute"] = compute
        self.leave_out(self._unread)
        return case

    # Attributes

    def take(self, *names: str) -> str:
        """The first of these attributes that is set, or an empty text."""
        found = [self._unread.pop(name, "") for name in names]
        return next((text for text in found if text not in ("", "std::nullopt")), "")

    def need(self, *names: str) -> str:
        if not (text := self.take(*names)):
            raise _NoJob(f"its attributes do not give `{names[0]}`")
        return text

    def integer(self, name: str) -> int:
        if not (found := _integers(self.need(name))):
            raise _NoJob(f"its attribute `{name}` is no number")
        return found[0]

    def optional(self, name: str) -> float | None:
        with suppress(ValueError):
            if isfinite(value := float(self.take(name))):
                return int(value) if value.is_integer() else value
        return None

    def leave_out(self, values: dict[str, str], of: str = "") -> None:
        for name, text in values.items():
            usual = _DEFAULTS.get(name) == text or text.startswith("Tile(tile_shape={32; 32}")
            if not (usual or _UNSET.fullmatch(text) or _IMPLIED.fullmatch(name)):
                self.left_out.append(f"{of}{name} = {text[:200]}")

    def activation(self, text: str) -> str | None:
        names = re.findall(r"UnaryOpType::(\w+)", text)
        if names in (["RELU"], ["GELU"], ["SILU"]):
            if _PARAMETERS.search(text):
                self.left_out.append(f"the approximate mode of the fused {names[0]}")
            return str(names[0]).lower()
        self.leave_out({"activation": text})
        return None

    def config(self, text: str, known: Sequence[str]) -> Json:
        """The fields of a program configuration that a case can give."""
        fields, found = fields_of(text), dict[str, Any]()
        for name in (name for name in known if name in fields):
            value = fields.pop(name)
            numbers = _integers(value.replace("-", " "))  # newer grids are spelled 8-4
            if name == "fused_activation":
                found[name] = self.activation(value)
            elif name in _SWITCHES:
                found[name] = None if value == "std::nullopt" else value in ("1", "true")
            elif numbers:
                found[name] = numbers[0] if len(numbers) == 1 else numbers
        self.leave_out(fields, "program_config.")
        return {name: value for name, value in found.items() if value is not None}

    def _compute(self, takes: Sequence[str]) -> Json:
        fields = fields_of(self.take("compute_kernel_config"))
        fidelity = fields.pop("math_fidelity", "").rpartition(":")[2] or self.call.math_fidelity
        found: Json = {"math_fidelity": fidelity} if fidelity and "math_fidelity" in takes else {}
        found |= {name: fields.pop(name) in ("1", "true") for name in takes if name in fields}
        self.leave_out(fields, "compute_kernel_config.")
        return found

    # Tensors

    def input(self, tensor: Tensor) -> Json:
        described = {"shape": list(tensor.shape), "dtype": tensor.dtype.lower()}
        return described | {"layout": tensor.layout.lower(), "memory": self._input_memory(tensor)}

    def _input_memory(self, tensor: Tensor) -> str | Json:
        """A row gives only its output's shards, so an input's are those of the op that made it."""
        if "SHARDED" not in tensor.memory:
            return _buffer(tensor)
        if tensor.memory == "DRAM_WIDTH_SHARDED" and self._chip:
            banks, (*rows, width) = self._chip.dram_cores, tensor.padded_shape
            shape = [prod(rows), -(-width // (banks * _TILE)) * _TILE]
            self.left_out.append(f"{tensor.name}'s shards, taken to be one on each DRAM bank")
            return {"strategy": "width", "grid": [banks, 1], "shape": shape, "buffer": "dram"}
        for call in dict.fromkeys([*self._earlier, self.call]):
            made = call.tensors().get("OUTPUT_0")
            if made and (made.padded_shape, made.memory) == (tensor.padded_shape, tensor.memory):
                texts = filter(None, map(call.attributes().get, _OUTPUT_MEMORY))
                if shards := self._shards(tensor, next(texts, "")):
                    return shards
        return self._interleaved(tensor)

    def _output_memory(self, program: Json | None, case: Json) -> str | Json:
        tensor, text = self.output, self.take(*_OUTPUT_MEMORY)
        if "SHARDED" not in tensor.memory:
            return _buffer(tensor)
        if shards := self._shards(tensor, text):
            return shards
        first = case["inputs"][0].get("memory")
        if program and "per_core_M" in program:  # a matmul's own blocks are its output's shards
            grid = program.get("compute_with_storage_grid_size")
            if grid := grid or (isinstance(first, dict) and first["grid"]):
                shape = [program["per_core_M"] * _TILE, program.get("per_core_N", 1) * _TILE]
                turned = {"orientation": "col_major"} if program.get("transpose_mcast") else {}
                return {"strategy": _strategy(tensor), "grid": grid, "shape": shape} | turned
        if isinstance(first, dict) and tensor.shape == self.inputs[0].shape:
            return first
        return self._interleaved(tensor)

    def _shards(self, tensor: Tensor, text: str) -> Json | None:
        spec = _SHARD_SPEC.search(text)
        corners = _integers(re.sub(r"(?<![a-z])-", " ", spec[1])) if spec else []
        if not spec or not corners or len(corners) % 4:
            return None
        if len(corners) > 4 or any(corners[:2]):
            self.left_out.append(f"{tensor.name}'s exact cores: a grid is a rectangle from (0, 0)")
        grid = [max(axis) - min(axis) + 1 for axis in (corners[::2], corners[1::2])]
        found = {"strategy": _strategy(tensor), "grid": grid, "shape": _integers(spec[2])}
        found |= {"orientation": "col_major"} if "COL_MAJOR" in text else {}
        return found | ({"buffer": "dram"} if _buffer(tensor) == "dram" else {})

    def _interleaved(self, tensor: Tensor) -> str:
        self.left_out.append(
            f"{tensor.name}'s shards ({tensor.memory}), which the file does not give. "
            "It is interleaved instead"
        )
        return _buffer(tensor)


def _buffer(tensor: Tensor) -> str:
    return "l1" if "L1" in tensor.memory else "dram"


def _strategy(tensor: Tensor) -> str:
    return tensor.memory.split("_")[-2].lower() if "_" in tensor.memory else ""


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"(?<![\w.])-?[0-9]{1,12}\b", text)]


def _word(text: str) -> str:
    """Such as `multiply` for `BinaryOpType::MUL`."""
    word = text.rpartition(":")[2].lower()
    return _NAMES.get(word, word)


def _known(name: str, inputs: int) -> str:
    if name not in registered() or registered()[name].input_counts != (inputs, inputs):
        raise _NoJob(f"no op of `ttbench ops` is an elementwise `{name[:100]}`")
    return name


# Each sort of row. A builder gives the op and its arguments, and any inputs that need care.


def _matmul(row: _Row) -> Json:
    if len(row.inputs) < 2:
        raise _NoJob("the file does not give its second input")
    a, b, out = (tensor.shape for tensor in (*row.inputs[:2], row.output))
    # Some releases transpose in an op of their own, and still record the attribute.
    args: Json = {
        "transpose_a": (row.take("transpose_a") == "true" and a[3] == out[2]) or None,
        "transpose_b": (row.take("transpose_b") == "true" and b[2] == out[3]) or None,
        "activation": row.activation(row.take("user_fused_activation")),
        "core_grid": _integers(row.take("user_core_coord").replace("-", " ")) or None,
    }
    name = (text := row.take("program_config")).partition("(")[0]
    inputs = list(map(row.input, row.inputs[:3]))
    if "DRAMSharded" in name and isinstance(inputs[0]["memory"], str):
        row.left_out.append(f"the {name}, which needs those shards")
        inputs[1]["memory"] = "dram"
    elif model := schema.PROGRAM_CONFIGS.get(name):
        config = {"type": name} | row.config(text, list(model.model_fields))
        args |= {"program_config": config, "core_grid": None}
        args["activation"] = None if "fused_activation" in config else args["activation"]
    elif text:
        row.left_out.append(f"the {name[:100]}, so ttnn chooses the program")
    return {"op": "linear" if len(inputs) > 2 else "matmul", "inputs": inputs, "args": args}


def _unary(row: _Row) -> Json:
    chain = row.need("op_chain")
    name = _known(" then ".join(map(_word, re.findall(r"UnaryOpType::\w+", chain))), 1)
    if parameters := _PARAMETERS.search(chain):
        row.left_out.append(f"{name}'s {parameters[0][:100]}")
    return {"op": name}


def _binary(row: _Row) -> Json:
    name = _known(_word(row.need("binary_op_type")), 2)
    if len(row.inputs) < 2:
        raise _NoJob(f"it has a scalar operand, and `{name}` takes two tensors")
    return {"op": name}


def _norm(row: _Row) -> Json:
    name = "rms_norm" if "RMS" in row.take("norm_type") else "layer_norm"
    row.config(row.take("program_config"), [])
    return {"op": name, "args": {"epsilon": row.optional("eps")}}


def _softmax(row: _Row) -> Json:
    row.config(row.take("program_config"), [])
    stable = {"true": True, "false": False}.get(row.take("numeric_stable"))
    return {"op": "softmax", "args": {"dim": row.optional("dim"), "numeric_stable": stable}}


def _reduction(row: _Row) -> Json:
    name = _word(row.take("math_op")) or "sum"
    if name not in ("sum", "max", "min"):
        raise _NoJob(f"no op of `ttbench ops` reduces by `{name[:100]}`")
    row.take("dim")
    sizes = zip(row.inputs[0].shape, row.output.shape, strict=True)
    if len(dims := [dim for dim, (old, new) in enumerate(sizes) if old != new]) != 1:
        raise _NoJob(f"it reduces {len(dims)} dimensions, and `{name}` takes one")
    return {"op": name, "args": {"dim": dims[0], "keepdim": True}}


def _transpose(row: _Row) -> Json:
    if not (dims := _SWAPS.get(_word(row.need("dim")).upper())):
        raise _NoJob("its attribute `dim` names no two dimensions")
    order = [sum(dims) - dim if dim in dims else dim for dim in range(4)]
    args = {"dim1": dims[0], "dim2": dims[1]}
    return {"op": "transpose", "inputs": [_unpadded(row, order)], "args": args}


def _unpadded(row: _Row, order: list[int]) -> Json:
    """An old file pads a size to whole tiles, but shows it on the side where it is an outer one."""
    given = row.input(row.inputs[0])
    if sorted(order) == [0, 1, 2, 3]:
        for dim, size in zip(order, row.output.shape, strict=True):
            given["shape"][dim] = min(given["shape"][dim], size)
    return given


def _four(numbers: list[int], filler: Sequence[int]) -> list[int]:
    """The file gives every tensor four dimensions, whatever its rank was."""
    return [*filler[: max(4 - len(numbers), 0)], *numbers]


def _permute(row: _Row) -> Json:
    dims = _integers(row.need("dims"))
    order = _four([dim + max(4 - len(dims), 0) for dim in dims], range(4))
    return {"op": "permute", "inputs": [_unpadded(row, order)], "args": {"dims": order}}


def _slice(row: _Row) -> Json:
    if set(_integers(step := row.take("step"))) - {1}:
        raise _NoJob(f"`slice` takes no step, and this one has {step[:100]}")
    row.take("slice_end")
    start = _four(_integers(row.need("slice_start")), [0] * 4)
    end = [first + size for first, size in zip(start, row.output.shape, strict=False)]
    return {"op": "slice", "args": {"start": start, "end": end}}


def _concat(row: _Row) -> Json:
    sizes = zip(row.inputs[0].shape, row.output.shape, strict=True)
    row.take("dim")
    dim = next((dim for dim, (old, new) in enumerate(sizes) if old != new), 0)
    return {"op": "concat", "args": {"dim": dim}}


def _reshape(row: _Row) -> Json:
    row.take("logical_output_shape", "padded_output_shape")
    return {"op": "reshape", "args": {"shape": list(row.output.shape)}}


def _relayout(row: _Row) -> Json:
    row.take("output_padded_shape", "output_tensor_end")
    multicore = {"true": True, "false": False}.get(row.take("use_multicore"))
    if "with" in row.call.lower_code:  # with padding, or unpadding
        return {"op": "to_layout", "args": {"layout": row.output.layout.lower()}}
    name = "tilize" if row.output.layout == "TILE" else "untilize"
    return {"op": name, "args": {"use_multicore": multicore}}


def _embedding(row: _Row) -> Json:
    row.take("tilized", "embeddings_type")
    inputs = [each | {"shape": each["shape"][2:]} for each in map(row.input, row.inputs[:2])]
    inputs[0]["shape"][0] = prod(row.inputs[0].shape[:3])
    return {"op": "embedding", "inputs": inputs, "args": {"layout": row.output.layout.lower()}}


def _attention(row: _Row) -> Json:
    fields = ["compute_with_storage_grid_size", "q_chunk_size", "k_chunk_size", "exp_approx_mode"]
    args = {
        "is_causal": row.take("is_causal") == "true",
        "scale": row.optional("scale"),
        "sliding_window_size": row.optional("sliding_window_size") or None,
        "program_config": row.config(row.take("program_config"), fields) or None,
    }
    return {"op": "scaled_dot_product_attention", "args": args}


def _window(row: _Row) -> Json:
    """The row has its input after the halo op, so the image's size comes from the attributes."""
    fields = fields_of(row.need("sliding_window_config", "sliding_window_config_"))

    def numbers(*names: str) -> Iterator[list[int]]:
        for name in names:
            given = fields.get(name) or fields.get("pad_hw" if name == "padding" else name, "")
            if not (found := _integers(given)):
                raise _NoJob(f"its sliding window does not give `{name}`")
            yield found

    batch, size, window, stride, padding = numbers(
        "batch_size", "input_hw", "window_hw", "stride_hw", "padding"
    )
    args: Json = {"stride": stride, "padding": padding}
    args["dilation"] = _integers(fields.get("dilation_hw", "")) or None
    channels, name = row.inputs[0].shape[3], "conv2d"
    inputs = [{"shape": [*batch, *size, channels], "dtype": row.inputs[0].dtype.lower()}]
    if "conv" in row.call.lower_code:
        args["groups"] = groups = max(int(row.optional("groups") or 1), 1)
        filters = int(row.optional("output_channels") or row.output.shape[3])
        inputs.append({"shape": [filters, channels // groups, *window]})
        inputs += [{"shape": [1, 1, 1, filters]}] * (row.take("has_bias") == "true")
        args["conv_config"] = {"activation": row.activation(row.take("activation"))}
    elif "MAX" in row.need("pool_type", "pool_type_"):
        name, args["kernel_size"] = "max_pool2d", window
    else:
        raise _NoJob("`max_pool2d` is the only pooling among `ttbench ops`")
    row.left_out.append(
        "its inputs' shards, and any weights' type. The job runs the whole call, of which the row "
        "is one step, so it also shards the image and gathers its halo"
    )
    return {"op": name, "inputs": inputs, "args": args}


def _collective(name: str) -> Callable[[_Row], Json]:
    def build(row: _Row) -> Json:
        chips, axis = row.integer("ring_size"), row.optional("cluster_axis")
        args = {
            "dim": None if name == "all_reduce" else row.integer("dim"),
            "num_links": row.optional("num_links"),
            "topology": _word(row.take("topology")).title() or None,
        }
        return {"op": name, "args": args, "mesh": [chips, 1] if axis == 0 else [1, chips]}

    return build


# By the row's code, in lower case and without `Async`, `Minimal`, `Device` and `Operation`.
_BUILDERS: dict[str, Callable[[_Row], Json]] = {
    "matmul": _matmul,
    "unary(ng)?": _unary,
    "binary(ng)?": _binary,
    "layernorm": _norm,
    "softmax": _softmax,
    "reduce|fastreducenc": _reduction,
    "transpose": _transpose,
    "permute": _permute,
    "slice": _slice,
    "concat": _concat,
    "reshape(view)?": _reshape,
    "(un)?tilize(with.*padding)?": _relayout,
    "typecast": lambda row: {"op": "typecast"},
    "clone": lambda row: {"op": "clone"},
    "embeddings?": _embedding,
    "sdpa|scaleddotproductattention": _attention,
    "conv2d|optimizedconvnew|pool2d": _window,
    "allgather": _collective("all_gather"),
    "reducescatter": _collective("reduce_scatter"),
    "allreduce": _collective("all_reduce"),
}
