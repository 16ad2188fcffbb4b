"""Submitting and following work in a browser, also when something goes wrong."""

import json
import os
import re
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import clusters
from tests.support.browser import Visitor
from tests.support.ops import case, tensor
from tests.support.results import CHIP, measurement, store, store_job

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

CASE = {"pattern": "UNIFORM:8:1", "count": 16}
SUITE = json.dumps([CASE])


@contextmanager
def logged_in(browser, server, path):
    with Visitor(browser, server.url) as visitor:
        visitor.page.goto(path)
        visitor.log_in(server.token)
        visitor.page.wait_for_load_state()
        yield visitor


@pytest.fixture
def visitor(browser, cpu_stack):
    with logged_in(browser, cpu_stack, "/submit") as visitor:
        visitor.refusals = [422]
        yield visitor


def submit(page):
    page.get_by_role("button", name="Submit job").click()


def submitted(page, stack):
    submit(page)
    page.wait_for_url(re.compile(r"/jobs/\d+"))
    return stack.client.job(int(page.url.rpartition("/")[2]))


def fact(page, name):
    return page.locator(".facts div", has_text=name).locator("dd")


def test_a_file_that_was_corrected_is_asked_for_again(visitor, cpu_stack, tmp_path):
    page, file = visitor.page, tmp_path / "suite.json"
    chooser, alert = page.get_by_label("from a file"), page.get_by_role("alert")
    file.write_text(json.dumps([CASE | {"count": -1}]))
    page.get_by_label("as JSON").fill(SUITE)  # which must not be sent in the file's place
    os.utime(file, (1e9, 1e9))
    chooser.set_input_files(file)
    submit(page)
    expect(alert).to_contain_text("cases[0].count: ")

    file.write_text(SUITE)
    submit(page)
    expect(alert).to_have_text(
        "suite.json has changed or moved since you chose it. Choose it again."
    )
    expect(chooser).to_be_focused()
    submit(page)
    expect(alert).to_have_text("Choose the file again.")
    chooser.set_input_files(file)
    assert submitted(page, cpu_stack).progress.total == 1


def test_a_fault_has_its_line_or_encoding_whatever_fields_are_set(visitor, tmp_path):
    page, file = visitor.page, tmp_path / "latin.json"
    text, alert = page.get_by_label("as JSON"), page.get_by_role("alert")
    file.write_bytes('[{"name": "gr\u00f6\u00dfe", "pattern": "1,2"}]'.encode("latin-1"))
    for labels in ("", "a=b"):
        page.get_by_label("Labels").fill(labels)
        text.fill('[\n{"pattern": "1,2"},\n{"pattern": oops}\n]')
        submit(page)
        expect(alert).to_contain_text("line 3")
        selected = text.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)")
        assert selected == '{"pattern": oops}'

        text.fill("")
        page.get_by_label("from a file").set_input_files(file)
        submit(page)
        expect(alert).to_contain_text("is not UTF-8")


def test_a_chosen_device_replaces_the_target(visitor, cpu_stack):
    page, (device,) = visitor.page, cpu_stack.client.devices()
    target = {"backend": "tenstorrent", "arch": "blackhole", "each": True, "runtime": "nightly"}
    page.get_by_label("as JSON").fill(json.dumps({"cases": [CASE], "target": target}))
    page.get_by_role("combobox", name="Device").select_option(device.name)
    submit(page)
    expect(page.get_by_role("alert")).to_contain_text("nightly")  # it names no device, so it stays

    target = {"arch": "blackhole", "chips": 2}  # it must not run on one in silence
    page.get_by_label("as JSON").fill(json.dumps({"cases": [CASE], "target": target}))
    submit(page)
    expect(page.get_by_role("alert")).to_contain_text("with 2 chips")

    target = {"backend": "tenstorrent", "arch": "blackhole", "each": True}
    page.get_by_label("as JSON").fill(json.dumps({"cases": [CASE], "target": target}))
    job = submitted(page, cpu_stack)
    assert (job.device, job.children) == (device.name, [])


def test_typed_text_is_replaced_only_on_a_yes(visitor):
    page, visitor.answers = visitor.page, [False, True]
    text, suite = page.get_by_label("as JSON"), page.get_by_label("shipped suite")
    text.fill(SUITE)
    suite.select_option("stream-sim")
    file = {"name": "a.json", "mimeType": "application/json", "buffer": b"[]"}
    page.get_by_label("from a file").set_input_files(file)
    expect(page.locator("#file-notice")).to_contain_text("a.json will be sent")
    expect(suite).to_have_value("")
    expect(text).to_have_value(SUITE)

    suite.select_option("stream-sim")
    expect(text).to_have_value(re.compile("multigather"))
    expect(page.get_by_label("from a file")).to_have_value("")
    suite.select_option("")  # nothing typed is lost, so there is no question
    expect(text).to_have_value("")
    assert not visitor.answers


