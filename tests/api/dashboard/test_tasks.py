"""Ordinary tasks, in a browser, on one team's results. Each test undoes what it changes."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.api.dashboard import team as teams
from tests.api.dashboard.team import OTHER_CHIP, SLOW_COMMIT
from tests.support.browser import Visitor, texts_of
from tests.support.results import CHIP
from tests.support.service import Service
from ttbench.history.report import NO_SIMULATED_FIGURE
from ttbench_migrations import upgrade
from ttbench_store.database import Database

TIMES = "\N{MULTIPLICATION SIGN}"
WIDE, NARROW = {"width": 1280, "height": 1000}, {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    database = Database(url := f"sqlite:///{folder / 'ttbench.db'}")
    upgrade(database)
    with Service(database, url, folder) as service:
        team = teams.fill(service)
        team.service = service
        listed = service.client.series(include_all=True)
        team.paths = {(s.name or s.kernel, s.metric): f"/series/{s.id}" for s in listed}
        yield team
    database.close()


@pytest.fixture(scope="module")
def ada(browser, team):
    with Visitor(browser, team.service.url) as visitor:
        visitor.page.goto("/login")
        visitor.log_in(team.tokens["ada"])
        yield visitor


@pytest.fixture
def page(ada):
    ada.page.set_viewport_size(WIDE)
    ada.faults, ada.refusals = [], []
    yield ada.page
    faults, ada.faults = ada.faults, []
    assert not faults


def press(page, name):
    """A button that loads a page."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def address(page):
    return parse_qs(urlsplit(page.url).query)


def drawn(page):
    """The first plot's traces that are in its legend and have points."""
    expect(page.get_by_text("Download SVG").first).to_be_enabled()
    traces = page.locator(".plot").first.evaluate("plot => plot.data")
    return {t["name"]: t for t in traces if t.get("showlegend", True) and any(t["y"])}


def test_a_series_has_a_line_for_each_branch_and_the_choice_is_kept(page, team):
    page.goto(team.paths["nightly", "time"])
    lines = drawn(page)
    assert list(lines) == ["main", "tiling", "main, imported by bo"]
    main = lines["main"]
    points = list(zip(main["hovertext"], main["x"], main["marker"]["symbol"], strict=True))
    for chip, symbol in [(CHIP, "circle"), (OTHER_CHIP, "square")]:
        own = sorted((x, text, mark) for text, x, mark in points if chip["name"] in (text or ""))
        commits = [re.search(r"commit=c(\d+)", text)[1] for _, text, _ in own]
        assert list(map(int, commits)) == list(range(teams.COMMITS))
        assert {mark for _, _, mark in own} == {symbol}
        expect(page.locator(".legend")).to_contain_text(chip["name"])
    changes = page.get_by_role("region", name="Changes")
    expect(changes).to_contain_text(re.compile(rf"main\s*the whole line\s*commit c{SLOW_COMMIT}"))

    page.get_by_label("Along").select_option("time")
    press(page, "Show")
    assert address(page) == {"axis": ["time"]}
    page.get_by_role("checkbox", name=re.compile(r"^main \d")).uncheck()
    press(page, "Show")
    assert len(address(page)["line"]) == 2
    assert list(drawn(page)) == ["tiling", "main, imported by bo"]
    expect(page.get_by_role("checkbox", name=re.compile(r"^main \d"))).not_to_be_checked()
    expect(page.locator("main")).to_contain_text("No lasting change")


