"""Reading metrics from the files that a command left."""

import json
import math
import pickle
import random
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.needs import shared_file
from ttbench.command.formats import MAX_SAMPLES, read_metrics
from ttbench.errors import InvalidInput, TooLarge
from ttbench.text import displayable


def google(*rows):
    return {"context": {"date": "2026-01-02T03:04:05+00:00", "num_cpus": 8}, "benchmarks": [*rows]}


def run(name, time, **more):
    row = {"name": name, "run_name": name, "run_type": "iteration", "threads": 1, "iterations": 9}
    return row | {"real_time": time, "cpu_time": 1, "time_unit": "ms"} | more


def pytest_file(**stats):
    rows = [{"fullname": name, "stats": each} for name, each in stats.items()]
    return {"machine_info": {"node": "n"}, "benchmarks": rows}


def lines(*objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def own(metric, value, unit="", **more):
    return {"metric": metric, "value": value, "unit": unit, **more}


def step(name, value, iteration=0):
    return {"iteration": iteration, "step_name": "decode", "name": name, "value": value}


def tt_metal(*steps):
    run = {"run_start_ts": "2026-01-05T10:00:00Z", "run_type": "demo", "ml_model_name": "llm"}
    return run | {"batch_size": 32, "measurements": [*steps]}


# Each format's file, and its metrics as (value, unit, better).
EXAMPLES = {
    "pytest": (
        pytest_file(a={"min": 1, "data": [3, 1, 2]}, b={"min": 4, "median": 5}, c={"mean": 6}),
        {"a": (1, "s", "lower"), "b": (4, "s", "lower"), "c": (6, "s", "lower")},
    ),
    "google": (
        google(*(run("Copy", t, bytes_per_second=8 / t, hits=3) for t in (4, 1, 2))),
        {
            "Copy": (0.001, "s", "lower"),
            "Copy/bytes_per_second": (4, "B/s", "higher"),
            "Copy/hits": (3, "", None),
        },
    ),
    "hyperfine": (
        {
            "results": [
                {"command": "sleep 1", "mean": 2, "times": [3, 1], "parameters": {"n": "1"}},
                {"command": "nap", "mean": 3, "median": 2, "parameters": {"n": "2"}},
            ]
        },
        {"sleep 1": (1, "s", "lower"), "nap[n=2]": (2, "s", "lower")},
    ),
    "action": (
        [
            {"name": "load", "unit": "µs", "value": "250"},
            {"name": "load", "unit": "MB", "value": 3, "range": "1"},
        ],
        {"load[µs]": (0.00025, "s", "lower"), "load[MB]": (3, "MB", "lower")},
    ),
    "bencher-v0": (
        {"add": {"latency": {"value": 500, "lower_value": 1}, "score": {"value": 2}}},
        {"add/latency": (5e-7, "s", "lower"), "add/score": (2, "", None)},
    ),
    "bencher-v1": (
        {"add": [{"parameters": {"n": 8, "fast": True}, "measures": {"throughput": {"p50": 7}}}]},
        {"add[fast=True,n=8]/throughput/p50": (7, "ops/s", "higher")},
    ),
    "tt-metal": (
        tt_metal(step("time(ms)", 9), step("time(ms)", 7, 1), step("top1", 0.5)),
        {
            "llm[batch=32]/decode/time(ms)": (0.007, "s", "lower"),
            "llm[batch=32]/decode/top1": (0.5, "", None),
        },
    ),
    "ttbench": (own("pcc", 0.99, better="higher"), {"pcc": (0.99, "", "higher")}),
}


@pytest.fixture
def read(tmp_path):
    """Reads one file's content, or several by name."""

    def read(content=None, *, files=None, simulated=False, **options):
        paths = {}
        for number, (name, each) in enumerate((files or {"out.json": content}).items()):
            text = each if isinstance(each, str | bytes) else json.dumps(each, indent=1)
            paths[name] = tmp_path / str(number)
            paths[name].write_bytes(text.encode() if isinstance(text, str) else text)
        return read_metrics(paths, simulated=simulated, **options)

    return read


def figures(reading):
    return {each.name: (each.value, each.unit, each.better) for each in reading.metrics}


@pytest.mark.parametrize("which", EXAMPLES)
@pytest.mark.parametrize("saved", ["plain", "sorted", "utf-8-sig", "utf-16"])
def test_each_format_is_known_by_its_content(read, which, saved):
    data, expected = EXAMPLES[which]
    text = json.dumps(data, indent=2, ensure_ascii=False, sort_keys=saved == "sorted")
    content = text.replace("\n", "\r\n").encode(saved) if "utf" in saved else text
    reading = read(files={"no-extension": content})
    assert (figures(reading), reading.warnings) == (expected, [])


def sample(name):
    reading = read_metrics({name: shared_file(f"formats/{name}.json")}, simulated=False)
    return {each.name: each for each in reading.metrics}, reading.warnings


REPEAT = "Repeat/iterations:4/manual_time"
DECODE = "example-llm[batch=32]/inference_decode/tokens/s"


@pytest.mark.parametrize(
    ("file", "count", "name", "value", "unit"),
    [
        ("pytest-benchmark", 6, "test_tiny.py::test_sum[1000]", 19.5099e-6, "s"),
        ("pytest-benchmark-saved", 1, "test_tiny.py::test_once[bf16]", 38.457e-6, "s"),
        ("gbench-basic", 6, "Device/iterations:4/manual_time", 2.5e-3, "s"),
        ("gbench-basic", 6, "Copy/4096/bytes_per_second", 75.521e9, "B/s"),
        ("gbench-repetitions", 2, REPEAT, 10e-6, "s"),
        ("gbench-aggregates-only", 2, REPEAT, 11e-6, "s"),
        ("gbench-awkward", 3, "Scan/256", 81.364e-9, "s"),
        ("hyperfine-scan", 2, "sleep 0.01", 11.36826e-3, "s"),
        ("hyperfine-awkward", 3, "nap", 10.9906e-3, "s"),
        ("hyperfine-awkward", 3, "true #2", 0, "s"),
        ("action-custom", 3, "compile time", 41.5, "s"),
        ("bmf-v0", 3, "matmul/1024/latency", 94e-6, "s"),
        ("bmf-v1", 2, "matmul[size=2048]/latency/p99", 710e-6, "s"),
        ("tt-metal-run", 3, DECODE, 805, "tokens/s"),
    ],
)
def test_the_right_values_of_the_samples(file, count, name, value, unit):
    metrics, _ = sample(file)
    assert (len(metrics), metrics[name].unit) == (count, unit)
    assert metrics[name].value == pytest.approx(value, rel=1e-5)
    assert metrics[name].better == ("lower" if unit == "s" else "higher")


def test_the_samples_of_the_samples():
    def of(file, name):
        return sample(file)[0][name].samples

    assert median(of("pytest-benchmark", "test_tiny.py::test_sum[1000]")) == pytest.approx(
        19.6001e-6
    )
    assert median(of("hyperfine-scan", "sleep 0.01")) == pytest.approx(11.5125e-3, rel=1e-5)
    assert of("gbench-repetitions", REPEAT) == [10e-6, 11e-6, 15e-6]
    assert of("tt-metal-run", DECODE) == [800, 810]
    assert sample("bmf-v0")[0]["decode/tokens-per-joule"].better is None


def test_the_faults_of_the_samples():
    named = [warning.rpartition(": ")[2] for warning in sample("gbench-awkward")[1]]
    assert named == ["'Fails'", "'Skips'", "'Ratio/hit_rate', 'Ratio/speedup'"]
    assert [each.rpartition(": ")[2] for each in sample("hyperfine-awkward")[1]] == [
        "'exit 3'",
        "'true'",
    ]
    assert sample("gbench-repetitions")[1] == []
    with pytest.raises(InvalidInput, match=r"gbench-truncated: .* cut short"):
        sample("gbench-truncated")


def test_a_real_run_of_pytest_benchmark(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('thing', [object()], ids=repr)\n"
        "def test_sum(benchmark, thing):\n"
        "    benchmark.pedantic(sum, [range(99)], rounds=3000)\n"
    )
    words = ["-m", "pytest", "-p", "no:cacheprovider", "--benchmark-json=out.json", "test_it.py"]
    # Without this run's variables, as pytest-benchmark times nothing in a worker of xdist.
    subprocess.run([sys.executable, *words], cwd=tmp_path, env={}, check=True, capture_output=True)
    (metric,) = read_metrics({"out.json": tmp_path / "out.json"}, simulated=False).metrics
    stats = json.loads((tmp_path / "out.json").read_text())["benchmarks"][0]["stats"]
    assert metric.name == "test_it.py::test_sum[<object object>]"
    assert (metric.value, len(metric.samples)) == (stats["min"], MAX_SAMPLES)


def test_google_s_aggregates_errors_and_twins(read):
    def aggregate(kind, time):
        return run("Fast", time, run_type="aggregate", aggregate_name=kind)

    reading = read(
        google(
            *(aggregate("mean", 3), aggregate("median", 2), aggregate("cv", math.nan)),
            {"name": "Fast_BigO", "run_type": "aggregate", "big_o": "N"},
            *(run("Flaky", 5), run("Flaky", 0, error_occurred=True, error_message="secret")),
            *(run("Twin", 0, skipped=True, family_index=1), run("Twin", 7, family_index=2)),
        )
    )
    assert figures(reading) == {"Fast": (0.002, "s", "lower"), "Twin #2": (0.007, "s", "lower")}
    assert len(reading.warnings) == 3 and "secret" not in str(reading.warnings)


def test_a_locale_s_commas_in_google_s_integers(read):
    text = json.dumps(google(run("a", 2, iterations=1234567)), indent=1)
    text = text.replace("1234567", "1,234,567").replace('"num_cpus": 8', '"num_cpus": 1,024')
    assert figures(read(text)) == {"a": (0.002, "s", "lower")}


def test_a_failed_or_killed_hyperfine_run_has_no_figure(read):
    rows = [{"command": str(c), "mean": 1, "exit_codes": [0, c]} for c in (0, 137, None)]
    reading = read({"results": rows})
    assert list(figures(reading)) == ["0"] and "'137', 'None'" in reading.warnings[0]


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("tokens/s/user", "tokens/s/user"),
        ("decode_t/s/u", "t/s/u"),
        ("tokens_per_sec_per_user", "tokens/s/user"),
        ("latency_ms", "s"),
        ("kernel [cycles]", "cycles"),
        ("time_to_token", ""),
        ("items", ""),
    ],
)
def test_tt_metal_s_names_hint_at_units(read, name, unit):
    assert read(tt_metal(step(name, 1))).metrics[0].unit == unit


