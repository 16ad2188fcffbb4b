from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from tests.support.own_code import command, digest, manifest, serve, upload
from ttbench.errors import Conflict, InvalidInput, LimitReached, NotFound, TooLarge
from ttbench.models.files import CHUNK_BYTES, File, Manifest
from ttbench.models.users import UserChange
from ttbench_store import attempts, files
from ttbench_store.attempts import ClaimLost
from ttbench_store.jobs import lifecycle, storage
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.files import ChunkDataRow, ChunkRow, ManifestRow
from ttbench_store.upkeep import Janitor
from ttbench_store.users import service as users

OLD = {"shared.py": b"shared", "old.py": b"old"}
NEW = {"shared.py": b"shared", "new.py": b"new"}


@pytest.fixture
def queue(queue):
    for name in ("ann", "bob"):
        queue.write(users.change, name, UserChange(commands=True), "a test")
    queue.post = queue.add_device(commands=True)
    return queue


def charged(queue, user="ann"):
    """The user's bytes of files, which must be those of their stored chunks and rows."""
    theirs = select(func.length(ChunkDataRow.data)).join(ChunkRow).where(ChunkRow.user == user)
    with queue.database.read() as session:
        counted = storage.usage(session, user, None).file_bytes
        assert counted == sum(size + 256 for size in session.scalars(theirs))
    return counted


def contents(queue, listed, user="ann"):
    stored = queue.read(files.read_manifest, user, listed)
    chunks = queue.read(files.read_chunks, user, [each for file in stored for each in file.chunks])
    return {file.path: b"".join(chunks[each] for each in file.chunks) for file in stored}


def let_pass(queue, days):
    """Age every file, and sweep as an API that keeps files for 30 days does."""
    with queue.database.write() as session:
        for row in [*session.scalars(select(ChunkRow)), *session.scalars(select(ManifestRow))]:
            row.used_on -= timedelta(days=days)
    for _ in range(3):
        Janitor(queue.database, keep_files=timedelta(days=30)).sweep()


def test_a_manifest_is_stored_only_with_all_its_chunks_and_only_once(queue):
    queue.write(files.add_chunks, "ann", [b"shared"], None)
    answer = queue.write(files.add_manifest, "ann", manifest(OLD), None)
    assert (answer.digest, answer.missing) == (None, [digest(b"old")])
    listed, size = upload(queue, "ann", OLD), charged(queue)
    assert upload(queue, "ann", dict(reversed(OLD.items()))) == listed
    assert (contents(queue, listed), charged(queue)) == (OLD, size)


def test_one_changed_file_among_thousands_stores_little_of_the_list_again(queue):
    many = {f"src/{number}.py": b"same" for number in range(5000)}
    upload(queue, "ann", many)
    whole = charged(queue)
    changed = many | {"src/77.py": b"other"}
    assert contents(queue, upload(queue, "ann", changed)) == changed
    assert charged(queue) - whole < whole / 4


def test_a_digest_grants_nothing(queue):
    listed = upload(queue, "ann", OLD)
    assert len(queue.write(files.add_manifest, "bob", manifest(OLD), None).missing) == 2
    with pytest.raises(NotFound):
        queue.read(files.read_chunks, "bob", [digest(b"old")])
    for source in ({"files": listed}, {"requirements": [f"wheel:{listed}"]}):
        with pytest.raises(InvalidInput, match="bob has no files"):
            queue.submit("bob", **command(source))
    assert upload(queue, "bob", OLD) == listed
    queue.write(files.delete_all, "bob")
    assert (contents(queue, listed), charged(queue, "bob")) == (OLD, 0)


def test_the_quota_counts_only_what_is_new_and_a_refusal_stores_nothing(queue):
    queue.write(files.add_chunks, "ann", [b"a" * 744], 1000)
    queue.write(files.add_chunks, "ann", [b"a" * 744], 1000)
    with pytest.raises(LimitReached, match="ttbench files --delete"):
        queue.write(files.add_chunks, "ann", [b"a" * 744, b""], 1000)
    with pytest.raises(LimitReached):  # the list itself takes room
        queue.write(files.add_manifest, "ann", manifest({"a": b"a" * 744}), 1000)
    assert charged(queue) == 1000


def test_repeating_a_chunk_does_not_get_round_the_limit_of_size(queue):
    queue.write(files.add_chunks, "ann", [chunk := bytes(CHUNK_BYTES)], None)
    huge = Manifest(files=[File(path="zeros", chunks=[digest(chunk)] * 2049)])
    with pytest.raises(TooLarge, match="over the limit"):
        queue.write(files.add_manifest, "ann", huge, None)


