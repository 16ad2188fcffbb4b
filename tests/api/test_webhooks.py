"""Webhooks, sent by the real API to receivers that each test starts."""

import logging
import re

import pytest
from standardwebhooks import WebhookVerificationError

from tests.support.service import Service
from tests.support.webhooks import Receiver, reply, store_webhook
from ttbench import Client
from ttbench.errors import Forbidden, InvalidInput
from ttbench_api.notifications import sender
from ttbench_api.notifications.hosts import AllowedHosts, origin
from ttbench_store.notifications import outbox

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
PATH = "/services/s3cret?key=s3cret"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def unlisted():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def service(database, database_url, tmp_path, receiver):
    settings = {"webhook_hosts": receiver.host, "public_url": "https://bench.example/"}
    with Service(database, database_url, tmp_path, **settings) as service:
        yield service


def emit(service, text, user=None):
    with service.database.write() as session:
        outbox.emit(session, "change.found", text=text, data={"id": 7}, path="/changes", user=user)


def test_a_message_is_signed_and_retried_and_secrets_stay_secret(
    service, receiver, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(outbox, "RETRY_DELAYS_S", (0,))
    receiver.replies = [reply(500, body="s3cret of the receiver")]
    client = service.client
    added = client.add_webhook(receiver.url + PATH)
    emit(service, "slower\nby 5% é")
    first, second = receiver.take(), receiver.take()
    assert first.path == PATH and first.headers["webhook-id"] == second.headers["webhook-id"]
    message = second.verified(added.secret)
    assert message == first.verified(added.secret)
    assert message == {
        "type": "change.found",
        "timestamp": message["timestamp"],
        "text": "slower by 5% é",
        "url": "https://bench.example/changes",
        "data": {"id": 7},
    }
    with pytest.raises(WebhookVerificationError):
        second.verified(client.add_webhook(receiver.url).secret)

    assert client.test_webhook(added.id).state == "delivered"
    log = [(each.event, each.attempts, each.status) for each in client.deliveries(added.id)]
    assert log == [("webhook.test", 1, 204), ("change.found", 2, 204)]
    paths = ("/v1/webhooks", f"/v1/webhooks/{added.id}/deliveries", "/v1/audit", "/webhooks")
    shown = "".join(service.http.get(path).raise_for_status().text for path in paths) + caplog.text
    assert receiver.host in shown and "s3cret" not in shown and added.secret[6:] not in shown

    with Client(service.url, service.add_user("bob")) as bob:
        assert bob.webhooks() == []
        with pytest.raises(Forbidden):
            bob.webhooks(user="admin")
        bobs = bob.add_webhook(receiver.url)
    assert [each.id for each in client.webhooks(user="bob")] == [bobs.id]
    client.remove_webhook(bobs.id)
    assert client.webhooks(user="bob") == []


@sqlite_only
def test_a_host_that_is_not_listed_gets_nothing(service, receiver, unlisted):
    client = service.client
    for url in (unlisted.url, f"http://{receiver.host}@{unlisted.host}/"):
        with pytest.raises(InvalidInput) as refusal:
            client.add_webhook(url + PATH)
        assert "s3cret" not in str(refusal.value)

    delisted = client.test_webhook(store_webhook(service.database, "admin", unlisted.url).id)
    assert delisted.error == "its host is no longer in TTBENCH_WEBHOOK_HOSTS"

    receiver.replies = [reply(307, f"Location: {unlisted.url}/")]
    redirected = client.test_webhook(client.add_webhook(receiver.url).id)
    assert (redirected.state, redirected.status) == ("failed", 307)
    assert unlisted.connections == 0


@sqlite_only
def test_a_reply_is_bounded_and_never_shown(service, receiver, monkeypatch):
    webhook = service.client.add_webhook(receiver.url).id
    receiver.replies = [
        reply(200, f"Content-Length: {2**40}"),  # reading this body would fail
        reply(200, "X: " + "s3cret" * 10**5),
        b"s3cret, which is not HTTP\r\n\r\n",
    ]
    errors = [service.client.test_webhook(webhook).error for _ in range(3)]
    assert errors == [None, *["the exchange broke off (RemoteProtocolError)"] * 2]
    monkeypatch.setattr(sender, "REPLY_TIMEOUT_S", 0.1)
    receiver.open.clear()
    assert service.client.test_webhook(webhook).error == "no answer came within 0.1 s"


@sqlite_only
def test_a_slow_receiver_holds_up_no_other(database, database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "REPLY_TIMEOUT_S", 600)
    with Receiver() as slow, Receiver() as quick:
        hosts = f"{slow.host}, {quick.host}"
        with Service(database, database_url, tmp_path, webhook_hosts=hosts) as service:
            slow.open.clear()
            secret = service.client.add_webhook(quick.url).secret
            service.client.add_webhook(slow.url)
            for text in "abc":
                emit(service, text)
            slow.take()
            heard = [quick.take().verified(secret) for _ in range(3)]
            assert [(each["text"], each["url"]) for each in heard] == [(t, None) for t in "abc"]
            assert slow.connections == 1


@sqlite_only
def test_messages_go_through_the_operators_proxy(database, database_url, tmp_path, receiver):
    with Receiver() as proxy:
        settings = {"webhook_hosts": receiver.host, "webhook_proxy": proxy.url}
        with Service(database, database_url, tmp_path, **settings) as service:
            service.client.test_webhook(service.client.add_webhook(receiver.url + PATH).id)
        assert (proxy.take().path, receiver.connections) == (receiver.url + PATH, 0)


@sqlite_only
def test_slack_gets_users_text_as_text(service, receiver):
    secret = service.client.add_webhook(receiver.url, format="slack").secret
    text = "<!channel> <@U1> @here <https://a.example|x> [y](//b.example) www.c.example & *z*"
    emit(service, text)
    message = receiver.take().verified(secret)
    said, link = message["blocks"][0]["text"], "<https://bench.example/changes|Open in ttbench>"
    assert said["type"] == "plain_text" and message["text"] == f"{said['text']} {link}"
    assert not re.search(r"[<>]|@\w|://|\]\(|www\.|& ", said["text"])
    decoded = said["text"].replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert decoded.replace("\u200b", "") == text


# These only read URLs. Nothing is sent.

LISTED = AllowedHosts("Hooks.example, ci.example:8080 [2001:db8::1]:9000,bücher.example")


@pytest.mark.parametrize(
    ("url", "reached"),
    [
        ("HTTPS://HOOKS.Example/a", "https://hooks.example"),
        ("http://hooks.example:80", "http://hooks.example"),
        ("https://hooks.example#@other.example", "https://hooks.example"),
        ("https://ci.example:8080/?x=@other.example", "https://ci.example:8080"),
        ("http://[2001:DB8:0::1]:9000/", "http://[2001:db8:0::1]:9000"),
        ("https://xn--bcher-kva.example/", "https://xn--bcher-kva.example"),
    ],
)
def test_other_spellings_of_a_listed_host_pass(url, reached):
    assert origin(LISTED.check(url)).lower() == reached


@pytest.mark.parametrize(
    "url",
    [
        *("https://hooks.example:8080/", "https://hooks.example:0/", "http://hooks.example:443/"),
        *("https://ci.example/", "https://hooks.example./", "https://a.hooks.example/"),
        *("https://hooks.example.other.example/", "https://hooks.example@other.example/"),
        *("https://hooks.example\\@other.example/", "https://ann:word@hooks.example/"),
        *("https://other.example#hooks.example", "http://[2001:db8::2]:9000/", "http://[::/"),
        *("ftp://hooks.example/", "hooks.example/a", "https:///a", "", "https://xn--/"),
        *("https://hooks.example/a\r\nHost: other.example", "https://hooks.example:x/"),
    ],
)
def test_other_hosts_and_malformed_urls_are_refused(url):
    with pytest.raises(InvalidInput):
        LISTED.check(url)


@pytest.mark.parametrize("entry", ["https://a.example", "*.example", "a:99999", "::1", "[1]"])
def test_a_malformed_list_is_refused(entry):
    with pytest.raises(InvalidInput, match="TTBENCH_WEBHOOK_HOSTS"):
        AllowedHosts(entry)