def test_a_repeated_name_becomes_samples(read):
    rates = [own("rate", value, "tokens/s") for value in (1, 9, 2)]
    times = [own("t", 1, "s"), own("t", 30, "ms", samples=[30, 20])]
    reading = read(lines(*rates, *times, own("mine", 5, samples=[1, 2])))
    assert [(each.value, each.samples) for each in reading.metrics] == [
        (2, [1, 9, 2]),
        (0.02, [1, 0.03, 0.02]),
        (5, [1, 2]),
    ]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e31, 10**400])
def test_a_number_that_cannot_be_stored_drops_its_metric(read, value):
    reading = read(lines(own("a", value), own("b", 1, samples=[1, value]), own("c", 1)))
    assert list(figures(reading)) == ["c"] and reading.warnings[0].endswith(": 'a', 'b'")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (json.dumps(google(run("a", 1)))[:-30], "cut short"),
        (json.dumps(google(run("a", 1))) + "\nsecret", "not valid"),
        (lines(google(), google()), "a file of its own"),
        (lines(own("a", 1)) + "secret\n", "line 2"),
        (lines(own("a", 1), [2]), "each line must be an object"),
        (lines(own("a", "secret")), "a value of 'a' is not a number"),
        (lines(own("a", True)), "not a number"),
        (lines({"metric": "a"}), "a value of 'a' is missing"),
        (lines(own("a", 1, better="secret")), "lower, higher or null"),
        (lines(own("a", 1, "ms"), own("a", 1, "MB")), "changes from 'ms' to 'MB'"),
        (lines(own(" ", 1)), "needs a `metric`"),
        (lines(own("a", 1)).encode() + b'{"metric": "\xb5", "value": 1}', "not UTF-8"),
        (lines(own("a", 1)) + "[" * 100_000, "nested too deeply"),
        ([{"name": "a", "unit": "s", "value": "1,5"}], "not a number"),
        (google(run("a", 1, time_unit="secret")), "time_unit"),
        ({"add": {"latency": {"value": "secret"}}}, "not a number"),
    ],
    ids=lambda each: str(each)[-20:],
)
def test_a_malformed_file_is_named_and_not_quoted(read, content, message):
    with pytest.raises(InvalidInput, match=f"^out.json: .*{message}") as caught:
        read(content)
    assert "secret" not in str(caught.value)


