"""The executor's first code. A worker runs this file by path, on any Python that has NumPy.

That Python's own packages must win, so the folder that ttbench is installed in never joins
`sys.path`: our two packages are found one by one.
"""

import json
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from multiprocessing.connection import Connection
from pathlib import Path

_HERE = Path(__file__).resolve().parent


class _OwnPackages:
    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def _start_guard(lifeline: int, grace_s: float) -> None:
    """The guard learns of our end from a pipe, which therefore stays open for good."""
    ended, _held = os.pipe()
    arguments = [str(value) for value in (_HERE / "guard.py", lifeline, ended, grace_s)]
    subprocess.Popen([sys.executable, "-S", *arguments], pass_fds=(lifeline, ended))
    os.close(lifeline)
    os.set_inheritable(ended, True)  # see tethered_python.sh
    os.environ["TTBENCH_EXECUTOR_PIPE"] = str(ended)


def main() -> None:
    plan = json.loads(sys.argv[1])
    # The guard inherits this mask, so no signal can end it while it starts.
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    _start_guard(plan["lifeline"], plan["grace_s"])
    # A worker started in a shell's background hands down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    for descriptor in (plan["connection"], *plan["locks"]):
        os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ttnn may crash at every exit
    if plan["cores"]:
        os.sched_setaffinity(0, plan["cores"])
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _HERE]
    sys.meta_path.insert(0, _OwnPackages(plan["packages"]))

    from ttbench_backend.executor import serve

    serve(Connection(plan["connection"]))


if __name__ == "__main__":
    main()
