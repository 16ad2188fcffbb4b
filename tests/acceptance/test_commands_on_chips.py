"""The examples of users' own code, and a user's own ttnn, on simulated chips."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.commands import copy_of_example, need_sandbox
from tests.support.git import commit
from tests.support.needs import need, need_simulator
from tests.support.queue import CASE
from tests.support.stack import Cluster, Embedded

SUITE = ["pytest", "--benchmark-json=ttbench-out/bench.json"]
EMBEDDED = pytest.mark.parametrize("stack", ["embedded"], indirect=True)


@pytest.fixture(scope="module", params=["embedded", "postgresql and redis"])
def stack(request, tmp_path_factory):
    need_simulator()
    need_sandbox()
    folder = tmp_path_factory.mktemp("chips")
    with ExitStack() as cleanup:
        if request.param == "embedded":
            yield cleanup.enter_context(Embedded(folder, "sim:blackhole", "cpu"))
            return
        postgres, redis = map(request.getfixturevalue, ["postgres", "redis_server"])
        cluster = cleanup.enter_context(Cluster(folder, postgres.new_database(), redis.url))
        cluster.start_worker("sim:blackhole", "--commands", host="lab")
        yield cluster


def run_example(stack, folder, *argv, device="sim:blackhole"):
    """The job, and its metrics by name."""
    done = stack.cli("run", "--device", device, "--json", "--", *argv, cwd=folder)
    assert done.returncode == 0, done.stderr
    job = json.loads(done.stdout)
    return job, {each["name"]: each for each in job["results"][0]["metrics"]}


def compiled(stack):
    binaries = stack.folder.glob("*/users/*/kernels-*/**/*.elf")
    return {(file, file.stat().st_mtime_ns) for file in binaries if ".xip" not in file.name}


@pytest.mark.parametrize(
    ("name", "argv"), [("pytest-suite", SUITE), ("small-model", ["python", "model.py"])]
)
def test_an_example_that_times_things_stores_no_time_on_a_simulator(stack, tmp_path, name, argv):
    job, metrics = run_example(stack, copy_of_example(name, tmp_path), *argv)
    (result,) = job["results"]
    assert (result["fidelity"], result["verified"], result["time_s"]) == ("simulated", True, None)
    assert {each["unit"] for each in metrics.values()} <= {"cycles", "count", "bytes"}
    assert name != "pytest-suite" or "simulator" in job["warnings"][0]


def test_a_users_kernel_compiles_once_and_again_when_it_is_edited(stack, tmp_path):
    def cycles():
        _, metrics = run_example(stack, folder, "python", "run.py")
        assert {each["unit"] for each in metrics.values()} == {"cycles"}
        return max(each["value"] for each in metrics.values())

    folder = copy_of_example("own-kernel", tmp_path)
    first, binaries = cycles(), compiled(stack)
    assert any("prefix_sum" in str(file) for file, _ in binaries)
    assert cycles() == pytest.approx(first, abs=5) and compiled(stack) == binaries
    if isinstance(stack, Embedded):
        kernel = folder / "prefix_sum.cpp"
        kernel.write_text(f'#error "edited"\n{kernel.read_text()}')
        done = stack.cli("run", "--device", "sim:blackhole", "python", "run.py", cwd=folder)
        assert done.returncode == 1 and "edited" in done.stdout + done.stderr


@EMBEDDED
def test_the_cpu_variants_give_times_and_rates(stack, tmp_path):
    suite, model = (copy_of_example(name, tmp_path) for name in ("pytest-suite", "small-model"))
    _, metrics = run_example(stack, suite, *SUITE, "--cpu", device="cpu")
    assert len(metrics) > 1 and all(m["unit"] == "s" and m["value"] > 0 for m in metrics.values())
    _, metrics = run_example(stack, model, "python", "model.py", "--cpu", device="cpu")
    assert ("tokens/s", "higher") in {(m["unit"], m["better"]) for m in metrics.values()}


@EMBEDDED
def test_one_spatter_job_runs_on_two_releases_of_ttnn_and_compare_names_them(stack):
    pip = [sys.executable, "-m", "pip", "index", "versions", "--retries", "0", "ttnn"]
    need("0.80.0" in subprocess.run(pip, capture_output=True, text=True).stdout, "reach an index")
    jobs = []
    for version in ("0.80.0", "0.81.1"):
        flags = ["--device", "sim:blackhole", "--with", f"ttnn=={version}", "--wait", "--json"]
        done = stack.cli("submit", "-", *flags, input=json.dumps([CASE]))
        jobs.append(json.loads(done.stdout))
        assert done.returncode == 0, stack.client.log(jobs[-1]["id"])
        assert jobs[-1]["results"][0]["software"]["ttnn"] == version
    compared = stack.cli("compare", *(job["id"] for job in jobs))
    assert "ttnn: 0.80.0 -> 0.81.1" in compared.stdout and jobs[0]["device"] == jobs[1]["device"]


@EMBEDDED
@pytest.mark.timeout(900)  # four experiments of four runs each
def test_bisect_finds_the_commit_that_adds_two_per_cent_to_a_kernels_cycles(stack, tmp_path):
    folder = copy_of_example("own-kernel", tmp_path)
    kernel, line = (folder / "prefix_sum.cpp").read_text(), "    uint32_t sum = 0;\n"
    slower = kernel.replace(line, f'{line}    asm volatile(".rept 27; nop; .endr");\n')
    edits = [{}, {"NOTES": "1"}, {"prefix_sum.cpp": slower}, {"NOTES": "2"}]
    ids = [commit(folder, files) for files in edits]
    flags = ["--device", "sim:blackhole", "--threshold", "1%", "--json"]
    done = stack.cli("bisect", ids[0], ids[-1], *flags, "--", "python", "run.py", cwd=folder)
    found = json.loads(done.stdout)
    assert found["culprit"] == ids[2], done.stderr
    assert found["ratio"] == pytest.approx(1.02, abs=0.005)
