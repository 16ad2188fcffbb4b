"""The host's CPU as a device."""

import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ttbench.hardware import Description
from ttbench_backend import host
from ttbench_backend.cpu.memory import Arena
from ttbench_backend.protocol import Backend, OpenRequest, Outcome, Request

Runner = Callable[[Request], Outcome]


def _spatter(opening: OpenRequest, arena: Arena) -> Runner:
    from ttbench_backend.cpu.programs import Programs
    from ttbench_backend.cpu.spatter import SpatterRunner

    return SpatterRunner(Programs(Path(opening.cache_folder)), arena).run


def _op(opening: OpenRequest, arena: Arena) -> Runner:
    from ttbench_backend.cpu import ops

    def run(request: Request) -> Outcome:
        arena.release()  # the op was judged to fit in all of the host's memory
        return ops.run(request)

    return run


_RUNNERS = {"spatter": _spatter, "op": _op}


class Cpu:
    def __init__(self, opening: OpenRequest) -> None:
        self._opening = opening
        self._arena = Arena()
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
            self._runners[request.kind] = _RUNNERS[request.kind](self._opening, self._arena)
        return self._runners[request.kind](request)

    def check(self, request: Request) -> dict[str, Any]:
        """A CPU has nothing to add to what its description says about a case's fit."""
        return {}

    def close(self) -> None:
        self._runners.clear()
        self._arena.release()


def open_device(opening: OpenRequest) -> Backend:
    return Cpu(opening)
