"""What a worker offers to users' code: a sandbox that was tried, its runtimes, and its caps."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from tempfile import mkdtemp

from ttbench_backend import host
from ttbench_worker.commands.cache import remove
from ttbench_worker.commands.caps import Caps
from ttbench_worker.commands.process import Command, Confinement, library_path, start
from ttbench_worker.commands.runtimes import Runtime
from ttbench_worker.commands.sandbox import Mount, Sandbox
from ttbench_worker.devices import sysfs
from ttbench_worker.devices.device import Device, file_name
from ttbench_worker.errors import NoSandbox
from ttbench_worker.executor.supervisor import ExecutorSupervisor
from ttbench_worker.settings import WorkerSettings

REMEDY = (
    "`ttbench doctor` says more. Where everyone who may run commands is trusted with the worker's "
    "account, --no-sandbox runs them without one"
)
_HUGE_PAGES = "dev/hugepages-1G"


class CommandHost:
    def __init__(self, settings: WorkerSettings, supervisor: ExecutorSupervisor) -> None:
        """Raises `NoSandbox` unless one works here, or the operator asked for none."""
        self.settings, self.supervisor, self.device = settings, supervisor, supervisor.device
        self.sandbox = tried_sandbox(settings) if settings.sandbox else None
        self.owner = self.sandbox.owner if self.sandbox else None
        # These stay shut to the host's other accounts, whatever the data folder's mode.
        self.scratch = supervisor.folder / "scratch"
        self._users = settings.data / "users"
        self._runtimes: dict[str, Runtime] = {}
        remove(self.scratch)  # a worker that was killed may have left the disk full
        if self.device.kind == "card":
            release_pages(self.device)

    def on_mesh(self, supervisor: ExecutorSupervisor) -> "CommandHost":
        """For a job on a mesh that this worker leads."""
        other = copy(self)
        other.supervisor, other.device = supervisor, supervisor.device
        return other

    def user_folder(self, user: str, uploader: str | None) -> Path:
        """An admin's rerun of another's code gets the cache of neither."""
        self._users.mkdir(mode=0o700, exist_ok=True)
        return self._users / file_name(user if uploader == user else f"{user}, for {uploader}")

    def runtime(self, name: str) -> Runtime:
        if name not in self._runtimes or self._runtimes[name].changed:
            notes = None if self.device.kind == "cpu" else self.supervisor.folder / "digests"
            self._runtimes[name] = Runtime(self.supervisor.pythons[name], notes)
        return self._runtimes[name]

    def caps(self) -> Caps:
        """A job never gets more than half of what the disk has left."""
        disk_bytes = min(self.settings.max_disk, shutil.disk_usage(self.scratch).free // 2)
        return _caps(self.settings, self.supervisor.max_memory_bytes, disk_bytes)


def tried_sandbox(settings: WorkerSettings) -> Sandbox:
    for path in settings.mounts:
        if not (path.is_absolute() and path.exists()):
            raise NoSandbox(f"--mount {path} is not the absolute path of something that exists")
    sandbox = Sandbox(settings.sandbox_user, hidden=[settings.data])
    caps = _caps(settings, host.memory_bytes(), settings.max_disk)
    confinement = Confinement(
        sandbox=sandbox, readable=settings.mounts, mounts=[], caps=caps, watch=None
    )
    with Path(os.devnull).open("wb") as sink:
        argv, out = [sys.executable, "-IS", "-c", ""], sink.fileno()
        command = Command(argv=argv, env=library_path(), folder=Path("/"), stdout=out, stderr=out)
        if start(command, confinement).wait():
            raise NoSandbox(f"{sys.executable} does not run in the sandbox")
    return sandbox


def _caps(settings: WorkerSettings, memory_bytes: int, disk_bytes: int) -> Caps:
    # A build or a library may start a few threads for every core.
    processes = settings.max_processes or 512 + 16 * (os.cpu_count() or 1)
    return Caps(memory_bytes=memory_bytes, processes=processes, disk_bytes=disk_bytes)


# A device's own files.


def simulator_files(device: Device, environment: Mapping[str, str]) -> list[Path]:
    """With those that the operator's settings of ttnn name."""
    named = ("TT_MESH_GRAPH_DESC_PATH", "TT_METAL_RUNTIME_ROOT", "TT_METAL_KERNEL_PATH")
    paths = [Path(environment[name]) for name in named if environment.get(name)]
    if library := device.library:
        paths += [library, *library.parent.glob("*_descriptor.yaml")]
    return [path for path in [*paths, device.cluster] if path and path.is_absolute()]


def card_mounts(device: Device, owner: tuple[int, int] | None, side: str) -> list[Mount]:
    """Its chips' nodes, and a folder with only their huge pages, until `release_pages`.

    The driver's library keeps each chip's pages in files of one shared folder. Links to those
    files use the same pages, of which a host has none to spare.
    """
    chips = [chip for chip in sysfs.chips() if chip.address in device.chips]
    mounts = [Mount(c.node, Path(f"/dev/tenstorrent/{c.number}"), "device") for c in chips]
    if not (shared := sysfs.system_path(_HUGE_PAGES)).is_dir():
        return mounts
    release_pages(device, side)
    own = Path(mkdtemp(prefix=_pages_prefix(device, side), dir=shared))
    for file in shared.iterdir():
        found = re.fullmatch(r"(?:device_(\d+)_(?:channel_\d+_)?)?tenstorrent", file.name)
        if found and int(found[1] or 0) in (chip.number for chip in chips):
            os.link(file, own / file.name, follow_symlinks=False)
    if owner:
        os.chown(own, *owner)
    return [*mounts, Mount(own, Path("/", _HUGE_PAGES), "write")]


def release_pages(device: Device, side: str = "") -> None:
    for folder in sysfs.system_path(_HUGE_PAGES).glob(f"{_pages_prefix(device, side)}*"):
        remove(folder)


def _pages_prefix(device: Device, side: str) -> str:
    return f"ttbench-{device.chips[0]}-{side}"
