"""Writing out a user's uploaded files, by way of the host's copy of their chunks."""

import hashlib
import io
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ttbench.errors import NotFound
from ttbench.models.files import CHUNK_BYTES
from ttbench_store import files
from ttbench_store.database import RetryingStore
from ttbench_store.files import StoredFile
from ttbench_worker.commands.workspace import Workspace
from ttbench_worker.errors import BuildFailed

_ENTRY = "chunks"
_FETCHED_AT_ONCE = 16 << 20


class SourceFiles:
    def __init__(
        self, space: Workspace, store: RetryingStore, uploader: str, timeout_s: float
    ) -> None:
        self._timeout_s = timeout_s
        self._space, self._store, self._uploader = space, store, uploader
        self._chunks = space.cache.use(_ENTRY)
        self._chunks.mkdir(exist_ok=True)

    def write(self, manifest: str | None, folder: Path) -> list[StoredFile]:
        """Into a new folder. Links come last, so that nothing is written through one."""
        self._space.folder(folder)
        if manifest is None:
            return []
        try:
            listed = self._store.read(files.read_manifest, self._uploader, manifest)
            self._fetch_missing(listed, deadline := time.monotonic() + self._timeout_s)
            parents = {Path(name) for name in {file.path.rpartition("/")[0] for file in listed}}
            for each in sorted(parents.union(*(parent.parents for parent in parents))):
                self._space.folder(folder / each)
            for file in sorted(listed, key=lambda file: file.link is not None):
                self._space.check(deadline)
                self._write_file(file, f"{folder}/{file.path}")
        except NotFound as error:
            raise BuildFailed(str(error)) from None
        return listed

    def _write_file(self, file: StoredFile, path: str) -> None:
        if file.link:
            Path(path).symlink_to(file.link)
            return
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if file.executable else 0o644
        with os.fdopen(os.open(path, flags, mode), "wb") as written:
            if owner := self._space.host.owner:
                os.fchown(written.fileno(), *owner)
            written.writelines(map(self._chunk, file.chunks))

    def _chunk(self, digest: str) -> bytes:
        """A worker that was killed, or another that is at work, may have left it short."""
        # With thousands of small files, a `Path` and a buffer for each would take longer.
        with suppress(FileNotFoundError), io.FileIO(f"{self._chunks}/{digest}") as file:
            if hashlib.sha256(data := file.readall()).hexdigest() == digest:
                return data
        return self._fetch([digest])[digest]

    def _fetch_missing(self, listed: Sequence[StoredFile], deadline: float) -> None:
        present = set(os.listdir(self._chunks))  # noqa: PTH208 - names alone are far quicker
        sizes = {d: min(f.size, CHUNK_BYTES) for f in listed for d in f.chunks if d not in present}
        batch, size = [], 0
        for number, (digest, at_most) in enumerate(sizes.items(), 1):
            batch.append(digest)
            if (size := size + at_most) >= _FETCHED_AT_ONCE or number == len(sizes):
                self._space.check(deadline)
                self._fetch(batch)
                batch, size = [], 0

    def _fetch(self, digests: Sequence[str]) -> dict[str, bytes]:
        self._space.cache.use(_ENTRY, changes=True)
        found = self._store.read(files.read_chunks, self._uploader, digests)
        for digest, data in found.items():
            (self._chunks / digest).write_bytes(data)
        return found
