"""Writing results out, oldest first, a page at a time."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Lock
from typing import Any

from pydantic_core import to_json

from ttbench.arrays import references
from ttbench.history.flat import csv_chunks
from ttbench.models.filters import ExportFilter
from ttbench.models.results import Result
from ttbench.spatter.patterns import from_config
from ttbench_store.database import Database
from ttbench_store.jobs import storage
from ttbench_store.results.queries import pages_oldest_first

_CHUNK_BYTES = 2**20
_CHUNK_INDICES = 2**14
_LARGE_INDICES = 2**20
_EXPANDING = Lock()

Listed = dict[str, Any]  # a long pattern, as a configuration lists it
Writer = Callable[[Listed, Path], None]


def export(
    database: Database, wanted: ExportFilter, write: Writer | None = None
) -> Iterator[bytes]:
    """`write` does `write_array` in another process, which keeps large patterns out of this one."""
    pages = pages_oldest_first(database, wanted)
    return csv_chunks(pages) if wanted.format == "csv" else _json_chunks(database, pages, write)


def _json_chunks(
    database: Database, pages: Iterator[list[Result]], write: Writer | None
) -> Iterator[bytes]:
    chunk = bytearray()
    for page in pages:
        for piece in (piece for result in page for piece in _json_line(database, result, write)):
            chunk += piece
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk)


def _json_line(database: Database, result: Result, write: Writer | None) -> Iterator[bytes]:
    if digest := result.profile:
        with database.read() as session:
            data = storage.blobs(session, [digest])[digest]
        result = result.model_copy(update={"profile": b64encode(data).decode()})
    return with_arrays(database, result.model_dump_json().encode(), [result.config], write)


def with_arrays(
    database: Database, rest: bytes, configs: Iterable[dict[str, Any]], write: Writer | None = None
) -> Iterator[bytes]:
    """A line of JSON in pieces, with each long pattern's array in the place of its digest."""
    for key, listed in ((key, config[key]) for config in configs for key in references(config)):
        before, _, rest = rest.partition(to_json(key) + b":" + to_json(listed))
        yield before + to_json(key) + b":"
        if write and listed["length"] > _LARGE_INDICES:
            yield from _from_file(listed, write)
        else:
            yield from _json_array(database, listed)
    yield rest + b"\n"


def _from_file(listed: Listed, write: Writer) -> Iterator[bytes]:
    with NamedTemporaryFile(prefix="ttbench-export-") as file:
        write(listed, Path(file.name))
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def write_array(database: Database, listed: Listed, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(_json_array(database, listed))


def _json_array(database: Database, listed: Listed) -> Iterator[bytes]:
    with _EXPANDING, database.read() as session:
        indices = from_config(listed, storage.blobs(session, [listed["digest"]]))
        if listed["length"] <= _LARGE_INDICES:
            indices = indices.copy()  # it may be a view of a far longer generated pattern
    for start in range(0, len(indices), _CHUNK_INDICES):
        numbers = to_json(indices[start : start + _CHUNK_INDICES].tolist())[1:-1]
        yield (b"," if start else b"[") + numbers
    yield b"]"
