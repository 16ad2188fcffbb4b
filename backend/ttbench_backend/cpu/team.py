"""The threads that share a run."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from ttbench_backend.cpu.kernels import Call
from ttbench_backend.cpu.programs import Program, RepeatFunction

_CLOCK = time.CLOCK_MONOTONIC_RAW  # on macOS the plain one counts whole microseconds
_CLOCK_TICK_S = time.clock_getres(_CLOCK)
_CACHE_LINE_WORDS = 16
_EVERYONE = 1 << 62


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
