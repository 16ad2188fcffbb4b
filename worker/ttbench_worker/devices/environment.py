"""The executor's environment, which decides what chips ttnn sees."""

import os
import re
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import ttbench_backend
from ttbench_backend.protocol import STAMPS_SWITCH
from ttbench_backend.tenstorrent.stamped_root import metal_root as metal_root
from ttbench_worker.devices.device import Device
from ttbench_worker.errors import ExecutorFailed

# Only what is listed is passed on, so a credential under any other name stays behind.
_PASSED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|LD_PRELOAD|(DY)?LD_LIBRARY_PATH|PYTHON\w+"
    r"|(LC|TT|TTNN|TTSIM|CCACHE|LOGURU|NUMBA|OMP|GOMP|KMP|MKL|OPENBLAS|MALLOC)_\w+"
)
_SECRET = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|_KEY|_URL")
# Left over in a shell, each of these would change which device is opened, or what is measured.
_OURS_TO_SET = re.compile(
    r"TT_(METAL_)?VISIBLE_DEVICES|TT_SIM_(COST_MODEL|MOCK_TENSIX)"
    r"|TT_METAL_(SIMULATOR|MOCK_CLUSTER_DESC_PATH|SLOW_DISPATCH_MODE|EMULE_MODE)"
)
_ABOUT_OUR_PYTHON = re.compile("PYTHON(PATH|HOME|USERBASE)|TT_METAL_(RUNTIME_ROOT|HOME)")
# These build extra code into every kernel, which slows it.
_DEBUGGING = ("TT_METAL_WATCHER", "TT_METAL_DPRINT_CORES", "TT_METAL_DEVICE_PROFILER")
MESH_GRAPH = "TT_MESH_GRAPH_DESC_PATH"


def inherited(*, own_python: bool) -> dict[str, str]:
    """The part of the worker's environment that a child may see."""
    return {
        name: value
        for name, value in os.environ.items()
        if _PASSED.fullmatch(name)
        and not _SECRET.search(name)
        and not _OURS_TO_SET.fullmatch(name)
        and (own_python or not _ABOUT_OUR_PYTHON.fullmatch(name))
    }


def for_device(
    device: Device, base: Mapping[str, str], *, library: Path, cache: Path, logs: Path
) -> dict[str, str]:
    """`library` is the folder of the runtime's ttnn."""
    if device.kind == "cpu":
        return {**base, "NUMBA_CACHE_DIR": str(cache)}
    environment = {
        "TT_LOGGER_LEVEL": "warn",  # the level at which a wait for a busy chip is reported
        "LOGURU_LEVEL": "WARNING",
        **{name: value for name, value in base.items() if name != MESH_GRAPH},
        **pinning(device, library, base.get(MESH_GRAPH)),
        "TT_METAL_CACHE": str(cache),
        "TT_METAL_LOGS_PATH": str(logs),
        "TT_METAL_INSPECTOR_RPC": "0",
        "OMPI_MCA_btl": "self",  # else ttnn's MPI listens on every interface
    }
    if STAMPS_SWITCH in os.environ:
        environment[STAMPS_SWITCH] = os.environ[STAMPS_SWITCH]
    if device.kind == "wolfpine":
        tether = Path(ttbench_backend.__file__).with_name("tethered_python.sh")
        environment |= {"WOLFPINE_PYTHON": str(tether), "TTBENCH_SIMULATOR_PYTHON": sys.executable}
    if device.kind == "card":
        environment.setdefault("TT_METAL_OPERATION_TIMEOUT_SECONDS", "300")
        # With an IOMMU, an upload of over 32 MiB through pinned host memory can hang.
        environment.setdefault("TT_METAL_PINNED_MEMORY_CACHE_LIMIT_BYTES", "0")
    return environment


def pinning(device: Device, library: Path, own_graph: str | None = None) -> dict[str, str]:
    """What makes ttnn open exactly this device. `own_graph` is the operator's choice of a mesh
    graph descriptor. The caller names the file that has a device's own `mesh_graph`."""
    found = {"TT_METAL_MOCK_CLUSTER_DESC_PATH": str(device.cluster)} if device.cluster else {}
    if device.fidelity == "simulated":
        found |= {"TT_VISIBLE_DEVICES": ",".join(device.chips)} if device.is_part else {}
        return found | (_wolfpine(device) if device.kind == "wolfpine" else _ttsim(device))
    if not device.chips:
        raise ValueError("an empty TT_VISIBLE_DEVICES can mean every chip")
    found["TT_VISIBLE_DEVICES"] = ",".join(device.chips)
    if own_graph:
        found[MESH_GRAPH] = own_graph
    elif graph := _lone_chip_graph(device):
        name = f"tt_metal/fabric/mesh_graph_descriptors/{graph}_mesh_graph_descriptor.textproto"
        found[MESH_GRAPH] = str(metal_root(library) / name)
    return found


def debugging(environment: Mapping[str, str]) -> str:
    """The debugging tools of ttnn that are set, as results record them. Empty with none."""
    return " ".join(f"{name}={environment[name]}" for name in _DEBUGGING if name in environment)


def wolfpine_folder(arch: str) -> Path | None:
    spec = find_spec("framework")  # Wolfpine's import name
    folder = Path(spec.origin).parent / "sim" / arch if spec and spec.origin else None
    return folder if folder and folder.is_dir() else None


def _lone_chip_graph(device: Device) -> str | None:
    """ttnn has no mesh of its own for one chip of a p300 or a Galaxy."""
    if len(device.chips) == 1 and (device.card or "").startswith(("p300", "galaxy")):
        return "n150" if device.arch == "wormhole" else "p150"
    return None


def _wolfpine(device: Device) -> dict[str, str]:
    folder = wolfpine_folder(str(device.arch))
    if folder is None:
        raise ExecutorFailed("Wolfpine is not installed: install the extra, ttbench[sim]")
    return {
        "TT_METAL_SIMULATOR": str(folder),
        "TT_METAL_SLOW_DISPATCH_MODE": "1",
        "TT_SIMULATOR_LOCALHOST": "1",
        "TT_SIM_DEADLOCK": "0",
        "WOLFPINE_PYTHON": sys.executable,
    }


def _ttsim(device: Device) -> dict[str, str]:
    fast = os.environ.get("TTBENCH_TTSIM_DISPATCH", "").lower() == "fast"
    mode = "TT_METAL_DISPATCH_TELEMETRY_DISABLE" if fast else "TT_METAL_SLOW_DISPATCH_MODE"
    return {"TT_METAL_SIMULATOR": str(device.library), mode: "1"}