def test_a_series_keeps_its_dates_when_zoomed_and_works_by_keyboard(page, team):
    page.goto(team.paths["nightly", "time"])
    drawn(page)
    ticks = page.locator(".plot .xtick")
    before, box = ticks.all_text_contents(), page.locator(".nsewdrag").first.bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 0.2 * box["width"], middle)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.3 * box["width"], middle, steps=3)
    page.mouse.up()
    expect(ticks.first).not_to_have_text(before[0])
    zoomed = ticks.all_text_contents()
    assert len(zoomed) >= 3
    assert all(re.match("2024-01-0[3-6]", text) for text in zoomed), zoomed

    page.mouse.move(0, 0)
    page.reload()
    drawn(page)
    page.get_by_role("button", name="Show").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".hovertext")).to_contain_text("commit=c01")
    page.keyboard.press("Enter")
    page.wait_for_url(f"/jobs/{team.nightlies[1]}")

    page.go_back()
    page.get_by_text("earlier points").press("Enter")
    rows = page.get_by_role("region", name=re.compile("(Latest|Earlier) points")).locator(
        "tbody tr"
    )
    expect(rows).to_have_count(3 * teams.COMMITS + 6)
    rows.filter(has_text="commit=c00").first.get_by_role("link").first.press("Enter")
    page.wait_for_url(f"/jobs/{team.nightlies[0]}")


def test_sweeps_stay_whole_and_two_devices_make_a_figure(page, ada):
    chip, cpu = f"p150a ({CHIP['name']}) gather", "Some CPU (lab/cpu) gather"
    page.goto("/stride")
    assert {name: trace["x"] for name, trace in drawn(page).items()} == {
        f"{cpu} count=4096/stride": [1, 2, 4, 8],
        f"{chip} count=4096/stride": [1, 2, 4, 8],  # from two jobs
        f"{chip} count=256/stride": [1, 2, 4, 8],
        f"p150a ({OTHER_CHIP['name']}) gather count=4096/stride": [1, 2, 4, 8],
    }

    page.get_by_label("Device", exact=True).fill(CHIP["name"])
    page.get_by_role("button", name="Add another device").click()
    page.keyboard.type("lab/cpu")
    page.get_by_label("Scale").select_option("log")
    press(page, "Show")
    assert address(page) == {"device": [CHIP["name"], "lab/cpu"], "yaxis": ["log"]}
    assert len(drawn(page)) == 3
    page.locator(".legend .traces", has_text="count=256").locator(".legendtoggle").click()
    expect(page.locator(".scatterlayer .point")).to_have_count(8)
    texts = texts_of(ada.download_svg())
    assert [text for text in texts if "gather" in text] == [
        f"{cpu} count=4096/stride",
        f"{chip} count=4096/stride",
    ]
    assert {"200", "500", "1,000", "2,000"} <= set(texts)  # the ticks of a logarithmic axis

    page.get_by_role("checkbox", name="count=256").uncheck()
    press(page, "Show")
    assert list(drawn(page)) == [cpu, chip]
    assert len(address(page)["sweep"]) == 2


def test_a_comparison_names_chips_and_jobs_and_takes_a_percentage(page, ada, team):
    base, head = team.nightlies[SLOW_COMMIT - 1 : SLOW_COMMIT + 1]
    page.goto("/compare")
    page.get_by_label("Head").fill(str(head))
    page.get_by_label("Threshold").fill("7")
    press(page, "Compare")
    assert address(page) == {"head": [str(head)], "threshold": ["0.07"]}
    expect(page.get_by_label("Threshold (%)")).to_have_value("7")
    expect(page.locator("figcaption")).to_contain_text("The threshold is 7%")
    expect(page.locator("#notes")).to_contain_text("of the same line: main")
    for chip in (CHIP, OTHER_CHIP):
        row = page.get_by_role("row").filter(has=page.get_by_role("cell", name=chip["name"]))
        expect(row.locator(".badge")).to_have_text("slower")
        for job in (base, head):
            expect(row.get_by_role("link", name=f"job {job}")).to_have_attribute(
                "href", f"/jobs/{job}"
            )

    ada.refusals = [422]
    page.get_by_label("Threshold").fill("five")
    press(page, "Compare")
    expect(page.get_by_role("alert")).to_contain_text('cannot be "five". Type a percentage')


