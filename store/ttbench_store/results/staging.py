"""Checking a file to import, and putting its rows aside on disk. No database is involved."""

import gc
import multiprocessing
import os
import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ttbench.errors import TooLarge
from ttbench.history.jsonl import MAX_LINE_BYTES, Reader, Terms
from ttbench_store.results.packing import Batch, Packer

BATCH_RESULTS = 20_000
_BATCH_FILE_BYTES = 2**25
_SMALL_FILE_BYTES = 2**21  # checked sooner than a process starts
_PART_BYTES = 2**24  # the least that is worth another process
_MAX_PROCESSES = 4
_one_large_file = threading.Lock()


@dataclass(frozen=True)
class Part:
    """Whole lines of a file."""

    source: Path
    start: int
    end: int
    first_line: int

    @property
    def staged(self) -> Path:
        return self.source.with_suffix(f".{self.start}")

    def batches(self) -> Iterator[Batch]:
        with self.staged.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def stage(upload: Path, terms: Terms) -> tuple[list[Part], int]:
    """The file's parts and its number of results, or the error of its first bad line."""
    size = upload.stat().st_size
    if size <= _SMALL_FILE_BYTES:
        whole = Part(upload, 0, size, 1)
        return [whole], _stage_part(whole, terms)
    count = min(_MAX_PROCESSES, os.cpu_count() or 1, 1 + size // _PART_BYTES)
    parts = list(split(upload, count))
    context = multiprocessing.get_context("spawn")  # parsing here would slow every other request
    with _one_large_file, ProcessPoolExecutor(len(parts), context, _prepare_process) as pool:
        try:
            return parts, sum(pool.map(_stage_part, parts, [terms] * len(parts)))
        except (BrokenExecutor, MemoryError):
            raise TooLarge("the API's host had too little memory to read the file") from None
        finally:
            upload.unlink()  # which also tells the other processes to give up


def _prepare_process() -> None:
    gc.disable()  # it would double the time, and has no cycles to find
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's process would otherwise wait for ever if the API were killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def split(source: Path, count: int) -> Iterator[Part]:
    size, start, first_line = source.stat().st_size, 0, 1
    with source.open("rb") as file:
        while start < size:
            lines, piece = 0, b""
            while count * (file.tell() - start) < size or not piece.endswith(b"\n"):
                if not (piece := file.read(2**16) + file.readline(2**16)):
                    break
                lines += piece.count(b"\n")
            yield Part(source, start, file.tell(), first_line)
            start, first_line = file.tell(), first_line + lines


def _stage_part(part: Part, terms: Terms) -> int:
    reader, packer, total, waiting_bytes = Reader(terms), Packer(), 0, 0
    with part.source.open("rb") as source, part.staged.open("wb") as target:
        for number, line in enumerate(_lines(source, part), part.first_line):
            if found := reader.read(line, number):
                packer.add(*found)
                total += 1
                waiting_bytes += len(line)
            if len(packer) == BATCH_RESULTS or waiting_bytes > _BATCH_FILE_BYTES:
                pickle.dump(packer.take(), target)
                waiting_bytes = 0
                if not part.source.exists():
                    break
        pickle.dump(packer.take(), target)
    return total


def _lines(file: BinaryIO, part: Part) -> Iterator[bytes]:
    position = file.seek(part.start)
    while position < part.end:
        line = file.readline(MAX_LINE_BYTES + 1)
        position += len(line)
        yield line
