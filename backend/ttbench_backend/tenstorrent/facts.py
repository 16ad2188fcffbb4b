"""Asking an open chip what it is."""

import hashlib
import os
import re
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path

import ttnn

from ttbench.hardware import Description
from ttbench_backend.host import memory_bytes
from ttbench_backend.protocol import Opening

_WHEEL = Path(ttnn.__file__).parent
_COMPILER_HOMES = (_WHEEL / "runtime/sfpi", Path("/opt/tenstorrent/sfpi"))
_BUFFER_COUNTS = "tt_metal/api/tt-metalium/circular_buffer_constants.h"


def describe(mesh: ttnn.MeshDevice, device: ttnn.MeshDevice, opening: Opening) -> Description:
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
