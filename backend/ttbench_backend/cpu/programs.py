"""Compiled code: made once, then kept in the process and on disk."""

import ctypes
import hashlib
import pickle
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba

from ttbench_backend.cpu import intrinsics, kernels
from ttbench_backend.protocol import Cache

SOURCE_DIGEST = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in (kernels, intrinsics))
).hexdigest()[:16]

# Every argument is one word, be it an address or a number. ctypes lets go of the GIL for a call.
KernelFunction = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kernels.KERNEL_SIGNATURE.args))
RepeatFunction = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kernels.REPEAT_SIGNATURE.args))


@dataclass(frozen=True)
class Program:
    """The addresses of what a case runs, and how they were come by."""

    kernel: int
    repeat: int
    cache: Cache


class Programs:
    def __init__(self, cache_folder: Path) -> None:
        # Numba notices a change only in a function's own file, and not in what that calls.
        self._folder = cache_folder / f"numba-{SOURCE_DIGEST}"
        self._functions: dict[str, Any] = {}

    def load(self, kernel: str) -> Program:
        needed = {
            kernel: (kernels.make_kernel(kernel), kernels.KERNEL_SIGNATURE),
            "repeat": (kernels.repeat, kernels.REPEAT_SIGNATURE),
        }
        new = {name: self._compile(*needed[name]) for name in needed.keys() - self._functions}
        self._functions.update(new)
        cache: Cache = "warm"
        if new:
            cache = "disk" if all(function.cache_hits for function in new.values()) else "cold"
        return Program(self._functions[kernel].address, self._functions["repeat"].address, cache)

    def _compile(self, function: Callable[..., None], signature: Any) -> Any:
        # Made here, since Numba would quietly turn to another folder if it could not make this.
        self._folder.mkdir(parents=True, exist_ok=True)
        numba.config.CACHE_DIR = str(self._folder)
        compiler = numba.cfunc(signature, cache=True, error_model="numpy")
        try:
            return compiler(function)
        except (EOFError, pickle.UnpicklingError):  # a file that a power cut left short
            shutil.rmtree(self._folder)
            return compiler(function)
