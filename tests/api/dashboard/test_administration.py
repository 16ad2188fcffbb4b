"""Signing in, `ttbench login`, and the pages of usage and for admins, in a browser."""

import csv
import re
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor, texts_of
from tests.support.oidc import Provider, query_of
from tests.support.queue import Queue
from tests.support.service import Service
from tests.support.stack import TTBENCH, cli, environment
from tests.support.tokens import expire
from tests.support.usage import ran

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

MARKUP = "<a href='/x'>a</a><img src=x onerror=alert(1)>"


@pytest.fixture
def provider(request):
    with Provider(**getattr(request, "param", {})) as provider:
        provider.add("u-1", email="ann@lab.example", email_verified=True)
        yield provider


@pytest.fixture
def service(database, database_url, tmp_path, provider):
    settings = {**provider.settings, "oidc_domains": "lab.example"}
    with Service(database, database_url, tmp_path, **settings) as service:
        yield service


@pytest.fixture
def visitor(browser, service, provider):
    with Visitor(browser, service.url) as visitor:
        visitor.other_sites = [provider.url]
        yield visitor


def go_to_provider(page):
    page.get_by_role("button", name="Sign in with localhost").click()
    page.wait_for_url(re.compile("/oauth2/authorize"))


def authorize(page, subject="u-1"):
    page.locator("#subject-input").fill(subject)
    page.keyboard.press("Enter")


def expect_refusal(page, words):
    expect(page.get_by_role("alert")).to_contain_text(words)
    assert page.request.get("/v1/me").status == 401
    assert "code=" not in page.url


def test_a_newcomer_signs_in_and_logs_a_command_line_in(visitor, service, tmp_path):
    page, visitor.refusals = visitor.page, [404]
    env = environment(data=tmp_path / "home", host_name="lab7")
    command = [*TTBENCH, "login", service.url]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as login:
        try:
            url, _, code = (login.stdout.readline().strip() for _ in range(3))
            page.goto(url.split()[1])
            go_to_provider(page)
            authorize(page)
            page.get_by_label("Code").fill("AAAA-AAAA")
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_contain_text("no login waits with this code")
            page.get_by_label("Code").fill(code.lower())
            page.keyboard.press("Enter")
            expect(page.locator("#approved")).to_contain_text("Approved for lab7, at 127.0.0.1")
            assert f"Logged in to {service.url} as ann, until" in login.stdout.read()
        finally:
            login.kill()
    assert "ttbench login on lab7" in cli("user", "tokens", "ann", env=env).stdout
    expect(page.get_by_role("link", name="Admin")).to_have_count(0)
    assert page.request.get("/admin").status == 403

    expire(service.database, "ann")
    page.goto("/jobs?state=queued")
    go_to_provider(page)
    authorize(page)
    page.wait_for_url("/jobs?state=queued")


def test_a_wrong_state_is_refused(visitor, service):
    page, visitor.refusals = visitor.page, [401]
    page.goto("/login")
    go_to_provider(page)
    page.goto(page.url.replace(query_of(page.url)["state"], "wrong"))
    authorize(page)
    expect_refusal(page, "not started in this browser")
    page.goto("/login/callback?code=planted&state=planted")
    expect_refusal(page, "not started in this browser")
    go_to_provider(page)
    page.get_by_role("button", name="Deny access").click()
    expect_refusal(page, "did not let you in (access_denied)")
    assert [user.name for user in service.client.users()] == ["admin"]


@pytest.mark.parametrize("provider", [{"access_token_max_age": timedelta(hours=-1)}], indirect=True)
def test_an_expired_id_token_is_refused(visitor):
    page, visitor.refusals = visitor.page, [401]
    page.goto("/login")
    go_to_provider(page)
    authorize(page)
    expect_refusal(page, "expired")


def test_a_disabled_user_is_logged_out_and_cannot_sign_in(visitor, service):
    page, visitor.refusals = visitor.page, [403]
    page.goto("/login")
    go_to_provider(page)
    authorize(page)
    expect(page.locator(".account")).to_contain_text("ann")
    service.client.disable_user("ann")
    go_to_provider(page)  # the live overview has led to the login page
    authorize(page)
    expect_refusal(page, "ann is disabled")


