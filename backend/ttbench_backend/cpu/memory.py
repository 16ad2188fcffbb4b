"""The memory that Spatter's arrays lie in."""

import mmap
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np

from ttbench.spatter.workload import ELEMENT_BYTES
from ttbench_backend.verify import Verifier, Words

_KEPT_BYTES = 4 << 20

_LINE = 8  # elements in a cache line


class Arena:
    """One block that cases take in turn, as fresh pages cost more than the runs that use them.

    A large block goes back to the system once it has been idle for `idle_s`.
    """

    def __init__(self, idle_s: float = 2.0) -> None:
        self._idle_s = idle_s
        self._block: Words | None = None
        self._timer: threading.Timer | None = None

    @contextmanager
    def lend(self, elements: int) -> Iterator[Words]:
        """Page-aligned memory, which may hold what the case before left there."""
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._block is None or len(self._block) < elements:
            self.release()
            self._block = _allocate(max(_KEPT_BYTES, elements * ELEMENT_BYTES))
        large = self._block.nbytes > _KEPT_BYTES
        try:
            yield self._block[:elements]
        finally:
            if large:
                self._timer = threading.Timer(self._idle_s, self.release)
                self._timer.daemon = True
                self._timer.start()

    def release(self) -> None:
        self._block = None


def _allocate(size: int) -> Words:
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"the host could not give the {size:,} bytes that it needs") from error
    if sys.platform == "linux":
        with suppress(OSError):  # a kernel built without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint64)


# The arrays of one Spatter case, and where each lies in the arena.


class Buffers:
    """Named arrays in one block. Each starts a cache line, with poison on either side."""

    def __init__(self, block: Words, sizes: Mapping[str, int], verifier: Verifier) -> None:
        self._verifier = verifier
        self._arrays: dict[str, Words] = {}
        self._margins: dict[str, Words] = {}
        start = 0
        for name, size in sizes.items():
            room = block[start : start + _room(size)]
            self._margins[f"the margin before {name}"] = room[:_LINE]
            self._arrays[name] = room[_LINE : _LINE + size]
            self._margins[f"the margin after {name}"] = room[_LINE + size :]
            start += len(room)
        for margin in self._margins.values():
            margin.fill(verifier.poison)

    @staticmethod
    def elements(sizes: Mapping[str, int]) -> int:
        return sum(map(_room, sizes.values()))

    def __getitem__(self, name: str) -> Words:
        return self._arrays[name]

    def address(self, name: str) -> int:
        return int(self._arrays[name].ctypes.data)

    def check_margins(self) -> None:
        for name, margin in self._margins.items():
            self._verifier.check_untouched(margin, name)


def _room(size: int) -> int:
    return size + -size % _LINE + 2 * _LINE