def test_other_files_are_only_artifacts(read):
    others = [
        *(b"", b"\x89PNG\r\n\x1a\n\0", b"\0\0\0\0", "[INFO] started", "{broken", "[" * 9999),
        *({}, [], [1], {"a": {"b": {"value": "red"}}}, {"results": [{"loss": 1}]}),
        {"traceEvents": [{"name": "op", "ts": 1}]},
        {"metric": "accuracy", "epochs": 3},
        pickle.dumps({"metric": "a", "value": 1}),
    ]
    reading = read(files={f"{number}.out": each for number, each in enumerate(others)})
    assert (reading.metrics, reading.warnings) == ([], [])


def test_files_that_were_meant_as_metrics_get_advice(read):
    pickled = {"run/partial_run_1.pkl": b"\x80\x04."}
    assert "complete_run_*.json" in read(files=pickled).warnings[0]
    assert read(files=pickled | {"whole": tt_metal(step("a", 1))}).warnings == []
    assert "--benchmark_out" in read('Opening\n{"context": {"mhz_per_cpu": 9').warnings[0]
    assert "list no benchmark: 'out.json'" in read(pytest_file()).warnings[0]


def test_a_large_file_in_no_format_is_not_read(tmp_path):
    with (tmp_path / "trace.json").open("wb") as file:
        file.write(b'{"traceEvents": [' + b'{"ts": 1},' * 9999)
        file.truncate(2**28)
    tracemalloc.start()
    try:
        assert read_metrics({"trace.json": tmp_path / "trace.json"}, simulated=False).metrics == []
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_the_limits(read):
    def many(count):
        return lines(*(own(f"m{number}", 1) for number in range(count)))

    assert len(read(many(999)).metrics) == 999
    for count in (1000, 100_000):
        with pytest.raises(TooLarge, match=r"out.json: .* at most 999 metrics"):
            read(many(count))
    with pytest.raises(TooLarge, match="bytes of JSON"):
        read(many(1) + " " * 2**25)
    with pytest.raises(TooLarge, match=r"^b: .* arrays and objects"):
        read(files={name: lines(own(name, 1, extra=[[]] * 130_000)) for name in "ab"})


