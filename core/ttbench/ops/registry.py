"""Every op that a job may name: the built-in ones, and those of installed packages."""

import logging
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ttbench.ops.builtin import (
    attention,
    collectives,
    creation,
    elementwise,
    indexing,
    layers,
    movement,
    reductions,
    windows,
)
from ttbench.ops.definition import Call, Op

ENTRY_POINT_GROUP = "ttbench.ops"

_BUILT_IN = (
    creation, movement, indexing, elementwise, reductions, layers, windows, attention, collectives
)  # fmt: skip

log = logging.getLogger(__name__)


@cache
def registered() -> Mapping[str, Op]:
    ops = {op.name: op for module in _BUILT_IN for op in module.OPS}
    for op in _installed():
        # Replacing an op would put other figures into its series.
        if ops.setdefault(op.name, op) is not op:
            log.warning("an installed op is left out, as its name is taken: %s", op.name)
    return ops


def call_of(config: Mapping[str, Any]) -> Call:
    if config["op"] not in registered():
        raise LookupError(f"the package that adds {config['op']} is not installed on this worker")
    return Call(registered()[config["op"]], config)


def _installed() -> Iterator[Op]:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            op = entry.load()
        except Exception:  # one broken package must not take the other ops with it
            log.exception("cannot load the op %s", entry.value)
            continue
        if isinstance(op, Op):
            yield op
        else:
            log.warning("%s is left out, as it is not a ttbench.ops.Op", entry.value)
