"""The open device that runners work on."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path

import ttnn

from ttbench.hardware import Description
from ttbench.ops.mesh import Mesh, is_whole_torus
from ttbench_backend.host import memory_bytes
from ttbench_backend.protocol import Cache, DeviceLost, OpenRequest
from ttbench_backend.tenstorrent.stamped_root import FOLDER
from ttbench_backend.tenstorrent.stamps import Stamping

MAX_PROGRAMS = 1024
_TRACE_REGION_BYTES = 64 * 2**20
_L1_SMALL_BYTES = 16_384  # of each core, for convolutions' tables and collectives' semaphores

_WHEEL = Path(ttnn.__file__).parent
_COMPILER_HOMES = (_WHEEL / "runtime/sfpi", Path("/opt/tenstorrent/sfpi"))
_BUFFER_COUNTS = "tt_metal/api/tt-metalium/circular_buffer_constants.h"

_MAX_KERNEL_CACHE_BYTES = 2 * 2**30


@dataclass
class CacheWatch:
    state: Cache = "warm"


class Chip:
    """Every visible chip as one mesh. `device` is the first, where single-chip work runs."""

    def __init__(self, opening: OpenRequest) -> None:
        self.fast_dispatch = "TT_METAL_SLOW_DISPATCH_MODE" not in os.environ
        self._kernels = KernelCache(Path(opening.cache_folder))
        self._kernels.trim()
        self._mock = opening.fidelity == "mock"
        self.fabric: ttnn.FabricConfig | None = None  # the one that a collective has started
        self.stamping = Stamping.start(opening)
        self._open()
        self.description = describe(self._mesh, self.device, opening)

    @property
    def measured(self) -> bool:
        """Whether the host's clock says anything about this device."""
        return self.description.fidelity == "measured"

    @contextmanager
    def mesh(
        self, shape: Mesh, *, fabric: bool = False, ring: bool = False
    ) -> Iterator[ttnn.MeshDevice]:
        """The first chips in that shape. Free every tensor before entering and leaving.

        Asking for the fabric may reopen the chips: do not keep `device` across this call. Until
        then there is none, unless ttnn needs it to reach chips with no PCIe link, as on an n300.
        """
        if fabric and (wanted := self._fabric_for(shape, ring)) != self.fabric:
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
        crowded = any(view.total_bytes_allocated_per_bank > _L1_SMALL_BYTES // 2 for view in small)
        if crowded or self._programs() >= MAX_PROGRAMS:
            for device in self._devices():
                device.clear_program_cache()
            ttnn.device.ClearKernelCache()  # or ttnn would take a deleted kernel for built
            self._kernels.trim()

    def close(self) -> None:
        self._drain()
        for device in self._devices():
            ttnn.close_mesh_device(device)

    def _fabric_for(self, shape: Mesh, ring: bool) -> ttnn.FabricConfig:
        """Rings if asked for, and for the whole of a torus. ttnn's collectives follow the fabric.

        A ring hangs where no cable closes it, as in any part of a torus.
        """
        if ring or is_whole_torus(self.description, shape):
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
            "trace_region_size": _TRACE_REGION_BYTES if self.fast_dispatch else 0,
            "l1_small_size": _L1_SMALL_BYTES,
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


# Asking an open chip what it is.


def describe(mesh: ttnn.MeshDevice, device: ttnn.MeshDevice, opening: OpenRequest) -> Description:
    arch = ttnn.get_arch_name().removesuffix("_b0")
    grid = device.compute_with_storage_grid_size()
    dram = ttnn.get_memory_view(device, ttnn.BufferType.DRAM)
    cluster = _cluster()
    rows, columns = mesh.shape
    return Description(
        backend="tenstorrent",
        arch=arch,
        card=opening.card or _board_type(cluster),
        fidelity=opening.fidelity,
        cores=grid.x * grid.y,
        host_memory_bytes=memory_bytes(),
        mesh=(rows, columns),
        grid=(grid.x, grid.y),
        dram_bytes=dram.num_banks * dram.total_bytes_per_bank,
        dram_banks=dram.num_banks,
        l1_bytes=ttnn.get_memory_view(device, ttnn.BufferType.L1).total_bytes_per_bank,
        dram_alignment=ttnn.get_dram_alignment(),
        l1_alignment=ttnn.get_l1_alignment(),
        circular_buffers=_circular_buffers(arch),
        software=_software(),
        cluster=cluster,
    )


def _cluster() -> str:
    path = Path(ttnn.cluster.serialize_cluster_descriptor())
    text = path.read_text()
    if path.parent.name.startswith("umd_"):  # a temporary folder, made for this call
        shutil.rmtree(path.parent)
    return text


def _board_type(cluster: str) -> str:
    found = re.search(r"board_type: (\S+)", cluster)
    return found[1] if found else "unknown"


def _circular_buffers(arch: str) -> int:
    """No query gives this. The header has one count for Wormhole, then one for the rest."""
    header = (_WHEEL / _BUFFER_COUNTS).read_text()
    counts = re.findall(r"NUM_CIRCULAR_BUFFERS = (\d+);", header)
    return int(counts[0 if arch == "wormhole" else -1])


def _software() -> dict[str, str]:
    found = {"ttnn": _ttnn_version(), "compiler": _compiler(), "simulator": _simulator()}
    return {name: text for name, text in found.items() if text}


def _ttnn_version() -> str:
    try:
        return version("ttnn")
    except PackageNotFoundError:
        return "source build"


def _compiler() -> str | None:
    for home in _COMPILER_HOMES:
        compiler = home / "compiler/bin/riscv-tt-elf-g++"
        if compiler.exists():
            return subprocess.check_output([compiler, "--version"], text=True).splitlines()[0]
    return None


def _simulator() -> str | None:
    """ttsim's library does not state its version, so its digest stands for one."""
    path = os.environ.get("TT_METAL_SIMULATOR")
    if not path:
        return None
    if Path(path).is_dir():
        # This Python may have only ttnn: Wolfpine is installed around its simulator's folder.
        found = distributions(name="wolfpine", path=[str(Path(path).parents[2])])
        return " ".join(["wolfpine", *(each.version for each in found)])
    return f"ttsim {hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]}"


# ttnn's compiled kernels on disk: seeing them change, and keeping them within bounds.


@dataclass(frozen=True)
class KernelCache:
    """The folder that `TT_METAL_CACHE` names. Each build of a kernel has a folder in it."""

    folder: Path
    max_bytes: int = _MAX_KERNEL_CACHE_BYTES

    def binaries(self) -> set[tuple[Path, int]]:
        """Each binary with its time of writing. Loading rewrites `.xip.elf`, so it is left out."""
        return {
            (path, path.stat().st_mtime_ns)
            for build in self._builds()
            for path in build.glob("*/*.elf")
            if not path.name.endswith(".xip.elf")
        }

    def trim(self) -> None:
        """Delete the builds loaded longest ago, until the rest are within the bound."""
        builds = [(*_last_use_and_size(build), build) for build in self._builds()]
        kept = 0
        for _, size, build in sorted(builds, reverse=True):
            kept += size
            if kept > self.max_bytes:
                shutil.rmtree(build)

    def _builds(self) -> list[Path]:
        return [
            path
            for folder in (self.folder, self.folder / FOLDER)  # without stamps, and with them
            for path in folder.glob("tt-metal-cache*/kernels/*/*")
            if path.is_dir()
        ]


def _last_use_and_size(build: Path) -> tuple[float, int]:
    files = [path.stat() for path in build.rglob("*") if path.is_file()]
    return max((file.st_mtime for file in files), default=0), sum(file.st_size for file in files)
