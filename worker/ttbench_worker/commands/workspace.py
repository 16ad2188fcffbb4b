"""One job's folders on a worker, and running commands among them."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ttbench.models.files import OUT_FOLDER
from ttbench_store.attempts import Claim
from ttbench_worker.commands import host as hosts
from ttbench_worker.commands.cache import UserCache, remove
from ttbench_worker.commands.caps import DISK_FULL, Watch
from ttbench_worker.commands.host import CommandHost
from ttbench_worker.commands.output import MAX_CHARACTERS, LiveOutput
from ttbench_worker.commands.process import Command, CommandProcess, Confinement, Starter
from ttbench_worker.commands.sandbox import ROOT, Mount
from ttbench_worker.devices import environment
from ttbench_worker.devices.cores import allowed_cores, executor_cores
from ttbench_worker.devices.device import file_name
from ttbench_worker.doctor.compiler import system_compilers
from ttbench_worker.errors import BuildFailed, ExecutorFailed, Interrupted

_POLL_S = 0.05
_BRIEF_WAITS_S = (0.5, 0.5)
# Of the worker's environment, only what sets up a device or a locale.
_PASSED = re.compile(r"LANG|TZ|LD_LIBRARY_PATH|(LC|TT|TTNN|TTSIM)_\w+")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Exit:
    status: int  # as a shell gives it
    seconds: float | None
    error: str | None  # it follows a subject, such as "the command"
    left_processes: bool = False


class Workspace:
    """A command sees each *place* at one path in every job, as builds and ttnn's cache need."""

    def __init__(
        self,
        host: CommandHost,
        claim: Claim,
        output: LiveOutput,
        interrupted: Callable[[], bool],
        side: str = "",
    ) -> None:
        """Each `side` of an experiment has its own folders and kernels, at the same paths."""
        self._side = side
        self.host, self.output, self._interrupted = host, output, interrupted
        self.runtime, self.scratch, self._user = (
            host.runtime(claim.runtime),
            host.scratch / (side or "job"),
            claim.user,
        )
        remove(self.scratch)
        host.scratch.mkdir(mode=0o700, exist_ok=True)
        self.scratch.mkdir()
        self.root = ROOT if host.sandbox else self.scratch / "view"
        quota = host.settings.cache_bytes
        self.cache = UserCache(host.user_folder(claim.user, claim.uploader), quota)
        self.own_ttnn = False  # whether the place `packages` has one
        self._places: dict[str, Mount] = {}
        self._kept: set[str] = set()
        self._starter: Starter | None = None
        if "cache" in self.cache.take_evicted():
            output.note(f"$TTBENCH_CACHE was emptied, to keep within {quota >> 20:,} MiB")

    def check(self, deadline: float) -> None:
        """For long steps of the worker's own."""
        if self._interrupted():
            raise Interrupted("the job was stopped")
        if time.monotonic() > deadline:
            raise BuildFailed("getting its files ready took longer than the job's timeout")

    def folder(self, path: Path) -> Path:
        """Make it, for commands to own."""
        path.mkdir(parents=True, exist_ok=True)
        if self.host.owner:
            os.chown(path, *self.host.owner, follow_symlinks=False)
        return path

    def place(self, name: str, folder: Path | None, *, writable: bool = False) -> Path:
        """Show the folder to the commands that follow, and return the path at which they see it."""
        self._places.pop(name, None)
        if folder:
            self._places[name] = Mount(folder, self.root / name, "write" if writable else "read")
        return self.root / name

    def keep(self, name: str, entry: str) -> Path:
        """A place that outlasts the job."""
        self._kept.add(entry)
        folder = self.folder(self.cache.use(entry, changes=True) / name)
        return self.place(name, folder, writable=True)

    def environment(self) -> dict[str, str]:
        root, inherited = self.root, self.runtime.inherited
        programs = [root / "env/bin", root / "packages/bin", self.runtime.scripts]
        rest = _SYSTEM_PATH if self.host.sandbox else inherited.get("PATH", _SYSTEM_PATH)
        found = {
            "LANG": "C.UTF-8",
            **{name: value for name, value in inherited.items() if _PASSED.fullmatch(name)},
            "PATH": os.pathsep.join([*map(str, programs), rest]),
            "HOME": str(root / "home"),
            "USER": self._user,
            "VIRTUAL_ENV": str(root / "env"),
            "PYTHONUNBUFFERED": "1",
            "TERM": "dumb",
            "TTBENCH_OUT": str(root / "work" / OUT_FOLDER),
            "TTBENCH_CACHE": str(root / "cache"),
            "CCACHE_DIR": str(root / "cache/ccache"),
        }
        if self.own_ttnn:  # releases before 0.81 do not find it themselves
            found["TT_METAL_RUNTIME_ROOT"] = str(root / "packages" / self.runtime.site / "ttnn")
        return found

    def device_environment(self, build: str) -> dict[str, str]:
        """With what pins the chip. Its kernel cache is the user's, for this device and build."""
        device = self.host.device
        entry = "-".join(filter(None, ["kernels", file_name(device.name), build, self._side]))
        kernels = self.keep("kernels", entry)
        found = environment.for_device(
            device,
            self.environment(),
            library=self.runtime.ttnn or Path(),
            cache=kernels,
            logs=self.root / "home",
        )
        if graph := self.host.supervisor.mesh_graph:
            found[environment.MESH_GRAPH] = str(self.place("mesh", graph.parent) / graph.name)
        # A simulator ends with the command's other processes, so it needs no tether.
        return found | ({"WOLFPINE_PYTHON": sys.executable} if device.kind == "wolfpine" else {})

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        output: Sequence[int],
        *,
        with_chip: bool,
        passed: Sequence[int] = (),
    ) -> CommandProcess:
        """`output` has the descriptors for its stdout and its stderr, or one for both."""
        temporary = self.scratch / "tmp"
        command = Command(
            argv=argv,
            env=env if self.host.sandbox else {"TMPDIR": str(temporary), **env},
            folder=self.root / "work",
            stdout=output[0],
            stderr=output[-1],
            passed=passed,
            cores=executor_cores(self.host.device, allowed_cores()),
        )
        if not (self._starter and self._starter.is_open):
            remove(temporary)  # mounts may lie in it, so it must be new
            self.folder(temporary)
            if not self.host.sandbox:
                self._link_places()
            self._starter = Starter(command, self._confinement(temporary, with_chip))
        # Making a sandbox takes longer than many a run does, so a side's commands share one.
        is_shared = bool(self._side and self.host.sandbox and with_chip and not passed)
        return CommandProcess(command, self._starter, keep_starter=is_shared)

    def run_build_step(self, argv: Sequence[str], deadline: float) -> Exit:
        """All that it prints goes to stderr."""
        with self.output.capture("stderr") as pipes:
            process = self.start(argv, self.environment(), pipes, with_chip=False)
            return self.finish(process, argv[0], deadline)

    def run_on_chip(self, argv: Sequence[str], env: Mapping[str, str], deadline: float) -> Exit:
        with self.output.capture("stdout", "stderr") as pipes:
            process = self.start(argv, env, pipes, with_chip=True)
            return self.finish(process, argv[0], deadline, with_chip=True)

    def finish(
        self, process: CommandProcess, program: str, deadline: float, *, with_chip: bool = False
    ) -> Exit:
        """Wait for it, or stop it. Raises `Interrupted`, or `ExecutorFailed` to try it again."""
        stopped_for = None
        try:
            while stopped_for is None and process.wait(_POLL_S) is None:
                if self._interrupted():
                    raise Interrupted("the command was stopped")
                if time.monotonic() > deadline:
                    stopped_for = "it ran past the job's timeout"
                elif self.output.is_full:
                    break
        finally:
            process.stop(self.host.supervisor.stop_waits_s if with_chip else _BRIEF_WAITS_S)
        if process.excess == DISK_FULL:  # which may be another job's doing
            raise ExecutorFailed(DISK_FULL)
        if self.output.is_full:
            stopped_for = f"the job printed more than {MAX_CHARACTERS:,} characters"
        return _exit(process, program, process.excess or stopped_for)

    def close(self) -> None:
        with ExitStack() as steps:  # each is done, whatever the others raise
            steps.callback(remove, self.scratch)
            steps.callback(self.cache.close, trash=self.scratch)
            if self.host.device.kind == "card":
                steps.callback(hosts.release_pages, self.host.device, self.scratch.name)
            if self._starter:
                self._starter.close()
            remove(self.scratch)  # first, as the rest may need room

    def _link_places(self) -> None:
        remove(self.root)
        self.root.mkdir()
        for mount in self._places.values():
            mount.target.symlink_to(mount.source)

    def _confinement(self, temporary: Path, with_chip: bool) -> Confinement | None:
        host, runtime = self.host, self.runtime
        if host.sandbox is None:
            return None
        mounts = [Mount(temporary, Path("/tmp"), "write"), *self._places.values()]
        if with_chip and host.device.kind == "card":
            mounts += hosts.card_mounts(host.device, host.owner, self.scratch.name)
        readable = [*runtime.files, *system_compilers(), *host.settings.mounts]
        readable += hosts.simulator_files(host.device, runtime.inherited)
        written, caps = [self.scratch, *map(self.cache.use, self._kept)], host.caps()
        watch = Watch(caps, written, sum(map(self.cache.size, self._kept)))
        return Confinement(
            sandbox=host.sandbox, readable=readable, mounts=mounts, caps=caps, watch=watch
        )


def _exit(process: CommandProcess, program: str, stopped_for: str | None) -> Exit:
    assert process.returncode is not None
    status, error = process.returncode, None
    if process.errno:
        error = f"could not start {program[:100]!r}: {os.strerror(process.errno)}"
    elif status < 0:
        error = f"died of signal {-status} ({signal.strsignal(-status)})"
    elif status:
        error = f"exited with status {status}"
    status = 128 - status if status < 0 else status
    if stopped_for:
        return Exit(status or 1, None, f"was stopped, as {stopped_for}")
    return Exit(status, process.seconds, error, process.left_processes)
