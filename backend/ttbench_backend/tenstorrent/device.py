"""The Tenstorrent backend: an open chip, and the module that runs each kind of job on it."""

from importlib import import_module
from typing import Any, Protocol, cast

from ttbench.hardware import Description
from ttbench_backend.protocol import Backend, OpenRequest, Outcome, Request
from ttbench_backend.tenstorrent.chip import Chip

_RUNNERS = {
    "spatter": "ttbench_backend.tenstorrent.spatter.runner",
    "op": "ttbench_backend.tenstorrent.ops",
}


class _Runner(Protocol):
    def run(self, chip: Chip, request: Request) -> Outcome: ...

    def check(self, chip: Chip, request: Request) -> dict[str, Any]: ...


class TenstorrentBackend:
    def __init__(self, chip: Chip) -> None:
        self._chip = chip

    def describe(self) -> Description:
        return self._chip.description

    def run(self, request: Request) -> Outcome:
        if self._chip.description.fidelity == "mock":
            return Outcome(verified=False, error="a mock device runs no kernels")
        self._chip.trim_caches()
        return _runner(request).run(self._chip, request)

    def check(self, request: Request) -> dict[str, Any]:
        self._chip.trim_caches()
        return _runner(request).check(self._chip, request)

    def close(self) -> None:
        self._chip.close()


def open_device(opening: OpenRequest) -> Backend:
    return TenstorrentBackend(Chip(opening))


def _runner(request: Request) -> _Runner:
    return cast(_Runner, import_module(_RUNNERS[request.kind]))