def test_a_lost_reply_makes_no_second_job(visitor, cpu_stack):
    page, visitor.refusals = visitor.page, [422, "ERR_FAILED"]
    made = []

    def lose_reply(route):
        made.append(route.fetch().json()["id"])
        route.abort()

    def submit_and_lose_reply():
        page.get_by_label("as JSON").fill(SUITE)
        page.route("**/v1/jobs", lose_reply, times=1)
        submit(page)
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")

    submit_and_lose_reply()
    page.reload()
    page.get_by_label("as JSON").fill(SUITE)
    assert [submitted(page, cpu_stack).id] == made

    page.goto("/submit")
    submit_and_lose_reply()
    assert made[1] > made[0]  # the same text, sent on purpose, is a new job
    page.get_by_label("Labels").fill("try=2")
    submit(page)
    expect(page.get_by_role("alert")).to_contain_text(f"did arrive, as job {made[1]}.")
    assert submitted(page, cpu_stack).id == made[1] + 1


def test_a_queued_job_has_its_place_reason_and_warnings(visitor, cpu_stack):
    page, client = visitor.page, cpu_stack.client
    cpu_stack.run([CASE])
    client.drain_device("cpu")
    try:
        first = client.submit([CASE])
        page.get_by_label("as JSON").fill(
            json.dumps([CASE | {"delta": 3, "pattern": "UNIFORM:8:1:NR"}])
        )
        job = submitted(page, cpu_stack)
        expect(fact(page, "Place in the queue")).to_have_text("2")
        expect(page.locator("#facts")).to_contain_text(re.compile("Waiting: .*/cpu is drained"))
        assert job.warnings
        expect(page.locator("#facts .warn.notice")).to_have_text(job.warnings)
        client.cancel(first.id)
        expect(fact(page, "Place in the queue")).to_have_text("1")

        parent = client.submit({"cases": [CASE], "target": {"each": True}})
        page.goto(f"/jobs/{parent.id}")
        cells = page.get_by_role("region", name="Queue").get_by_role("cell")
        expect(cells.first).to_have_text("2")
        expect(cells.nth(1)).to_have_text(str(parent.children[0]))
    finally:
        client.resume_device("cpu")
    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(page.get_by_role("region", name="Queue")).to_have_count(0)


def test_an_estimate_from_other_work_is_marked_as_rough(visitor, cpu_stack):
    page, client = visitor.page, cpu_stack.client
    cpu_stack.run([CASE])
    client.drain_device("cpu")
    try:
        known, new = client.submit([CASE]), client.submit([{"pattern": "3,1,4", "count": 15}])
        page.goto("/")
        rows = page.get_by_role("region", name="Queue").locator("tbody tr")
        expect(rows.last).to_contain_text("rough")
        expect(rows.first).not_to_contain_text("rough")
        for job, estimate in [(known, r"^[\d.]+ s$"), (new, r"^[\d.]+ s rough$")]:
            page.goto(f"/jobs/{job.id}")
            expect(fact(page, "Runs about")).to_have_text(re.compile(estimate))
    finally:
        client.resume_device("cpu")


def test_an_op_on_the_cpu_has_its_accuracy_and_is_not_called_verified(visitor, cpu_stack):
    page, one_element = visitor.page, case("exp", tensor(1, 1))
    body = {"kind": "op", "cases": [case("softmax", tensor()), one_element]}
    page.get_by_label("as JSON").fill(json.dumps(body))
    job = submitted(page, cpu_stack)
    expect(page.locator("h1")).to_contain_text("succeeded")
    softmax, exp = cpu_stack.results(job)
    assert exp.pcc is None
    expect(page.locator("#cases tbody tr")).to_contain_text(
        [f"PCC {softmax.pcc:.6f}", f"largest error {exp.max_abs_error:.3g}"]
    )
    expect(page.locator("#cases .badge")).to_have_text(["unchecked"] * 2)


