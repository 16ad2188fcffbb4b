"""Users' files: chunks by digest, the manifests that list them, and jobs' artifacts.

Every change to a user's files locks that user's row first, so an upload and an expiry take turns.
"""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pydantic_core import to_json
from sqlalchemy import ColumnElement, delete, select, update

from ttbench.errors import Conflict, InvalidInput, NotFound, TooLarge
from ttbench.kinds import content_digest
from ttbench.models.files import MAX_SOURCE_BYTES, Artifact, File, Manifest, Source, Upload
from ttbench.models.jobs import Job
from ttbench_store.database import Session, insert, now
from ttbench_store.jobs import storage
from ttbench_store.results.sql import chunks as batches
from ttbench_store.tables.files import ArtifactsRow, ChunkDataRow, ChunkRow, ManifestRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.schedules import ScheduleRow, SideRow
from ttbench_store.tables.users import UserRow

_ROW_BYTES = 256  # what a chunk's rows and indexes take, which the quota counts too
_FILES_A_PART = 256
_EXPIRED_AT_ONCE = 256
_ARTIFACTS = (
    select(ArtifactsRow, ManifestRow)
    .join(JobRow, JobRow.id == ArtifactsRow.job_id)
    .join(ManifestRow, ManifestRow.digest == ArtifactsRow.manifest)
    .where(ManifestRow.user == JobRow.user)
    .order_by(ArtifactsRow.job_id, ArtifactsRow.case)
)


class StoredFile(NamedTuple):
    path: str
    size: int
    chunks: list[str]
    executable: bool
    link: str | None


def add_chunks(session: Session, user: str, chunks: Iterable[bytes], quota: int | None) -> None:
    owner = _locked(session, user)
    by_digest = {hashlib.sha256(data).hexdigest(): data for data in chunks}
    stored = _keep(session, user, by_digest)
    if not (new := {digest: data for digest, data in by_digest.items() if digest not in stored}):
        return
    size = sum(len(data) + _ROW_BYTES for data in new.values())
    if quota is not None:
        storage.require_room(session, user, size, quota)
    owner.file_bytes += size
    shared = {"user": user, "used_on": _today(session)}
    rows = [{"digest": digest, "bytes": len(data), **shared} for digest, data in new.items()]
    run = session.connection().execute
    added = run(insert(session, ChunkRow).returning(ChunkRow.id, ChunkRow.digest), rows)
    run(insert(session, ChunkDataRow), [{"id": id, "data": new[digest]} for id, digest in added])


def add_manifest(session: Session, user: str, manifest: Manifest, quota: int | None) -> Upload:
    _locked(session, user)
    today = _today(session)  # read first, so that no chunk gets an earlier day
    wanted = dict.fromkeys(digest for file in manifest.files for digest in file.chunks)
    sizes = _keep(session, user, wanted)
    if missing := [digest for digest in wanted if digest not in sizes]:
        return Upload(digest=None, missing=missing)
    files = [_stored(file, sum(sizes[digest] for digest in file.chunks)) for file in manifest.files]
    if (total := sum(file.size for file in files)) > MAX_SOURCE_BYTES:
        raise TooLarge(f"the files have {total:,} bytes, over the limit of {MAX_SOURCE_BYTES:,}")
    parts = list(_parts(files))
    add_chunks(session, user, parts, quota)
    digests = [hashlib.sha256(part).hexdigest() for part in parts]
    row = session.merge(ManifestRow(user=user, digest=content_digest(digests), parts=digests))
    row.used_on = max(row.used_on or today, today)  # a schedule's side is dated ahead
    return Upload(digest=row.digest, missing=[])


def read_manifest(session: Session, user: str, digest: str) -> list[StoredFile]:
    return _listed(session, _manifest(session, user, digest))


def read_chunks(session: Session, user: str, digests: Collection[str]) -> dict[str, bytes]:
    query = select(ChunkRow.digest, ChunkDataRow.data).join_from(ChunkRow, ChunkDataRow)
    found = {
        digest: data
        for some in batches(set(digests))
        for digest, data in session.connection().execute(query.where(_among(user, some)))
    }
    if found.keys() != set(digests):
        raise NotFound("the files have expired or been deleted: upload them again")
    return found


