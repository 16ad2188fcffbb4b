"""The pages of experiments, bisections and schedules."""

import json
import re
import shlex
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from tests.support.browser import Visitor, texts_of
from tests.support.commands import command, need_sandbox
from tests.support.results import measurement, store, store_job
from ttbench import Client
from ttbench.models.experiments import ExperimentSettings, PairedMetric
from ttbench_store.tables.experiments import ExperimentRow, RoundRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import ChangeRow
from ttbench_store.tables.schedules import ExplanationRow

HOSTILE = '<img src=x onerror=alert(1)>"a.b"&#é'
PHONE = {"viewport": {"width": 375, "height": 700}}


def side(name, figures, then="", **job):
    """A command that reports these times. `then` is more of its script."""
    lines = (json.dumps({"metric": m, "value": v, "unit": "s"}) for m, v in figures.items())
    report = f'echo {shlex.quote(chr(10).join(lines))} > "$TTBENCH_OUT/metrics.jsonl"'
    return command(f"{report}; {then}", labels={"side": name}, **job)


def ended(client, base, head, **settings):
    return client.experiment(client.submit_experiment(base, head, **settings).id, wait=120)


@contextmanager
def visiting(browser, client, path, **options):
    with Visitor(browser, client.url, **options) as visitor:
        visitor.page.goto(client.login_link())
        expect(visitor.page.locator("#devices")).to_be_visible()
        visitor.page.goto(path)
        yield visitor


def plotted(page):
    """The traces that Plotly has drawn, by name."""
    expect(page.get_by_text("Download SVG")).to_be_enabled()
    return {each["name"]: each for each in page.locator(".plot").evaluate("plot => plot.data")}


def html(stack, name, path):
    token = stack.client.add_token(name).token
    reply = httpx.get(stack.url + path, headers={"Authorization": f"Bearer {token}"})
    return reply.raise_for_status().text


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def user(stack, name):
    need_sandbox()
    return Client(stack.url, stack.client.add_user(name, commands=True).token)


@pytest.fixture(scope="module")
def author(cpu_stack):
    with user(cpu_stack, "experimenter") as client:
        yield client


@pytest.fixture(scope="module")
def stranger(cpu_stack):
    with user(cpu_stack, "stranger") as client:
        yield client


@pytest.fixture(scope="module")
def slower(author):
    steady = {f"steady {number}": 1 for number in range(120)}
    base = side("main", steady | {"gain": 2, HOSTILE: 1})
    head = side("<b>fix", steady | {"gain": 1, HOSTILE: 1.25}, "echo own-output")
    head["source"] = {"setup": ["true own-setup"]}
    head["cases"][0]["env"] = {"API_KEY": "hunter2"}
    experiment = ended(author, base, head, max_rounds=16)
    assert experiment.verdict == "slower", experiment.job.error
    return experiment


def test_an_experiment_shows_its_verdict_intervals_and_pairs(browser, author, slower):
    with visiting(browser, author, f"/jobs/{slower.id}") as visitor:
        page = visitor.page
        expect(page.locator(".headline")).to_contain_text(
            f"<b>fix is slower than main: {HOSTILE} +25.0%"
        )
        expect(page.locator(".sides")).to_contain_text("true own-setup")
        expect(page.locator("#log")).to_contain_text("own-output")
        assert "hunter2" not in page.content()

        rows = page.locator("#paired tbody tr")
        expect(rows).to_have_count(100)
        expect(rows.locator(".badge")).to_contain_text(["slower", "faster", "same"])
        worse, better = (rows.nth(at).locator("circle").bounding_box() for at in (0, 1))
        band = rows.first.locator("rect").bounding_box()
        assert better["x"] < band["x"] < band["x"] + band["width"] < worse["x"]

        rounds, head = author.rounds(slower.id, HOSTILE), plotted(page)["head: &lt;b&gt;fix"]
        assert head["y"] == [1.25] * slower.rounds
        filled = [not symbol.endswith("-open") for symbol in head["marker"]["symbol"]]
        assert filled == [each.head_first for each in rounds]
        assert "head: <b>fix" in texts_of(visitor.download_svg())
        page.locator(".plot").press("End")
        expect(page.locator(".hovertext")).to_contain_text(f"Round {slower.rounds}: head ran")

        page.get_by_role("link", name="gain").click()
        expect(page.locator("figcaption")).to_contain_text("gain, where lower is better")
        assert plotted(page)["base: main"]["y"] == [2] * slower.rounds
        page.get_by_label("Page 2").click()
        expect(rows).to_have_count(23)
        expect(rows.last).to_contain_text(re.compile(r"wall_time.*\(advisory\)", re.DOTALL))
        expect(rows.last.locator(".badge")).to_contain_class("undecided")

        page.goto(f"/jobs/{slower.id}?metric=%00none&page=9")
        expect(page.locator("#pairs")).to_contain_text("has no metric called")


