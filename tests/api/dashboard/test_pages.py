import json
import re
from html import unescape

import pytest

from tests.api.dashboard.team import OTHER_CHIP, SIMULATOR
from tests.support.results import CHIP, CPU, config, hour, measurement, store, store_job

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def figures(reply):
    assert reply.status_code == 200
    return [json.loads(text) for text in re.findall("data-figure='(.*?)'", reply.text)]


def traces(figure):
    return {trace["name"]: (trace["x"], trace["y"]) for trace in figure["data"]}


def at_stride(stride, at, time_s, **fields):
    return measurement(at, time_s, **{"config": config(f"UNIFORM:8:{stride}")} | fields)


def simulated(stride, at, cycles):
    return at_stride(stride, at, None, fidelity="simulated", device=SIMULATOR, device_cycles=cycles)


def only_series(service):
    (series,) = service.http.get("/v1/series").json()["items"]
    return f"/series/{series['id']}"


def test_empty_pages_say_what_to_do_next(service):
    for path in ("/", "/jobs", "/series", "/changes", "/compare", "/stride", "/topology"):
        reply = service.http.get(path)
        advice = re.search(r'class="empty">(.*?)</(p|li)>', reply.text, re.DOTALL)[1]
        assert 'href="/submit' in advice or "ttbench worker" in advice, path


def test_a_bad_address_gives_a_page_that_names_the_cause(service):
    for path, status, cause in [
        ("/jobs/7", 404, "there is no job 7"),
        ("/jobs/seven", 422, "Type a job's number"),
        (f"/jobs/{2**64}", 422, "Type a job's number"),
        ("/jobs?state=done", 422, "state: "),
        ("/jobs?cursor=x", 422, "cursor: "),
        ("/jobs?user=%00", 422, "user: "),
        ("/series/none", 404, "there is no series"),
        ("/series/%00", 422, "series: "),
        ("/series?label=commit", 422, "Type KEY=VALUE"),
        ("/series?kernal=gather", 422, "kernal: unknown key"),
        ("/changes?since=2026", 422, "Type a date such as"),
        ("/compare?head=1&threshold=nan", 422, "Type a percentage"),
        ("/compare?head=1", 404, "head: there is no job 1"),
        ("/stride?fidelity=mock", 422, "fidelity: "),
        ("/topology?cluster=x", 404, "no such cluster"),
    ]:
        reply = service.http.get(path)
        assert reply.status_code == status, path
        assert cause in unescape(re.search('role="alert">(.*?)</p>', reply.text)[1])
    kept = service.http.get("/changes?since=2026").text
    assert re.search('name="since" value="2026"[^>]*aria-invalid="true"', kept)


def test_a_series_shows_its_runs_noise_failures_and_change(service):
    times = [1e-3 * (1 + at % 3 / 500) * (2 if at >= 10 else 1) for at in range(20)]
    runs = [measurement(at, time) for at, time in enumerate(times)]
    store(service.database, [*runs, measurement(20, None, verified=False, error="wrong")])
    path = only_series(service)

    (figure,) = figures(service.http.get(path))
    assert traces(figure)["no branch"] == (list(range(20)), times)
    assert traces(figure)["failed: no figure"][0] == [20]
    bands = [trace["y"][1:3] for trace in figure["data"] if "fill" in trace]
    assert bands == [pytest.approx([1e-3, 1.004e-3]), pytest.approx([2e-3, 2.008e-3])]
    (label,) = figure["layout"]["annotations"]
    assert (label["x"], label["text"]) == (10, "2.00\N{MULTIPLICATION SIGN} slower")

    (by_time,) = figures(service.http.get(f"{path}?axis=time&since=2024-01-01T05:00&device="))
    assert by_time["layout"]["annotations"][0]["x"] == "2024-01-01 10:00:00"
    (thinned,) = figures(service.http.get(f"{path}?max_points=10"))
    assert not [trace for trace in thinned["data"] if "fill" in trace]
    assert "No run of this series matches" in service.http.get(f"{path}?device=other").text


