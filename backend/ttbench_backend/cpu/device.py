"""The host's CPU as a device."""

import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ttbench.hardware import Description
from ttbench_backend import host
from ttbench_backend.protocol import Backend, Opening, Outcome, Request

Runner = Callable[[Request], Outcome]


def _spatter(opening: Opening) -> Runner:
    from ttbench_backend.cpu.spatter import SpatterRunner

    return SpatterRunner(Path(opening.cache_folder)).run


def _op(opening: Opening) -> Runner:
    from ttbench_backend.cpu.ops import run

    return run


_RUNNERS = {"spatter": _spatter, "op": _op}


class Cpu:
    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._runners: dict[str, Runner] = {}

    def describe(self) -> Description:
        return Description(
            backend="cpu",
            arch=platform.machine(),
            card=host.cpu_model(),
            fidelity="measured",
            cores=host.cores(),
            host_memory_bytes=host.memory_bytes(),
            software={name: version(name) for name in ("numpy", "numba", "llvmlite")},
        )

    def run(self, request: Request) -> Outcome:
        if request.kind not in self._runners:
            self._runners[request.kind] = _RUNNERS[request.kind](self._opening)
        return self._runners[request.kind](request)

    def check(self, request: Request) -> dict[str, Any]:
        """A CPU has nothing to add to what its description says about a case's fit."""
        return {}

    def close(self) -> None:
        self._runners.clear()


def open_device(opening: Opening) -> Backend:
    return Cpu(opening)
