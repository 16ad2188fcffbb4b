"""Benchmark programs' files, imported through the command."""

import io
import json
import sys
from dataclasses import replace

import pytest

from tests.support.needs import shared_file
from tests.support.queue import CARD, MOCK, SIMULATOR, Queue

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

CHIP = ["--name", "model", "--arch", "blackhole", "--card", "p150a"]


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_text(json.dumps(data))
        return tmp_path / name

    return write


def saved(day, **commit):
    cpu = {"brand_raw": "Some  CPU @ 3GHz"}
    return {
        "machine_info": {"node": "node7", "machine": "x86_64", "cpu": cpu},
        "commit_info": {"id": f"abc{day}", "time": "2026-01-01T01:00:00+01:00", "branch": "main"}
        | commit,
        "benchmarks": [{"fullname": "test_a", "stats": {"data": [day, day + 1]}}],
        "datetime": f"2026-01-0{day}T12:00:00",
    }


def rate(value):
    return [{"name": "rate", "unit": "points", "value": value}]


def stored(service):
    return sorted(service.client.results(include_all=True), key=lambda result: result.id)


def named(result):
    return {each.name: each for each in result.metrics}


def test_each_file_is_a_result_with_its_own_date_commit_and_cpu(ttbench, service, write):
    files = [write(f"{day}.json", saved(day)) for day in (1, 2)]
    assert ttbench("import", *files, "--name", "suite") == (
        0,
        "Results added: 2. Duplicates skipped: 0.\n",
    )
    first, second = stored(service)
    assert (first.kind, first.name, first.bytes, first.time_s) == ("command", "suite", 0, None)
    assert first.config == {"name": "suite", "argv": [], "env": []}
    assert (first.created_at.day, second.created_at.day) == (1, 2)
    assert first.labels == {
        "commit": "abc1",
        "commit_time": "2026-01-01T00:00:00.000000Z",
        "branch": "main",
    }
    assert (first.device.name, first.device.arch) == ("node7", "x86_64")
    assert first.device.card == "Some CPU @ 3GHz"
    assert named(first)["test_a"].series == named(second)["test_a"].series
    assert "added: 0. Duplicates skipped: 2" in ttbench("import", *files, "--name", "suite")[1]


def test_flags_overrule_the_file(ttbench, service, write):
    flags = ["--created-at", "2025-05-05", "--label", "commit=other", "--higher", "test_*"]
    assert ttbench("import", write("a", saved(1, dirty=True)), *CHIP, *flags)[0] == 0
    (result,) = stored(service)
    assert (result.created_at.year, result.labels) == (2025, {"commit": "other", "branch": "main"})
    assert (result.device.backend, result.device.card) == ("tenstorrent", "p150a")
    assert named(result)["test_a"].better == "higher"


def test_a_dirty_run_has_only_that_label(ttbench, service, write):
    assert "in no line" in ttbench("import", write("a", saved(1, dirty=True)), *CHIP)[1]
    assert stored(service)[0].labels == {"dirty": "true"}


def test_an_undated_file_is_a_duplicate_in_any_company(ttbench, service, write):
    a, b, c = (write(str(value), rate(value)) for value in (1, 2, 3))
    assert "added: 2." in ttbench("import", a, b, *CHIP)[1]
    assert "added: 1. Duplicates skipped: 2" in ttbench("import", c, b, a, *CHIP)[1]
    assert [named(each)["rate"].value for each in stored(service)] == [1, 2, 3]


def test_an_unknown_class_gets_one_warning(ttbench, write):
    status, text = ttbench("import", write("a", rate(1)), write("b", rate(2)), "--name", "x")
    assert status == 0 and text.count("class of device is unknown") == 1


def test_a_registered_device_gives_its_class(ttbench, service, write):
    queue = Queue(service.database)
    queue.add_device("lab/mesh", replace(CARD, mesh=(1, 2)))
    queue.add_device("lab/sim", SIMULATOR)
    queue.add_device("lab/mock", MOCK)
    file = write("a", [*rate(1), {"name": "kernel", "unit": "cycles", "value": 70}])

    def load(device, *flags):
        return ttbench("import", file, "--name", "x", "--device", device, *flags)[1]

    assert "warning" not in load("lab/mesh")
    assert "dropped: 'rate'" in load("lab/sim")
    assert "is a mock" in load("lab/mock")
    assert "card: that of lab/mesh is p150a" in load("lab/mesh", "--card", "n150")
    assert "class of device is unknown" in load("retired")
    mesh, simulated, retired = stored(service)
    assert (mesh.device.card, mesh.device.mesh, mesh.fidelity) == ("p150a", (1, 2), "measured")
    assert simulated.fidelity == "simulated" and "rate" not in named(simulated)
    assert retired.device.name == "retired"


def test_standard_input(ttbench, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(rate(1)).encode())))
    assert "added: 1." in ttbench("import", "-", *CHIP)[1]


@pytest.mark.parametrize(
    ("bad", "flags", "message"),
    [
        (rate("fast"), CHIP, "bad.json: a value of 'rate' is not a number"),
        ({"kind": "op"}, CHIP, "bad.json: this is in no format"),
        (saved(1) | {"datetime": "2999-01-01"}, CHIP, "bad.json: created_at: 2999-01-01 is in"),
        (rate(1), [], "Give --name"),
        (rate(1), ["--lower", "rate"], "need a --name"),
        (rate(1), [*CHIP, "--threads", "2"], "--threads describes a Spatter table"),
        (rate(1), [*CHIP, "--created-at", "soon"], "created_at: give a time"),
        (rate(1), [*CHIP, "--backend", "serial"], "backend: must be one of"),
    ],
)
def test_one_bad_file_adds_nothing(ttbench, service, write, bad, flags, message):
    status, text = ttbench("import", write("good.json", rate(5)), write("bad.json", bad), *flags)
    assert status == 1 and message in " ".join(text.split())
    assert stored(service) == []


def test_an_export_of_them_can_be_imported(ttbench, service, write, tmp_path):
    service.client.import_metrics([write("a", saved(1)), str(write("b", rate(1)))], name="x")
    out = tmp_path / "all.jsonl"
    ttbench("export", "-o", out)
    assert "added: 0. Duplicates skipped: 4" in ttbench("import", out, out)[1]


def test_metrics_may_be_named_time_and_cycles(ttbench, service, write):
    rows = [
        {"name": name, "unit": unit, "value": 2}
        for name, unit in [("time", "s"), ("cycles", "cycles")]
    ]
    assert ttbench("import", write("a", rows), *CHIP)[0] == 0
    assert {"time", "cycles"} <= named(stored(service)[0]).keys()


def test_the_samples_of_every_format(ttbench, service):
    folder = shared_file("formats")
    files = [each for each in sorted(folder.glob("*.json")) if "truncated" not in each.name]
    assert f"added: {len(files)}." in ttbench("import", *files, *CHIP)[1]