def keep_source(
    session: Session, user: str, source: Source, ahead: timedelta = timedelta()
) -> None:
    """Check that the user has what a new job names, and put off its expiry. With `ahead`, the
    files count as used until then, so nothing has to renew them day by day."""
    _locked(session, user)
    named = {source.files: "source.files"} | dict.fromkeys(source.wheels, "source.requirements")
    for digest in filter(None, named):
        try:
            row = _manifest(session, user, digest)
        except NotFound as error:
            raise InvalidInput(str(error), field=named[digest]) from None
        if digest in source.wheels and not _is_one_wheel(_listed(session, row)):
            raise InvalidInput(f"{digest} must list one .whl file, alone", field=named[digest])
        _keep_manifest(session, row, ahead)


def keep_longer(
    session: Session, user: str, source: dict[str, Any] | None, ahead: timedelta
) -> None:
    """As `keep_source`, for whatever is left of a stored one."""
    _locked(session, user)
    for row in _manifests(session, user, [source]):
        _keep_manifest(session, row, ahead)


def has(session: Session, user: str, source: dict[str, Any] | None) -> bool:
    return len(_manifests(session, user, [source])) == len(_digests([source]))


def lock_users(session: Session, names: Iterable[str]) -> None:
    """In one order, so that admins who rerun each other's jobs cannot deadlock."""
    for name in sorted(set(names)):
        _locked(session, name)


def delete_all(session: Session, user: str) -> None:
    """But for the files that the user's schedules run from now."""
    owner = _locked(session, user)
    if job_id := session.scalar(select(JobRow.id).where(_runs_from(user)).limit(1)):
        raise Conflict(f"job {job_id} still needs these files: wait for it, or cancel it")
    kept = _scheduled(session, user)
    needed = {digest for row in kept for digest in _chunks_of(session, row)}
    others = ManifestRow.digest.not_in([row.digest for row in kept])
    session.execute(delete(ManifestRow).where(ManifestRow.user == user, others))
    theirs = select(ChunkRow.digest, ChunkRow.bytes).where(ChunkRow.user == user)
    sizes = {chunk.digest: chunk.bytes for chunk in session.execute(theirs)}
    for some in batches(sizes.keys() - needed):
        session.connection().execute(delete(ChunkRow).where(_among(user, some)))
    owner.file_bytes = sum(sizes[digest] + _ROW_BYTES for digest in needed & sizes.keys())


def expire(session: Session, retention: timedelta) -> None:
    """Delete some of the files that no upload or job has named for that long, and that no
    unended job needs."""
    before = _today(session) - retention
    if user := session.scalar(select(ChunkRow.user).where(ChunkRow.used_on < before).limit(1)):
        owner = _locked(session, user)
        _keep_for_unended_jobs(session, user)
        for row in _scheduled(session, user):
            if row.used_on < before:
                _keep_manifest(session, row)
        session.execute(
            delete(ManifestRow).where(ManifestRow.user == user, ManifestRow.used_on < before)
        )
        old = select(ChunkRow.id).where(ChunkRow.user == user, ChunkRow.used_on < before)
        gone = delete(ChunkRow).where(ChunkRow.id.in_(old.limit(_EXPIRED_AT_ONCE)))
        sizes = session.connection().scalars(gone.returning(ChunkRow.bytes))
        owner.file_bytes -= sum(size + _ROW_BYTES for size in sizes)


def _runs_from(user: str) -> ColumnElement[bool]:
    return (JobRow.uploader == user) & JobRow.state.in_(["queued", "running"])


def _keep_for_unended_jobs(session: Session, user: str) -> None:
    stored = session.scalars(select(JobRow.source).where(_runs_from(user)))
    sources = map(Source.model_validate, stored)
    for digest in {digest for each in sources for digest in (each.files, *each.wheels) if digest}:
        if row := session.get(ManifestRow, (user, digest)):
            _keep_manifest(session, row)


def _scheduled(session: Session, user: str) -> list[ManifestRow]:
    """Those of the sides that the user's schedules run, however long ago they last fired."""
    query = select(SideRow.source).join(ScheduleRow).where(SideRow.number == ScheduleRow.side)
    return _manifests(session, user, session.scalars(query.where(ScheduleRow.user == user)).all())


