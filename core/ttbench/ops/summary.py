"""A case in a few words."""

from collections.abc import Iterator, Mapping
from typing import Any

_USUAL = (None, "tile", "dram")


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


def _args(config: Mapping[str, Any]) -> Iterator[str]:
    for key, value in config["args"].items():
        if value is not False and value not in _USUAL:
            yield key if value is True else f"{key}={_spell(value)}"


def _compute(compute: Mapping[str, Any]) -> Iterator[str]:
    if compute:
        yield compute.get("math_fidelity", "")
    yield from (key for key, value in compute.items() if value is True)
    modes = compute.get("unpack_to_dest_mode", [])
    if isinstance(modes, str):
        modes = [modes]
    if "UnpackToDestFp32" in (modes.values() if isinstance(modes, dict) else modes):
        yield "UnpackToDestFp32"


def _spell(value: object) -> str:
    if isinstance(value, dict):
        return f"{value['strategy']}-sharded-{_spell(value['grid'])}"
    return "x".join(map(str, value)) if isinstance(value, list) else str(value)
