"""The open device that runners work on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ttnn

from ttbench_backend.protocol import Opening
from ttbench_backend.tenstorrent.caches import CacheWatch, KernelCache
from ttbench_backend.tenstorrent.facts import describe

MAX_PROGRAMS = 1024
TRACE_REGION_BYTES = 64 * 2**20


class Chip:
    """Every visible chip as one mesh. `device` is the first, where single-chip work runs."""

    def __init__(self, opening: Opening) -> None:
        self.fast_dispatch = "TT_METAL_SLOW_DISPATCH_MODE" not in os.environ
        self._kernels = KernelCache(Path(opening.cache_folder))
        self._kernels.trim()
        self._has_fabric = False
        self._open()
        self.description = describe(self._mesh, self.device, opening)

    @property
    def measured(self) -> bool:
        """Whether the host's clock says anything about this device."""
        return self.description.fidelity == "measured"

    @contextmanager
    def whole_mesh(self) -> Iterator[ttnn.MeshDevice]:
        """All the chips, joined by the fabric. Free every tensor before entering and leaving.

        The fabric starts only when first asked for, so that a bad cable cannot stop single-chip
        work. Starting it reopens the chips: do not keep `device` across this call.
        """
        if self._mesh is not self.device and not self._has_fabric:
            self.close()
            ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
            self._has_fabric = True
            self._open()
        self._drain()
        try:
            yield self._mesh
        finally:
            self._drain()

    @contextmanager
    def watching_cache(self) -> Iterator[CacheWatch]:
        """Afterwards, `.state` says where the programs launched inside came from."""
        watch = CacheWatch()
        programs, binaries = self._programs(), self._kernels.binaries()
        yield watch
        if self._programs() != programs:
            watch.state = "cold" if self._kernels.binaries() - binaries else "disk"

    @contextmanager
    def no_cache_misses(self) -> Iterator[None]:
        """Raise, rather than build a program. This guards a timed region."""
        for device in self._devices():
            device.set_program_cache_misses_allowed(False)
        try:
            yield
        finally:
            for device in self._devices():
                device.set_program_cache_misses_allowed(True)

    def trim_caches(self) -> None:
        if self._programs() >= MAX_PROGRAMS:
            for device in self._devices():
                device.clear_program_cache()
            self._kernels.trim()

    def close(self) -> None:
        self._drain()
        for device in self._devices():
            ttnn.close_mesh_device(device)

    def _open(self) -> None:
        self._mesh = ttnn.open_mesh_device(
            trace_region_size=TRACE_REGION_BYTES if self.fast_dispatch else 0
        )
        several = self._mesh.get_num_devices() > 1
        self.device = self._mesh.create_submesh(ttnn.MeshShape(1, 1)) if several else self._mesh

    def _drain(self) -> None:
        """The first chip and its mesh share a command queue, which only one may have in use.

        Slow dispatch has no such queue, and draining a mock's crashes.
        """
        shared = self.device is not self._mesh
        if shared and self.fast_dispatch and self.description.fidelity != "mock":
            self._mesh.quiesce_devices()

    def _devices(self) -> list[ttnn.MeshDevice]:
        """The first chip before the mesh that holds it, which is the order to close them in."""
        return [self.device] if self.device is self._mesh else [self.device, self._mesh]

    def _programs(self) -> int:
        return sum(device.num_program_cache_entries() for device in self._devices())
