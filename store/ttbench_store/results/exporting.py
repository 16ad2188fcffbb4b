"""Writing results out, oldest first, a page at a time."""

from collections.abc import Iterator

from ttbench.arrays import references
from ttbench.history.configs import inlined
from ttbench.history.flat import csv_chunks
from ttbench.models.filters import ExportFilter
from ttbench.models.results import Result
from ttbench_store import blobs
from ttbench_store.database import Database
from ttbench_store.results.listing import pages_oldest_first

_CHUNK_BYTES = 2**20


def export(database: Database, wanted: ExportFilter) -> Iterator[bytes]:
    pages = pages_oldest_first(database, wanted)
    return csv_chunks(pages) if wanted.format == "csv" else _json_chunks(database, pages)


def _json_chunks(database: Database, pages: Iterator[list[Result]]) -> Iterator[bytes]:
    chunk = bytearray()
    for page in pages:
        for result in page:
            chunk += _json_line(database, result)
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk)


def _json_line(database: Database, result: Result) -> bytes:
    if digests := references(result.config).values():
        with database.read() as session:
            config = inlined(result.config, blobs.get(session, digests))
        result = result.model_copy(update={"config": config})
    return result.model_dump_json().encode() + b"\n"
