"""Chromium on a dashboard, noting whatever a page must never do."""

import re
from contextlib import contextmanager
from xml.etree import ElementTree

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need_program

PATIENCE_MS = 120_000
_FLAGS = ["--disable-gpu", "--disable-quic"]  # Playwright turns off background networking itself


@contextmanager
def chromium():
    program = need_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


def texts_of(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).findall(".//{*}text")]


class Visitor:
    """A browser profile of its own, with one page."""

    def __init__(self, browser, url, **options):
        self.url = url
        self.context = browser.new_context(base_url=url, **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = self.context.new_page()
        self.faults = []
        self.refusals = []  # statuses and net errors that the test provokes, which Chromium logs
        self.other_sites = []  # to which the test expects the browser to go
        self.answers = []  # to the questions that the test expects a page to ask
        self.page.on("console", self._on_console)
        self.page.on("pageerror", lambda error: self.faults.append(f"error: {error}"))
        self.page.on("dialog", self._on_dialog)
        self.page.on("request", self._on_request)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.context.close()
        assert failure or not self.faults, self.faults

    def log_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("button", name="Log out")).to_be_visible()

    def download_svg(self):
        """The first plot's, once it is drawn."""
        with self.page.expect_download() as download:
            self.page.get_by_text("Download SVG").first.click()
        assert download.value.suggested_filename.endswith(".svg")
        return download.value.path().read_text(encoding="utf-8")

    def _on_console(self, message):
        provoked = any(
            re.search(f"(status of |net::){each}", message.text) for each in self.refusals
        )
        if message.type == "error" and not provoked:
            self.faults.append(f"console: {message.text}")

    def _on_dialog(self, dialog):
        if not self.answers:
            self.faults.append(f"dialog: {dialog.message}")
        if self.answers and self.answers.pop(0):
            dialog.accept()
        else:
            dialog.dismiss()

    def _on_request(self, request):
        if not request.url.removeprefix("blob:").startswith(
            ("data:", *(f"{site}/" for site in [self.url, *self.other_sites]))
        ):
            self.faults.append(f"request to {request.url}")