def test_simulated_cycles_have_a_plot_of_their_own(service):
    store_job(service.database, [at_stride(1, 0, 1e-3), at_stride(4, 0, 2e-3)])
    store_job(service.database, [simulated(1, 1, 500), simulated(4, 1, 900)])
    store(service.database, [at_stride(2, 2, 4e-3, device=CPU), at_stride(1, 3, 1e-3, device=CPU)])

    measured, cycles = figures(service.http.get("/stride"))
    assert traces(measured) == {
        "p150a (lab/0000:01:00.0) gather": ([1, 4], [65.536, 32.768]),
        "Some CPU (lab/cpu) gather": ([1, 2], [65.536, 16.384]),
    }
    assert traces(cycles) == {"wolfpine (lab/sim:blackhole) gather": ([1, 4], [500, 900])}
    assert cycles["layout"]["yaxis"]["title"]["text"] == "Simulated cycles"
    assert "B/s" not in json.dumps(cycles)


def test_a_change_of_one_chip_is_placed_in_commit_order_when_thinned(service):
    def run(number, device, time_s):
        labels = {"commit": f"c{number}", "commit_time": hour(number).isoformat()}
        return measurement(100 - number, time_s, labels=labels, device=device)

    store(service.database, [run(number, CHIP, 1e-3) for number in range(40)])
    store(service.database, [run(n, OTHER_CHIP, 1.3e-3 if n >= 25 else 1e-3) for n in range(40)])
    reply = service.http.get(f"{only_series(service)}?axis=time&max_points=20")
    (label,) = figures(reply)[0]["layout"]["annotations"]
    assert label["text"].endswith("slower, one chip")
    assert "2024-01-02 01:00:00" <= label["x"] < "2024-01-02 07:00:00"
    assert f"only {OTHER_CHIP['name']}</div>" in reply.text


def test_a_marked_change_that_vanishes_is_listed_as_such(service):
    store(service.database, [measurement(at) for at in range(8)])
    job = store_job(service.database, [measurement(at, 2e-3) for at in range(8, 14)])
    (change,) = service.client.changes()
    service.client.mark_change(change.id, "a hot room")
    service.http.post("/v1/retractions", json={"job_id": job}).raise_for_status()
    assert "a hot room" not in service.http.get("/changes").text
    marked = service.http.get("/changes?expected=true").text
    assert "a hot room" in marked
    assert "no longer found" in marked


def test_of_many_lines_main_and_the_latest_are_drawn(service):
    branches = ["main", *(f"b{number}" for number in range(10))]
    store(service.database, [measurement(n, labels={"branch": b}) for n, b in enumerate(branches)])
    reply = service.http.get(only_series(service))
    assert list(traces(figures(reply)[0])) == ["main", *branches[:3:-1], CHIP["name"]]
    assert reply.text.count('name="line"') == len(branches)


def test_a_filter_that_selects_nothing_or_is_ignored_says_so(service):
    store(service.database, [measurement(labels={"ref": "team/repo/refs/heads/main"})])
    for path in ("/series", only_series(service), "/changes", "/stride", "/jobs"):
        assert "The labels are: ref." in service.http.get(f"{path}?label=reff=x").text, path
    assert "Its values are: main." in service.http.get("/series?branch=mian").text
    assert "No series has a matching" in service.http.get("/series?branch=main&device=x").text
    assert "Jobs have no filter stat," in service.http.get("/jobs?stat=x").raise_for_status().text


def test_a_comparison_puts_the_worst_first(service):
    store_job(service.database, [simulated(stride, 0, 100) for stride in (1, 2, 3, 4)])
    broken = simulated(4, 1, None).model_copy(update={"verified": False, "error": "wrong at 3"})
    changed = [simulated(1, 1, 100), simulated(2, 1, 50), simulated(3, 1, 300), broken]
    reply = service.http.get(f"/compare?head={store_job(service.database, changed)}")

    assert re.findall('class="badge (.*?)"', reply.text) == ["broken", "slower", "faster", "same"]
    assert "wrong at 3" in reply.text
    (figure,) = figures(reply)
    assert traces(figure) == {"slower": ([3], [0]), "faster": ([0.5], [1]), "same": ([1], [2])}
    assert all("(simulated)" in label for label in figure["layout"]["yaxis"]["ticktext"])


def test_a_name_cannot_reorder_the_rest_of_a_page(service):
    store(service.database, [measurement(name="a\u202eb")])
    text = service.http.get("/series").text
    assert r"a\u202eb" in text and "\u202e" not in text
