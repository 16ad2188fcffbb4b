"""The images' recipe, and the Compose file's services as plain processes."""

import json
import re
import shutil
import subprocess
import sys

import psycopg
import pytest
import redis
from psycopg import sql

from tests.support.deployment import LONGEST_STOP_S, ROOT, checker, run
from tests.support.needs import need, need_program
from tests.support.queue import CASE
from tests.support.servers import Postgres, Redis, free_port, postgres_programs
from tests.support.stack import Cluster, cli, environment
from ttbench import Client

REQUIRED = {"POSTGRES_PASSWORD": "0a1b2c", "REDIS_PASSWORD": "3d4e5f", "TTBENCH_HOST_NAME": "lab1"}


def compose_config():
    command = [checker("docker-compose"), "--env-file", "/dev/null", "-f", "docker/compose.yaml"]
    return [*command, "--profile", "cards", "config", "--format", "json"]


@pytest.fixture(scope="module")
def services():
    return json.loads(run(*compose_config(), env=environment() | REQUIRED))["services"]


def test_the_dockerfile_passes_hadolint():
    run(checker("hadolint"), "docker/Dockerfile")


@pytest.mark.parametrize("name", REQUIRED)
def test_a_setting_has_no_default(name):
    env = environment() | REQUIRED | {name: ""}
    done = subprocess.run(compose_config(), cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode and name in done.stderr


def composed(folder, **dotenv):
    """The services, as Compose sees them in a copy of docker/ with this `.env`."""
    copy = shutil.copytree(ROOT / "docker", folder / "docker")
    (copy / ".env").write_text("".join(f"{k}={v}\n" for k, v in (REQUIRED | dotenv).items()))
    command = [checker("docker-compose"), "--profile", "cards", "config", "--format", "json"]
    return json.loads(run(*command, cwd=copy, env=environment()))["services"]


def test_any_setting_in_the_env_file_reaches_our_containers(tmp_path):
    services = composed(tmp_path, TTBENCH_LEASE_S="45")
    given = {name for name, each in services.items() if "TTBENCH_LEASE_S" in str(each)}
    assert given == {"migrate", "api", "cpu-worker", "card-worker"}


def test_confinement_is_loosened_only_for_workers_and_only_on_request(services, tmp_path):
    assert "unconfined" not in str(services) and "TTBENCH_COMMANDS" not in str(services)
    loosened = composed(tmp_path, COMPOSE_FILE="compose.yaml:compose.commands.yaml")
    workers = [loosened.pop(name) for name in ("cpu-worker", "card-worker")]
    assert "unconfined" not in str(loosened)
    for worker in workers:
        assert worker["environment"]["TTBENCH_COMMANDS"] == "1" and worker["cap_drop"] == ["ALL"]
        assert {"no-new-privileges:true", "systempaths=unconfined"} < set(worker["security_opt"])


def test_only_the_api_is_published(services):
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert [(name, port["host_ip"]) for name in ports for port in ports[name]] == [
        ("api", "127.0.0.1")
    ]


@pytest.mark.parametrize("name", ["cpu-worker", "card-worker"])
def test_a_worker_has_time_to_stop(services, name):
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", services[name]["stop_grace_period"]).groups()
    assert int(minutes) * 60 + int(seconds) > LONGEST_STOP_S


def test_each_image_is_a_stage_that_drops_root(services):
    stages = re.split(r"(?m)^FROM \S+ AS (\S+)\n", (ROOT / "docker/Dockerfile").read_text())
    bodies = dict(zip(stages[1::2], stages[2::2], strict=True))
    targets = {service["build"]["target"] for service in services.values() if "build" in service}
    assert [re.findall(r"(?m)^USER (.*)", bodies[each]) for each in targets] == [["10001"]] * 3


class ComposedRedis(Redis):
    def __init__(self, command):
        super().__init__()
        self.given = command

    def command(self):
        return [*self.given, "--bind", self.host, "--port", str(self.port)]

    def connect(self):
        return redis.Redis(self.host, self.port, password=REQUIRED["REDIS_PASSWORD"])


def initialise_as_the_image_does(postgres, settings):
    user, password = settings["POSTGRES_USER"], settings["POSTGRES_PASSWORD"]
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(user)))
        connection.execute(
            sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(user), password)
        )
        (postgres.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
        connection.execute("SELECT pg_reload_conf()")


class Composed(Cluster):
    """The services' commands and settings, with each address moved to the loopback's."""

    def __init__(self, folder, services, postgres, broker):
        port = free_port()
        moves = {"postgres:5432": postgres.port, "redis:6379": broker.port, "127.0.0.1:8000": port}
        text = json.dumps(services).replace("0.0.0.0", "127.0.0.1").replace('"8000"', f'"{port}"')
        for address, number in moves.items():
            text = text.replace(address, f"127.0.0.1:{number}")
        self.services, self.url = json.loads(text), f"http://127.0.0.1:{port}"
        super().__init__(folder, None, None)
        self.settings = {"data": self.folder / "data"}

    def launch(self, name, *command):
        service = self.services[name]
        settings = {
            k.removeprefix("TTBENCH_").lower(): v for k, v in service["environment"].items()
        }
        return self.spawn(*command or service["command"], **settings)

    def start(self):
        assert self.launch("migrate").wait() == 0, self.log_file.read_text()
        api, self.worker = self.launch("api"), self.launch("cpu-worker")
        env = environment() | self.services["api"]["environment"]
        self.token = cli("user", "add", "ann", "--admin", env=env, check=True).stdout.strip()
        self.client = Client(self.url, self.token)
        self.await_start(api, self.client.me, "the API")
        self.await_worker(self.worker, REQUIRED["TTBENCH_HOST_NAME"])


def test_a_job_runs_through_the_services(services, tmp_path):
    need(postgres_programs(), "install PostgreSQL")
    need_program("redis-server")
    with Postgres() as postgres, ComposedRedis(services["redis"]["command"]) as broker:
        initialise_as_the_image_does(postgres, services["postgres"]["environment"])
        with Composed(tmp_path, services, postgres, broker) as stack:
            job, (result,) = stack.run([CASE])
            assert (job.state, result.verified, result.device.name) == (
                "succeeded",
                True,
                "lab1/cpu",
            )
            with broker.connect() as connection:
                assert connection.keys("_kombu.binding.*"), "the worker never reached the broker"
            _, _, *health_check = stack.services["api"]["healthcheck"]["test"]
            run(sys.executable, *health_check)
            stack.worker.terminate()
            assert stack.worker.wait() == 0
