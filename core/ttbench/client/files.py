"""Uploads for a job's source, and the artifacts that come back."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from ttbench.client.calls import BINARY, JSON, Calls
from ttbench.command.checkout import read_checkout
from ttbench.command.files import (
    Hashed,
    bytes_to_send,
    chunks_to_send,
    in_batches,
    manifest_of,
    pack_chunks,
)
from ttbench.errors import LimitReached
from ttbench.models.files import WHEEL_PREFIX, Artifact, FileUsage, Upload

Progress = Callable[[int, int, int], None]


class FileCalls(Calls):
    def upload(
        self,
        files: os.PathLike[str] | str | Mapping[str, Path],
        progress: Progress | None = None,
        *,
        hashed: Hashed | None = None,
    ) -> str:
        """Send what the service lacks of a folder, as `ttbench run` does, or of files by the names
        that a job is to see. Returns the digest that `source.files` takes.

        `progress` is told the number of files to send, the bytes sent, and the bytes in all.
        Uploads that share one dictionary as `hashed` read the files that they have in common once.
        """
        self._request("GET", "/me")  # a service that is not there at all is no outage to ride out
        paths = files if isinstance(files, Mapping) else read_checkout(Path(files)).files
        manifest = manifest_of(paths, hashed)
        listing = manifest.model_dump_json(exclude_defaults=True).encode()
        while True:
            reply = self._post_again("/files", listing, JSON)
            if (answer := Upload.model_validate_json(reply)).digest:
                return answer.digest
            missing = set(answer.missing)
            changed = [
                (f, paths[f.path]) for f in manifest.files if not missing.isdisjoint(f.chunks)
            ]
            sent, total = 0, bytes_to_send(changed, missing)
            report = partial(progress or (lambda *_: None), len(changed))
            report(sent, total)
            for batch in in_batches(chunks_to_send(changed, missing)):
                self._post_again("/files/chunks", pack_chunks(batch), BINARY)
                report(sent := sent + sum(map(len, batch)), total)

    def upload_wheel(self, wheel: os.PathLike[str] | str, progress: Progress | None = None) -> str:
        """Send a wheel. Returns the requirement that stands for it in `source.requirements`."""
        path = Path(wheel)
        return WHEEL_PREFIX + self.upload({path.name: path.resolve()}, progress)

    def file_usage(self) -> FileUsage:
        return FileUsage.model_validate_json(self._request("GET", "/files").content)

    def delete_files(self) -> None:
        """Delete this user's uploads and artifacts, but for those that their schedules run."""
        self._request("DELETE", "/files")

    def artifacts(self, job_id: int) -> list[Artifact]:
        """What the job's commands left in `$TTBENCH_OUT`."""
        return list(self._items(Artifact, f"/jobs/{job_id}/artifacts", {}))

    def download(self, artifact: Artifact, path: os.PathLike[str] | str) -> None:
        """Write an artifact to that path, making its folder if need be."""
        route, file = f"/jobs/{artifact.job_id}/artifacts/{artifact.case}", Path(path)
        while True:
            try:
                with self._stream("GET", route, {"path": artifact.path}) as reply:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("wb") as written:
                        written.writelines(reply.iter_bytes())
                return
            except LimitReached as limit:
                time.sleep(limit.retry_after)