def test_filters_are_offered_kept_and_explained(page, ada):
    rows = page.locator("tbody tr")
    page.goto("/series?arch=blackhole")
    page.get_by_label("Name").fill("NIGHT")
    page.get_by_label("Label", exact=True).fill("suite=nightly")
    page.get_by_role("button", name="Add another label").click()
    page.keyboard.type("branch=main")
    page.get_by_label("Before").fill("2024-01-03")
    press(page, "Filter")
    wanted = {"name": ["NIGHT"], "label": ["suite=nightly", "branch=main"], "until": ["2024-01-03"]}
    assert address(page) == wanted | {"arch": ["blackhole"]}
    expect(rows).to_have_count(1)
    expect(rows.get_by_role("cell", name="4", exact=True)).to_be_visible()  # two nights, two chips

    page.get_by_label("arch=blackhole").uncheck()
    page.get_by_label("Label", exact=True).last.fill("branch=mian")
    press(page, "Filter")
    assert address(page) == wanted | {"label": ["suite=nightly", "branch=mian"]}
    expect(page.locator(".empty")).to_contain_text("branch=mian. Its values are: main, tiling.")

    ada.refusals = [422]
    page.get_by_label("Since").fill("last week")
    press(page, "Filter")
    expect(page.get_by_role("alert")).to_contain_text("Type a date such as 2026-01-31")
    page.goto("/series?kernal=softmax")
    expect(page.get_by_role("alert")).to_contain_text("perhaps kernel")
    page.get_by_label("Kernel or op").fill("softmax")
    press(page, "Filter")
    expect(rows).to_contain_text(["no figure"])


def test_a_second_note_is_kept_and_readable_in_a_narrow_window(page):
    page.set_viewport_size(NARROW)
    page.goto("/changes?label=suite=nightly")
    page.get_by_label("Why it is expected").fill("The new allocator is slower")
    press(page, "Mark expected")
    page.get_by_label("Another note").fill("and it will be tuned")
    press(page, "Add note")
    notes = page.locator(".note")
    expect(notes).to_have_text(["ada: The new allocator is slower", "ada: and it will be tuned"])
    box = notes.last.bounding_box()
    assert 250 < box["width"] <= NARROW["width"] - box["x"]
    press(page, "Unmark")
    expect(notes).to_have_count(0)


def test_a_simulated_op_shows_its_accuracy_and_why_it_has_no_figure(page, team):
    page.goto(team.paths["softmax", "cycles"])
    expect(page.locator("main")).to_contain_text(NO_SIMULATED_FIGURE)
    expect(page.locator(".ytitle")).to_have_text(["PCC", "Largest error"])
    assert drawn(page)["no branch"]["y"] == pytest.approx([0.9999, 0.9998, 0.9997])
    expect(page.locator("tbody tr").first).to_contain_text("PCC 0.999700, largest error 0.006")


def test_a_rate_that_falls_is_slower(page, team):
    page.goto("/changes")
    page.get_by_role("link", name="throughput").click()
    expect(page.locator(".ytitle")).to_have_text("throughput (tokens/s)")
    expect(page.locator(".annotation")).to_contain_text(f"1.25{TIMES} slower")
    expect(page.locator("figcaption")).to_contain_text("Higher is better")
    assert drawn(page)["main, imported by bo"]["y"][::SLOW_COMMIT] == [100, 80]

    page.goto("/compare?base=label:build=9&head=label:build=12")
    worst = page.locator("tbody tr").first
    expect(worst).to_contain_text(re.compile(r"throughput\s*slower\s*0.800.*80 tokens/s", re.S))


def test_an_owner_retracts_and_restores_results(page, team):
    job = f"/jobs/{team.nightlies[-1]}"
    marked = page.locator(".badge", has_text="retracted")
    with team.service.http_as(team.tokens["bo"]) as bo:
        assert "Retract" not in bo.get(job).raise_for_status().text

    page.goto(job)
    page.get_by_label("Why they are retracted").fill("<b>the fan</b> failed")
    press(page, f"Retract case 1 on {OTHER_CHIP['name']}")
    expect(marked).to_have_count(1)
    page.goto(team.paths["nightly", "time"])
    expect(page.get_by_role("region", name="Retracted runs")).to_contain_text("<b>the fan</b>")
    assert drawn(page)["main"]["customdata"].count(team.nightlies[-1]) == 1

    page.goto(job)
    press(page, "Retract all")
    expect(marked).to_have_count(2)
    press(page, "Restore all")
    expect(marked).to_have_count(0)
