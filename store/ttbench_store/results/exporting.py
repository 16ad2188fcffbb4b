"""Writing results out, oldest first, a page at a time."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import IO, Any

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
_EXPANDING = Lock()


def export(database: Database, wanted: ExportFilter) -> Iterator[bytes]:
    pages = pages_oldest_first(database, wanted)
    return csv_chunks(pages) if wanted.format == "csv" else _json_chunks(database, pages)


def _json_chunks(database: Database, pages: Iterator[list[Result]]) -> Iterator[bytes]:
    chunk = bytearray()
    for page in pages:
        for piece in (piece for result in page for piece in _json_line(database, result)):
            chunk += piece
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk)


def _json_line(database: Database, result: Result) -> Iterator[bytes]:
    """In pieces, with each long pattern's array in the place of its digest."""
    rest = result.model_dump_json().encode()
    for key in references(result.config):
        listed = result.config[key]
        before, _, rest = rest.partition(to_json(key) + b":" + to_json(listed))
        yield before + to_json(key) + b":"
        yield from _json_array(database, listed)
    yield rest + b"\n"


def _json_array(database: Database, listed: dict[str, Any]) -> Iterator[bytes]:
    """One export at a time expands a pattern, into a file, so that slow readers hold no memory."""
    with SpooledTemporaryFile(_CHUNK_BYTES) as file:
        with _EXPANDING:
            _write_array(database, listed, file)
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _write_array(database: Database, listed: dict[str, Any], file: IO[bytes]) -> None:
    with database.read() as session:
        indices = from_config(listed, storage.blobs(session, [listed["digest"]]))
    for start in range(0, len(indices), _CHUNK_INDICES):
        numbers = to_json(indices[start : start + _CHUNK_INDICES].tolist())[1:-1]
        file.write((b"," if start else b"[") + numbers)
    file.write(b"]")
