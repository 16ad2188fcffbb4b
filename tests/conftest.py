import os

import pytest
from hypothesis import settings

from tests.support.needs import need, need_program, need_simulator
from tests.support.servers import Postgres, Redis, postgres_programs
from tests.support.service import Service
from tests.support.stack import Embedded
from ttbench_migrations import upgrade
from ttbench_store.database import Database

_TTSIM = os.environ.get("TTBENCH_TTSIM")  # read now, as some fixtures clear the environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if "ttsim" in item.fixturenames:
            item.add_marker("ttsim")


@pytest.fixture
def ttsim(monkeypatch):
    """The SPEC of a chip on ttsim, which dispatches as a card does."""
    library = _TTSIM or pytest.skip("run `make test-ttsim TTSIM=PATH`")
    monkeypatch.setenv("TTBENCH_TTSIM_DISPATCH", "fast")
    return f"sim:{library}"


@pytest.fixture(scope="session")
def postgres():
    need(postgres_programs(), "install PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    need_program("redis-server")
    with Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'ttbench.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(database_url):
    """A database of each kind, with the schema that the migrations make."""
    database = Database(database_url)
    upgrade(database)
    yield database
    database.close()


@pytest.fixture
def service(database, database_url, tmp_path):
    with Service(database, database_url, tmp_path) as service:
        yield service


@pytest.fixture(scope="session")
def cpu_stack(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("cpu"), "cpu") as stack:
        yield stack


@pytest.fixture(scope="module")  # its idle workers would slow every later test
def sim_stack(tmp_path_factory):
    need_simulator()
    with Embedded(tmp_path_factory.mktemp("sim"), "sim:blackhole", "sim:wormhole") as stack:
        yield stack
