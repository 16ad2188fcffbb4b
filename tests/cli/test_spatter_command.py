import json
import signal
import subprocess
from functools import partial

import pytest

from tests.support.servers import until
from tests.support.stack import START_S, TTBENCH, cli, environment
from ttbench.models.jobs import Target
from ttbench.spatter.table import read_table
from ttbench_cli.service import devices_to_start


@pytest.fixture
def no_service(tmp_path):
    return lambda *args: cli(*args, env=environment(data=tmp_path / "data"))


def labelled(stack, label):
    return [job for job in stack.client.jobs() if job.labels == {"test": label}]


def test_the_table_shows_the_stored_results(cpu_stack):
    flags = ["-fstream-sim", "-bserial", "-l9", "--scale", "1/2", "--label", "test=table"]
    done = cpu_stack.cli("spatter", *flags)
    assert done.returncode == 0, done.stderr
    assert "these are ignored: -l/--count" in done.stderr
    table = read_table(done.stdout.splitlines())
    (job,) = labelled(cpu_stack, "table")
    results = cpu_stack.results(job)
    assert table.backend == "serial"
    assert [row.bytes for row in table.rows] == [2048, 2048, 4096, 2048, 2048]
    for row, result in zip(table.rows, results, strict=True):
        assert result.verified
        assert (result.config["scale"], result.options["threads"]) == ("1/2", 1)
        assert row.time_s == pytest.approx(result.time_s, rel=1e-5)
        assert row.bandwidth_mb_s == pytest.approx(result.bandwidth_mb_s, rel=1e-5)


def test_json_from_standard_input_on_a_named_device(cpu_stack):
    (device,) = cpu_stack.client.devices()
    suite = '{"name": "one", "pattern": [0, 3], "runs": 2, "colour": 1}'
    done = cpu_stack.cli("spatter", "-f", "-", "--device", device.name, "--json", input=suite)
    (result,) = json.loads(done.stdout)
    assert (result["name"], len(result["samples_s"])) == ("one", 2)
    assert "unknown key 'colour'" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-btenstorrent"], "). Only --device selects a simulator"),
        (["-l", 10**14], "bytes of host memory"),
    ],
)
def test_a_refusal_prints_no_table(cpu_stack, flags, cause):
    done = cpu_stack.cli("spatter", "-p0,1", *flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_failed_row_prints_nan_and_fails_the_command(cpu_stack):
    done = cpu_stack.cli("spatter", "-p0", "-d0", "-l", 10**13, "--timeout", "0.5", "-v0")
    assert done.returncode == 1
    assert done.stdout.splitlines()[1].split() == ["0", str(8 * 10**13), "nan", "nan"]
    assert "config 0 failed: " in done.stderr


def test_ctrl_c_cancels_the_job(cpu_stack):
    command = [*TTBENCH, "spatter", "-p0", "-d0", f"-l{10**13}", "--label=test=interrupt"]
    env = environment(url=cpu_stack.url, token=cpu_stack.token)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, preexec_fn=heed) as process:
        try:
            (job,) = until(lambda: labelled(cpu_stack, "interrupt"), "the job", START_S)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"", 130)
    assert cpu_stack.client.wait(job.id, timeout=START_S).state == "cancelled"


def test_with_no_service_the_results_outlive_the_command(no_service):
    done = no_service("spatter", "-pUNIFORM:8:1", "-l64", "-bserial")
    assert done.returncode == 0, done.stderr
    (row,) = read_table(done.stdout.splitlines()).rows
    (result,) = json.loads(no_service("results", "--json").stdout)
    assert row.bytes == result["bytes"] == 4096
    assert result["verified"]


def test_a_mistake_starts_nothing(no_service, tmp_path):
    done = no_service("spatter", "-pUNIFORM:99999999999:1")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: -p/--pattern: ")
    assert not (tmp_path / "data").exists()


def test_help_and_the_list_of_suites(no_service):
    done = no_service("spatter", "-h")
    assert done.returncode == 0
    assert "--pattern-gather" in done.stdout
    assert no_service("spatter", "-help").stdout == done.stdout
    listed = json.loads(no_service("suites", "--json").stdout)
    assert [suite["name"] for suite in listed if len(suite["cases"]) == 5] == [
        "stream",
        "stream-sim",
    ]


@pytest.mark.parametrize(
    ("target", "specs"),
    [
        ({}, []),
        ({"backend": "cpu"}, ["cpu"]),
        ({"backend": "tenstorrent"}, ["tt:all"]),
        ({"device": "sim:build/libttsim.so"}, ["sim:build/libttsim.so"]),
        ({"device": "lab/cpu:0-1"}, ["cpu:0-1"]),
        ({"device": "cpu-box/sim:wormhole"}, ["sim:wormhole"]),
        ({"device": "lab/0000:01:00.0"}, ["tt:0000:01:00.0"]),
        ({"device": "0000:01:00.0"}, ["tt:0000:01:00.0"]),
    ],
)
def test_only_the_devices_that_the_job_needs_are_started(target, specs):
    assert devices_to_start(Target(**target)) == specs
