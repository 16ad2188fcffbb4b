"""The backends. Each is a module with `open_device(Opening)`, and a line in `_MODULES`."""

from importlib import import_module

from ttbench_backend.protocol import Backend, Opening

_MODULES = {
    "cpu": "ttbench_backend.cpu.device",
    "tenstorrent": "ttbench_backend.tenstorrent.device",
}


def open_device(opening: Opening) -> Backend:
    backend: Backend = import_module(_MODULES[opening.backend]).open_device(opening)
    return backend
