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
from urllib.parse import urlsplit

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

    stop_signal = signal.SIGKILL  # from release 1.23, SIGTERM waits for the clients
    user = Postgres.user

    def __init__(self, url):
        """`self.url` leads to the same database as `url`."""
        super().__init__()
        postgres = urlsplit(url)
        self.url = postgres._replace(netloc=f"ttbench@{self.host}:{self.port}").geturl()
        if self.user:
            shutil.chown(self.folder, self.user)
        (self.folder / "users").write_text('"ttbench" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={postgres.hostname} port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )

    def command(self):
        return ["pgbouncer", "pgbouncer.ini"]


def make_certificate(folder, name="IP:127.0.0.1"):
    """A self-signed certificate, which is therefore its own authority, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", f"/CN={folder.name}", "-addext", f"subjectAltName={name}"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Redis(Server):
    tls = False

    def __init__(self, host="127.0.0.1", *, name=None):
        super().__init__(host)
        if self.tls:
            self.certificate, self.key = make_certificate(self.folder, name or f"IP:{host}")

    def command(self):
        command = ["redis-server", "--bind", self.host, "--save", ""]
        if not self.tls:
            return [*command, "--port", str(self.port)]
        command += ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
        return [*command, "--tls-cert-file", self.certificate, "--tls-key-file", self.key]

    @property
    def url(self):
        if self.tls:
            return f"rediss://{self.host}:{self.port}/0?ssl_ca_certs={self.certificate}"
        return f"redis://{self.host}:{self.port}/0"

    def connect(self):
        return redis.Redis.from_url(self.url, **{"ssl_check_hostname": False} if self.tls else {})

    def answers(self):
        try:
            with self.connect() as connection:
                return connection.ping()
        except redis.ConnectionError:
            return False


class TlsRedis(Redis):
    tls = True


class Sentinel(Server):
    """It calls the master `lab`."""

    PASSWORD = "wat+ch/="

    def __init__(self, master):
        super().__init__()
        lines = [f"bind {self.host}", f"port {self.port}", f"requirepass {self.PASSWORD}"]
        lines += [f"sentinel monitor lab {master.host} {master.port} 1"]
        if master.tls:
            lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [f"tls-{name}-file {master.certificate}" for name in ("cert", "ca-cert")]
            lines += [f"tls-key-file {master.key}", "tls-replication yes"]
        (self.folder / "sentinel.conf").write_text("\n".join(lines) + "\n")

    def command(self):
        return ["redis-server", self.folder / "sentinel.conf", "--sentinel"]


class Nginx(Server):
    """The shipped configuration, with only the lines changed that its first one names."""

    def __init__(self, api_url, certificate, key):
        super().__init__()
        self.url = f"https://{self.host}:{self.port}"
        self.folder.chmod(0o755)  # started by root, its workers are nobody
        site = (Path(__file__).parents[2] / "deploy/nginx/ttbench.conf").read_text()
        for shipped, ours in {
            "127.0.0.1:8000": api_url.removeprefix("http://"),
            "listen 443": f"listen {self.host}:{self.port}",
            "/etc/ssl/ttbench/certificate.pem": certificate,
            "/etc/ssl/ttbench/key.pem": key,
        }.items():
            site = site.replace(shipped, str(ours))
        uses = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{use}_temp_path {use};" for use in uses)
        (self.folder / "nginx.conf").write_text(
            f"daemon off; pid pid; events {{}} http {{ access_log access; {folders}\n{site}}}"
        )

    def command(self):
        return ["nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
