"""Compiled code, kept in the process and on disk, and the threads that run it."""

import ctypes
import hashlib
import pickle
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

from ttbench_backend.cpu import intrinsics, kernels
from ttbench_backend.cpu.kernels import Call
from ttbench_backend.protocol import Cache

SOURCE_DIGEST = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in (kernels, intrinsics))
).hexdigest()[:16]

# Every argument is one word, be it an address or a number. ctypes lets go of the GIL for a call.
KernelFunction = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kernels.KERNEL_SIGNATURE.args))
RepeatFunction = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kernels.REPEAT_SIGNATURE.args))

_CLOCK = time.CLOCK_MONOTONIC_RAW  # on macOS the plain one counts whole microseconds
_CLOCK_TICK_S = time.clock_getres(_CLOCK)
_CACHE_LINE_WORDS = 16
_EVERYONE = 1 << 62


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


# The threads that share a run.


class Stage(NamedTuple):
    calls: Sequence[Call]  # one for each thread
    runs: int


class Team:
    """The calling thread and its helpers, which sleep between cases."""

    def __init__(self) -> None:
        # A pool each: one pool might queue a call behind another that is waiting for it.
        self._helpers: list[ThreadPoolExecutor] = []

    def run(self, program: Program, stages: Sequence[Stage], *, fence: bool) -> list[float]:
        """Do the stages in order, and return the seconds that each run of the last one took."""
        threads = len(stages[0].calls)
        repeat = RepeatFunction(program.repeat)
        arrivals = np.zeros((len(stages), _CACHE_LINE_WORDS), np.int64)
        calls = np.array([stage.calls for stage in stages], np.int64)
        longest = max(stage.runs for stage in stages)
        elapsed_ns = np.zeros((threads, longest + _CACHE_LINE_WORDS), np.int64)

        def work(thread: int) -> None:
            for number, stage in enumerate(stages):
                arrays = calls[number, thread], elapsed_ns[thread], arrivals[number]
                addresses = [array.ctypes.data for array in arrays]
                repeat(*addresses, program.kernel, stage.runs, threads, fence, _CLOCK)

        self._hire(threads - 1)
        helping = [self._helpers[thread - 1].submit(work, thread) for thread in range(1, threads)]
        try:
            work(0)
        finally:
            arrivals.fill(_EVERYONE)  # if interrupted, leave no helper waiting for this thread
            wait(helping)
        return [max(ns / 1e9, _CLOCK_TICK_S) for ns in elapsed_ns[0, : stages[-1].runs].tolist()]

    def _hire(self, helpers: int) -> None:
        """Start all threads first, so that none is left waiting for one that could not start."""
        while len(self._helpers) < helpers:
            helper = ThreadPoolExecutor(1, "spatter")
            helper.submit(int).result()
            self._helpers.append(helper)
