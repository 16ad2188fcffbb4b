"""A worker or an API is killed while a command's files travel, are built, or run."""

import os
import subprocess

import pytest

from tests.support.commands import command, need_sandbox, processes_with, write_files
from tests.support.servers import until
from tests.support.stack import TTBENCH, Cluster, environment
from ttbench.models.files import MAX_UPLOAD_BYTES

# It stops here only the first time, for as long as the test needs.
PAUSE = "if mkdir $TTBENCH_CACHE/{0} 2>/dev/null; then sleep {0}; fi"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, redis_server):
    need_sandbox()
    folder = tmp_path_factory.mktemp("killed")
    with Cluster(folder, postgres.new_database(), redis_server.url) as cluster:
        cluster.worker = cluster.start_worker("cpu", "--commands", host="lab")
        yield cluster


def restart_api(cluster):
    cluster.api.kill()
    cluster.api.wait()
    cluster.api, _ = cluster.start_api(cluster.port)


def restart_worker(cluster, once_running):
    until(lambda: processes_with(once_running), "the pause")
    cluster.worker.kill()
    until(lambda: not processes_with(once_running), "the sandbox to end with its worker")
    cluster.worker = cluster.start_worker("cpu", "--commands", host="lab", wait=False)


def test_an_upload_goes_on_where_a_killed_api_left_it(cluster, tmp_path):
    (tmp_path / "data").write_bytes(data := os.urandom(2 * MAX_UPLOAD_BYTES))
    steps = []

    def progress(_files, sent, _total):
        steps.append(sent)
        if len(steps) == 2:
            restart_api(cluster)

    source = {"files": cluster.client.upload(tmp_path, progress)}
    assert steps[-1] == len(data) < cluster.client.file_usage().file_bytes < 1.01 * len(data)
    job, _ = cluster.run(command("cp data ttbench-out", source=source))
    cluster.client.download(*cluster.client.artifacts(job.id), tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == data


def test_a_build_and_a_run_that_lose_their_worker_start_again_from_clean_files(cluster, tmp_path):
    in_build, in_run = f"601.{os.getpid()}", f"602.{os.getpid()}"
    setup = [f"echo begun >> log; {PAUSE.format(in_build)}; echo built >> log"]
    source = {"files": cluster.client.upload(write_files(tmp_path, {"log": ""})), "setup": setup}
    script = f"echo ran >> log; cp log ttbench-out/; {PAUSE.format(in_run)}"
    job = cluster.client.submit(command(script, source=source))
    restart_worker(cluster, in_build)
    restart_worker(cluster, in_run)
    job = cluster.client.wait(job.id)
    assert (job.state, job.attempts, len(cluster.results(job))) == ("succeeded", 3, 1)
    cluster.client.download(*cluster.client.artifacts(job.id), tmp_path / "back")
    assert (tmp_path / "back").read_text().split() == ["begun", "built", "ran"]
    assert cluster.client.log(job.id).count("ttbench: setup") == 2


def test_run_shows_each_line_once_though_the_api_is_killed_in_its_build_and_run(cluster, tmp_path):
    marks = f"603.{os.getpid()}", f"604.{os.getpid()}"
    build, script = (f"seq {n}1 {n}3; sleep {marks[n]} || seq {n}4 {n}6" for n in (0, 1))
    env = environment(url=cluster.url, token=cluster.token)
    with subprocess.Popen(
        [*TTBENCH, "run", "--setup", build, "sh", "-c", script],
        env=env,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for mark in marks:
            (pause,) = until(lambda mark=mark: processes_with(mark), "the pause")
            cluster.api.kill()
            pause.terminate()
            restart_api(cluster)
        numbers = [int(line) for line in process.stdout if line.strip().isdigit()]
    assert (process.returncode, numbers) == (0, [*range(1, 7), *range(11, 17)])
