"""The open device that runners work on."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import ttnn
import yaml

from ttbench.ops.mesh import Mesh
from ttbench_backend.protocol import DeviceLost, Opening
from ttbench_backend.tenstorrent.caches import CacheWatch, KernelCache
from ttbench_backend.tenstorrent.facts import describe

MAX_PROGRAMS = 1024
TRACE_REGION_BYTES = 64 * 2**20
L1_SMALL_BYTES = 16_384  # of each core, for convolutions' tables and collectives' semaphores


class Chip:
    """Every visible chip as one mesh. `device` is the first, where single-chip work runs."""

    def __init__(self, opening: Opening) -> None:
        self.fast_dispatch = "TT_METAL_SLOW_DISPATCH_MODE" not in os.environ
        self._kernels = KernelCache(Path(opening.cache_folder))
        self._kernels.trim()
        self._mock = opening.fidelity == "mock"
        self.fabric: ttnn.FabricConfig | None = None  # the one that a collective has started
        self._open()
        self.description = describe(self._mesh, self.device, opening)

    @property
    def measured(self) -> bool:
        """Whether the host's clock says anything about this device."""
        return self.description.fidelity == "measured"

    @contextmanager
    def mesh(self, shape: Mesh, *, fabric: bool = False) -> Iterator[ttnn.MeshDevice]:
        """The first chips in that shape. Free every tensor before entering and leaving.

        Asking for the fabric may reopen the chips: do not keep `device` across this call. Until
        then there is none, unless ttnn needs it to reach chips with no PCIe link, as on an n300.
        """
        if fabric and (wanted := self._fabric_for(shape)) != self.fabric:
            self._start_fabric(wanted)
        self._drain()
        try:
            yield self._part(shape)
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
        # A cached program keeps what it took of the small region of L1.
        small = (ttnn.get_memory_view(each, ttnn.BufferType.L1_SMALL) for each in self._devices())
        crowded = any(view.total_bytes_allocated_per_bank > L1_SMALL_BYTES // 2 for view in small)
        if crowded or self._programs() >= MAX_PROGRAMS:
            for device in self._devices():
                device.clear_program_cache()
            ttnn.device.ClearKernelCache()  # or ttnn would take a deleted kernel for built
            self._kernels.trim()

    def close(self) -> None:
        self._drain()
        for device in self._devices():
            ttnn.close_mesh_device(device)

    def _fabric_for(self, shape: Mesh) -> ttnn.FabricConfig:
        """Rings for the whole of a torus, and else lines. ttnn's collectives follow the fabric.

        A ring hangs where no cable closes it, as in any part of a torus.
        """
        if shape == self.description.mesh and _is_torus(self.description.cluster or ""):
            return ttnn.FabricConfig.FABRIC_1D_RING
        return ttnn.FabricConfig.FABRIC_1D

    def _start_fabric(self, fabric: ttnn.FabricConfig) -> None:
        self.close()
        # A mock has no routers to start, and compiling them takes half a minute.
        manager = ttnn.FabricManagerMode.ENABLED if self._mock else ttnn.FabricManagerMode.DEFAULT
        try:
            # ttnn goes from one fabric to another only by way of none.
            ttnn.set_fabric_config(ttnn.FabricConfig.DISABLED)
            ttnn.set_fabric_config(fabric, fabric_manager_mode=manager)
            self._open()
        except RuntimeError as error:
            # Half-started routers cannot be trusted to stop, so only a new process is safe.
            raise DeviceLost(f"the fabric did not start: {error}") from error
        self.fabric = fabric

    def _open(self) -> None:
        settings = {
            "trace_region_size": TRACE_REGION_BYTES if self.fast_dispatch else 0,
            "l1_small_size": L1_SMALL_BYTES,
        }
        if self._mock:  # ttnn holds a mock's programs to the grid that this kind of dispatch leaves
            settings["dispatch_core_config"] = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.WORKER)
        self._mesh = ttnn.open_mesh_device(**settings)
        self._parts: dict[Mesh, ttnn.MeshDevice] = {}
        self.device = self._part((1, 1))

    def _part(self, shape: Mesh) -> ttnn.MeshDevice:
        """Parts are kept, as each has a program cache of its own."""
        whole = tuple(self._mesh.shape)
        if shape == whole:
            return self._mesh
        if shape not in self._parts:
            fits = (
                cut for cut in (shape, shape[::-1]) if cut[0] <= whole[0] and cut[1] <= whole[1]
            )
            self._parts[shape] = self._mesh.create_submesh(ttnn.MeshShape(*next(fits, whole)))
            self._parts[shape].reshape(ttnn.MeshShape(*shape))
        return self._parts[shape]

    def _drain(self) -> None:
        """A mesh and its parts share a command queue, which only one may have in use.

        Slow dispatch has no such queue, and draining a mock's crashes.
        """
        if self._parts and self.fast_dispatch and not self._mock:
            self._mesh.quiesce_devices()

    def _devices(self) -> list[ttnn.MeshDevice]:
        """The parts before the mesh that holds them, which is the order to close them in."""
        return [*self._parts.values(), self._mesh]

    def _programs(self) -> int:
        return sum(device.num_program_cache_entries() for device in self._devices())


@cache
def _is_torus(descriptor: str) -> bool:
    """Whether every chip is cabled to four others, which no chip at a mesh's edge is."""
    cluster, neighbours = yaml.safe_load(descriptor), defaultdict(set)
    for one, other, *_ in cluster["ethernet_connections"]:
        neighbours[one["chip"]].add(other["chip"])
        neighbours[other["chip"]].add(one["chip"])
    return all(len(neighbours[chip]) == 4 for chip in cluster["arch"])