def test_a_stranger_sees_the_findings_and_none_of_the_code(browser, stranger, slower):
    with visiting(browser, stranger, "/jobs?kind=experiment", **PHONE) as visitor:
        page = visitor.page
        row = page.locator("tr", has=page.get_by_role("link", name=str(slower.id), exact=True))
        expect(row).to_contain_text("slower")
        expect(row).to_contain_text(f"{slower.rounds} rounds")
        expect(row).to_contain_text("<b>fix against main")
        row.get_by_role("link").first.click()
        assert plotted(page)
        assert fits(page)
        for private in ("own-output", "own-setup", "hunter2", "TTBENCH_OUT", "Run again"):
            assert private not in page.content()


def test_a_live_experiment_shows_no_finding_until_it_has_one(browser, cpu_stack, author):
    slowing = "echo >> runs; sleep $(wc -l < runs)"  # so that the verdict is minutes away
    sides = [side(name, {"time": time}, slowing) for name, time in [("a", 1), ("b", 2)]]
    cpu_stack.client.drain_device("cpu")  # so that the plot arrives live
    try:
        experiment = author.submit_experiment(*sides, max_rounds=2000)
        with visiting(browser, author, f"/jobs/{experiment.id}") as visitor:
            page = visitor.page
            expect(page.locator("#paired")).to_contain_text("appear after the first round")
            cpu_stack.client.resume_device("cpu")
            early = page.wait_for_function(
                "() => document.querySelector('#paired .unbounded')?.closest('tr').outerHTML"
            ).json_value()
            assert "undecided" in early
            assert not any(finding in early for finding in ("<circle", "slower", "+100"))

            seen = len(plotted(page)["base: a"]["y"])
            page.locator(".plot").evaluate("plot => { plot.kept = true }")
            page.wait_for_function(
                "seen => document.querySelector('.plot').data[1].y.length > seen", arg=seen
            )
            assert page.locator(".plot").evaluate("plot => plot.kept")

            page.get_by_text("Cancel job").click()
            expect(page.locator(".headline")).to_contain_text("with no verdict")
            page.get_by_text("Run again").click()
            page.wait_for_url(re.compile(rf"/jobs/(?!{experiment.id}$)\d+$"))
            expect(page.locator(".headline")).to_contain_text("b against a")
            page.get_by_text("Cancel job").click()
            expect(page.locator("h1")).to_contain_text("cancelled")
    finally:
        cpu_stack.client.resume_device("cpu")


def test_a_bisection_is_followed_live_to_its_culprit(browser, cpu_stack, author, stranger):
    sides = [side(f"<i>v{n}", {"time": 1 if n < 4 else 1.5}) for n in range(12)]
    sides[5] = side("<i>v5", {}, "exit 1")
    cpu_stack.client.drain_device("cpu")
    try:
        bisection, unwanted = (author.submit_bisection(sides, max_rounds=8) for _ in range(2))
        with visiting(browser, author, f"/bisections/{unwanted.id}", **PHONE) as visitor:
            page = visitor.page
            page.get_by_text("Cancel bisection").click()
            expect(page.locator("h1")).to_contain_text("cancelled")

            page.goto("/bisections")
            page.get_by_role("link", name=f"Bisection {bisection.id}", exact=True).click()
            rows = page.locator("#sides tbody tr")
            expect(rows).to_contain_text(["<i>v0", "10 sides, from <i>v1 to <i>v10", "<i>v11"])
            page.get_by_text("Show all 12").click()
            expect(rows).to_have_count(12)
            path = f"/bisections/{bisection.id}"
            assert "Cancel bisection" not in html(cpu_stack, "stranger", path)

            cpu_stack.client.resume_device("cpu")
            expect(page.locator("h1")).to_contain_text("culprit found")
            expect(page.locator(".headline")).to_contain_text("<i>v4 made time worse (+50.0%)")
            expect(rows.filter(has_text="skipped")).to_contain_text("<i>v5")
            expect(page.locator("#experiments")).to_contain_text("nearer the first")
            assert fits(page)
            rows.filter(has_text="culprit").get_by_text("+50.0% against <i>v3").click()
            expect(page.locator(f"#verdict a[href='{path}']")).to_be_visible()
    finally:
        cpu_stack.client.resume_device("cpu")


