"""The pages of profiles, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor, texts_of
from tests.support.profiles import MODEL, on_host, op, write

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

ODD = "<img src=x onerror=alert(1)>"


def test_from_the_list_to_the_op_that_explains_a_difference(service, browser, tmp_path):
    for rows in [[on_host(ODD, 1)], MODEL, [*MODEL, op(ODD, 9000)]]:
        service.client.import_profiles([write(tmp_path, rows)], name="model", card="n300")
    with Visitor(browser, service.url, viewport={"width": 360, "height": 800}) as visitor:
        page = visitor.page
        page.goto(service.client.login_link())
        page.get_by_role("link", name="Profiles").click()
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("#causes tbody tr").first).to_contain_text("+9 us")
        page.locator("#causes").get_by_role("link", name=ODD).click()
        expect(page.get_by_text("There is none")).to_be_visible()
        page.get_by_role("link", name="profile 3").click()
        assert "Peak at HiFi2" in texts_of(visitor.download_svg())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("link", name="trace 0, replay 2").click()
        expect(page.locator("#ops tbody tr")).to_have_count(2)
        page.get_by_role("link", name="History").click()
        expect(page.get_by_role("link", name="profile 2")).to_be_visible()

    statuses = {
        200: ["1", "2/ops/1", "1/ops/1", "compare?base=1&head=2", "compare?base=2&head=2&code=z"],
        404: ["9", "2/ops/0"],
        422: ["x", "2?sort=x", "2?signpost=x", "compare", "compare?base=1&head=2&replay=1"],
    }
    for status, paths in statuses.items():
        for path in paths:
            assert service.http.get(f"/profiles/{path}").status_code == status, path
