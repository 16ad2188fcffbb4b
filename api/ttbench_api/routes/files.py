"""Uploading the files that jobs run from, and fetching the artifacts that they leave."""

from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from ttbench.errors import NotFound
from ttbench.models.common import Page
from ttbench.models.files import Artifact, FileUsage, Upload
from ttbench_api.auth import Caller
from ttbench_api.dependencies import BodyIntake, Cursor, Limit, RowId, Store
from ttbench_api.intake import MANIFEST_BODY
from ttbench_store import files
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs import storage
from ttbench_store.paging import slice_page

router = APIRouter(tags=["files"])

_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@router.post("/files", openapi_extra=MANIFEST_BODY)
async def add_manifest(request: Request, caller: Caller, intake: BodyIntake) -> Upload:
    """Store a list of files if the caller has uploaded all their chunks, or name those missing."""
    return await intake.add_manifest(request, caller)


@router.post(
    "/files/chunks",
    status_code=204,
    openapi_extra={"requestBody": {"required": True, "content": _BINARY}},
)
async def add_chunks(request: Request, caller: Caller, intake: BodyIntake) -> None:
    """Store chunks. Each is its length as four big-endian bytes, and then its data."""
    await intake.add_chunks(request, caller)


@router.get("/files")
def get_file_usage(request: Request, caller: Caller, database: Store) -> FileUsage:
    quota = None if caller.admin else int(request.app.state.settings.quota_bytes)
    with database.read() as session:
        return storage.usage(session, caller.name, quota)


@router.delete("/files", status_code=204)
def delete_files(caller: Caller, database: Store) -> None:
    """Delete all the caller's uploads and artifacts. Results and logs stay."""
    with database.write() as session:
        files.delete_all(session, caller.name)


@router.get("/jobs/{id}/artifacts")
def list_artifacts(
    id: RowId, caller: Caller, database: Store, limit: Limit = 1000, cursor: Cursor = None
) -> Page[Artifact]:
    """For the job's owner or an admin. A job that ran on several devices has its children's."""
    with database.read() as session:
        job = jobs.get_private(session, id, caller, "artifacts")
        items, following = slice_page(files.artifacts(session, job.id), limit, cursor)
    return Page(items=items, next=following)


@router.get(
    "/jobs/{id}/artifacts/{case}",
    response_class=StreamingResponse,
    responses={200: {"content": _BINARY}},
)
async def get_artifact(
    id: RowId,
    case: RowId,
    path: Annotated[str, Query(max_length=1024)],
    caller: Caller,
    database: Store,
) -> StreamingResponse:
    """One file, always as a download, so that no browser runs it as a page."""
    job = await database.read_async(jobs.get_private, id, caller, "artifacts")
    if (file := await database.read_async(files.artifact, job, case, path)) is None:
        raise NotFound(f"case {case} of job {id} has no artifact {path!r}, or it has expired")

    async def content() -> AsyncIterator[bytes]:
        for digest in file.chunks:
            yield (await database.read_async(files.read_chunks, job.user, [digest]))[digest]

    name = quote(path.rpartition("/")[2], safe="")
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(content(), media_type="application/octet-stream", headers=headers)
