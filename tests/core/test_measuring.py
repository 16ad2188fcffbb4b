import json
import subprocess
import sys

import numpy as np
import pytest

import ttbench
from ttbench.errors import InvalidInput
from ttbench.measuring import WrongAnswer

VALUES = np.linspace(-1, 1, 9)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Makes this a job, and reads what it has reported."""
    monkeypatch.setenv("TTBENCH_OUT", str(tmp_path))
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    (file := tmp_path / "metrics.jsonl").touch()
    return lambda: [json.loads(line) for line in file.read_text().splitlines()]


def test_report_takes_numpy_scalars(recorded):
    ttbench.report("latency", np.float32(1.5), unit="ms", better="lower")
    ttbench.report("steps", np.uint32(7))
    assert recorded() == [
        {"metric": "latency", "value": 1.5, "unit": "ms", "better": "lower", "samples": [1.5]},
        {"metric": "steps", "value": 7, "unit": "", "better": None, "samples": [7]},
    ]


def test_report_prints_outside_a_job(monkeypatch, capsys):
    monkeypatch.delenv("TTBENCH_OUT", raising=False)
    ttbench.report("latency", 1.5, unit="ms")
    assert capsys.readouterr().out == "latency: 1.5 ms\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", float("nan")), "finite"),
        (("x", np.float32("-inf")), "finite"),
        (("x", 10**400), "finite"),
        (("x", "1.5"), "must be a number, not str"),
        (("x", True), "not bool"),
        (("x", VALUES), "not ndarray"),
        (("", 1), "name must be"),
        (("x", 1, None), "unit"),
        (("x", 1, "s", "less"), "better must be"),
    ],
)
def test_report_refuses(recorded, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        ttbench.report(*arguments)
    assert recorded() == []


def test_processes_with_only_numpy_report_side_by_side(recorded):
    script = """
import sys
sys.modules.update(dict.fromkeys(["httpx", "pydantic", "ttnn"]))
import ttbench
for _ in range(20):
    ttbench.measure(int, runs=1000)
"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert [len(line["samples"]) for line in recorded()] == [1000] * 60


def test_measure_gives_a_time_and_a_rate_for_each_call(recorded, monkeypatch):
    durations, clock = iter([100, 3, 5, 1, 3]), [0]
    monkeypatch.setattr("ttbench.measuring.perf_counter", lambda: clock[0])

    def step():
        clock[0] += next(durations)
        return VALUES

    found = ttbench.measure(step, runs=2, calls=2, work={"tokens": 8}, reference=lambda: VALUES)
    assert (found.mode, found.samples, found.best, found.rates) == ("cpu", [4, 2], 2, {"tokens": 4})
    assert found.output is VALUES
    assert [tuple(line.values()) for line in recorded()] == [
        ("step.cpu.time", 2, "s", "lower", [4, 2]),
        ("step.cpu.tokens", 4, "tokens/s", "higher", [2, 4]),
    ]


def test_a_simulator_gives_no_time(recorded, monkeypatch, capsys):
    monkeypatch.setenv("TT_METAL_SIMULATOR", "somewhere")
    found = ttbench.measure(VALUES.copy, work={"tokens": 8}, reference=VALUES)
    assert (found.samples, found.best, found.rates, recorded()) == ([], None, {}, [])
    assert "A simulator gives no time" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("output", "check"),
    [
        (VALUES + 0.01, {"reference": VALUES}),
        (VALUES * 2, {"reference": VALUES, "pcc": 1}),
        ((VALUES, [np.inf]), {"reference": (VALUES, [np.inf])}),
    ],
)
def test_a_close_answer_passes(recorded, output, check):
    ttbench.measure(lambda: output, name="f", **check)
    assert len(recorded()) == 1


@pytest.mark.parametrize(
    ("output", "check", "message"),
    [
        (VALUES + 0.01, {"tolerance": 0.001}, r"9 of 9 elements .* at \[0\]"),
        (VALUES * 2, {"pcc": 0.99, "tolerance": 0.1}, "8 of 9 elements"),
        (-VALUES, {"pcc": 0.99}, "PCC is -1"),
        (VALUES * 0, {"pcc": 0.99}, "all the same"),
        (VALUES * np.nan, {}, "is nan"),
        (VALUES[None], {}, "shape"),
        (None, {}, "must return its output"),
        ([1001], {"reference": [1000]}, "tolerance of 0;"),
        ((VALUES, -VALUES), {"reference": (VALUES, VALUES)}, "in output 1"),
    ],
)
def test_a_wrong_timed_answer_has_no_figure(recorded, output, check, message):
    outputs = iter([VALUES, output])
    with pytest.raises(WrongAnswer, match=message):
        ttbench.measure(outputs.__next__, runs=1, **{"reference": VALUES} | check)
    assert recorded() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": None}, "give measure a name"),
        ({"device": 0}, "an open ttnn device"),
        ({"mode": "trace"}, "needs a device"),
        ({"warmup": 0}, "warmup must be"),
        ({"work": 32}, "what one call does"),
        ({"work": {"tokens": 0}}, "above 0"),
        ({"pcc": 0.99}, "need a reference"),
        ({"pcc": 0.99, "reference": np.ones(3)}, "use tolerance"),
    ],
)
def test_measure_refuses_before_it_runs(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        ttbench.measure(lambda: pytest.fail("it ran"), **{"name": "f"} | arguments)
