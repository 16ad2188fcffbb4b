"""Servers of our own, such as PostgreSQL and Redis, on loopback, for tests and benchmarks."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import redis


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, what, seconds=90, pause_s=0.05):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause_s)
    return value


def postgres_programs():
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).parent


class Server:
    """A server process with a folder and a port, both kept across `stop` and `start`."""

    stop_signal = signal.SIGTERM
    user = None

    def __init__(self, host="127.0.0.1"):
        self.host, self.port = host, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="ttbench-server-"))
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=log, stderr=log, user=self.user
            )

        def started():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            return self.answers()

        until(started, type(self).__name__)

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def stop(self, number=None):
        self.process.send_signal(number or self.stop_signal)
        self.process.wait()


class Postgres(Server):
    stop_signal = signal.SIGINT  # its fast shutdown
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def __init__(self, host="127.0.0.1", *, durable=False):
        super().__init__(host)
        self.durable = durable
        self._numbers = itertools.count()
        if self.user:
            shutil.chown(self.folder, self.user)
        initdb = [postgres_programs() / "initdb", "-D", "data", "-U", "ttbench", "-A", "trust"]
        initdb += ["--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        command = [postgres_programs() / "postgres", "-D", "data", "-k", "", "-h", self.host]
        return [*command, "-p", str(self.port), "-c", f"fsync={self.durable}"]

    def url(self, database):
        return f"postgresql://ttbench@{self.host}:{self.port}/{database}"

    def answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self, template="template1"):
        name = f"ttbench{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)


class PgBouncer(Server):
    """In transaction mode. Each transaction gets another connection than the last, if it can."""

    stop_signal = signal.SIGQUIT  # from release 1.23, SIGTERM waits for the clients
    user = Postgres.user

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres
        if self.user:
            shutil.chown(self.folder, self.user)
        (self.folder / "users").write_text('"ttbench" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={postgres.host} port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nserver_idle_timeout = 10\n"
        )

    def command(self):
        return ["pgbouncer", "pgbouncer.ini"]

    def in_front_of(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")


def make_certificate(folder, name="IP:127.0.0.1"):
    """A self-signed certificate, which is therefore its own authority, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", f"/CN={folder.name}", "-addext", f"subjectAltName={name}"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Redis(Server):
    def command(self):
        return ["redis-server", "--bind", self.host, "--port", str(self.port), "--save", ""]

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    def connect(self):
        return redis.Redis.from_url(self.url)

    def answers(self):
        try:
            with self.connect() as connection:
                return connection.ping()
        except redis.ConnectionError:
            return False


class TlsRedis(Redis):
    def __init__(self, host="127.0.0.1", *, name=None):
        super().__init__(host)
        self.certificate, self.key = make_certificate(self.folder, name or f"IP:{host}")

    def command(self):
        tls = ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
        tls += ["--tls-cert-file", self.certificate, "--tls-key-file", self.key]
        tls += ["--tls-ca-cert-file", self.certificate, "--tls-replication", "yes"]
        return [*super().command(), "--port", "0", *tls]

    @property
    def url(self):
        return f"rediss://{self.host}:{self.port}/0?ssl_ca_certs={self.certificate}"

    def connect(self):
        return redis.Redis.from_url(self.url, ssl_check_hostname=False)
