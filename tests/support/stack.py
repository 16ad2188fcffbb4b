"""The service as real processes: embedded, or as a cluster on PostgreSQL and Redis."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.servers import free_port, until
from ttbench import Client
from ttbench.client.http import running_url
from ttbench.errors import Unavailable
from ttbench.settings import Settings

TTBENCH = [sys.executable, "-m", "ttbench_cli"]
START_S = 240


def environment(**settings):
    """This process's environment, with only these ttbench settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TTBENCH_")}
    return kept | {f"TTBENCH_{name.upper()}": str(value) for name, value in settings.items()}


def cli(*args, env, **options):
    command = [*TTBENCH, *map(str, args)]
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def executors(process):
    """The executors under a worker or `ttbench up`."""
    found = []
    for child in descendants(process):
        with suppress(psutil.Error):
            if any(word.endswith("launcher.py") for word in child.cmdline()):
                found.append(child)
    return [each for each in found if each.parent() not in found]


class Stack:
    """What both kinds of stack offer. Use one as a context manager."""

    proxies = None  # tests/deploy/proxies.py sets it, to put every stack behind them

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_file = self.folder / "stack.log"
        self.settings = {"data": self.folder / "data", "request_burst": 10**6, **settings}
        self.processes = []
        self.servers = ExitStack()

    def __enter__(self):
        try:
            if self.proxies:
                self.settings |= self.proxies.servers_for(self)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self.servers:
            self.stop()

    def public(self, api_url):
        """The address that users are given."""
        return self.proxies.in_front_of(self, api_url) if self.proxies else api_url

    def spawn(self, *args, prefix=(), **settings):
        with self.log_file.open("ab") as log:
            process = subprocess.Popen(
                [*prefix, *TTBENCH, *map(str, args)],
                env=environment(**self.settings | settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def await_start(self, process, condition, what):
        def started():
            assert process.poll() is None, f"{what} ended:\n{self.log_file.read_text()[-3000:]}"
            with suppress(Unavailable):
                return condition()

        return until(started, what, START_S, pause_s=0.25)  # asking often would slow the start

    def stop(self):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self.processes:
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self.processes.clear()

    def cli(self, *args, **options):
        env = environment(data=self.settings["data"], url=self.url, token=self.token)
        return cli(*args, env=env, **options)

    def run(self, body):
        """Submit and wait. Returns the job, and its results in the order of their cases."""
        job = self.client.wait(self.client.submit(body).id, timeout=START_S)
        return job, self.results(job)

    def results(self, job):
        return sorted(self.client.results(job_id=job.id), key=lambda each: (each.job_id, each.case))


class Embedded(Stack):
    def __init__(self, folder, *specs, flags=(), prefix=(), **settings):
        super().__init__(folder, **settings)
        self.specs, self.flags, self.prefix = specs, flags, prefix

    def start(self):
        devices = [word for spec in self.specs for word in ("--device", spec)]
        self.process = self.spawn("up", "--port", 0, *devices, *self.flags, prefix=self.prefix)
        settings = Settings(data=self.settings["data"])
        url = self.await_start(self.process, lambda: running_url(settings), "ttbench up")
        self.url = self.public(url)
        self.token = settings.token_file.read_text().strip()
        self.client = Client(self.url, self.token)


class Cluster(Stack):
    """An API on the given servers. Add workers with `start_worker`."""

    def __init__(self, folder, database_url, broker_url, **settings):
        super().__init__(folder, database_url=database_url, broker_url=broker_url, **settings)

    def start(self):
        env = environment(**self.settings)
        cli("db", "upgrade", env=env, check=True)
        self.token = cli("user", "add", "admin", "--admin", env=env, check=True).stdout.strip()
        self.port = free_port()
        self.api, self.client = self.start_api(self.port)
        self.url = self.client.url

    def start_api(self, port):
        process = self.spawn("api", "--port", port)
        client = Client(self.public(f"http://127.0.0.1:{port}"), self.token)
        self.await_start(process, client.me, "the API")
        return process, client

    def start_worker(self, spec="cpu", *args, host, wait=True, **options):
        """A worker with a host name and a data folder of its own."""
        settings = {"host_name": host, "data": self.folder / host, **options}
        process = self.spawn("worker", "--device", spec, *args, **settings)
        if wait:
            self.await_worker(process, host)
        return process

    def await_worker(self, process, host):
        def serving():
            return any(d.host == host and d.state != "offline" for d in self.client.devices())

        self.await_start(process, serving, f"the worker on {host}")
