"""Files on their way to the service: as a manifest, and as batches of chunks."""

import hashlib
import json
import os
import stat
import struct
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ttbench.errors import Conflict, InvalidInput, TooLarge
from ttbench.models.files import (
    CHUNK_BYTES,
    MAX_CHUNKS,
    MAX_FILES,
    MAX_SOURCE_BYTES,
    MAX_UPLOAD_BYTES,
    MAX_UPLOAD_CHUNKS,
    File,
    Manifest,
)
from ttbench.validation import validate

Hashed = dict[tuple[str, Path], File]  # by the name that a job sees, and where the file is

_LENGTH = struct.Struct(">I")
_TOO_MANY_FILES = f"there are more than {MAX_FILES:,} files, which is the limit"
# Parsed, a value takes many times its bytes. These leave room for such signs in paths.
_MAX_SIGNS = {b"{": 2 * MAX_FILES, b"[": 3 * MAX_FILES, b":": 5 * MAX_FILES, b",": 7 * MAX_FILES}
_MAX_KEYS = 16  # of an object, as validation would spend a kilobyte on each unknown one


def manifest_of(paths: Mapping[str, Path], hashed: Hashed | None = None) -> Manifest:
    """`paths` are regular files and links, by the names that a job sees. Sizes are checked before
    anything is read. A file in `hashed` is not read again, and the others are added to it."""
    if len(paths) > MAX_FILES:
        raise TooLarge(f"{_TOO_MANY_FILES}. Have git ignore some, or run it from a subfolder")
    statuses = {name: path.lstat() for name, path in paths.items()}
    if (total := sum(status.st_size for status in statuses.values())) > MAX_SOURCE_BYTES:
        largest = max(statuses, key=lambda name: statuses[name].st_size)
        raise TooLarge(
            f"the files have {total:,} bytes, over the limit of {MAX_SOURCE_BYTES:,}; the largest "
            f"is {largest}. Have git ignore it, or ask the operator to mount such data"
        )
    hashed = {} if hashed is None else hashed
    for name, path in paths.items():
        if (name, path) not in hashed:
            hashed[name, path] = _file(name, path, statuses[name].st_mode)
    return validate(Manifest, {"files": [hashed[each] for each in paths.items()]})


def _file(name: str, path: Path, mode: int) -> File:
    content: dict[str, Any]
    if stat.S_ISLNK(mode):
        content = {"link": os.readlink(path)}  # noqa: PTH115 - a `Path` would tidy the target
    elif stat.S_ISREG(mode):
        digests = [hashlib.sha256(chunk).hexdigest() for chunk in _chunks(path)]
        content = {"chunks": digests, "executable": bool(mode & stat.S_IXUSR)}
    else:
        raise InvalidInput(f"cannot send {name!r}: it is neither a regular file nor a link")
    try:
        f"{name}{content.get('link')}".encode()
        return validate(File, {"path": name, **content})
    except UnicodeEncodeError:
        raise InvalidInput(f"cannot send {name!r}: its name or target is not UTF-8") from None
    except InvalidInput as fault:
        raise InvalidInput(f"cannot send {name!r}: {fault}") from None


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def bytes_to_send(files: Iterable[tuple[File, Path]], missing: Container[str]) -> int:
    sizes = {
        digest: min(path.stat().st_size - number * CHUNK_BYTES, CHUNK_BYTES)
        for file, path in files
        for number, digest in enumerate(file.chunks)
        if digest in missing
    }
    return sum(sizes.values())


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
    if any(body.count(sign) > limit for sign, limit in _MAX_SIGNS.items()):
        raise TooLarge(f"the body has more values than a list of {MAX_FILES:,} files needs")
    try:
        data = json.loads(body, object_hook=_few_keys)
    except RecursionError:
        raise InvalidInput("the JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidInput(f"not valid JSON: {str(error).partition(';')[0]}") from None
    listed = data.get("files") if isinstance(data, dict) else None
    if isinstance(listed, list) and len(listed) > MAX_FILES:
        raise TooLarge(_TOO_MANY_FILES)
    manifest = validate(Manifest, data)
    if sum(len(file.chunks) for file in manifest.files) > MAX_CHUNKS:
        raise TooLarge(f"the files list more than {MAX_CHUNKS:,} chunks: cut them at each MiB")
    return manifest


def _few_keys(keys: dict[str, Any]) -> dict[str, Any]:
    if len(keys) > _MAX_KEYS:
        raise InvalidInput(f"an object has {len(keys):,} keys, and a file takes only four")
    return keys
