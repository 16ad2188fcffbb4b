"""Webhooks as a user meets them: the commands and the page, with a real worker."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor, chromium
from tests.support.queue import CASE
from tests.support.stack import Embedded
from tests.support.webhooks import Receiver, reply


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def stack(tmp_path_factory, receiver):
    with Embedded(tmp_path_factory.mktemp("webhooks"), "cpu", webhook_hosts=receiver.host) as stack:
        yield stack


def test_a_user_hears_of_a_job_and_an_experiment(stack, receiver):
    added = json.loads(stack.cli("webhook", "add", "-", "--json", input=receiver.url).stdout)
    receiver.replies = [reply(404)]
    refused = stack.cli("webhook", "test", added["id"])
    assert (refused.returncode, refused.stderr) == (
        1,
        "Not delivered: the receiver answered 404.\n",
    )
    receiver.take()

    job = stack.client.submit([CASE])
    assert receiver.take().verified(added["secret"])["text"] == f"Job {job.id} (spatter) succeeded"
    base, head = ({"cases": [CASE], "labels": {"side": side}} for side in ("old", "new"))
    experiment = stack.client.submit_experiment(base, head, max_rounds=1)
    message = receiver.take().verified(added["secret"])
    assert message["type"] == "experiment.ended"
    assert message["text"].startswith(f"Experiment {experiment.id}, new against old: too noisy (")
    assert message["data"]["metrics"][0]["ratio"] > 0

    assert message["text"] in stack.cli("webhook", "log", added["id"]).stdout
    assert receiver.url in stack.cli("webhook", "list").stdout
    stack.cli("webhook", "remove", added["id"], check=True)
    assert stack.client.webhooks() == []


def test_the_page_adds_tests_and_removes(stack, receiver):
    with chromium() as browser, Visitor(browser, stack.url) as visitor:
        page = visitor.page
        page.goto(stack.client.login_link())
        page.get_by_role("link", name="Webhooks").click()
        page.get_by_label("URL").fill(receiver.url + "/s3cret")
        page.get_by_label("Name").fill("<b>perf</b>")
        page.get_by_label("job.ended").uncheck()
        page.get_by_role("button", name="Add webhook").click()
        expect(page.locator("#secret")).to_contain_text("whsec_")
        secret = page.locator("#secret code").inner_text()
        expect(page.locator("h2")).to_contain_text("<b>perf</b>")
        assert "job.ended" not in stack.client.webhooks()[0].events

        page.get_by_role("button", name="Send a test").click()
        expect(page.locator("td .badge")).to_have_text("delivered")
        assert receiver.take().verified(secret)["type"] == "webhook.test"
        expect(page.locator("#secret")).to_be_hidden()
        page.wait_for_load_state()

        visitor.answers = [False, True]
        for _ in range(2):
            page.get_by_role("button", name="Remove").click()
        expect(page.locator("#webhooks")).to_contain_text("You have no webhooks")