def test_an_admin_changes_users_and_devices(visitor, service):
    page, admin, queue = visitor.page, service.client, Queue(service.database)
    visitor.refusals, visitor.answers = [409], [False, True, True]
    bob = queue.add_user("bob", max_devices=2)
    for name in ("a/cpu", "a/tt#1", "b/cpu"):
        device = queue.add_device(name)
    queue.lend(device, bob, 600, held_s=1)

    def press(row, button):
        cells = page.get_by_role("row").filter(has=page.get_by_role("link", name=row, exact=True))
        cells.get_by_role("button", name=button, exact=True).click()
        return cells

    page.goto(admin.login_link())
    page.get_by_role("link", name="Admin").click()
    page.get_by_label("admin is an admin").uncheck()
    page.get_by_label("Weight of bob").fill("2.5")
    page.get_by_label("Max devices of bob").fill("")
    page.get_by_label("bob may run").check()
    admin.change_user("bob", max_queued=7)  # another admin, meanwhile
    press("bob", "Save")
    expect(page.get_by_label("Max queued of bob")).to_have_value("7")
    (bob,) = [user for user in admin.users() if user.name == "bob"]
    assert (bob.weight, bob.max_devices, bob.commands, bob.admin) == (2.5, None, True, False)
    press("admin", "Save")
    expect(page.get_by_role("alert")).to_contain_text("last admin")

    page.get_by_label("User, new or existing").fill("cy")
    page.get_by_label("Email or subject").fill("cy@elsewhere.example")
    page.get_by_role("button", name="Invite").click()
    expect(page.get_by_role("row", name="cy@elsewhere")).to_contain_text("invited")
    press("cy", "Disable")
    expect(press("cy", "Disable")).to_contain_text("disabled")

    page.get_by_role("link", name="Devices", exact=True).click()
    page.get_by_role("button", name="Drain host").first.click()
    expect(press("a/tt#1", "Resume")).to_contain_text("idle")
    expect(press("b/cpu", "Release")).to_contain_text("probing")
    assert [device.name for device in admin.devices() if device.drained] == ["a/cpu"]
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_role("row", name="user.disable")).to_have_count(1)


def test_a_button_works_however_late_the_pages_script_comes(visitor, service):
    def hold_back(route):
        page.wait_for_timeout(1500)
        route.continue_()

    page = visitor.page
    Queue(service.database).add_device()
    page.goto(service.client.login_link())
    expect(page.locator("#devices")).to_be_visible()
    page.goto("/admin")
    page.route("**/static/live.js", hold_back, times=1)
    page.get_by_role("link", name="Devices", exact=True).click()
    page.get_by_role("button", name="Drain host").click()
    expect(page.get_by_role("button", name="Resume host")).to_be_visible()


def test_usage_is_plotted_by_user_device_and_label(visitor, service):
    page, queue = visitor.page, Queue(service.database)
    visitor.refusals = [422]
    queue.add_device()
    start = datetime.now(timezone.utc).replace(hour=1) - timedelta(days=5)
    for n in range(9):
        user, labels = queue.add_user(f"user{n}").name, {"project": MARKUP} if n else {}
        ran(queue, user, f"host/{n % 2}", start, 3600 * (n + 1), 600, labels=labels)

    page.goto(service.client.login_link())
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".facts")).to_contain_text("45.00")
    expect(page.locator(".plot .barlayer .point")).to_have_count(8 + 2)
    expect(page.locator(".plot .scatterlayer .point")).to_have_count(8 + 2)
    assert {"user8", "2 more", "Chip-hours each day"} <= set(texts_of(visitor.download_svg()))

    page.get_by_role("link", name="host/0").click()
    page.wait_for_url(re.compile("device="))
    page.get_by_label("Also by label").fill("project")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name=MARKUP)).to_contain_text("24.00")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").last.click()
    rows = csv.reader(download.value.path().read_text().splitlines()[1:])
    assert [(row[0], float(row[2])) for row in rows] == [(MARKUP, 24 * 3600), ("", 3600)]
    page.goto("/usage?since=soon")
    expect(page.get_by_role("alert")).to_contain_text('Since cannot be "soon"')