def test_a_wheel_is_one_whl_file_at_the_top(queue):
    for names in (["a.whl", "b.whl"], ["a.tar.gz"], ["dist/a.whl"], []):
        listed = upload(queue, "ann", dict.fromkeys(names, b"zip"))
        with pytest.raises(InvalidInput, match=r"one \.whl file"):
            queue.submit(**command({"requirements": [f"wheel:{listed}"]}))
    queue.submit(**command({"requirements": [f"wheel:{upload(queue, 'ann', {'a.whl': b'zip'})}"]}))


def test_expiry_keeps_what_a_newer_manifest_lists_and_frees_the_rest_exactly(queue):
    old = upload(queue, "ann", OLD)
    queue.write(files.add_chunks, "ann", [b"of an upload that was given up"], None)
    let_pass(queue, 30)
    assert contents(queue, old) == OLD
    queue.write(files.add_chunks, "ann", [b"new"], None)
    new = queue.write(files.add_manifest, "ann", manifest(NEW), None).digest
    upload(queue, "bob", NEW)
    let_pass(queue, 1)
    assert (contents(queue, new), charged(queue)) == (NEW, charged(queue, "bob"))
    with pytest.raises(InvalidInput, match="expired: upload them"):
        queue.submit(**command({"files": old}))
    let_pass(queue, 30)
    assert charged(queue) == charged(queue, "bob") == 0


def test_a_job_puts_off_expiry_and_keeps_its_files_however_long_it_waits(queue):
    listed, wheel = upload(queue, "ann", OLD), upload(queue, "ann", {"a.whl": b"zip"})
    job = command({"files": listed, "requirements": [f"wheel:{wheel}"]})
    let_pass(queue, 20)
    queue.write(jobs.cancel, queue.submit(**job), queue.ann)
    let_pass(queue, 20)
    queue.submit(**job)
    let_pass(queue, 100)
    assert (contents(queue, listed), contents(queue, wheel)) == (OLD, {"a.whl": b"zip"})
    done = serve(queue, queue.post, left={"out.txt": b"out"}).job_id
    assert [each.path for each in queue.read(lambda s: [*files.artifacts(s, done)])] == ["out.txt"]
    let_pass(queue, 31)
    assert (queue.read(lambda s: [*files.artifacts(s, done)]), charged(queue)) == ([], 0)


def test_files_are_not_deleted_under_a_job(queue):
    job_id = queue.submit(**command({"files": upload(queue, "ann", OLD)}))
    with pytest.raises(Conflict, match=f"job {job_id} still needs"):
        queue.write(files.delete_all, "ann")
    serve(queue, queue.post)
    queue.write(files.delete_all, "ann")
    assert charged(queue) == 0
    with queue.database.read() as session:
        assert session.scalar(select(func.count()).select_from(ChunkDataRow)) == 0


def test_output_that_is_written_twice_is_stored_once_and_only_by_the_claim(queue):
    job_id, claim = queue.submit(**command()), queue.claim(queue.post)
    first = [("stdout", "one"), ("stderr", "two")]
    for offset, pieces in [(0, first), (0, first), (6, [("stdout", "three")]), (0, first)]:
        queue.write(attempts.add_output, claim, offset, pieces)
    queue.write(attempts.hand_back, claim, "a test")
    with pytest.raises(ClaimLost):
        queue.write(attempts.add_output, claim, 11, [("stdout", "late")])
    stored = queue.read(lifecycle.read_output, job_id, 0)
    assert [(p.stream, p.text) for p in stored if p.stream] == [*first, ("stdout", "three")]
    assert "onetwothree\n" in queue.read(lifecycle.read_log, job_id)


def test_uploads_reruns_and_expiry_at_once_neither_deadlock_nor_miscount(queue):
    names = [queue.add_user(name, admin=True).name for name in ("root", "toor")]
    (listed,) = {upload(queue, name, OLD) for name in names}
    plan = queue.plan(**command({"files": listed}))

    def work(number):
        user, other = names[number % 2], names[1 - number % 2]
        chunks = [b"%d" % ((number * 7 + step) % 20) for step in range(10)]
        with queue.database.write() as session:  # unlike `queue.write`, this tries only once
            jobs.submit(session, user, replace(plan, uploader=other))
        with queue.database.write() as session:
            files.add_chunks(session, user, chunks, None)
            files.expire(session, timedelta(days=1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))
    assert charged(queue, "root") == charged(queue, "toor")
