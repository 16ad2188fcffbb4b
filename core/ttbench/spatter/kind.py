"""Spatter as a kind of job: see `ttbench.kinds.Kind`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ttbench.hardware import Description
from ttbench.kinds import Case
from ttbench.spatter.options import settle_options
from ttbench.spatter.parsing import expanded_size, resolve
from ttbench.spatter.patterns import read_pattern
from ttbench.spatter.requirements import fit
from ttbench.spatter.workload import DELTA_OF, KERNEL_PATTERNS, moving_patterns, pattern_length

__all__ = ["expanded_size", "fit", "identity", "kernel", "resolve", "settle", "summary", "warnings"]

_SUMMARY_WIDTH = 28  # of one pattern


def settle(case: Case, device: Description) -> Case:
    return replace(case, options=settle_options(case.options, device))


def warnings(case: Case, device: Description) -> list[str]:
    if ignored := case.options.keys() - settle_options(case.options, device).keys():
        return [f"{device.device_class} ignores the options {', '.join(sorted(ignored))}"]
    return []


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """Series digests depend on exactly these keys."""
    name = kernel(config)
    deltas = [DELTA_OF[key] for key in moving_patterns(name)]
    wrap = [] if name == "gs" else ["wrap"]
    return {key: config[key] for key in ["kernel", *KERNEL_PATTERNS[name], *deltas, "count", *wrap]}


def kernel(config: Mapping[str, Any]) -> str:
    return str(config["kernel"])


def summary(config: Mapping[str, Any]) -> str:
    name = kernel(config)
    patterns = " ".join(_pattern_summary(config, key) for key in KERNEL_PATTERNS[name])
    deltas = "/".join(str(config[DELTA_OF[key]]) for key in moving_patterns(name))
    wrap = f" wrap {config['wrap']}" if name != "gs" and config["wrap"] > 1 else ""
    return f"{name} {patterns} delta {deltas} count {config['count']}{wrap}"


@lru_cache(maxsize=1024)  # every listed result has a summary, and reading a generator is slow
def _generated_length(typed: str) -> int:
    return read_pattern(typed, "typed").length


def _pattern_summary(config: Mapping[str, Any], key: str) -> str:
    """A generator as typed, else the first indices. One that is cut short shows its length."""
    pattern, length = config[key], pattern_length(config[key])
    typed: str = config.get("typed", {}).get(key, "")
    if typed[:1].isalpha():
        text = typed if _generated_length(typed) == length else f"{typed}[{length}]"
    elif isinstance(pattern, list):
        text = ",".join(map(str, pattern[:_SUMMARY_WIDTH]))
    else:
        text = f"#{pattern['digest'][:8]}[{length}]"
    return text if len(text) <= _SUMMARY_WIDTH else f"{text[:_SUMMARY_WIDTH]}...[{length}]"