@sqlite_only
def test_a_long_job_starts_at_its_first_case_and_leads_with_failures(browser, service):
    failing = [7, 120, 121, 122, 250, 299]
    wrong = {"time_s": None, "verified": False, "error": "wrong at element 3"}
    right = {"device_cycles": 1_350_000, "device": CHIP | {"clock_mhz": 1350}}
    runs = [measurement(-n, **wrong if n in failing else right) for n in range(300)]

    def expect_cases(table, numbers):
        cells = page.get_by_role("region", name=table, exact=True).locator("td:first-child")
        expect(cells).to_have_text(list(map(str, numbers)))

    with logged_in(browser, service, f"/jobs/{store_job(service.database, runs)}") as visitor:
        page = visitor.page
        expect_cases("Cases", range(100))
        expect(page.locator("#cases tbody tr").first).to_contain_text("1,350,000 cycles, 1,350 MHz")
        expect_cases("First failures", failing[:5])
        expect(page.get_by_text("wrong at element 3").first).to_be_in_viewport()
        page.get_by_role("link", name="Page 3").first.click()
        expect_cases("Cases", range(200, 300))
        page.get_by_role("link", name="Show all 6 failures").click()
        expect_cases("Cases", failing)


@sqlite_only
def test_the_topology_of_32_chips_is_readable_and_zooms(browser, service, tmp_path):
    service.http.put("/v1/topology", content=clusters.galaxy(tmp_path).read_bytes())
    with logged_in(browser, service, "/topology") as visitor:
        page = visitor.page
        chips, frame = page.locator(".chip"), page.get_by_role("region", name="Drawing")

        def fits():
            return frame.evaluate("frame => frame.scrollWidth <= frame.clientWidth")

        def text_height():
            return chips.first.locator("text").first.bounding_box()["height"]

        expect(chips).to_have_count(32)
        page.wait_for_function("() => document.querySelector('.drawing svg').style.width")
        assert fits()
        assert (before := text_height()) >= 11
        page.get_by_role("button", name="Zoom in").click()
        assert text_height() > 1.2 * before
        assert not fits()

        scrolled = frame.evaluate("frame => frame.scrollLeft")
        page.mouse.move(600, 400)
        page.mouse.down()
        page.mouse.move(500, 400, steps=2)
        page.mouse.up()
        assert frame.evaluate("frame => frame.scrollLeft") > scrolled

        page.set_viewport_size({"width": 390, "height": 800})
        page.get_by_role("button", name="Fit").click()
        assert fits()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


@sqlite_only
def test_a_logout_that_fails_says_so(browser, service):
    def lose_reply(route):
        route.fetch()
        route.abort()

    with logged_in(browser, service, "/submit") as visitor:
        page, visitor.refusals = visitor.page, [401, "ERR_FAILED", "ERR_INTERNET_DISCONNECTED"]
        button, alert = page.get_by_role("button", name="Log out"), page.get_by_role("alert")
        visitor.context.set_offline(True)
        button.click()
        expect(alert).to_contain_text("You may still be logged in.")
        visitor.context.set_offline(False)

        page.evaluate("localStorage.clear()")
        button.click()
        expect(alert).to_contain_text("You are still logged in. This browser has lost its key.")

        page.goto("/login")
        visitor.log_in(service.token)
        page.wait_for_load_state()
        page.route("**/logout", lose_reply)
        button.click()
        page.wait_for_url(re.compile("/login"))
        assert page.request.get("/v1/me").status == 401


@sqlite_only
def test_an_unknown_path_is_a_page_only_for_a_browser(browser, service):
    with Visitor(browser, service.url) as visitor:
        page, visitor.refusals = visitor.page, [404, 405]
        for path, status in [("/job/<b>7", 404), ("/static/none.js", 404), ("/logout", 405)]:
            assert page.goto(path).status == status
            expect(page.get_by_role("alert")).to_have_text(f"There is no page at {path}")
        page.get_by_role("link", name="Go to the overview").click()
        expect(page.get_by_label("Token")).to_be_visible()
    for path, accept in [("/job/7", "*/*"), ("/v1/job/7", "text/html")]:
        reply = httpx.get(service.url + path, headers={"Accept": accept})
        assert reply.headers["content-type"] == "application/problem+json"
        assert reply.json()["status"] == 404


@sqlite_only
def test_an_import_from_a_gpu_is_listed_and_can_be_picked(browser, service):
    gpu = {"name": "node7/gpu", "backend": "cuda", "arch": "cuda", "card": "A100"}
    store(service.database, [measurement(device=CHIP)])
    service.client.import_results(measurement(device=gpu).model_dump_json().encode())
    with logged_in(browser, service, "/series") as visitor:
        page = visitor.page
        expect(page.locator("tbody tr")).to_have_count(2)
        page.get_by_label("Backend").select_option("cuda")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("tbody tr")).to_have_text([re.compile("cuda/A100")])
