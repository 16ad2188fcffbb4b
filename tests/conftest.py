import gc
import os
import shutil
import subprocess
from contextlib import closing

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

# These start first, in this order, so that no long file is left to run alone at the end.
# `make quick` leaves them out, and every test that needs PostgreSQL.
_SLOW = (
    "tests/acceptance/",
    "tests/api/test_schemathesis.py",
    "tests/cli/test_doctor",
    "tests/worker/executor/",
    "tests/worker/test_worker.py",
    "tests/backend/tenstorrent/test_kernels.py",
    "tests/backend/tenstorrent/test_altered.py",
    "tests/backend/tenstorrent/test_model_ops.py",
    "tests/backend/tenstorrent/test_cycles.py",
    "tests/deploy/",
    "tests/api/dashboard/",
    "tests/cli/test_team_histories.py",
    "tests/cli/test_spatter_",
    "tests/cli/test_shell.py",
    "tests/release/test_old_programs.py",
    "tests/release/test_stores.py",
    "tests/api/test_limits.py",
    "tests/api/test_bisections.py",
    "tests/api/test_named_metrics.py",
    "tests/backend/cpu/",
    "tests/worker/doctor/test_acceptance.py",
    "tests/backend/tenstorrent/test_op_timing.py",
    "tests/backend/tenstorrent/test_measure.py",
    "tests/backend/tenstorrent/test_caches.py",
    "tests/store/test_backup.py",
    "tests/store/test_schedules.py",
    "tests/api/test_webhooks.py",
    "tests/api/test_sign_in.py",
)


def _place(item):
    return next((at for at, path in enumerate(_SLOW) if item.nodeid.startswith(path)), len(_SLOW))


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    items.sort(key=_place)
    for item in items:
        if "ttsim" in item.fixturenames:
            item.add_marker("ttsim")
        if _place(item) < len(_SLOW) or "postgresql" in item.name:
            item.add_marker("slow")
    gc.set_threshold(20_000)  # as the `ttbench` command does
    gc.freeze()  # or every full collection would go through all that the tests have imported


@pytest.fixture(scope="session", autouse=True)
def _shared_compilations(tmp_path_factory, worker_id):
    """Each test has its own kernel cache, but with ccache the same source is compiled only once."""
    # ttnn gives ccache a setting as an argument, which releases before 4.8 refuse.
    trial = ["ccache", "disable=true", "true"]
    with pytest.MonkeyPatch.context() as patch:
        if shutil.which("ccache") and not subprocess.run(trial, capture_output=True).returncode:
            own = tmp_path_factory.getbasetemp()
            run = own if worker_id == "master" else own.parent
            patch.setenv("TT_METAL_CCACHE_KERNEL_SUPPORT", "1")
            patch.setenv("CCACHE_DIR", str(run / "ccache"))
            patch.setenv("CCACHE_DEPEND", "1")  # no separate run of the preprocessor
            patch.setenv("CCACHE_NOHASHDIR", "1")
        yield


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


def _migrated(url):
    with closing(Database(url)) as database:
        upgrade(database)
    return url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    file = tmp_path_factory.mktemp("template") / "ttbench.db"
    _migrated(f"sqlite:///{file}")
    return file


@pytest.fixture(scope="session")
def postgres_template(postgres):
    return _migrated(postgres.new_database()).rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind. For `database`, it is a copy of a migrated one."""
    fixture, migrated = request.getfixturevalue, "database" in request.fixturenames
    if request.param == "postgresql":
        template = fixture("postgres_template") if migrated else "template1"
        return fixture("postgres").new_database(template)
    if migrated:
        shutil.copy(fixture("sqlite_template"), tmp_path / "ttbench.db")
    return f"sqlite:///{tmp_path / 'ttbench.db'}"


@pytest.fixture
def database(database_url):
    """A database of each kind, with the schema that the migrations make."""
    database = Database(database_url)
    yield database
    database.close()


@pytest.fixture
def service(database, database_url, tmp_path):
    with Service(database, database_url, tmp_path) as service:
        yield service


# A stack lasts for one file, so that no test depends on which files ran before it in its process.
@pytest.fixture(scope="module")
def cpu_stack(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("cpu"), "cpu") as stack:
        yield stack


@pytest.fixture(scope="module")
def sim_stack(tmp_path_factory):
    need_simulator()
    with Embedded(tmp_path_factory.mktemp("sim"), "sim:blackhole", "sim:wormhole") as stack:
        yield stack
