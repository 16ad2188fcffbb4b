"""The `op` kind of job. See `ttbench.kinds.Kind`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import isqrt, prod
from typing import Any

from ttbench import sweeps
from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.kinds import CASE_VALUES, MAX_CASES, Case, Fit, Suite
from ttbench.ops import requirements, schema
from ttbench.ops.mesh import Mesh, holds
from ttbench.ops.parsing import resolve_case
from ttbench.ops.registry import call_of

__all__ = [
    "CHECKED_ON_MOCK",
    "LANDS_ON_CPU",
    "expanded_size",
    "fit",
    "identity",
    "kernel",
    "resolve",
    "settle",
    "summary",
    "warnings",
]

CHECKED_ON_MOCK = True
LANDS_ON_CPU = (
    "the target names no device and there is no card, so this job times NumPy on the CPU, not "
    "ttnn. For a simulated chip, give a target such as --device sim:blackhole"
)

_CPU_ELEMENT_BYTES = 4  # NumPy has none of the narrow types
_WORMHOLE_FAULT = "on Wormhole, HiFi4 with a float32 accumulator can give a few wrong elements"

_USUAL = (None, "tile", "dram")
_TRUE_BY_DEFAULT = ("numeric_stable", "is_causal", "use_multicore")
_TUNING_ARGS = (
    "core_grid", "program_config", "numeric_stable", "conv_config", "slice_config",
    "applied_shard_scheme", "num_out_blocks", "use_welford", "use_multicore",
)  # fmt: skip


def resolve(cases: Sequence[object], options: Mapping[str, object]) -> Suite:
    if options:
        raise InvalidInput("op jobs take none: each case has its own `compute`", field="options")
    resolved = []
    for field, given in _counted(cases).items():
        for expanded in sweeps.expand(given, field):
            case = schema.validate(schema.CASE, expanded, field)
            call = resolve_case(case, field)
            resolved.append(
                Case(
                    name=case.name,
                    kernel=call.op.name,
                    config=dict(call.config),
                    options={},
                    bytes=call.bytes_moved(),
                )
            )
    try:  # a value that a sweep replaces was not checked, but is kept with the request
        json.dumps(cases, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise InvalidInput("holds a value that cannot be stored as JSON", field="cases") from None
    mesh = _enclosing({tuple(each.config["mesh"]) for each in resolved})
    return Suite(cases=resolved, written=list(cases), mesh=mesh)


def expanded_size(cases: Sequence[object]) -> int:
    return CASE_VALUES * sum(sweeps.sweep_size(case, at) for at, case in _counted(cases).items())


def settle(case: Case, device: Description) -> Case:
    call = call_of(case.config)
    if device.backend == "cpu":
        config = case.config | {"timing": "eager", "compute": None}
        return replace(case, config=config, bytes=call.bytes_moved(_CPU_ELEMENT_BYTES))
    traced = device.fidelity == "measured" and not call.op.on_host
    config = case.config | {"timing": case.config["timing"] or ("trace" if traced else "eager")}
    compute = dict(call.compute)
    if compute.get("math_fidelity", "") is None:
        compute["math_fidelity"] = "HiFi3" if device.arch == "wormhole" else "HiFi4"
    if "unpack_to_dest_mode" in compute:
        modes = _every_buffer(compute["unpack_to_dest_mode"], device.circular_buffers or 0)
        compute["unpack_to_dest_mode"] = modes
    return replace(case, config=config | {"compute": compute or None})


def warnings(case: Case, device: Description) -> list[str]:
    """What the user should know of running a case, not yet settled, on this device."""
    compute = case.config["compute"] or {}
    if device.backend == "cpu":
        ignored = ", ".join(_only_for_chips(case.config))
        return [f"the CPU times NumPy, and ignores {ignored}"] if ignored else []
    found = _wormhole_warnings(compute) if device.arch == "wormhole" else []
    if case.kernel == "all_gather" and {"num_links", "topology"} & case.config["args"].keys():
        found.append("ttnn 0.81's all_gather ignores num_links, and has the fabric's topology")
    return found


def _wormhole_warnings(compute: Mapping[str, Any]) -> list[str]:
    if not compute.get("fp32_dest_acc_en"):
        return []
    if compute.get("math_fidelity", "") is None:
        return [
            f"{_WORMHOLE_FAULT}, so math_fidelity defaults to HiFi3 there. Results from ttbench "
            "0.1.0 used HiFi4, and are another series; ask for HiFi4 to continue it"
        ]
    if compute.get("math_fidelity") == "HiFi4":
        return [f"{_WORMHOLE_FAULT}, through a fault in the chip; Tenstorrent advises HiFi3"]
    return []


def fit(case: Case, device: Description, timeout_s: float) -> Fit:
    call = call_of(case.config)
    host, refusal = requirements.host_bytes(call), requirements.problem(call, device)
    if not refusal and device.fidelity != "mock" and host > device.host_memory_bytes:
        refusal = (
            f"checking its output needs {host:,} bytes of host memory, "
            f"and the worker has {device.host_memory_bytes:,}"
        )
    on_device = 0 if device.backend == "cpu" else requirements.dram_bytes(call)
    return Fit(host_bytes=host, device_bytes=on_device, refusal=refusal)


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "nruns"}


def kernel(config: Mapping[str, Any]) -> str:
    return str(config["op"])


def _only_for_chips(config: Mapping[str, Any]) -> list[str]:
    memories = [config["args"]["memory"], *(each["memory"] for each in config["inputs"])]
    given = {
        "compute": config["compute"],
        "timing": config["timing"] == "trace",
        "memory": any(memory not in ("dram", None) for memory in memories),
    } | {key: key in config["args"] for key in _TUNING_ARGS}
    return [key for key, value in given.items() if value]


def _counted(cases: Sequence[object]) -> dict[str, dict[str, Any]]:
    """Each case by its field, once the whole job is known to be within the limits."""
    if not (isinstance(cases, list) and cases):
        raise InvalidInput("give a list of one or more cases", field="cases")
    by_field, total = {}, 0
    for index, case in enumerate(cases):
        field = f"cases[{index}]"
        if not isinstance(case, dict):
            raise InvalidInput('a case is an object, such as {"op": "clone", ...}', field=field)
        total += sweeps.sweep_size(case, field)
        if total > MAX_CASES:
            raise InvalidInput(f"a job may expand to {MAX_CASES:,} cases at most", field="cases")
        by_field[field] = case
    return by_field


def _enclosing(meshes: set[Mesh]) -> Mesh:
    largest = max(meshes, key=lambda mesh: (prod(mesh), min(mesh), mesh))
    chips = prod(largest)
    # A line through all chips runs on any mesh of as many, and a squarer one may hold the rest.
    folded = [(rows, chips // rows) for rows in range(2, isqrt(chips) + 1) if chips % rows == 0]
    for candidate in [largest, *folded]:
        if all(holds(candidate, mesh) for mesh in meshes):
            return candidate
    return max(map(min, meshes)), max(map(max, meshes))


def _every_buffer(modes: str | dict[str, str] | list[str], buffers: int) -> list[str]:
    """An index past the device's buffers makes the list too long, which `fit` refuses."""
    if isinstance(modes, list):
        return modes
    if isinstance(modes, str):
        return [modes] * buffers
    length = max([buffers, *(int(index) + 1 for index in modes)])
    return [modes.get(str(index), "Default") for index in range(length)]


