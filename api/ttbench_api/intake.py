"""Taking in a job's body: small ones are read in a thread, large ones in another process."""

import hashlib
import multiprocessing
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from tempfile import NamedTemporaryFile
from typing import IO, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Request

from ttbench.errors import TooLarge, Unavailable
from ttbench.models.devices import Device
from ttbench.models.jobs import JobRequest
from ttbench.submission.body import MAX_BODY_BYTES, Tally, apply_to_file
from ttbench_api.body_limit import allow_body

T = TypeVar("T")
Reader = Callable[[bytes, Sequence[Device]], T]

_SMALL_BYTES = 256 * 1024
_THREADS = 4  # a short generator can still expand to a long pattern

_JOB_SCHEMA = JobRequest.model_json_schema()
_JOB_SCHEMA["properties"]["target"] = _JOB_SCHEMA.pop("$defs")["Target"]
_SUITE_SCHEMA = {"title": "SpatterSuite", "type": "array", "items": {"type": "object"}}
_EXAMPLE = {"cases": [{"kernel": "gather", "pattern": "UNIFORM:8:1", "count": 1024}]}
# FastAPI cannot describe a body that it does not parse.
OPENAPI_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"anyOf": [_JOB_SCHEMA, _SUITE_SCHEMA]},
                "example": _EXAMPLE,
            }
        },
    }
}


@dataclass
class Body:
    digest: str = ""
    data: bytes = b""
    file: IO[bytes] | None = None  # in place of `data`, if it is large


@asynccontextmanager
async def receive(request: Request) -> AsyncIterator[Body]:
    allow_body(request, MAX_BODY_BYTES)
    body, tally, digest = Body(), Tally(), hashlib.sha256()
    try:
        async for chunk in request.stream():
            tally.add(chunk)
            digest.update(chunk)
            body.data += chunk
            if body.file or len(body.data) > _SMALL_BYTES:
                _spill(body)
        body.digest = digest.hexdigest()
        yield body
    finally:
        if body.file:
            body.file.close()


def _spill(body: Body) -> None:
    try:
        body.file = body.file or NamedTemporaryFile(buffering=0)  # noqa: SIM115 - see receive
        body.file.write(body.data)
    except OSError as error:
        raise Unavailable(f"the API cannot hold the body: {error.strerror}") from error
    body.data = b""


class Intake:
    def __init__(self) -> None:
        self._threads = CapacityLimiter(_THREADS)
        self._one_process = CapacityLimiter(1)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["ttbench.submission.checking"])

    async def read(self, reader: Reader[T], body: Body, devices: Sequence[Device]) -> T:
        if body.file is None:
            return await to_thread.run_sync(reader, body.data, devices, limiter=self._threads)
        return await to_thread.run_sync(
            self._read_apart, reader, body.file.name, devices, limiter=self._one_process
        )

    def _read_apart(self, reader: Reader[T], path: str, devices: Sequence[Device]) -> T:
        """A process for each body, so that its memory goes back to the system."""
        try:
            with ProcessPoolExecutor(1, self._context) as pool:
                return pool.submit(apply_to_file, reader, path, devices).result()
        except (BrokenExecutor, MemoryError):
            raise TooLarge("the API's host had too little memory to read the body") from None
