import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor, texts_of
from tests.support.results import CHIP, config, measurement, store, store_job

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

SWEEP = [{"pattern": f"UNIFORM:8:{stride}:NR", "count": 512} for stride in (1, 2, 4)]
# Tags that HTML reads, tags and templates that Plotly reads, and quotes that end attributes.
NAME = "<b>x</b><script>"
MARKUP = "<a href='/x'>a</a><img src=x onerror=alert(1)>\"&amp;%{x}"


def test_log_in_submit_watch_and_plot(browser, cpu_stack):
    client = cpu_stack.client
    with Visitor(browser, cpu_stack.url) as visitor:
        page = visitor.page
        page.goto(client.login_link())
        expect(page.locator("#devices")).to_contain_text("/cpu")
        assert page.evaluate("document.cookie") == ""

        page.get_by_role("link", name="Submit", exact=True).click()
        page.get_by_label("as JSON").fill(json.dumps(SWEEP))
        page.get_by_label("Options").fill("threads = 1")
        page.get_by_label("Labels").fill("from=a=form\n\n")
        client.drain_device("cpu")  # so that the page sees the job wait
        try:
            page.get_by_role("button", name="Submit job").click()
            expect(page.locator("h1")).to_contain_text("queued")
            page.get_by_role("link", name="Whole log").focus()
        finally:
            client.resume_device("cpu")
        expect(page.locator("h1")).to_contain_text("succeeded")
        expect(page.locator("#cases .badge")).to_have_text(["verified"] * 3)
        expect(page.locator("#log pre")).to_contain_text("case 2 verified")
        expect(page.get_by_role("link", name="Whole log")).to_be_focused()
        job = client.job(int(page.url.rpartition("/")[2]))
        assert job.labels == {"from": "a=form"}

        page.get_by_role("link", name="Plot by stride").click()
        expect(page.locator(".plot .scatterlayer .point")).to_have_count(3)
        texts = texts_of(visitor.download_svg())
        assert "Bandwidth (MB/s)" in texts
        assert any(text.endswith(f"({job.device}) gather") for text in texts)

        page.get_by_role("button", name="Log out").click()
        page.wait_for_url("/login")
        page.goto("/jobs")
        expect(page.get_by_label("Token")).to_be_visible()


def test_the_form_names_faults_and_a_job_can_be_cancelled(browser, cpu_stack):
    with Visitor(browser, cpu_stack.url) as visitor:
        page, visitor.refusals = visitor.page, [422]
        page.goto("/submit?suite=stream-sim")
        visitor.log_in(cpu_stack.token)
        cases, options = page.get_by_label("as JSON"), page.get_by_label("Options")
        page.wait_for_function("() => document.forms[0].cases.value.includes('multigather')")
        for text, option, message, at_fault in [
            ('[{"pattern": "1,2", "count": -1}]', "", "cases[0].count: ", cases),
            ('[{"pattern": "1,2"', "threads=1", "not valid JSON", cases),
            ('[{"pattern": "1,2"}]', "thread=1", "options.thread: ", options),
            ('[{"pattern": "1,2"}]', "threads", "KEY=VALUE", options),
        ]:
            cases.fill(text)
            options.fill(option)
            page.get_by_role("button", name="Submit job").click()
            expect(page.get_by_role("alert")).to_contain_text(message)
            expect(at_fault).to_be_focused()
            expect(cases).to_have_value(text)

        options.fill("threads=1")
        case = f'{{"pattern": "0", "count": 1,\r\n"delta": {2**53 + 1}}}'
        saved = {"name": "a.json", "mimeType": "text/plain", "buffer": case.encode("utf-8-sig")}
        page.get_by_label("from a file").set_input_files(saved)
        page.get_by_role("button", name="Submit job").click()
        expect(page.locator("#cases")).to_contain_text(f"delta {2**53 + 1}")

        cpu_stack.client.drain_device("cpu")
        try:
            page.goto("/")
            job = cpu_stack.client.submit(SWEEP)
            page.locator("#queue").get_by_role("link", name=str(job.id), exact=True).click()
            page.get_by_role("button", name="Cancel job").click()
            expect(page.locator("h1")).to_contain_text("cancelled")
        finally:
            cpu_stack.client.resume_device("cpu")