# A case in a few words.


def summary(config: Mapping[str, Any]) -> str:
    inputs = ", ".join(" ".join(_tensor(each)) for each in config["inputs"])
    words = [config["op"], inputs, *_args(config), *_compute(config["compute"] or {})]
    if config["mesh"] != [1, 1]:
        words.append(f"mesh={_spell(config['mesh'])}")
    return " ".join(filter(None, [*words, config["timing"]]))


def _tensor(tensor: Mapping[str, Any]) -> Iterator[str]:
    for key in ("shape", "dtype", "layout", "memory"):
        if tensor[key] not in _USUAL:
            yield _spell(tensor[key])
    if tensor["shard_dim"] is not None:
        yield f"shard_dim={_spell(tensor['shard_dim'])}"
    if "range" in tensor:
        yield "range={:g}..{:g}".format(*tensor["range"])


def _args(config: Mapping[str, Any]) -> Iterator[str]:
    for key, value in config["args"].items():
        if key == "program_config" and "type" in value:
            yield program_summary(value)
        elif key.endswith("_config"):
            yield from (_setting(*field) for field in value.items())
        elif key in _TRUE_BY_DEFAULT or key == "output_layout":
            yield _setting(key, value)
        elif key == "padding":
            yield f"{key}={json.dumps(value, separators=(',', ':'))}"
        elif value is not False and value not in _USUAL:
            yield key if value is True else f"{key}={_spell(value)}"


def _setting(key: str, value: object) -> str:
    name = key.replace("compute_with_storage_grid_size", "grid")
    return f"{name}={json.dumps(value) if isinstance(value, bool) else _spell(value)}"


def _compute(compute: Mapping[str, Any]) -> Iterator[str]:
    if compute:
        yield compute.get("math_fidelity", "")
    yield from (key for key, value in compute.items() if value is True)
    modes = compute.get("unpack_to_dest_mode", [])
    if isinstance(modes, str):
        modes = [modes]
    if "UnpackToDestFp32" in (modes.values() if isinstance(modes, dict) else modes):
        yield "UnpackToDestFp32"


def program_summary(config: Mapping[str, Any]) -> str:
    name = config["type"].removeprefix("MatmulMultiCore").removesuffix("ProgramConfig")
    per_core = [config["per_core_M"], config["per_core_N"]]
    block = [config.get("out_block_h"), config.get("out_block_w")]
    subblock = [config.get("out_subblock_h"), config.get("out_subblock_w")]
    sizes = {
        "grid": config.get("compute_with_storage_grid_size"),
        "per_core": per_core,
        "in0_block_w": config["in0_block_w"],
        "block": all(block) and block != per_core and block,
        "subblock": all(subblock) and subblock,
        "activation": config.get("fused_activation"),
    }
    words = [f"{key}={_spell(value)}" for key, value in sizes.items() if value]
    words += [key for key in ("transpose_mcast", "mcast_in0") if config.get(key)]
    words += ["fuse_batch=false"] * (config.get("fuse_batch") is False)
    return f"{name.removeprefix('Reuse') or name}({' '.join(words)})"


def _spell(value: object) -> str:
    if isinstance(value, dict):
        more = [_spell(value[key]) for key in ("shape", "orientation", "buffer") if key in value]
        return "-".join([value["strategy"], "sharded", _spell(value["grid"]), *more])
    return "x".join(map(str, value)) if isinstance(value, list) else str(value)
