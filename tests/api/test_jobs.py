import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import event, func, select

from tests.support.queue import CASE, Queue
from tests.support.servers import until
from tests.support.service import Service
from ttbench import Client
from ttbench.errors import InvalidInput, Unauthorized
from ttbench.submission.body import MAX_BODY_BYTES
from ttbench_api import auth
from ttbench_store.tables.jobs import BlobRow, CaseRow, JobRow

BAD_BODIES = [
    ('[{"pattern": [0, 1]', 422, "not valid JSON"),
    ({"cases": [CASE], "taget": {}}, 422, "taget: unknown key"),
    ({"cases": [CASE], "target": {"arc": "x"}}, 422, "target.arc: unknown key"),
    ({"cases": [CASE], "options": {"layuot": "slot"}}, 422, "options.layuot"),
    ({"cases": [CASE], "kind": "shell"}, 422, "kind: unknown kind"),
    ([CASE, {**CASE, "kernel": "stream"}], 422, "cases[1].kernel"),
    ([CASE, {**CASE, "count": 0}], 422, "cases[1].count"),
    ([{**CASE, "count": -1}], 422, "cases[0].count"),
    ([{**CASE, "name": "a\0b"}], 422, "cases[0].name"),
    ({"cases": [CASE], "labels": {"a": "\0"}}, 422, "labels.a"),
    ({"cases": [CASE], "labels": {"\ud800": "x"}}, 422, "labels"),
    ({"cases": [CASE], "timeout_s": 0}, 422, "timeout_s"),
    ([{**CASE, "count": 2**40}], 422, "cases[0]: on x86_64/Test CPU"),
    ([{"pattern": "UNIFORM:99999999999:1"}], 422, "cases[0].pattern"),
    ({**CASE, "target": {"backend": "tenstorrent"}}, 422, "kernel: unknown key"),
    ({"cases": [CASE], "target": dict.fromkeys(range(1001))}, 413, "1,000 keys"),
    ("{" + '"a":0,' * 1_000_001, 413, "1,000,000 keys"),
    ([], 422, "cases"),
    ("[" * 150_000 + "]" * 150_000, 422, "nested too deeply"),
    ("[" * 300_000, 413, "arrays and objects"),
]


@pytest.fixture
def queue(service):
    queue = Queue(service.database)
    queue.post = queue.add_device()
    return queue


def count(queue, table):
    return queue.read(lambda session: session.scalar(select(func.count()).select_from(table)))


def test_a_bad_body_gets_a_problem_that_names_the_field_and_stores_nothing(service, queue):
    for body, status, cause in BAD_BODIES:
        text = body if isinstance(body, str) else json.dumps(body)
        reply = service.http.post("/v1/jobs", content=text)
        assert (reply.status_code, reply.json()["status"]) == (status, status), reply.text
        assert reply.headers["content-type"] == "application/problem+json"
        assert cause in reply.json()["detail"]
    assert count(queue, JobRow) == count(queue, CaseRow) == 0


