import json
import random
import socket

import pytest

from tests.support.own_code import command, digest, serve
from tests.support.queue import Queue
from tests.support.service import Service
from ttbench import Client
from ttbench.command.files import pack_chunks
from ttbench.errors import Forbidden, InvalidInput, LimitReached
from ttbench.models.files import CHUNK_BYTES, MAX_MANIFEST_BYTES, MAX_UPLOAD_BYTES
from ttbench_store import files


@pytest.fixture
def ann(service):
    with Client(service.url, service.add_user("ann", commands=True)) as client:
        yield client


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "bench.py").write_text("print(1)")
    (folder / "bench.py").chmod(0o755)
    (folder / "empty").touch()
    (folder / "link").symlink_to("./bench.py")
    (folder / "weights").write_bytes(random.Random(1).randbytes(2 * CHUNK_BYTES + 5))
    return folder


def send(client, folder):
    """The digest, and the last that progress was told."""
    told = [None]
    return client.upload(folder, lambda *news: told.append(news)), told[-1]


def test_only_what_changed_travels(service, ann, project):
    first, told = send(ann, project)
    assert told == (2, 2 * CHUNK_BYTES + 13, 2 * CHUNK_BYTES + 13)
    assert send(ann, project) == (first, None)
    with (project / "weights").open("ab") as file:
        file.write(b"!")
    second, told = send(ann, project)
    assert second != first and told == (1, 6, 6)
    stored = Queue(service.database).read(files.read_manifest, "ann", second)
    assert [(f.path, f.size, f.executable, f.link) for f in stored] == [
        ("bench.py", 8, True, None),
        ("empty", 0, False, None),
        ("link", 0, False, "./bench.py"),
        ("weights", 2 * CHUNK_BYTES + 6, False, None),
    ]


def test_an_upload_that_was_cut_off_goes_on_from_there(service, ann, project, monkeypatch):
    monkeypatch.setattr("ttbench.command.files.MAX_UPLOAD_BYTES", CHUNK_BYTES + 100)

    def give_up(_files, sent, _total):
        if sent:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ann.upload(project, give_up)
    resumed, told = send(ann, project)
    assert told == (1, CHUNK_BYTES + 5, CHUNK_BYTES + 5)
    assert service.client.upload(project) == resumed
    assert ann.file_usage().file_bytes == service.client.file_usage().file_bytes


def test_a_body_that_is_cut_short_stores_nothing(service):
    body = pack_chunks([b"whole", b"not whole"])
    reply = service.http.post("/v1/files/chunks", content=body[:-1])
    assert (reply.status_code, reply.json()["detail"]) == (422, "the body ends inside chunk 1")
    assert hang_up(service, "/v1/files/chunks", len(body), body[:9]) in (b"", b"400")
    assert service.client.file_usage().file_bytes == 0


def hang_up(service, route, length, start):
    """Declare a body, and send only its start. Returns the reply's status, if there is one."""
    head = f"POST {route} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {service.token}\r\n"
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), 30) as link:
        link.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + start)
        if start:
            link.shutdown(socket.SHUT_WR)
        return link.recv(100)[9:12]


def test_a_body_past_its_limit_is_refused_before_it_is_sent(service):
    assert hang_up(service, "/v1/files", MAX_MANIFEST_BYTES + 1, b"") == b"413"
    assert hang_up(service, "/v1/files/chunks", MAX_UPLOAD_BYTES + 1, b"") == b"413"


def test_a_bad_manifest_is_a_problem_that_names_its_field(service):
    for path in ("../up", "/etc/passwd", "a\0b", "\ud800"):
        body = json.dumps({"files": [{"path": "fine"}, {"path": path}]})
        reply = service.http.post("/v1/files", content=body)
        assert (reply.status_code, reply.json()["field"]) == (422, "files[1].path")


def test_uploading_needs_the_right_and_cleaning_up_does_not(service, ann, project):
    ann.upload(project)
    service.client.change_user("ann", commands=False)
    with pytest.raises(Forbidden, match="ttbench user set ann --commands"):
        ann.upload(project)
    with service.http_as(ann.add_token("ann").token) as http:
        assert http.post("/v1/files/chunks", content=pack_chunks([b"x"])).status_code == 403
    service.client.upload(project)
    ann.delete_files()
    assert ann.file_usage().stored_bytes == 0 < service.client.file_usage().file_bytes


def test_what_is_missing_says_nothing_of_others_files(service, ann, project):
    ann.upload(project)
    guess = {"files": [{"path": "a", "chunks": [digest(b"print(1)")]}]}
    answer = service.http.post("/v1/files", json=guess).json()
    assert answer == {"digest": None, "missing": [digest(b"print(1)")]}


def test_the_quota_binds_all_but_admins(database, database_url, tmp_path, project):
    with Service(database, database_url, tmp_path, quota_bytes=CHUNK_BYTES) as service:
        with Client(service.url, service.add_user("ann", commands=True)) as ann:
            with pytest.raises(LimitReached) as refusal:
                ann.upload(project)
            usage = ann.file_usage()
        assert (refusal.value.field, usage.file_bytes, usage.quota_bytes) == ("quota", 0, 2**20)
        assert service.client.upload(project) and service.client.file_usage().quota_bytes is None


def test_artifacts_come_back_as_downloads_until_they_are_deleted(service, ann, tmp_path):
    queue, left = Queue(service.database), {'deep/"ü\n.html': b"<script>", "b": b""}
    posts = [queue.add_device(f"host{number}/cpu", commands=True) for number in (1, 2)]
    job = ann.submit(command(target={"each": True}))
    for post in posts:
        serve(queue, post, left=left)
    found = ann.artifacts(job.id)
    assert [(each.job_id, each.path) for each in found] == [
        (child, path) for child in job.children for path in sorted(left)
    ]
    for each in found:
        ann.download(each, tmp_path / "new/file")
        assert (tmp_path / "new/file").read_bytes() == left[each.path]
    route, query = f"/v1/jobs/{job.children[0]}/artifacts/0", {"path": found[1].path}
    headers = service.http.get(route, params=query).headers
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''%22%C3%BC%0A.html"
    assert headers["content-type"] == "application/octet-stream"
    ann.delete_files()
    assert (ann.artifacts(job.id), service.http.get(route, params=query).status_code) == ([], 404)
    assert "hello" in ann.log(job.id)


def test_a_folder_that_is_not_there_is_not_sent_as_an_empty_one(ann, tmp_path):
    with pytest.raises(InvalidInput, match="is not a folder"):
        ann.upload(tmp_path / "typo")
