from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import select

from tests.support.servers import free_port
from tests.support.stack import cli, environment
from ttbench import Client
from ttbench_api.auth import KEY_HEADER
from ttbench_api.dashboard import pages
from ttbench_store.tables.users import LoginRow
from ttbench_store.users import logins

NEW_USER = {"name": "eve"}
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def browser(service):
    with httpx.Client(base_url=service.url, timeout=120) as http:
        yield http


def log_in(browser, secret, **headers):
    return browser.post("/login", headers={"Authorization": f"Bearer {secret}", **headers})


def key_of(login):
    return {KEY_HEADER: login.json()["key"]}


def new_code(service):
    return service.client.login_link().partition("#")[2]


@sqlite_only
def test_only_the_public_routes_answer_a_stranger(service, browser):
    for path, methods in browser.get("/openapi.json").json()["paths"].items():
        for method in methods if path.startswith("/v1") else []:
            assert browser.request(method, path).status_code == 401, (method, path)
    for route in pages.router.routes:
        reply = browser.get(route.path)
        assert reply.status_code == 303
        assert reply.headers["location"].startswith("/login")
    assert browser.post("/logout").status_code == browser.post("/login").status_code == 401
    for path in ("/login", "/docs", "/static/page.js"):
        reply = browser.get(path)
        assert reply.status_code == 200
        assert "default-src 'none'; script-src 'self';" in reply.headers["content-security-policy"]


@sqlite_only
def test_the_cookie_is_guarded_and_no_secret_is_stored(service, browser):
    code = new_code(service)
    login = log_in(browser, service.token)
    flags = login.headers["set-cookie"].lower().split("; ")
    assert {"httponly", "samesite=lax"} <= set(flags)
    assert "secure" not in flags
    (cookie,) = login.cookies.values()
    with service.database.read() as session:
        stored = str(session.execute(select(LoginRow.__table__)).all())
    assert not [s for s in (code, cookie, login.json()["key"], service.token) if s in stored]
    for sign in ({"X-Forwarded-Proto": "https"}, {"Origin": "https://bench.example"}):
        assert "; Secure" in log_in(browser, service.token, **sign).headers["set-cookie"]


@sqlite_only
def test_the_cookie_changes_nothing_without_its_own_key(service, browser):
    earlier_key = key_of(log_in(browser, service.token))
    login = log_in(browser, service.token)
    (cookie,) = login.cookies.values()
    assert browser.get("/v1/me").json()["name"] == "admin"
    for headers in ({}, {"Origin": service.url}, {KEY_HEADER: cookie}, earlier_key):
        assert browser.post("/v1/users", json=NEW_USER, headers=headers).status_code == 401
        assert browser.post("/logout", headers=headers).status_code == 401
    assert browser.post("/v1/users", json=NEW_USER, headers=key_of(login)).status_code == 201
    assert browser.post("/v1/login-links", headers=key_of(login)).status_code == 403


def test_a_login_ends_on_logout_and_with_its_token(service, browser):
    login = log_in(browser, service.token)
    assert browser.post("/logout", headers=key_of(login)).status_code == 204
    assert not browser.cookies
    browser.cookies = login.cookies
    assert browser.get("/v1/me").status_code == 401

    browser.cookies.clear()
    log_in(browser, new_code(service))
    unused = new_code(service)
    assert browser.get("/").status_code == 200
    service.client.revoke_tokens("admin")
    assert browser.get("/").status_code == 303
    assert log_in(browser, unused).status_code == log_in(browser, service.token).status_code == 401


def test_a_code_logs_in_once_and_does_nothing_else(service, browser):
    code = new_code(service)
    assert browser.get("/v1/me", headers={"Authorization": f"Bearer {code}"}).status_code == 401
    assert browser.get("/v1/me", headers={"Cookie": f"ttbench_login_0={code}"}).status_code == 401
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: log_in(browser, code), range(4)))
    assert sorted(reply.status_code for reply in replies) == [200, 401, 401, 401]


@sqlite_only
def test_codes_and_cookies_expire_and_are_swept(service, browser, monkeypatch):
    monkeypatch.setattr(logins, "CODE_LIFE", timedelta(0))
    monkeypatch.setattr(logins, "COOKIE_LIFE", timedelta(0))
    assert "ttbench dashboard" in log_in(browser, new_code(service)).json()["detail"]
    assert log_in(browser, service.token).status_code == 200
    with service.database.read() as session:
        assert session.scalars(select(LoginRow.kind)).all() == ["cookie"]
    assert browser.cookies
    assert browser.get("/v1/me").status_code == 401


def test_a_login_holds_in_another_api_process(cpu_stack):
    data = cpu_stack.settings["data"]
    link = cli("dashboard", env=environment(data=data), check=True).stdout.strip()
    assert link.startswith(f"{cpu_stack.url}/login#")
    assert cpu_stack.token not in link + cpu_stack.log_file.read_text()
    port = free_port()
    other_url = f"http://127.0.0.1:{port}"
    other = cpu_stack.spawn("api", "--port", port)
    try:
        with Client(other_url, cpu_stack.token) as client:
            cpu_stack.await_start(other, client.me, "a second API")
        with httpx.Client(base_url=cpu_stack.url, timeout=120) as browser:
            login = log_in(browser, link.partition("#")[2])
            assert browser.get(f"{other_url}/v1/me").json()["name"] == "admin"
            assert browser.post(f"{other_url}/logout", headers=key_of(login)).status_code == 204
            assert browser.get("/v1/me").status_code == 401
    finally:
        other.terminate()
