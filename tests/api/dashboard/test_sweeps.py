import json
import re
from itertools import product

import pytest

from tests.api.dashboard.team import SIMULATOR, sweep
from tests.support.results import CHIP, CPU, config, measurement, store, store_job
from ttbench.kinds import get_kind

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


def test_a_share_is_drawn_only_where_a_peak_is_known_and_never_of_cycles(service):
    gpu = CHIP | {"name": "gpu1", "backend": "cuda", "card": "A100"}
    figures = {"bandwidth_mb_s": 128_000.0}
    store_job(service.database, sweep([1, 2], 512, peak_share=0.25, **figures))
    store(service.database, sweep([1, 2], 512, gpu, imported=True, peak_share=0.08, **figures))
    store(service.database, sweep([1, 2], 512, CPU, imported=True))
    simulated = {"time_s": None, "fidelity": "simulated", "device_cycles": 900}
    store_job(service.database, counted({1: 8, 2: 8}, device=SIMULATOR, **simulated))

    def drawn(query):
        text = service.http.get(f"/stride?{query}").raise_for_status().text
        plots = [json.loads(each)["data"] for each in re.findall("data-figure='(.*?)'", text)]
        return [{t["name"].split()[0]: t["y"][0] for t in plot} for plot in plots], text

    (bandwidths, cycles), _ = drawn("")
    assert bandwidths.keys() == {"A100", "p150a", "Some"} and cycles == {"wolfpine": 900}
    plots, text = drawn("measure=peak_share")
    assert plots == [{"A100": 8, "p150a": 25}, cycles]
    assert "leaves out 1 sweep" in text and "No peak is known for results of Some CPU," in text
    assert "1,600 GB/s for A100, 512 GB/s for p150a" in text and "skip the dense stores" in text


def test_a_case_s_sweep_gives_a_line_for_each_of_its_other_values(service):
    axes = {"stride": [1, 2, 4], "count": [64, 128, 256], "cores": [1, 2]}
    cases = get_kind("spatter").resolve([{"pattern": "UNIFORM:8:1:NR", "sweep": axes}], {}).cases
    store_job(service.database, [measurement(config=c.config, options=c.options) for c in cases])
    assert plotted(service) == {
        f"cores={cores} count={count}": ([1, 2, 4], [1])
        for count, cores in product(axes["count"], axes["cores"])
    }
