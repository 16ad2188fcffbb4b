"""From a file to import to batches of rows. No database is involved.

The file is read twice: once to check all of it, and again to pack each batch while the database
stores the one before.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ttbench.errors import TooLarge, Unavailable
from ttbench.history.jsonl import MAX_LINE_BYTES, Reader, Terms
from ttbench.models.results import Measurement
from ttbench_store.results.packing import Batch, Packer

PART_LINES = 10_000
_PART_BYTES = 2**25
_PIECE_BYTES = 2**14  # a part can pass either limit by about this much
_SMALL_FILE_BYTES = 2**21  # checked sooner than a process starts
_MAX_PROCESSES = 4
_PACKED_AHEAD = 2
_OUT_OF_MEMORY = "the API's host had too little memory to read the file"
_one_large_file = threading.Lock()
_own = threading.local()  # a pool's worker keeps its reader and packer from part to part


@dataclass(frozen=True)
class Part:
    """Whole lines of a file, which make one batch."""

    source: Path
    start: int
    end: int
    first_line: int


@contextmanager
def stage(upload: Path, terms: Terms) -> Iterator[tuple[int, Iterator[Batch]]]:
    """The file's number of results and their batches, or the error of its first bad line."""
    first, *others = split(upload)
    with _pool(upload.stat().st_size, 1 + len(others), terms) as pool:
        try:
            packing, checking = deque([pool.submit(_pack, first)]), pool.map(_check, others)
            total, counts = len(packing[0].result()), list(checking)
        except (BrokenExecutor, MemoryError):
            raise TooLarge(_OUT_OF_MEMORY) from None
        rest = [part for part, count in zip(others, counts, strict=True) if count]
        yield total + sum(counts), _batches(pool, packing, rest)


def split(source: Path) -> Iterator[Part]:
    start, first_line, lines = 0, 1, 0
    with source.open("rb") as file:
        while piece := file.read(_PIECE_BYTES) + file.readline(2**16):
            lines += piece.count(b"\n")
            full = lines >= PART_LINES or file.tell() - start >= _PART_BYTES
            if full and piece.endswith(b"\n"):
                yield Part(source, start, file.tell(), first_line)
                start, first_line, lines = file.tell(), first_line + lines, 0
        yield Part(source, start, file.tell(), first_line)


def _batches(pool: Executor, packing: deque[Future[Batch]], parts: list[Part]) -> Iterator[Batch]:
    """In the file's order: a packer puts a document only in the first batch that needs it."""
    try:
        for part in parts:
            packing.append(pool.submit(_pack, part))
            if len(packing) > _PACKED_AHEAD:
                yield packing.popleft().result()
        while packing:
            yield packing.popleft().result()
    except (BrokenExecutor, MemoryError):
        raise Unavailable(_OUT_OF_MEMORY) from None


@contextmanager
def _pool(size: int, parts: int, terms: Terms) -> Iterator[Executor]:
    with ExitStack() as stack:
        pool: Executor
        if size <= _SMALL_FILE_BYTES:
            pool = ThreadPoolExecutor(1, "import", _prepare, (terms,))
        else:  # parsing in this process would slow every other request
            stack.enter_context(_one_large_file)
            count = min(_MAX_PROCESSES, os.cpu_count() or 1, parts)
            context = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(count, context, _prepare_process, (terms,))
        stack.callback(pool.shutdown, cancel_futures=True)
        yield pool


def _prepare(terms: Terms) -> None:
    _own.reader, _own.packer = Reader(terms), Packer()


def _prepare_process(terms: Terms) -> None:
    gc.disable()  # it would double the time, and has no cycles to find
    end_with_parent()
    _prepare(terms)


def end_with_parent() -> None:
    """A pool's process would otherwise wait for ever if the API were killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    threading.Thread(target=watch, daemon=True).start()


def _check(part: Part) -> int:
    return sum(1 for _ in _results(part))


def _pack(part: Part) -> Batch:
    packer: Packer = _own.packer
    for result, blobs in _results(part):
        packer.add(result, blobs)
    return packer.take()


def _results(part: Part) -> Iterator[tuple[Measurement, dict[str, bytes]]]:
    reader: Reader = _own.reader
    with part.source.open("rb") as file:
        position, number = file.seek(part.start), part.first_line
        while position < part.end:
            line = file.readline(MAX_LINE_BYTES + 1)
            if found := reader.read(line, number):
                yield found
            position, number = position + len(line), number + 1
