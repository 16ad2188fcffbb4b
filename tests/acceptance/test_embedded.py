"""`ttbench up`, as its users meet it."""

import json
import signal
import stat
import subprocess

import pytest

from tests.support.needs import need_program, need_simulator
from tests.support.queue import CASE, ENDLESS
from tests.support.servers import until
from tests.support.stack import Embedded, alive, cli, descendants, environment, executors
from ttbench import Client


def running(stack, body):
    job = stack.client.submit(body)
    until(lambda: stack.client.job(job.id).state == "running", "the job to start")
    return job


def test_a_suite_posted_with_curl_is_verified_and_then_warm(cpu_stack):
    suite = [{**CASE, "kernel": "Scatter", "name": "Zoë"}, {**CASE, "pattern": [3, 1, 4]}]
    curl = [need_program("curl"), "-sS", "--fail", "--data-binary", json.dumps(suite)]
    curl += ["-H", f"Authorization: Bearer {cpu_stack.token}", f"{cpu_stack.url}/v1/jobs"]
    job = cpu_stack.client.wait(json.loads(subprocess.check_output(curl))["id"])
    first = cpu_stack.results(job)
    assert [(r.name, r.verified, r.bytes) for r in first] == [("Zoë", True, 256), ("", True, 96)]
    assert first[0].bandwidth_mb_s == pytest.approx(256 / min(first[0].samples_s) / 1e6)
    _, again = cpu_stack.run(suite)
    assert [(r.cache, r.series) for r in again] == [("warm", r.series) for r in first]


def test_the_commands_submit_follow_and_report(cpu_stack, tmp_path):
    file = tmp_path / "suite.json"
    file.write_text(json.dumps([{**CASE, "name": "[red]\x1b[2J", "colour": 1}]))
    run = cpu_stack.cli("submit", file, "--wait", "--label", "commit=abc")
    assert run.returncode == 0, run.stderr
    assert "colour" in run.stderr and "verified" in run.stdout
    assert "[red]\\x1b[2J" in run.stdout

    (job,) = json.loads(cpu_stack.cli("jobs", "--limit", 1, "--json").stdout)
    shown = json.loads(cpu_stack.cli("show", job["id"], "--json").stdout)
    assert shown["results"][0]["labels"] == {"commit": "abc"}
    assert "case 0 verified" in cpu_stack.cli("logs", job["id"]).stdout
    run = cpu_stack.cli("cancel", 10**9, job["id"])
    assert run.returncode == 1 and "no job" in run.stderr and "already succeeded" in run.stdout
    assert "/cpu" in cpu_stack.cli("devices").stdout
    assert "gather UNIFORM:8:1" in cpu_stack.cli("check", file).stdout

    file.write_text(json.dumps([CASE, {**CASE, "count": 0}]))
    run = cpu_stack.cli("submit", file)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("error: cases[1].count") and "Traceback" not in run.stderr


def test_a_case_that_times_out_fails_alone_and_the_command_exits_with_1(cpu_stack):
    cpu_stack.run([CASE])  # so that compiling is not what takes the time
    run = cpu_stack.cli(
        "submit", "-", "--wait", "--json", "--timeout", 4, input=json.dumps([ENDLESS, CASE])
    )
    job = json.loads(run.stdout)
    assert (run.returncode, job["state"], job["attempts"]) == (1, "failed", 1)
    assert [result["verified"] for result in job["results"]] == [False, True]
    assert "4 s" in job["results"][0]["error"]


def test_cancelling_stops_a_running_case(cpu_stack):
    job = running(cpu_stack, [ENDLESS])
    assert cpu_stack.client.cancel(job.id).cancel_requested
    assert cpu_stack.client.wait(job.id, timeout=120).state == "cancelled"
    assert cpu_stack.run([CASE])[0].state == "succeeded"


def test_a_case_that_outlives_two_executors_fails_and_the_next_one_runs(cpu_stack):
    job = cpu_stack.client.submit([ENDLESS, CASE])
    for attempt in (1, 2):
        until(lambda n=attempt: cpu_stack.client.job(job.id).attempts == n, "the next attempt")
        (executor,) = executors(cpu_stack.process)
        spent = executor.cpu_times().user
        until(lambda e=executor, s=spent: e.cpu_times().user > s + 0.05, "the case to begin")
        executor.kill()
    job = cpu_stack.client.wait(job.id, timeout=120)
    assert job.error.startswith("1 of 2 cases failed; case 0: the executor died of signal 9")
    assert [result.verified for result in cpu_stack.results(job)] == [False, True]


def test_the_token_is_private_and_reaches_no_log_or_executor(cpu_stack):
    cpu_stack.run([CASE])
    data = cpu_stack.settings["data"]
    assert stat.S_IMODE((data / "token").stat().st_mode) == 0o600
    (executor,) = executors(cpu_stack.process)
    assert not [name for name in executor.environ() if name.startswith("TTBENCH_")]
    files = [cpu_stack.log_file, *(path for path in data.rglob("*") if path.is_file())]
    assert [path.name for path in files if cpu_stack.token.encode() in path.read_bytes()] == [
        "token"
    ]


def test_a_second_stack_or_worker_on_the_folder_is_refused(cpu_stack):
    env = environment(data=cpu_stack.settings["data"])
    assert "already running" in cli("up", "--port", 0, env=env).stderr
    run = cli("worker", "--device", "cpu", env=env)
    assert run.returncode == 1 and "the CPU" in run.stderr and "is held" in run.stderr


@pytest.mark.parametrize(
    ("number", "spec"), [(signal.SIGINT, "cpu"), (signal.SIGKILL, "sim:blackhole")]
)
def test_stopping_leaves_no_process_and_a_restart_has_jobs_results_and_kernels(
    tmp_path, number, spec
):
    if spec != "cpu":
        need_simulator()
    with Embedded(tmp_path, spec, database_url="") as stack:  # SQLite, also behind proxies
        done, (result,) = stack.run([CASE])
        assert result.cache == "cold"
        stack.client.drain_device(spec)
        queued = stack.client.submit([{**CASE, "count": 7}])
        family = descendants(stack.process)
        stack.process.send_signal(number)
        until(lambda: not alive(family), "every process to end")
        assert stack.process.wait() == (0 if number == signal.SIGINT else -number)

    env = environment(data=stack.settings["data"])
    assert json.loads(cli("show", done.id, "--json", env=env).stdout)["results"][0]["verified"]
    with stack:
        stack.client = Client(stack.url, cli("user", "rotate", "admin", env=env).stdout)
        assert cli("devices", env=env).returncode == 0
        stack.client.resume_device(spec)
        (result,) = stack.results(stack.client.wait(queued.id, timeout=200))
        assert (result.verified, result.cache) == (True, "disk")


def test_the_demo_prints_verified_results():
    run = cli("demo", "--no-fix", env=environment())
    assert run.returncode == 0, run.stderr
    on_simulator = "chip in this demo" not in run.stdout
    assert run.stdout.count("verified, simulated") == 4 * on_simulator
    assert run.stdout.count("verified") == 4 + 4 * on_simulator
