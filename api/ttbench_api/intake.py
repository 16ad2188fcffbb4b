"""Receiving requests' bodies within limits, and reading jobs, files and imports from them."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Concatenate, ParamSpec, TypeVar

from anyio import CapacityLimiter, from_thread, open_file, to_thread
from fastapi import HTTPException, Request
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ttbench.command.files import read_manifest, unpack_chunks
from ttbench.errors import Unavailable
from ttbench.history.jsonl import MAX_FILE_BYTES
from ttbench.models.bisections import MAX_BISECTION_BYTES, Bisection
from ttbench.models.devices import Device
from ttbench.models.files import MAX_MANIFEST_BYTES, MAX_UPLOAD_BYTES, File, Upload
from ttbench.models.filters import ExportFilter, ImportQuery
from ttbench.models.history import ImportReport
from ttbench.models.jobs import Job, JobRequest
from ttbench.models.profiles import ProfileImport, ProfileOrigin
from ttbench.models.users import User
from ttbench.profiles.reading import MAX_FILE_BYTES as MAX_PROFILE_BYTES
from ttbench.submission.bisections import plan_bisection
from ttbench.submission.body import MAX_BODY_BYTES, Body, ValueCounter
from ttbench.submission.checking import (
    Answers,
    PendingCheck,
    Questions,
    check_job,
    questions_before_queueing,
    with_answers,
)
from ttbench.submission.experiments import expands_to_large_job, plan_experiment, plan_request
from ttbench_api.child import STOPPED, Child
from ttbench_api.settings import ApiSettings
from ttbench_store import bisections, files
from ttbench_store.database import Database
from ttbench_store.devices import service as devices
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs import specs
from ttbench_store.jobs.service import Idempotency
from ttbench_store.results import exporting, importing, profiles
from ttbench_store.users import service as users

_DEFAULT_BYTES = 2**20
_KEY = "ttbench.body_limit"

P = ParamSpec("P")
T = TypeVar("T")

_SMALL_BYTES = 256 * 1024
_THREADS = 8
_FILE_THREADS = 2  # each holds a request's chunks in memory

_JOB_SCHEMA = JobRequest.model_json_schema()
_PARTS = _JOB_SCHEMA.pop("$defs")
_JOB_SCHEMA["properties"] |= {"target": _PARTS["Target"], "source": _PARTS["Source"]}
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
_FILE_SCHEMA = {"type": "array", "items": File.model_json_schema()}
_MANIFEST_SCHEMA = {"type": "object", "properties": {"files": _FILE_SCHEMA}, "required": ["files"]}
MANIFEST_BODY = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": _MANIFEST_SCHEMA}}}
}


def _allow_body(request: Request, limit: int) -> None:
    """Raise the bound for this request. Call it before reading `request.stream()`."""
    request.scope[_KEY][0] = limit


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = scope[_KEY] = [_DEFAULT_BYTES]  # a list, so that copies of the scope share it
        declared = int(Headers(scope=scope).get("content-length", 0))
        received = 0

        async def bounded() -> Message:
            nonlocal received
            _require_within(declared, limit[0])
            message = await receive()
            received += len(message.get("body", b""))
            _require_within(received, limit[0])
            return message

        await self._app(scope, bounded, send)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        # FastAPI would turn any other error in reading a body into a 400.
        raise HTTPException(413, f"the body is larger than the limit of {limit:,} bytes")


# Taking in jobs and imports. Small ones are read in a thread, large ones in the API's child.


class Intake:
    """Requests that wait here for their turn hold no thread."""

    def __init__(self, database: Database, child: Child, settings: ApiSettings) -> None:
        self._database, self._child = database, child
        self._max_timeout_s, self._quota = settings.max_timeout_s, int(settings.quota_bytes)
        self._threads, self._import_thread = CapacityLimiter(_THREADS), CapacityLimiter(1)
        self._export_threads, self._large_import = CapacityLimiter(_THREADS), asyncio.Lock()
        self._file_threads = CapacityLimiter(_FILE_THREADS)

    @property
    def importing(self) -> bool:
        return self._large_import.locked()

    async def submit(
        self,
        request: Request,
        user: str,
        key: str | None,
        *,
        is_experiment: bool = False,
        ask: Callable[[Questions], Awaitable[Answers]] | None = None,
    ) -> tuple[Job, bool]:
        """The job, and whether it is new. `ask` gets a mock cluster's answers, if one is there."""
        async with _receive_job(request) as (body, digest):
            once = Idempotency(key, digest) if key else None
            if once and (job := await self._database.read_async(jobs.repeated, user, once)):
                return job, False
            task = user, once, self._max_timeout_s, self._quota
            if ask is None:
                return await self._read(_submit, body, *task, is_experiment=is_experiment), True
            found = await self._read(_submit_or_ask, body, *task)
            if isinstance(found, Job):
                return found, True
            return await self._read(_submit, body, *task, answers=await ask(found)), True

    async def submit_bisection(self, request: Request, user: str, key: str | None) -> Bisection:
        async with _receive_job(request, MAX_BISECTION_BYTES) as (body, digest):
            once = Idempotency(key, digest) if key else None
            if once and (found := await self._database.read_async(bisections.repeated, user, once)):
                return found
            limits = self._max_timeout_s, self._quota
            return await self._child.run(_submit_bisection, body, user, once, *limits)

    async def in_child(
        self, task: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a task that plans a stored job, whose size the request does not show."""
        return await self._child.run(task, *args, **kwargs)

    async def check(self, request: Request) -> PendingCheck | bytes:
        """The reply as JSON, unless a mock cluster has yet to add to it."""
        async with _receive_job(request) as (body, _):
            return await self._read(_check, body, self._max_timeout_s)

    async def spec(self, job_id: int, caller: User) -> IO[bytes]:
        """A temporary file with the job's request, which the caller closes."""
        await self._database.read_async(jobs.get_private, job_id, caller, "spec")
        spec = await self._database.read_async(specs.spec_of, job_id)
        with ExitStack() as on_failure, room_on_disk():
            file = on_failure.enter_context(NamedTemporaryFile())
            if specs.long_patterns(spec):
                await self._child.run(specs.write, spec, Path(file.name))
            else:
                await to_thread.run_sync(specs.write, self._database, spec, Path(file.name))
            on_failure.pop_all()
        return file

    async def rerun(self, job_id: int, caller: User) -> Job:
        with await self.spec(job_id, caller) as file:
            uploader = await self._database.read_async(jobs.uploader_of, job_id)
            users.require_owner(caller, uploader or caller.name, f"run the files of job {job_id}")
            limits = self._max_timeout_s, self._quota
            body = _small_or_path(Path(file.name))
            return await self._read(_submit, body, caller.name, None, *limits, uploader)

    async def add_manifest(self, request: Request, user: User) -> Upload:
        users.require_commands(user)
        async with _receive_file(request, MAX_MANIFEST_BYTES) as upload:
            task = upload, user.name, None if user.admin else self._quota
            if upload.stat().st_size > _SMALL_BYTES:
                return await self._child.run(_add_manifest, *task)
            return await to_thread.run_sync(
                _add_manifest, self._database, *task, limiter=self._threads
            )

    async def add_chunks(self, request: Request, user: User) -> None:
        users.require_commands(user)
        async with _receive_file(request, MAX_UPLOAD_BYTES) as upload:
            task = upload, user.name, None if user.admin else self._quota
            await to_thread.run_sync(_add_chunks, self._database, *task, limiter=self._file_threads)

    async def import_file(self, request: Request, user: User, query: ImportQuery) -> ImportReport:
        async with _receive_file(request, MAX_FILE_BYTES) as upload:
            task = upload, user, query, self._quota
            if upload.stat().st_size <= _SMALL_BYTES:
                return await to_thread.run_sync(
                    importing.import_file, self._database, *task, limiter=self._import_thread
                )
            async with self._large_import:
                # A batch at a time, so that large jobs get their turns in between.
                await self._child.run(_begin_import, *task)
                while (report := await self._child.run(_continue_import)) is None:
                    pass
                return report

    async def import_profile(
        self, request: Request, user: User, origin: ProfileOrigin
    ) -> ProfileImport:
        """Always in the child, as a small packed profile may expand to a large one."""
        async with _receive_file(request, MAX_PROFILE_BYTES) as upload:
            return await self._child.run(profiles.import_profile, upload, user, origin, self._quota)

    async def export(self, wanted: ExportFilter) -> AsyncIterator[bytes]:
        """The child expands large patterns into files, so a slow reader holds little memory."""

        def write(listed: exporting.Listed, path: Path) -> None:
            from_thread.run(partial(self._child.run, exporting.write_array, listed, path))

        step = partial(next, exporting.export(self._database, wanted, write), None)
        while (chunk := await to_thread.run_sync(step, limiter=self._export_threads)) is not None:
            yield chunk

    async def _read(
        self,
        task: Callable[Concatenate[Database, Body, P], T],
        body: Body,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        def if_small() -> T | None:
            small = isinstance(body, bytes) and not expands_to_large_job(body)
            return task(self._database, body, *args, **kwargs) if small else None

        done = await to_thread.run_sync(if_small, limiter=self._threads)
        return done or await self._child.run(task, body, *args, **kwargs)


@asynccontextmanager
async def _receive_job(
    request: Request, limit: int = MAX_BODY_BYTES
) -> AsyncIterator[tuple[Body, str]]:
    """The body, which is in a file if it is large, and its digest."""
    _allow_body(request, limit)
    data, counter, digest = b"", ValueCounter(), hashlib.sha256()
    file: IO[bytes] | None = None
    with ExitStack() as cleanup:
        async for chunk in request.stream():
            counter.add(chunk)
            digest.update(chunk)
            data += chunk
            if file or len(data) > _SMALL_BYTES:
                with room_on_disk():
                    file = file or cleanup.enter_context(NamedTemporaryFile())
                    file.write(data)
                    file.flush()
                data = b""
        yield Path(file.name) if file else data, digest.hexdigest()


@asynccontextmanager
async def _receive_file(request: Request, limit: int) -> AsyncIterator[Path]:
    _allow_body(request, limit)
    with room_on_disk(), NamedTemporaryFile(prefix="ttbench-upload-") as upload:
        async with await open_file(upload.name, "wb") as file:
            async for chunk in request.stream():
                await file.write(chunk)
        yield Path(upload.name)


@contextmanager
def room_on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the API cannot write a temporary file: {error.strerror}") from error


def _fleet(database: Database) -> Sequence[Device]:
    with database.autocommit() as session:
        return devices.all_devices(session)


def _submit(
    database: Database,
    body: Body,
    user: str,
    once: Idempotency | None,
    max_timeout_s: float,
    quota: int,
    uploader: str | None = None,
    *,
    is_experiment: bool = False,
    answers: Answers | None = None,
) -> Job:
    planner = plan_experiment if is_experiment else plan_request
    plan = planner(body, fleet := _fleet(database), max_timeout_s)
    if answers is not None and (questions := questions_before_queueing(plan, fleet)):
        plan = with_answers(plan, questions, answers)
    with database.write() as session:
        return jobs.submit(session, user, replace(plan, uploader=uploader), once, fleet, quota)


def _submit_or_ask(
    database: Database,
    body: Body,
    user: str,
    once: Idempotency | None,
    max_timeout_s: float,
    quota: int,
) -> Job | Questions:
    plan = plan_request(body, fleet := _fleet(database), max_timeout_s)
    if questions := questions_before_queueing(plan, fleet):
        return questions
    with database.write() as session:
        return jobs.submit(session, user, plan, once, fleet, quota)


def _submit_bisection(
    database: Database,
    body: Body,
    user: str,
    once: Idempotency | None,
    max_timeout_s: float,
    quota: int,
) -> Bisection:
    whole = body.read_bytes() if isinstance(body, Path) else body  # its patterns are stored too
    plan = plan_bisection(whole, _fleet(database), max_timeout_s)
    with database.write() as session:
        return bisections.create(session, user, plan, once, quota)


def _small_or_path(path: Path) -> Body:
    return path.read_bytes() if path.stat().st_size <= _SMALL_BYTES else path


def _add_manifest(database: Database, upload: Path, user: str, quota: int | None) -> Upload:
    manifest = read_manifest(upload.read_bytes())
    with database.write() as session:
        return files.add_manifest(session, user, manifest, quota)


def _add_chunks(database: Database, upload: Path, user: str, quota: int | None) -> None:
    chunks = unpack_chunks(upload.read_bytes())
    with database.write() as session:
        files.add_chunks(session, user, chunks, quota)


def _check(database: Database, body: Body, max_timeout_s: float) -> PendingCheck | bytes:
    pending = check_job(body, _fleet(database), max_timeout_s)
    return pending if isinstance(pending, PendingCheck) else to_json(pending)


_steps: Iterator[ImportReport | None] = iter(())  # of the import that the child is at


def _begin_import(
    database: Database, upload: Path, user: User, query: ImportQuery, quota: int
) -> None:
    global _steps
    _steps = importing.import_steps(database, upload, user, query, quota)


def _continue_import(_: Database) -> ImportReport | None:
    global _steps
    for report in _steps:
        if report:
            _steps = iter(())
        return report
    raise Unavailable(STOPPED)
