"""Every route, walked from the application's own description of itself."""

import re

import httpx
import pytest
from sqlalchemy import select

from tests.support.queue import CASE, Queue
from tests.support.webhooks import store_webhook
from ttbench import Client
from ttbench.errors import Conflict, Unauthorized
from ttbench_store.tables.users import TokenRow

PUBLIC = {"/healthz", "/readyz", "/metrics"}
# What any user may do. Every other route that is not a GET must refuse a stranger.
OPEN_WRITES = {
    "POST /v1/jobs",
    "POST /v1/jobs/{id}/rerun",  # unless it runs another's code
    "DELETE /v1/files",  # one's own
    "POST /v1/experiments",
    "POST /v1/bisections",
    "POST /v1/schedules",
    "POST /v1/check",
    "POST /v1/import",
    "POST /v1/profiles",
    "POST /v1/devices/{name}/reserve",
    "POST /v1/leases",
    "POST /v1/login-links",
    "POST /v1/login-approvals",  # as oneself
    "POST /v1/webhooks",
    "POST /v1/changes/{change_id}/expected",
    "DELETE /v1/changes/{change_id}/expected",  # one's own mark
}
PRIVATE_READS = {
    "GET /v1/webhooks/{id}/deliveries",
    "GET /v1/audit",
    "GET /v1/identities",
    "GET /v1/leases/{id}",
    "GET /v1/users/{name}/tokens",
}


def routes(service, job_id=1):
    for path, methods in service.app.openapi()["paths"].items():
        name = "host/cpu" if "/devices/" in path else "admin"
        url = re.sub(r"\{\w*id\}", str(job_id), path.replace("{name}", name))
        for method in map(str.upper, methods):
            yield f"{method} {path}", method, url


def test_no_route_answers_without_a_token(service):
    revoked = service.add_user("gone")
    service.client.revoke_tokens("gone")
    walked = [route for route in routes(service) if route[2] not in PUBLIC]
    assert len(walked) > 30
    for headers in ({}, {"Authorization": "Bearer guess"}, {"Authorization": f"Bearer {revoked}"}):
        with httpx.Client(base_url=service.url, headers=headers) as http:
            for name, method, url in walked:
                assert http.request(method, url, json={}).status_code == 401, name
    for path in ("/healthz", "/readyz", "/openapi.json"):
        assert httpx.get(service.url + path).status_code == 200


def test_no_route_lets_a_user_change_what_is_anothers(service):
    Queue(service.database).add_device()
    job = service.client.submit([CASE])
    assert service.client.submit_bisection([[CASE], [CASE]]).id == job.id
    service.client.add_schedule("admin", "@yearly", [CASE])
    service.client.reserve_device("cpu", 60)
    store_webhook(service.database, "admin", service.url, events=["device.quarantined"])
    stranger = service.http_as(service.add_user("bob"))
    for name, method, url in routes(service, job.id):
        body = {"job_id": job.id} if name == "POST /v1/retractions" else {}
        if name in PRIVATE_READS or (method != "GET" and name not in OPEN_WRITES):
            assert stranger.request(method, url, json=body).status_code == 403, name
    assert stranger.get(f"/v1/jobs/{job.id}").json()["state"] == "queued"


def test_tokens_are_stored_hashed_rotated_and_revoked_on_record(service):
    first = service.client.add_user("bob", weight=2)
    with pytest.raises(Conflict):
        service.client.add_user("bob")
    second = Client(service.url, first.token).add_token("bob", rotate=True)
    with pytest.raises(Unauthorized):
        Client(service.url, first.token).me()
    assert service.client.change_user("bob", max_devices=3).weight == 2
    assert Client(service.url, second.token).me().max_devices == 3
    service.client.revoke_tokens("bob", second.id)
    with pytest.raises(Unauthorized):
        Client(service.url, second.token).me()

    record = list(service.client.audit(limit=4))
    assert [(entry.actor, entry.action) for entry in record] == [
        ("admin", "token.revoke"),
        ("admin", "user.change"),
        ("bob", "token.rotate"),
        ("admin", "user.add"),
    ]
    with service.database.read() as session:
        stored = str(session.execute(select(TokenRow.__table__)).all()) + str(record)
    assert first.token[4:] not in stored and second.token[4:] not in stored
