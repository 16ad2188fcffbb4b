import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor
from tests.support.cabling import chain

NAME = "<i>lab</i> & #2"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_links_between_hosts_are_drawn_and_listed(browser, service):
    for text, host in zip(chain(2), ["lab1", NAME], strict=True):
        service.client.set_topology(text, host=host)
    with Visitor(browser, service.url) as visitor:
        page = visitor.page
        page.goto("/topology")
        visitor.log_in(service.token)
        expect(page.locator(".drawing .host")).to_have_count(2)
        expect(page.locator(".drawing .between-hosts")).to_have_count(1)
        row = page.locator("tbody tr").first
        expect(row.get_by_role("cell")).to_have_text([NAME, "lab1", "2", "0-3"])

        row.get_by_role("link", name=NAME).click()
        expect(page.get_by_text(f"Only the host {NAME}")).to_be_visible()
        assert "2 chips, 1 link, 2 more to outside" in visitor.download_svg()
        page.get_by_role("link", name="cards").click()
        expect(page.locator(".chip")).to_have_count(4)