def _digests(stored: Iterable[dict[str, Any] | None]) -> set[str]:
    sources = map(Source.model_validate, filter(None, stored))
    return {digest for each in sources for digest in (each.files, *each.wheels) if digest}


def _manifests(
    session: Session, user: str, stored: Iterable[dict[str, Any] | None]
) -> list[ManifestRow]:
    rows = (session.get(ManifestRow, (user, digest)) for digest in _digests(stored))
    return [row for row in rows if row]


def _chunks_of(session: Session, row: ManifestRow) -> set[str]:
    return {chunk for file in _listed(session, row) for chunk in file.chunks}.union(row.parts)


def _keep_manifest(session: Session, row: ManifestRow, ahead: timedelta = timedelta()) -> None:
    if row.used_on < (day := _today(session) + max(ahead, timedelta())):
        _keep(session, row.user, _chunks_of(session, row), day)
        row.used_on = day


def _locked(session: Session, user: str) -> UserRow:
    session.flush()
    return session.get_one(
        UserRow, user, with_for_update={"key_share": True}, populate_existing=True
    )


def _today(session: Session) -> datetime:
    return now(session).replace(hour=0, minute=0, second=0, microsecond=0)


def _among(user: str, digests: Sequence[str]) -> ColumnElement[bool]:
    return (ChunkRow.user == user) & ChunkRow.digest.in_(digests)


def _keep(
    session: Session, user: str, digests: Iterable[str], day: datetime | None = None
) -> dict[str, int]:
    """Mark as used, by default today, those of the chunks that the user has. Give their sizes."""
    run, day, sizes, stale = session.connection().execute, day or _today(session), {}, []
    query = select(ChunkRow.digest, ChunkRow.bytes, ChunkRow.used_on < day)
    for some in batches(digests):
        for digest, size, is_stale in run(query.where(_among(user, some))):
            sizes[digest] = size
            stale += [digest] * is_stale
    for some in batches(stale):
        run(update(ChunkRow).where(_among(user, some)).values(used_on=day))
    return sizes


def _stored(file: File, size: int) -> StoredFile:
    if file.link:
        return StoredFile(file.path, 0, [], False, file.link)
    return StoredFile(file.path, size, file.chunks, file.executable, None)


def _parts(files: Sequence[StoredFile]) -> Iterator[bytes]:
    """The list is cut where the paths say, so two manifests share all but their changed parts."""
    start = 0
    for end, file in enumerate(files, 1):
        if zlib.crc32(file.path.encode()) % _FILES_A_PART == 0 and end < len(files):
            yield to_json(files[start:end])
            start = end
    yield to_json(files[start:])


def _manifest(session: Session, user: str, digest: str) -> ManifestRow:
    if (row := session.get(ManifestRow, (user, digest))) is None:
        raise NotFound(f"{user} has no files {digest[:12]}, or they have expired: upload them")
    return row


def _listed(session: Session, manifest: ManifestRow) -> list[StoredFile]:
    parts = read_chunks(session, manifest.user, manifest.parts)
    return [StoredFile(*file) for part in manifest.parts for file in json.loads(parts[part])]


def _is_one_wheel(files: Sequence[StoredFile]) -> bool:
    if len(files) != 1 or files[0].link:
        return False
    return files[0].path.endswith(".whl") and "/" not in files[0].path


# What commands left.


def artifacts(session: Session, job_id: int) -> Iterator[Artifact]:
    """Those of a job and of its children. Expired ones are left out."""
    family = (JobRow.id == job_id) | (JobRow.parent_id == job_id)
    for row, manifest in session.execute(_ARTIFACTS.where(family)).all():
        for file in _listed(session, manifest):
            yield Artifact(job_id=row.job_id, case=row.case, path=file.path, bytes=file.size)


def artifact(session: Session, job: Job, case: int, path: str) -> StoredFile | None:
    found = session.execute(_ARTIFACTS.where(JobRow.id == job.id, ArtifactsRow.case == case))
    listed = (file for _, manifest in found.all() for file in _listed(session, manifest))
    return next((file for file in listed if file.path == path), None)