def test_a_body_past_the_limit_is_refused_whether_or_not_its_length_is_given(service):
    megabytes = (b" " * 2**20 for _ in range(MAX_BODY_BYTES // 2**20 + 1))
    assert service.http.post("/v1/jobs", content=megabytes).status_code == 413
    reply = service.http.post("/v1/users", content=b" " * (2**20 + 1))
    assert (reply.status_code, "1,048,576" in reply.text) == (413, True)


def test_a_large_body_is_read_apart_and_its_pattern_stored_once(service, queue):
    case = {"pattern": list(range(60_000)), "count": 1}
    assert service.client.submit([case, case]).progress.total == 2
    assert count(queue, BlobRow) == 1
    assert service.client.check([case]).cases[0].config["pattern"]["length"] == 60_000
    with pytest.raises(InvalidInput) as refusal:
        service.client.submit([case, {**case, "wrap": 0}])
    assert refusal.value.field == "cases[1].wrap"


def test_check_expands_and_judges_without_queueing(service, queue):
    small, huge = service.client.check([CASE, {**CASE, "count": 2**40}]).cases
    assert (small.config["pattern"], small.bytes) == (list(range(8)), 256)
    assert (small.fits, huge.fits) == ({"x86_64/Test CPU": True}, {"x86_64/Test CPU": False})
    assert huge.memory_bytes > 2**46
    assert count(queue, JobRow) == 0


def test_fifty_posts_with_one_key_make_one_job(service, queue):
    def post(body):
        return service.http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(post, [[CASE]] * 50))
    assert len({(reply.status_code, reply.json()["id"]) for reply in replies}) == 1
    assert (replies[0].status_code, count(queue, JobRow)) == (202, 1)
    assert post([CASE, CASE]).status_code == 422
    other = Client(service.url, service.add_user("bob")).submit([CASE], idempotency_key="k")
    assert other.id != replies[0].json()["id"]


def test_lists_page_newest_first_and_filter(service, queue):
    ids = [service.client.submit([CASE]).id for _ in range(3)]
    service.client.cancel(ids[1])
    first = service.http.get("/v1/jobs?limit=2").json()
    rest = service.http.get("/v1/jobs", params={"limit": 2, "cursor": first["next"]}).json()
    assert [job["id"] for job in first["items"] + rest["items"]] == ids[::-1]
    assert rest["next"] is None
    assert [job.id for job in service.client.jobs(state="cancelled")] == [ids[1]]
    assert [entry.job_id for entry in service.client.queue()] == [ids[0], ids[2]]
    assert service.http.get("/v1/jobs?cursor=nonsense").json()["field"] == "cursor"
    assert len(first["items"][0]["submitted_at"]) == len("2026-01-02T03:04:05.000006Z")


def test_events_follow_a_job_to_its_end(service, queue):
    job = service.client.submit({"cases": [CASE] * 2, "labels": {"odd": "a\u2028b"}})
    assert service.client.job(job.id, wait=0.05).state == "queued"
    events = service.client.events(job.id)
    assert next(events).state == "queued"
    claim = queue.claim(queue.post)
    assert next(events).state == "running"
    queue.record(queue.post, claim, 0)
    assert next(events).progress.done == 1
    queue.record(queue.post, claim, 1)
    assert [event.state for event in events] == ["succeeded"]
    assert "attempt 1 started on host/cpu" in service.client.log(job.id)


def test_those_who_wait_are_told_nothing_once_their_token_has_ended(service, queue, monkeypatch):
    monkeypatch.setattr(auth, "RECHECK_S", 0)
    bisection = service.client.submit_bisection([[CASE]] * 2)
    job_id, bob = bisection.steps[0].experiment_id, service.add_user("bob", admin=True)
    events = Client(service.url, bob).events(job_id)
    assert next(events).state == "queued"
    paths = [f"/{each}/{job_id}?" for each in ("jobs", "experiments")]
    paths += [f"/jobs/{job_id}/output?after=99&", f"/bisections/{bisection.id}?"]
    with ThreadPoolExecutor(len(paths)) as pool:
        replies = pool.map(service.http_as(bob).get, (f"/v1{path}wait=100" for path in paths))
        waiters = service.app.state.watcher._waiters
        until(lambda: len(waiters.get(job_id, ())) == len(paths) + 1, "all of them to wait")
        service.http.delete("/v1/users/bob/tokens").raise_for_status()
        service.client.cancel_bisection(bisection.id)
        assert [reply.status_code for reply in replies] == [401] * len(paths)
    with pytest.raises(Unauthorized):
        next(events)


def test_five_hundred_waiting_clients_hold_no_connection(service, queue):
    job = service.client.submit([CASE])
    waiters = service.app.state.watcher._waiters

    async def follow(path):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(service.url).port)
        head = f"Host: x\r\nAuthorization: Bearer {service.token}\r\nConnection: close"
        writer.write(f"GET /v1/jobs/{job.id}{path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        reply = await reader.read()
        writer.close()
        return reply

    async def crowd():
        replies = asyncio.gather(*map(follow, ["?wait=200", "/events"] * 250))
        while len(waiters.get(job.id, ())) < 500:
            await asyncio.sleep(0.1)
        assert service.app.state.database.engine.pool.checkedout() <= 3  # poller, janitor, waker
        await asyncio.to_thread(service.client.cancel, job.id)
        return await replies

    assert all(b'"state":"cancelled"' in reply for reply in asyncio.run(crowd()))


def test_limits_answer_429_with_a_time_to_retry(database, database_url, tmp_path):
    with Service(database, database_url, tmp_path, request_burst=5, request_rate=0.01) as service:
        Queue(database).add_device()
        http = service.http_as(service.add_user("bob", max_queued=1))
        replies = [http.post("/v1/jobs", json=[CASE]) for _ in range(6)]
        assert [reply.json().get("field") for reply in replies] == [
            None,
            *["max_queued"] * 4,
            "rate",
        ]
        assert {reply.status_code for reply in replies[1:]} == {429}
        assert all(int(reply.headers["retry-after"]) >= 1 for reply in replies[1:])
        assert service.http.get("/v1/me").status_code == 200


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_full_database_answers_503_and_loses_nothing(service, queue):
    kept = service.client.submit([CASE])
    engine = service.app.state.database.engine

    def fill(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size

    event.listen(engine, "checkout", fill)
    reply = service.http.post("/v1/jobs", json=[CASE] * 1000)
    assert (reply.status_code, "full" in reply.json()["detail"]) == (503, True)
    assert [job.id for job in service.client.jobs()] == [kept.id]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_commit_time_that_would_misplace_results_gets_a_warning(service):
    Queue(service.database).add_device()

    def warnings(time):
        job = service.client.submit({"cases": [CASE], "labels": {"commit_time": time}})
        return " ".join(job.warnings)

    assert warnings("2026-01-31T12:00:00+01:00") == ""
    assert "cannot be read" in warnings("01/02/2026")
    assert "newest until 2999-01-31" in warnings("2999-01-31T12:00:00Z")
