"""Tokens that expire, and `ttbench login`."""

import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest

from tests.support.tokens import expire
from ttbench import Client
from ttbench.errors import (
    Conflict,
    InvalidInput,
    LimitReached,
    NotFound,
    Unauthorized,
    Unavailable,
)
from ttbench_api.auth import RateLimit
from ttbench_store.users import login_requests

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def stranger(service, ttbench, monkeypatch, tmp_path):
    """A client with no token, on a machine with no settings."""
    monkeypatch.delenv("TTBENCH_URL")
    monkeypatch.delenv("TTBENCH_TOKEN")
    monkeypatch.setenv("TTBENCH_DATA", str(tmp_path / "home"))
    with Client(service.url) as client:
        yield client


def test_a_token_expires_with_all_that_was_made_from_it(service, ttbench):
    token, note = ttbench("user", "add", "bob", "--expires", "2d")[1].splitlines()
    assert note.startswith("It expires at ")
    lasting = service.client.add_token("bob")
    with Client(service.url, token) as bob, httpx.Client(base_url=service.url) as browser:
        first = bob.tokens("bob")[-1]
        assert (first.expires_at - first.created_at, lasting.expires_at) == (timedelta(2), None)
        ends = [bob.add_token("bob", expires_in_s=s).expires_at for s in (None, 10**7, 60)]
        assert ends[0] == ends[1] == first.expires_at > ends[2]
        used, unused = (bob.login_link().partition("#")[2] for _ in range(2))
        browser.post("/login", headers={"Authorization": f"Bearer {used}"})
        assert browser.get("/v1/me").is_success

        expire(service.database, "bob")
        with pytest.raises(Unauthorized, match=r"the token expired at .* `ttbench login`"):
            bob.me()
        assert browser.get("/v1/me").status_code == 401
        for secret in (token, unused):
            reply = browser.post("/login", headers={"Authorization": f"Bearer {secret}"})
            assert reply.status_code == 401
    assert Client(service.url, lasting.token).me().name == "bob"

    service.client.add_user("away", admin=True, expires_in_s=60)
    expire(service.database, "away")
    with pytest.raises(Conflict, match="last admin"):
        service.client.disable_user("admin")


@sqlite_only
def test_the_commands_check_their_input_on_the_database_too(ttbench, database_url, monkeypatch):
    for _ in range(2):
        for words in ("token admin --expires 0s", "add x --expires 99999d", "invite x"):
            status, output = ttbench("user", *words.split())
            assert status == 1 and output.startswith("error: "), output
        assert "It expires at" in ttbench("user", "token", "admin", "--expires", "1h")[1]
        assert "may now sign in as" in ttbench("user", "invite", "cy", "--email", "c@y")[1]
        assert "(invited)" in ttbench("user", "identities")[1]
        assert ttbench("user", "unlink", "cy")[0] == 0
        monkeypatch.setenv("TTBENCH_DATABASE_URL", database_url)


def test_an_approved_request_gives_one_token_to_its_own_secret(service, stranger):
    request, other = stranger.request_login("my laptop"), stranger.request_login("other")
    assert request.url == f"{service.url}/approve"
    with Client(service.url, service.client.add_user("bob", expires_in_s=600).token) as bob:
        assert bob.approve_login(request.code).host == "my-laptop"
        end = bob.tokens("bob")[0].expires_at
    with pytest.raises(NotFound):
        service.client.approve_login(request.code)

    def claim(secret):
        return service.http_as(secret).post("/login/requests/token")

    assert (claim(other.secret).json(), claim(request.code).status_code) == (None, 401)
    assert service.http_as(request.secret).get("/v1/me").status_code == 401
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(claim, [request.secret] * 4))
    assert sorted(reply.status_code for reply in replies) == [200, 401, 401, 401]
    assert [token.expires_at for token in service.client.tokens("bob")] == [end, end]


@sqlite_only
def test_a_request_ends_with_its_time_and_with_its_approver(service, stranger, monkeypatch):
    request = stranger.request_login("lab")
    Client(service.url, service.add_user("bob")).approve_login(request.code)
    service.client.disable_user("bob")
    with pytest.raises(Unauthorized, match="has ended"):
        stranger.await_login(request)
    monkeypatch.setattr(login_requests, "LIFE", timedelta(0))
    request = stranger.request_login("lab")
    with pytest.raises(NotFound):
        service.client.approve_login(request.code)
    with pytest.raises(Unauthorized, match="expired"):
        stranger.await_login(request)


