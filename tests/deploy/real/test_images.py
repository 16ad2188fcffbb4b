"""Jobs through the images' own files, entry points and users. No container engine takes part."""

import subprocess
from pathlib import Path

import pytest

from tests.support.deployment import run
from tests.support.needs import need_simulator
from tests.support.queue import CASE
from tests.support.servers import free_port
from tests.support.stack import Cluster
from ttbench import Client

pytestmark = pytest.mark.timeout(3600)

WHOLE_PROC = ("--bind", "/proc", "/whole-proc")  # to Linux, this is a /proc that is not covered


class FromImages(Cluster):
    def __init__(self, folder, images, database_url, broker_url):
        super().__init__(folder, database_url, broker_url)
        self.images = images
        self.servers_of = {"TTBENCH_DATABASE_URL": database_url, "TTBENCH_BROKER_URL": broker_url}

    def launch(self, container, *args, options=(), **settings):
        command = container.command(*args, settings=self.servers_of | settings, options=options)
        with self.log_file.open("ab") as log:
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self.processes[-1]

    def start(self):
        api, port = self.images.container("api"), str(free_port())
        run(*api.command("db", "upgrade", settings=self.servers_of))
        self.token = run(*api.command("user", "add", "ann", "--admin", settings=self.servers_of))
        self.url, self.token = f"http://127.0.0.1:{port}", self.token.strip()
        self.client = Client(self.url, self.token)
        process = self.launch(api, *api.config["Cmd"], "--host", "127.0.0.1", "--port", port)
        self.await_start(process, self.client.me, "the API")

    def serve(self, container, *args, host, **options):
        self.await_worker(self.launch(container, *args, TTBENCH_HOST_NAME=host, **options), host)
        return next(device for device in self.client.devices() if device.host == host)


@pytest.fixture(scope="module")
def stack(images, postgres, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from-images")
    with FromImages(folder, images, postgres.new_database(), redis_server.url) as stack:
        yield stack


def run_on(stack, device):
    job, results = stack.run({"cases": [CASE], "target": {"device": device.name}})
    assert job.state == "succeeded", stack.log_file.read_text()[-3000:]
    return [result.verified for result in results]


def test_the_cpu_worker_runs_a_job_and_by_default_no_command(stack, images):
    device = stack.serve(images.container("cpu-worker"), host="plain")
    assert run_on(stack, device) == [True]
    assert not device.commands


def test_a_covered_proc_refuses_commands_with_the_reason(stack, images):
    device = stack.serve(images.container("cpu-worker"), host="covered", TTBENCH_COMMANDS=1)
    assert "proc" in device.no_commands
    assert run_on(stack, device) == [True]


def test_with_a_whole_proc_a_command_runs_in_the_sandbox(stack, images, tmp_path):
    container = images.container("cpu-worker")
    device = stack.serve(container, host="whole", options=WHOLE_PROC, TTBENCH_COMMANDS=1)
    (tmp_path / "look.py").write_text(
        "import os\nprint(os.getuid(), 'sees the data:', os.path.exists('/var/lib/ttbench'))"
    )
    done = stack.cli("run", "--device", device.name, "--", "python", "look.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "10001 sees the data: False" in done.stdout


def test_the_card_worker_runs_a_job_once_it_is_given_a_simulator(stack, images):
    need_simulator()
    container = images.container("worker")
    # A stand-in for SFPI may be a script for the system's Python.
    container.change("pip install --no-cache-dir wolfpine; ln -s /usr/local/bin/python3 /usr/bin/")
    sfpi = Path("/opt/tenstorrent/sfpi")
    assert sfpi.is_dir(), f"the image gets this machine's SFPI, which must be in {sfpi}"
    arguments, options = ["worker", "--device", "sim:blackhole"], ["--ro-bind", sfpi, sfpi]
    device = stack.serve(container, *arguments, host="card", options=options)
    assert run_on(stack, device) == [True]
