"""A build of the CPU backend with a real regression: each timed run calls its kernel twice."""

import shutil
import sys
from pathlib import Path

import ttbench_backend

_CALL = "        intrinsics.call(kernel, call, _CALL_WORDS)\n"
# A worker names the folder of its backend in the executor's arguments.
_PYTHON = """#!{python}
import os, sys
os.execv(sys.executable, [sys.executable, *(a.replace({own!r}, {slow!r}) for a in sys.argv[1:])])
"""


def make(folder):
    """The program to give a worker as a runtime's Python."""
    package = Path(ttbench_backend.__file__).resolve().parent
    copy = Path(shutil.copytree(package, folder / package.name))
    kernels = copy / "cpu/kernels.py"
    before, after = kernels.read_text().split(_CALL)
    kernels.write_text(before + 2 * _CALL + after)
    python = folder / "python"
    python.write_text(
        _PYTHON.format(python=sys.executable, own=str(package.parent), slow=str(folder))
    )
    python.chmod(0o755)
    return str(python)