@sqlite_only
def test_strangers_meet_limits(service, stranger, monkeypatch):
    url = f"{service.url}/login/requests"
    assert httpx.post(url, json={"host": "<b>"}).status_code == 422
    assert httpx.post(url, content=b" " * (2**20 + 1)).status_code == 413
    assert httpx.post(f"{service.url}/login/oidc").status_code == 404
    monkeypatch.setattr(login_requests, "MAX_WAITING_AN_ADDRESS", 1)
    stranger.request_login("lab")
    with pytest.raises(LimitReached, match="too many logins"):
        stranger.request_login("lab")
    service.app.state.stranger_limit = RateLimit(rate=1e-6, burst=0)
    for path in ("", "/oidc", "/callback", "/requests", "/requests/token"):
        assert httpx.post(f"{service.url}/login{path}", json={}).status_code == 429
    assert service.client.me().admin


@sqlite_only
def test_the_addresses_of_one_ipv6_network_share_their_limit(service, monkeypatch):
    def ask_from(address):  # as a proxy on this host would pass it on
        url, headers = f"{service.url}/login/requests", {"X-Forwarded-For": address}
        return httpx.post(url, json={"host": "lab"}, headers=headers).is_success

    monkeypatch.setattr(login_requests, "MAX_WAITING_AN_ADDRESS", 1)
    firsts = ["2001:db8:0:1::1", "2001:db8:0:2::1", "192.0.2.1", "::ffff:192.0.2.2"]
    assert all(map(ask_from, firsts))
    assert not any(map(ask_from, ["2001:DB8:0:1:f::9", "::ffff:192.0.2.1", "192.0.2.2"]))


@sqlite_only
def test_logging_in_does_not_send_the_token_of_another_service(service, stranger, monkeypatch):
    sent, send = [], httpx.Client.send

    def record_and_send(client, request, **options):
        sent.append(request.headers.get("authorization", ""))
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", record_and_send)
    monkeypatch.setenv("TTBENCH_TOKEN", "ttb_of_another_service")
    with Client(service.url) as client:
        request = client.request_login("lab")
        service.client.approve_login(request.code)
        assert client.await_login(request).user == "admin"
    assert len(sent) == 3 and "ttb_of_another_service" not in str(sent)


@sqlite_only
def test_a_saved_token_goes_only_to_its_service(service, stranger, ttbench, monkeypatch, tmp_path):
    bob = Client(service.url, service.add_user("bob"))
    ask = Client.request_login

    def ask_and_approve(client, host):
        bob.approve_login((request := ask(client, host)).code)
        return request

    monkeypatch.setattr(Client, "request_login", ask_and_approve)
    assert "name the service" in ttbench("login")[1]
    assert ttbench("login", f"{service.url}/")[0] == 0
    status, output = ttbench("login")
    assert status == 0 and "ttb_" not in output and "warning" not in output
    file = tmp_path / "home" / "logins.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [bool(token.revoked_at) for token in bob.tokens("bob")] == [False, True, False]
    assert Client().me().name == Client(f"{service.url}/v1").me().name == "bob"
    assert "bob" in ttbench("user", "list")[1] and ttbench("jobs")[0] == 0
    assert [each.name for each in file.parent.iterdir()] == [file.name], "no local store is made"

    with pytest.raises(Unauthorized, match="send `Authorization"):
        Client(service.url.replace("127.0.0.1", "localhost")).me()
    with monkeypatch.context() as patch:
        patch.setenv("TTBENCH_TOKEN", service.token)
        with pytest.raises(Unavailable):
            Client()
        assert Client(service.url).me().name == "admin"

    assert ttbench("logout") == (0, f"Logged out of {service.url}.\n")
    assert bob.tokens("bob")[0].revoked_at and "ttb_" not in file.read_text()
    assert "no login is saved" in ttbench("logout")[1]
    file.write_text("{")
    with pytest.raises(InvalidInput, match="is damaged"):
        Client()
