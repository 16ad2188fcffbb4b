import json
import re
from itertools import product

import pytest

from tests.api.dashboard.team import sweep
from tests.support.results import CHIP, config, measurement, store, store_job

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def counted(counts, **fields):
    """With this count at each stride."""
    return [
        measurement(config=config(f"UNIFORM:8:{stride}", count=count), **fields)
        for stride, count in counts.items()
    ]


def plotted(service, query=""):
    """Each line's strides and jobs, by what its name has after the device and kernel."""
    text = service.http.get(f"/stride?{query}").raise_for_status().text
    traces = json.loads(re.search("data-figure='(.*?)'", text)[1])["data"]
    found = {t["name"].partition("gather")[2].strip(" ,"): t for t in traces}
    assert len(found) == len(traces)
    return {name: (t["x"], list(dict.fromkeys(t["customdata"]))) for name, t in found.items()}


def test_sizes_are_apart_in_one_job_and_in_a_job_for_each_case(service):
    for stride, count in product((1, 2, 4), (2048, 1024)):
        store_job(service.database, counted({stride: count}))
    both = store_job(service.database, sweep([1, 2, 4, 8], 512) + sweep([1, 2, 4, 8], 256))
    delta = "delta=8\N{MULTIPLICATION SIGN}stride"
    assert plotted(service) == {
        "count=2048 delta=8": ([1, 2, 4], [1, 3, 5]),
        "count=1024 delta=8": ([1, 2, 4], [2, 4, 6]),
        f"count=512/stride {delta}": ([1, 2, 4, 8], [both]),
        f"count=256/stride {delta}": ([1, 2, 4, 8], [both]),
    }


def test_a_repeat_replaces_a_sweep_only_if_it_is_whole(service):
    for strides in ([1, 2, 4], [1, 2, 4], [1, 2]):
        store_job(service.database, sweep(strides, 512))
    assert plotted(service) == {"job 2": ([1, 2, 4], [2]), "job 3": ([1, 2], [3])}
    page = service.http.get("/stride").text.partition("1 earlier sweep,")[2]
    (oldest,) = re.findall(r'name="sweep" value="(\d+)">', page)  # offered, and not ticked
    assert plotted(service, f"sweep={oldest}") == plotted(service, "job_id=1")

    service.http.post("/v1/retractions", json={"job_id": 2}).raise_for_status()
    assert plotted(service) == {"job 1": ([1, 2, 4], [1]), "job 3": ([1, 2], [3])}


def test_commits_branches_and_options_are_not_spliced(service):
    store_job(service.database, sweep([1, 2], 512, labels={"commit": "a"}))
    store_job(service.database, sweep([4, 8], 512, labels={"commit": "b"}))
    store_job(service.database, sweep([16], 512, labels={"commit": "b", "branch": "tiling"}))
    store_job(service.database, sweep([32], 512, labels={"commit": "b"}, options={"cores": 4}))
    lines = sorted(strides for strides, _ in plotted(service).values())
    assert lines == [[1, 2], [4, 8], [16], [32]]


def test_counts_that_follow_no_rule_are_one_sweep(service):
    store_job(service.database, counted({1: 1000, 2: 700, 4: 90}))
    store(service.database, counted({1: 64, 2: 64}))
    assert plotted(service) == {"count=90..1000": ([1, 2, 4], [1]), "count=64": ([1, 2], [None])}


def test_a_job_that_is_read_only_in_part_is_left_out_with_a_notice(service, monkeypatch):
    monkeypatch.setattr("ttbench_api.dashboard.views.stride._NEWEST", 5)
    store_job(service.database, sweep([1, 2, 4], 512, CHIP, 0))
    store_job(service.database, sweep([1, 2, 4], 256, CHIP, 1))
    assert plotted(service) == {"": ([1, 2, 4], [2])}
    assert "Only the newest 5 results" in service.http.get("/stride").text
