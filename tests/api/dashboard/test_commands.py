"""The page of a job that runs a user's own command."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor
from ttbench import Client

HOSTILE = "</span></pre><img src=x onerror=alert(1)><script>alert(2)</script>\u202eevil"
SHOWN = HOSTILE.replace("\u202e", "\\u202e")
REPORTS = f"""
import json, os, pathlib
out = pathlib.Path(os.environ["TTBENCH_OUT"])
(out / "a&b #1.html").write_text("<script>alert(3)</script>")
figures = [{{"metric": "rate", "value": 12.5, "unit": "tokens/s"}}]
figures += [{{"metric": f"<b>{{n}}", "value": n, "unit": "apples"}} for n in range(998)]
(out / "figures.jsonl").write_text("\\n".join(map(json.dumps, figures)))
print("first words", "x" * 3_000_000)
print({HOSTILE!r}, "last words")
"""
TICKS = f"""
import time
print("tick\\n" * 100)
for number in range(3000):
    print(f"{{number}}:", {HOSTILE!r}, flush=True)
    time.sleep(0.1)
"""
FLOOD = "print(('y' * 99 + '\\n') * 60_000 + 'the end', end=''); raise SystemExit(3)"


def command(*argv, **source):
    return {"kind": "command", "cases": [{"argv": list(argv)}], "source": source}


@contextmanager
def visiting(browser, client, job):
    with Visitor(browser, client.url) as visitor:
        visitor.page.goto(client.login_link())
        expect(visitor.page.locator("#devices")).to_contain_text("runs commands")
        visitor.page.goto(f"/jobs/{job.id}")
        yield visitor.page


@pytest.fixture(scope="module")
def author(cpu_stack):
    with Client(cpu_stack.url, cpu_stack.client.add_user("author", commands=True).token) as client:
        yield client


@pytest.fixture(scope="module")
def reported(author, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "bench.py").write_text(REPORTS)
    body = command("python", "bench.py", files=author.upload(folder), setup=["true own-setup"])
    body["cases"][0]["env"] = {"API_KEY": "hunter2"}
    job = author.wait(author.submit(body).id, timeout=120)
    assert job.state == "succeeded", job.error
    return job


def test_the_owner_sees_all_of_it_as_text_and_runs_it_again(browser, author, reported):
    with visiting(browser, author, reported) as page:
        code = page.locator("#code")
        for text in ("python bench.py", "Sets API_KEY", "true own-setup"):
            expect(code).to_contain_text(text)
        assert "hunter2" not in page.content()

        output = page.locator("#log pre").text_content()
        assert f"{SHOWN} last words" in output
        assert len(output) < 51_000
        expect(page.locator("#log-cut")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        expect(page.locator("#metrics tbody tr")).to_have_count(1000)
        rate = page.locator("#metrics tr", has_text="tokens/s")
        expect(rate.locator("td")).to_have_text(["rate", "12.5 tokens/s", "higher"])
        assert page.request.get(rate.locator("a").get_attribute("href")).ok

        link = page.locator("#artifacts a", has_text="a&b #1.html")
        link.evaluate("link => link.removeAttribute('download')")  # as if its address were pasted
        with page.expect_download() as download:
            link.click()
        assert download.value.path().read_text() == "<script>alert(3)</script>"

        page.get_by_text("Run again").click()
        page.wait_for_url(re.compile(rf"/jobs/(?!{reported.id}$)\d+$"))
        expect(page.locator("#artifacts")).to_contain_text("figures.jsonl")


def test_another_user_sees_only_the_command_and_its_metrics(browser, cpu_stack, reported):
    with (
        Client(
            cpu_stack.url, cpu_stack.client.add_user("onlooker", commands=True).token
        ) as onlooker,
        visiting(browser, onlooker, reported) as page,
    ):
        expect(page.locator("#log")).to_contain_text("only they and admins can see its output")
        expect(page.locator("#code")).to_contain_text("python bench.py")
        expect(page.locator("#metrics")).to_contain_text("12.5 tokens/s")
        content = page.content()
        for private in ("last words", "hunter2", "own-setup", "figures.jsonl", "Run again"):
            assert private not in content


def test_live_output_is_followed_unless_the_reader_scrolls_up(browser, author):
    job = author.submit(command("python", "-c", TICKS))
    try:
        with visiting(browser, author, job) as page:
            box = page.locator(".log")

            def await_more():
                count = box.text_content().count("evil")
                expect(box).to_contain_text(f"{count + 5}: {SHOWN}")

            await_more()
            assert box.evaluate("box => box.scrollTop") == 0
            box.evaluate("box => box.scrollTop = -600")
            place = "box => box.firstChild.offsetTop - box.scrollTop - box.offsetTop"
            before = box.evaluate(place)
            await_more()
            assert box.evaluate(place) == pytest.approx(before, abs=3)

            page.get_by_text("Cancel job").click()
            expect(box).to_contain_text("cancelled")
            numbers = re.findall(r"(\d+): <", box.text_content())
            assert numbers == [str(number) for number in range(len(numbers))]
    finally:
        author.cancel(job.id)


def test_a_flood_leaves_only_its_end_on_the_page(browser, cpu_stack, author):
    cpu_stack.client.drain_device("cpu")  # so that all of it arrives live
    try:
        job = author.submit(command("python", "-c", FLOOD))
        with visiting(browser, author, job) as page:
            expect(page.locator("#log-empty")).to_be_visible()
            cpu_stack.client.resume_device("cpu")
            expect(page.locator(".log")).to_contain_text("1 of 1 cases failed")
            output = page.locator("#log pre").text_content()
            assert "the end" in output
            assert len(output) <= 50_000
            expect(page.locator("#log-cut")).to_be_visible()
            expect(page.locator(".facts div", has_text="Exit status")).to_contain_text("3")
    finally:
        cpu_stack.client.resume_device("cpu")
