"""The forms of the broker's URL, against real Redis servers."""

from urllib.parse import quote

import pytest
from kombu import pools
from kombu.exceptions import OperationalError

from tests.support.needs import need_program
from tests.support.servers import Redis, Sentinel, TlsRedis, free_port
from ttbench import wakeups
from ttbench.errors import InvalidInput

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _programs():
    need_program("redis-server")
    need_program("openssl")


def deliver(url):
    """Publish a wake-up as the API does, and take it with a worker's settings."""
    pools.reset()  # kombu shares connections between URLs that differ only in their query
    with wakeups.celery_app(url, publisher=True) as app:
        app.send_task(wakeups.TASK, queue="device")
    with wakeups.celery_app(url) as app, app.connection_for_read() as connection:
        return connection.default_channel.basic_get("device", no_ack=True).headers["task"]


def test_tls_needs_a_certificate_that_is_trusted():
    with TlsRedis() as server:
        bare = server.url.partition("?")[0]
        with pytest.raises(OperationalError, match="certificate verify failed"):
            deliver(bare)
        assert deliver(server.url) == wakeups.TASK
        assert deliver(f"{bare}?ssl_cert_reqs=none") == wakeups.TASK


def test_tls_needs_a_certificate_for_that_host():
    with (
        TlsRedis(name="DNS:other.example") as server,
        pytest.raises(OperationalError, match="mismatch"),
    ):
        deliver(server.url)


@pytest.mark.parametrize("name", ["BROKER_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "LOADER"])
def test_another_applications_variables_are_ignored(redis_server, monkeypatch, name):
    monkeypatch.setenv(f"CELERY_{name}", f"other://127.0.0.1:{free_port()}")
    assert deliver(redis_server.url) == wakeups.TASK


@pytest.mark.parametrize("password", ["a/b+c?d#e;f@g=", "42?abc", "ab@cd?x"])
def test_a_password_may_be_quoted_or_not(password):
    with Redis() as server:
        with server.connect() as connection:
            connection.config_set("requirepass", password)
        for login in (f":{password}", f"default:{quote(password, safe='')}"):
            assert deliver(server.url.replace("//", f"//{login}@")) == wakeups.TASK


@pytest.mark.parametrize("kind", [Redis, TlsRedis])
def test_sentinels_name_the_master(kind):
    with kind() as master, Sentinel(master) as sentinel:
        urls = [f"sentinel://127.0.0.1:{port}/0" for port in (free_port(), sentinel.port)]
        tls = master.url.partition("?")[2]
        query = f"master_name=lab&sentinel_password={sentinel.PASSWORD}&{tls}"
        assert deliver(f"{';'.join(urls)}?{query}") == wakeups.TASK
        with master.connect() as connection:
            assert connection.exists("_kombu.binding.device")


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("amqp://:secret@broker", "use redis://"),
        ("redis://:secret@broker:port/0", "use redis://"),
        ("redis://:secret@broker:99999/0", "port is malformed"),
        ("rediss://:secret@broker?ssl_cert_reqs=yes", "required, optional or none"),
        ("sentinel://:secret@broker:26379/0", "master_name=NAME"),
    ],
)
def test_a_malformed_url_is_refused_and_not_shown(url, advice):
    with pytest.raises(InvalidInput, match=advice) as refusal:
        wakeups.celery_app(url)
    assert "secret" not in str(refusal.value)
