"""The case that Spatter's flags describe, in the keys of a suite."""

import time
from collections.abc import Iterable
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.spatter.flags import Flag
from ttbench.spatter.parsing import NUMBER_RANGES, read_kernel
from ttbench.spatter.patterns import read_pattern
from ttbench.spatter.sizes import DELTA_OF
from ttbench.spatter.values import decimal

_MAX_SEED = 2**31 - 1
_RENAMED = {"--runs": "nruns", "--random": "seed"}


def case_from_flags(flags: Iterable[Flag]) -> dict[str, Any]:
    """Each value is checked alone. Whether they make a case together is left to `resolve`."""
    case: dict[str, Any] = {}
    generated: dict[str, str] = {}  # for a delta that a generator sets, that generator's key
    for flag in flags:
        key = _RENAMED.get(flag.name, flag.name[2:].replace("-", "_"))
        if key in DELTA_OF:
            if key in case:
                raise InvalidInput("is given twice; a case has one of each", field=flag.label)
            pattern = read_pattern(flag.value, flag.label)
            pattern.expand()  # a list's indices are checked only here
            if pattern.delta is not None:
                case.pop(DELTA_OF[key], None)
                generated[DELTA_OF[key]] = key
        elif pattern_key := generated.pop(key, None):
            case[pattern_key] = _without_delta(case[pattern_key])
        case[key] = _value(key, flag)
    return case


def _value(key: str, flag: Flag) -> object:
    if flag.value is None:  # only the seed may be left out
        return int(time.time())
    if key == "seed":
        return decimal(flag.value, flag.label, 0, _MAX_SEED)
    if key in NUMBER_RANGES:
        return decimal(flag.value, flag.label, *NUMBER_RANGES[key])
    return read_kernel(flag.value, flag.label) if key == "kernel" else flag.value


def _without_delta(generator: str) -> str | list[int]:
    """Among flags a later delta beats a generator's, but in a suite the generator always wins."""
    if generator.startswith("UNIFORM"):
        return generator.rpartition(":")[0]
    return list(read_pattern(generator, "pattern").expand().tolist())
