"""The batch scripts, run as Slurm runs them: by bash, with a signal before the time limit."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.support.deployment import LONGEST_STOP_S, PATH_WITH_TTBENCH, ROOT, checker, run
from tests.support.hosts import Host
from tests.support.needs import need_program
from tests.support.queue import CASE, ENDLESS
from tests.support.servers import until
from tests.support.stack import cli, environment

SCRIPTS = sorted((ROOT / "deploy/slurm").glob("*.sbatch"))


@pytest.fixture
def batch(tmp_path):
    started = []

    def start(script, *args, gres="", **settings):
        (tmp_path / "scratch").mkdir(exist_ok=True)
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho ' Nodes=n1 Mem=0 GRES={gres}'\n")
        (tmp_path / "scontrol").chmod(0o755)
        env = environment(scratch=tmp_path / "scratch", data=tmp_path / "home", **settings)
        env |= {"PATH": f"{tmp_path}:{PATH_WITH_TTBENCH}", "SLURM_JOB_ID": "7"}
        command = [ROOT / f"deploy/slurm/{script}.sbatch", *args]
        with (tmp_path / "output").open("w") as output:
            process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=output, stderr=output)
        started.append(process)
        return process

    yield start
    for process in started:
        process.terminate()
        process.wait()


def test_the_shell_scripts_pass_shellcheck():
    others = [*ROOT.glob(".ci/*"), *ROOT.glob("backend/**/*.sh")]
    run(checker("shellcheck"), *SCRIPTS, *others)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_signal_comes_in_time(script):
    assert int(re.search(r"#SBATCH --signal=B:TERM@(\d+)", script.read_text())[1]) > LONGEST_STOP_S


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_cores_and_memory_are_asked_for_before_the_first_command(script):
    header = script.read_text().partition("\nset ")[0]  # sbatch reads no further
    assert {"cpus-per-task", "mem"} <= set(re.findall(r"(?m)^#SBATCH --([\w-]+)=", header))


@pytest.mark.parametrize("script", ["worker", "spatter"])
@pytest.mark.parametrize(
    ("gres", "outcome"),
    [
        ("r5accel:p150a:1(IDX:1)", "sees 0000:02:00.0\n"),
        ("gpu:1(IDX:1),r5accel:3(IDX:0,2-3)", "sees 0000:01:00.0,0000:03:00.0,0000:04:00.0\n"),
        ("gpu:1(IDX:0)", "error: this job has no file of the GRES r5accel"),
        ("r5accel:p150a:2(IDX:3-4)", "error: Slurm granted chip 4"),
    ],
)
def test_only_granted_chips_are_visible(batch, tmp_path, script, gres, outcome):
    host = Host(tmp_path)
    for place, number in enumerate([0, 2, 3, 10]):
        host.add_chip(number, f"0000:0{place + 1}:00.0")
    (tmp_path / "ttbench").write_text('#!/bin/sh\necho "sees $TT_VISIBLE_DEVICES"\n')
    (tmp_path / "ttbench").chmod(0o755)
    batch(script, gres=gres, system_root=host.root, database_url="-", broker_url="-").wait()
    output = (tmp_path / "output").read_text()
    assert output.startswith(outcome) and ("sees" in output) == ("sees" in outcome)


def has_a_result(scratch):
    for file in scratch.glob("*/ttbench.db"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as database:
            return database.execute("SELECT 1 FROM results").fetchone()
    return None


def test_the_time_limit_loses_no_finished_case(batch, tmp_path):
    need_program("flock")
    (tmp_path / "suite.json").write_text(json.dumps([CASE, ENDLESS]))
    process = batch("spatter", "-f", "suite.json", "--device", "cpu")
    until(lambda: has_a_result(tmp_path / "scratch") or process.poll() is not None, "a case", 240)
    assert not (tmp_path / "home").exists()
    process.terminate()
    assert process.wait() == 143, (tmp_path / "output").read_text()
    listed = cli("results", "--json", env=environment(data=tmp_path / "home"), check=True)
    assert [(each["case"], each["verified"]) for each in json.loads(listed.stdout)] == [(0, True)]
    assert len((tmp_path / "ttbench-7.jsonl").read_text().splitlines()) == 1
    assert not list(tmp_path.glob("scratch/*"))


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_suites_results_go_to_the_service_that_is_named(batch, service, tmp_path):
    (tmp_path / "suite.json").write_text(json.dumps([CASE]))
    named = {"url": service.url, "token": service.add_user("ann")}
    process = batch("spatter", "-f", "suite.json", "--device", "cpu", **named)
    assert process.wait() == 0, (tmp_path / "output").read_text()
    assert [(each.user, each.verified) for each in service.client.results()] == [("ann", True)]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_worker_hands_its_job_back_at_the_signal(batch, service, database_url, tmp_path):
    servers = {"database_url": database_url, "broker_url": f"sqla+sqlite:///{tmp_path}/broker.db"}
    process = batch("worker", "--device", "cpu", stop_grace_s=0.1, **servers)
    until(lambda: service.client.devices() or process.poll() is not None, "the worker", 240)
    job = service.client.submit([ENDLESS])
    until(lambda: service.client.job(job.id).state == "running", "the job to start")
    process.terminate()
    assert process.wait() == 0
    assert service.client.job(job.id).state == "queued"
    assert (tmp_path / f"scratch/ttbench-{os.getuid()}/devices").exists()
    assert not (tmp_path / "home").exists()
