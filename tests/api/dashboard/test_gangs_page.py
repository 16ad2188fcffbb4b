import pytest
from playwright.sync_api import expect

from tests.support import clusters
from tests.support.browser import Visitor
from tests.support.queue import Queue


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_waiting_lease_shows_the_chips_that_are_kept_for_it(browser, service, tmp_path):
    queue = Queue(service.database)
    _, member = queue.add_machine(clusters.p150(tmp_path, 2))
    job_id = service.client.request_lease(60, chips=2, host="lab").job.id
    queue.claim(member)
    with Visitor(browser, service.url) as visitor:
        page = visitor.page
        page.goto("/")
        visitor.log_in(service.token)
        expect(page.get_by_text(f"Kept for job {job_id}")).to_have_count(2)
        page.goto(f"/jobs/{job_id}")
        expect(page.locator("#facts")).to_contain_text("it is next on lab/0, lab/1")
        expect(page.locator("#facts")).to_contain_text("a lease")
        page.get_by_role("button", name="Cancel job").click()
        expect(page.locator("#heading")).to_contain_text("cancelled")
        expect(page.get_by_role("button", name="Run again")).to_have_count(0)
    assert service.client.lease(job_id).job.members == []