def test_a_schedule_is_paused_and_run_from_its_page(browser, author, stranger):
    for client in (author, stranger):  # one name, so each button must say whose it means
        client.add_schedule("yearly", "0 2 1 7 *", command("exit 3"), timezone="Asia/Tokyo")
    try:
        with visiting(browser, author, "/schedules", **PHONE) as visitor:
            page = visitor.page
            own, other = (page.locator("li", has_text=u) for u in ("experimenter", "stranger"))
            expect(own).to_contain_text("-06-30 17:00:00 UTC")
            expect(other.get_by_role("button")).to_have_count(0)
            own.get_by_text("Pause").click()
            expect(own).to_contain_text("not until it is resumed")
            assert author.schedule("yearly").paused
            own.get_by_text("Run now").click()
            page.wait_for_url(re.compile(r"/jobs/\d+$"))
            page.goto("/schedules")
            expect(own.locator(".wrong")).to_contain_text("1 of 1 cases failed")
            own.get_by_role("button", name="Resume").click()
            expect(own).to_contain_text("active")
            assert fits(page)
    finally:
        for client in (author, stranger):
            client.remove_schedule("yearly")


def store_experiment(database, metrics, rounds, state, fidelity="measured"):
    """In round N, every metric has N for base and N + 0.5 for head."""
    job_id = store_job(database, [measurement(0, 1)])
    contender = {"name": "side", "commit": None, "kind": "command", "runtime": "default"}
    with database.write() as session:
        job = session.get_one(JobRow, job_id)
        job.kind, job.state, job.cases_done = "experiment", state, rounds
        row = ExperimentRow(
            job_id=job_id,
            sides=[contender] * 2,
            settings=ExperimentSettings().model_dump(),
            seed=0,
            fidelity=fidelity,
            metrics=[metric.model_dump() for metric in metrics],
            verdict=metrics[0].verdict,
        )
        session.add(row)
        session.flush()
        for number in range(rounds):
            pairs = {metric.name: [number, number + 0.5] for metric in metrics}
            session.add(RoundRow(job_id=job_id, number=number, head_first=False, pairs=pairs))
    return job_id


def test_a_running_experiment_of_many_metrics_plots_only_its_latest_rounds(service):
    names = [*map(str, range(999)), HOSTILE + "\\"]
    metrics = [PairedMetric(name=name, rounds=203) for name in names]
    job_id = store_experiment(service.database, metrics, 203, "running")
    for name in ("7", names[-1]):
        text = service.http.get(f"/jobs/{job_id}", params={"metric": name}).text
        *_, head = json.loads(re.search("data-figure='(.*?)'", text)[1])["data"]
        assert head["y"] == [number + 0.5 for number in range(3, 203)]
        assert "The first 3 rounds will show" in text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_simulated_figures_say_so_wherever_they_show(service):
    exact = dict.fromkeys(("ratio", "low", "high"), 1.03)
    cycles = PairedMetric(name="c", unit="cycles", verdict="slower", base=100, rounds=1, **exact)
    job_id = store_experiment(service.database, [cycles], 1, "succeeded", "simulated")
    for path in ("/", "/jobs", f"/jobs/{job_id}"):
        text = service.http.get(path).text
        assert re.search('slower</span> <span class="badge simulated"', text), path
    assert "100 simulated cycles" in text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_change_shows_its_explanation_and_is_live_until_it_has_one(service):
    store(service.database, [measurement(at, 1 + at % 3 / 500 + at // 10) for at in range(20)])
    (change,) = service.http.get("/v1/changes").json()["items"]
    job_id = store_job(service.database, [])
    whose = {"job_id": job_id, "is_regression": True, "schedule": "nightly", "user": "ada"}
    for state in ("running", "not_reproduced"):
        with service.database.write() as session:
            row = ExplanationRow(**whose, state=state, summary="<b>c7", bisection_id=5)
            session.add(row)
            session.flush()
            session.execute(update(ChangeRow).values(explanation_id=row.id))
        for path in (f"/series/{change['series']}", "/changes"):
            text = service.http.get(path).text
            assert "&lt;b&gt;c7" in text
            assert 'href="/bisections/5"' in text
            assert ("data-live" in text) == ("being explained" in text) == (state == "running")
            assert ("not reproduced" in text) == (state != "running")