@sqlite_only
def test_names_stay_text_in_pages_and_plots_of_a_narrow_window(browser, service):
    named = {"name": NAME, "device": CHIP | {"name": MARKUP}, "config": config()}
    runs = [
        measurement(
            at, 1e-3 * (1 + at // 6), labels={"k": MARKUP * (at // 6), "branch": NAME}, **named
        )
        for at in range(12)
    ]
    store(service.database, runs[:-1])
    job = store_job(service.database, runs[-1:])
    series = f"/series/{next(iter(service.client.results())).series}"

    def visit(path, text):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(text)
        plot = visitor.download_svg() if page.locator(".plot").count() else None
        assert page.locator("main :is(b, script, img, a[href='/x']), .plot a").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        return plot and "\n".join(texts_of(plot))

    with Visitor(browser, service.url, viewport={"width": 390, "height": 800}) as visitor:
        page = visitor.page
        page.goto("/login")
        visitor.log_in(service.token)
        visit(f"/jobs/{job}", NAME)
        visit("/series", NAME)
        assert MARKUP in visit("/stride", MARKUP)
        assert f"gather {NAME}"[:20] in visit(f"/compare?head={job}", NAME)
        drawn = visit(series, MARKUP)
        assert MARKUP in drawn
        assert NAME in drawn
        page.locator(".plot .scatterlayer .point").last.hover(force=True)
        expect(page.locator(".hovertext")).to_contain_text(f"k={MARKUP}")

        visit("/changes", MARKUP)
        page.get_by_label("Why it is expected").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(f"admin: {MARKUP}")
        page.get_by_role("button", name="Unmark").click()
        expect(page.get_by_role("button", name="Mark expected")).to_be_visible()


@sqlite_only
def test_a_login_leads_back_to_the_shared_page_and_nowhere_else(browser, service):
    with Visitor(browser, service.url) as visitor:
        page, visitor.refusals = visitor.page, [401, 404]
        shared = "/series?label=a%3Db%26c&kernel=gather"
        page.goto(shared)
        page.get_by_label("Token").fill("wr\N{SNOWMAN}ng")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("the token is unknown or revoked")
        visitor.log_in(f" {service.token} ")
        assert page.url == service.url + shared
        expect(page.get_by_label("Label", exact=True)).to_have_value("a=b&c")

        link = service.client.login_link()  # used up the second time, but the login stands
        own_address = service.url.removeprefix("http://")
        for elsewhere in (f"//{own_address}/jobs", f"x@{own_address}/jobs"):
            page.goto(link.replace("#", f"?next={elsewhere}#"))
            page.wait_for_url(lambda url: "/login" not in url)
            assert page.url in (service.url + elsewhere, f"{service.url}/")

        page.goto("/docs")
        expect(page.get_by_text("/v1/login-links")).to_be_visible()
        page.goto("/jobs")
        service.client.revoke_tokens("admin")
        page.wait_for_url("/login?next=%2Fjobs")


@sqlite_only
def test_a_page_on_another_port_cannot_post_with_the_cookie(browser, service, tmp_path):
    target = f"{service.url}/v1/users/admin/tokens"
    (tmp_path / "form.html").write_text(f'<form method="post" action="{target}"><button>Go')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as other,
        Visitor(browser, service.url) as visitor,
    ):
        Thread(target=other.serve_forever, daemon=True).start()
        visitor.page.goto("/login")
        visitor.log_in(service.token)
        tab = visitor.context.new_page()
        tab.goto(f"http://127.0.0.1:{other.server_port}/form.html")
        with tab.expect_response(target) as posted:
            tab.get_by_role("button").click()
        assert "ttbench_login" in posted.value.request.all_headers()["cookie"]
        assert posted.value.status == 401
        other.shutdown()
    assert len(service.client.tokens("admin")) == 1