@pytest.mark.parametrize(
    "as_file", [lambda s: pytest_file(a={"data": s}), lambda s: own("a", 1, "s", samples=s)]
)
def test_thinning_keeps_the_best_sample_and_the_distribution(read, as_file):
    generator = random.Random(1)
    samples = [generator.lognormvariate(0, 1) for _ in range(30_000)]
    (metric,) = read(as_file(samples)).metrics
    assert len(metric.samples) == MAX_SAMPLES
    assert (metric.value, max(metric.samples)) == (min(samples), max(samples))
    assert median(metric.samples) == pytest.approx(median(samples), rel=0.005)


def test_a_simulator_keeps_only_cycles_sizes_and_counts(read):
    units = ["cycles", "KiB", "bytes", "count", "ms", "B/s", "bytes/s", "cycles/s", "%", ""]
    reading = read(lines(*(own(f"in {u}.", 1, u) for u in units)), simulated=True, lower=["in %."])
    assert [each.unit for each in reading.metrics] == units[:4]
    (warning,) = reading.warnings
    assert all(f"'in {unit}.'" in warning for unit in units[4:])


def test_lower_and_higher(read):
    content = lines(*(own(name, 1, "ms") for name in ("t[1]", "t[2]", "t1", "u", "v")))
    reading = read(content, higher=["t[*]", "[uv]", "nope", "wall_time"], lower=["t[1]", "v*"])
    assert [each.better for each in reading.metrics] == [
        "lower",
        "higher",
        "lower",
        "higher",
        "lower",
    ]
    assert [each.rpartition(": ")[2] for each in reading.warnings] == ["'nope'", "'v'"]


def test_names_are_fit_to_store(read):
    names = ["wall_time", "outcome", "a\0\x1b[2J\n\ud800b", "x" * 300 + "1", "x" * 300 + "2"]
    reading = read(lines(*(own(name, 1, "u" * 99) for name in names)))
    found = list(figures(reading))
    assert found[:3] == ["user.wall_time", "user.outcome", r"a\x00\x1b[2J\n\ud800b"]
    assert [len(name) for name in found[3:]] == [256, 256]
    assert len(reading.metrics[0].unit) == 64 and len(reading.warnings) == 1


def test_one_name_in_two_files_is_an_error(read):
    with pytest.raises(InvalidInput, match=r"^b: 'x' is also in a"):
        read(files={"b": own("x", 1), "a": own("x", 2)})


_KEYS = [
    "metric",
    "value",
    "unit",
    "samples",
    "name",
    "data",
    "stats",
    "measures",
    "parameters",
    "latency",
    "real_time",
]
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=3)
    ),
    max_leaves=6,
)


def _places(data):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _places(data[key])


@settings(max_examples=600)
@given(st.sampled_from(list(EXAMPLES)), st.data())
def test_any_json_gives_storable_metrics_or_one_of_our_errors(tmp_path_factory, which, data):
    root = [json.loads(json.dumps(EXAMPLES[which][0]))]
    for _ in range(data.draw(st.integers(1, 2))):
        places = list(_places(root))
        parent, key = places[data.draw(st.integers(0, len(places) - 1))]
        parent[key] = data.draw(_JSON)
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(root[0])[: data.draw(st.none() | st.integers(0, 400))])
    with suppress(InvalidInput, TooLarge):
        for metric in read_metrics({"any.json": path}, simulated=False).metrics:
            assert 0 < len(metric.name) <= 256 and displayable(metric.name) == metric.name
            assert all(abs(number) <= 1e30 for number in [metric.value, *metric.samples])
