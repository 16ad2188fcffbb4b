"""The shipped configuration of nginx, in front of the real API."""

import json

import httpx
import pytest

from tests.support.deployment import checker
from tests.support.queue import CASE, Queue
from tests.support.servers import Nginx, make_certificate
from tests.support.service import Service
from ttbench import Client
from ttbench.errors import Unavailable

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def nginx(service, tmp_path, monkeypatch):
    checker("nginx")
    certificate, key = make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Nginx(service.url, certificate, key) as server:
        yield server


def test_the_api_alone_decides_how_large_a_body_may_be(service, nginx):
    Queue(service.database).add_device()
    suite = json.dumps([CASE]).encode() + b" " * (3 << 20)
    assert Client(nginx.url, service.token).submit(suite).state == "queued"
    headers = {"Authorization": f"Bearer {service.token}"}
    refusal = httpx.post(f"{nginx.url}/v1/users", content=suite, headers=headers)
    assert refusal.status_code == 413 and "larger than the limit" in refusal.json()["detail"]


def test_the_metrics_are_not_public(service, nginx):
    assert httpx.get(f"{service.url}/metrics").status_code == 200
    for path in ("/metrics", "/metrics/", "/%6detrics", "/metrics?a=b"):
        assert httpx.get(nginx.url + path, follow_redirects=True).status_code == 404
    assert httpx.get(f"{nginx.url}/readyz").status_code == 200


def test_the_api_learns_its_public_address(nginx):
    assert httpx.get(f"{nginx.url}/readyz/").headers["location"] == f"{nginx.url}/readyz"


def test_a_client_cannot_choose_the_address_that_is_limited(service, nginx):
    claimed = {"X-Forwarded-For": "192.0.2.1"}
    asked = httpx.post(f"{nginx.url}/login/requests", json={"host": "lab"}, headers=claimed)
    assert service.client.approve_login(asked.json()["code"]).address == "127.0.0.1"


def test_events_arrive_while_the_job_still_waits(service, nginx):
    Queue(service.database).add_device()
    url = f"{nginx.url}/v1/jobs/{service.client.submit([CASE]).id}/events"
    headers = {"Authorization": f"Bearer {service.token}"}
    with httpx.stream("GET", url, headers=headers, timeout=120) as events:
        assert "queued" in next(line for line in events.iter_lines() if line.startswith("data:"))


def test_an_api_that_is_down_counts_as_an_outage(service, nginx):
    service.__exit__()
    with pytest.raises(Unavailable, match="answered 502"):
        Client(nginx.url, service.token).me()


@pytest.mark.parametrize(
    ("trusted", "scheme"), [(None, "http"), ("10.0.0.1,127.0.0.0/24", "https")]
)
def test_a_proxy_elsewhere_counts_once_it_is_named(
    database, database_url, tmp_path, trusted, scheme
):
    with (
        Service(database, database_url, tmp_path, trusted_proxies=trusted) as service,
        httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as proxy,
    ):
        answer = proxy.get(f"{service.url}/readyz/", headers={"X-Forwarded-Proto": "https"})
    assert answer.headers["location"].startswith(f"{scheme}://")
