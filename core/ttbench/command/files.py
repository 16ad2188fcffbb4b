"""Files on their way to the service: as a manifest, and as batches of chunks."""

import hashlib
import stat
import struct
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from ttbench.errors import Conflict, InvalidInput, TooLarge
from ttbench.models.files import (
    CHUNK_BYTES,
    MAX_FILES,
    MAX_SOURCE_BYTES,
    MAX_UPLOAD_BYTES,
    MAX_UPLOAD_CHUNKS,
    File,
    Manifest,
    check_path,
)
from ttbench.validation import invalid_input

_LENGTH = struct.Struct(">I")


def manifest_of(paths: Mapping[str, Path]) -> Manifest:
    """`paths` are regular files and links, by the names that a job sees. Sizes are checked before
    anything is read."""
    if len(paths) > MAX_FILES:
        raise TooLarge(f"there are more than {MAX_FILES:,} files, which is the limit")
    statuses = {name: path.lstat() for name, path in paths.items()}
    if (total := sum(status.st_size for status in statuses.values())) > MAX_SOURCE_BYTES:
        largest = max(statuses, key=lambda name: statuses[name].st_size)
        raise TooLarge(
            f"the files have {total:,} bytes, over the limit of {MAX_SOURCE_BYTES:,}; the largest "
            f"is {largest}. Have git ignore it, or ask the operator to mount such data"
        )
    return Manifest(files=[_file(name, paths[name], statuses[name].st_mode) for name in paths])


def _file(name: str, path: Path, mode: int) -> File:
    try:
        check_path(name)
    except ValueError as fault:
        raise InvalidInput(f"cannot send {name!r}: {fault}") from None
    if stat.S_ISLNK(mode):
        return File(path=name, link=str(path.readlink()))
    digests = [hashlib.sha256(chunk).hexdigest() for chunk in _chunks(path)]
    return File(path=name, chunks=digests, executable=bool(mode & stat.S_IXUSR))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def chunks_to_send(files: Iterable[tuple[File, Path]], missing: Container[str]) -> Iterator[bytes]:
    """Each missing chunk once."""
    sent = set()
    for file, path in files:
        with path.open("rb") as content:
            for number, digest in enumerate(file.chunks):
                if digest in missing and digest not in sent:
                    content.seek(number * CHUNK_BYTES)
                    if hashlib.sha256(chunk := content.read(CHUNK_BYTES)).hexdigest() != digest:
                        raise Conflict(f"{file.path} changed while it was being sent: try again")
                    sent.add(digest)
                    yield chunk


def in_batches(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """As many at a time as one request may hold."""
    batch: list[bytes] = []
    size = 0
    for chunk in chunks:
        size += _LENGTH.size + len(chunk)
        if size > MAX_UPLOAD_BYTES or len(batch) == MAX_UPLOAD_CHUNKS:
            yield batch
            batch, size = [], _LENGTH.size + len(chunk)
        batch.append(chunk)
    if batch:
        yield batch


def pack_chunks(chunks: Iterable[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(chunk)) + chunk for chunk in chunks)


def unpack_chunks(body: bytes) -> list[bytes]:
    chunks: list[bytes] = []
    end = 0
    while end < len(body):
        start = end + _LENGTH.size
        length = int.from_bytes(body[end:start], "big")
        if length > CHUNK_BYTES or len(chunks) == MAX_UPLOAD_CHUNKS:
            raise TooLarge(f"send up to {MAX_UPLOAD_CHUNKS:,} chunks of {CHUNK_BYTES:,} bytes each")
        if (end := start + length) > len(body):
            raise InvalidInput(f"the body ends inside chunk {len(chunks)}")
        chunks.append(body[start:end])
    return chunks


def read_manifest(body: bytes) -> Manifest:
    if body.count(b'"path"') > MAX_FILES:
        raise TooLarge(f"there are more than {MAX_FILES:,} files, which is the limit")
    try:
        return Manifest.model_validate_json(body)
    except ValidationError as error:
        raise invalid_input(error.errors(include_input=False)) from None
