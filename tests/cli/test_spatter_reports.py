"""Spatter's output as its versions and builds print it, imported through the command."""

import pytest

from tests.support.needs import shared_file
from tests.support.results import config, measurement, store_job

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

A100, GPU_TIMES = "NVIDIA A100-SXM4-40GB", [9.216e-06, 1.4336e-05, 6.144e-06]


@pytest.fixture
def load(ttbench):
    def load(output, *flags, suite="suite.json"):
        table, suite = shared_file(f"reports/spatter-{output}.out"), shared_file(f"reports/{suite}")
        return ttbench("import", table, "--suite", suite, *flags)

    return load


def stored(service, **filters):
    return sorted(service.client.results(**filters), key=lambda result: result.case)


@pytest.mark.parametrize(
    ("output", "times", "options"),
    [
        ("2.1-v2-configs", [0.000328517, 0.000168691, 4.73e-05], {"threads": 1}),
        ("1.1-quartiles", [0.0001284, 0.0003418, 1.732e-05], {"threads": 4}),
        ("2.1-launcher-line", [0.000412305, 0.000867114, 5.28903e-05], {"threads": 1}),
        ("0.4-three-columns", [0.0002065, 0.0005129, 3.094e-05], {"threads": 4}),
        ("2.1-mpi-4-ranks", [0.00047, 0.00099, 5.7e-05], {"threads": 1, "ranks": 4}),
    ],
)
def test_a_cpu_s_table(service, load, output, times, options):
    assert load(output, suite="suite.json.gz")[0] == 0
    results = stored(service)
    assert [(each.bytes, each.time_s) for each in results] == [
        (2**power, time) for power, time in zip((22, 21, 19), times, strict=True)
    ]
    assert options.items() <= results[0].options.items()


@pytest.mark.parametrize("output", ["2.1-v2-configs", "1.1-quartiles", "0.4-three-columns"])
def test_a_suite_with_the_same_bytes_and_other_cases_is_refused(service, load, output):
    status, text = load(output, suite="suite-same-bytes-other-cases.json")
    assert status and "config 0 of the table: it ran gather, not scatter" in text
    assert stored(service) == []


@pytest.mark.parametrize(
    "words", [["2.1-cuda"], ["2.1-cuda-no-banner", "--backend", "cuda", "--card", A100]]
)
def test_a_gpu_s_table(service, load, words):
    status, text = load(*words)
    assert status == 0 and "warning" not in text
    found = [(r.device.backend, r.device.card, r.time_s) for r in stored(service, backend="cuda")]
    assert found == [("cuda", A100, time) for time in GPU_TIMES]
    # Older programs have a closed set of backends.
    assert stored(service) == stored(service, kind="spatter") == []


def test_a_table_that_names_no_backend_gets_a_warning(load):
    assert "cpu is assumed" in load("2.1-cuda-no-banner")[1]


def test_a_gpu_and_a_cpu_stand_beside_a_chip_s_sweep_over_cores(service, ttbench, load):
    load("2.1-cuda", "--label", "on=gpu")
    load("2.1-v2-configs", "--label", "on=cpu", "--card", "EPYC", "--peak", "204.8")
    load("2.1-launcher-line", "--label", "on=other", "--card", "Xeon")
    case = {"config": config("UNIFORM:8:1:NR", count=65536), "bandwidth_mb_s": 128_000.0}
    on_chip = [measurement(**case, peak_share=0.25, options={"cores": n}) for n in (8, 64)]
    job = store_job(service.database, on_chip)

    def compared(base):
        return " ".join(ttbench("compare", f"label:on={base}", job, "--across")[1].split())

    text = compared("gpu")
    assert text.count("455,111 29.3% 128,000 25.0%") == 2
    assert f"1,555.2 GB/s for {A100}, 512 GB/s for p150a" in text and "dense stores" in text
    assert "12,767 6.2% 128,000 25.0%" in compared("cpu")
    text = compared("other")
    assert "10,173 - 128,000 25.0%" in text and "No peak is known for results of Xeon," in text


def test_a_share_of_the_peak_survives_an_export(service, load):
    status, text = load("2.1-cuda", "--peak", "400")
    assert status == 0 and "yours of 400 is used" in text and "faster than the peak" in text
    exported = b"".join(service.client.export())
    assert service.client.import_results(exported).duplicates == 3
    assert service.client.import_results(exported.replace(b'"unknown"', b'"other"')).added == 3
    shares = [result.peak_share for result in stored(service, backend="cuda")]
    assert shares[0] == shares[1] == pytest.approx(455.111 / 400)
