import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.queue import CASE
from tests.support.results import measurement, store, store_job
from tests.support.servers import postgres_programs
from tests.support.stack import Embedded, cli, environment
from ttbench.errors import Conflict, InvalidInput, NotFound, Unavailable
from ttbench.models.filters import ExportFilter
from ttbench_migrations import require_current
from ttbench_store import backup
from ttbench_store.database import Database
from ttbench_store.results.exporting import export


def everything(database):
    return b"".join(export(database, ExportFilter()))


def assert_works_like(restored, original):
    require_current(restored)
    assert everything(restored) == everything(original) != b""
    store_job(restored, [measurement(9)])  # new ids go on from the old ones
    assert everything(restored).count(b"\n") == 3


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_sqlite_is_backed_up_while_a_worker_writes(database, database_url, tmp_path):
    store_job(database, [measurement(0), measurement(1)])
    file, data = tmp_path / "backup.db", tmp_path / "new"
    with database.write() as session:
        session.connection().exec_driver_sql("DELETE FROM results")
        cli("backup", file, env=environment(database_url=database_url), check=True)
        session.rollback()
    assert file.stat().st_mode & 0o077 == 0
    cli("restore", file, env=environment(data=data), check=True)
    cli("db", "upgrade", env=environment(data=tmp_path / "fresh"), check=True)
    assert not list(tmp_path.glob("*/ttbench.db-wal")), "a command left its database unclosed"
    with closing(Database(f"sqlite:///{data / 'ttbench.db'}")) as restored:
        assert_works_like(restored, database)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_nothing_is_overwritten_and_no_wrong_file_is_restored(database, tmp_path):
    store(database, [measurement()])
    file, empty = tmp_path / "backup.db", Database(f"sqlite:///{tmp_path}/new/ttbench.db")
    backup.back_up(database, file)
    with pytest.raises(Conflict):
        backup.back_up(database, file)
    with pytest.raises(Conflict):
        backup.restore(file, database)
    with pytest.raises(NotFound):
        backup.back_up(empty, tmp_path / "other.db")

    (tmp_path / "cut.db").write_bytes(file.read_bytes()[:10_000])
    with pytest.raises(Unavailable, match="malformed"):
        backup.restore(tmp_path / "cut.db", empty)
    with closing(sqlite3.connect(tmp_path / "foreign.db")) as foreign:
        foreign.execute("CREATE TABLE notes (text)")
    with pytest.raises(InvalidInput, match="not a ttbench database"):
        backup.restore(tmp_path / "foreign.db", empty)
    assert list((tmp_path / "new").iterdir()) == []


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_postgresql_is_backed_up_by_its_own_programs(database, database_url, postgres, tmp_path):
    store_job(database, [measurement(0), measurement(1)])
    file, url, programs = tmp_path / "ttbench.dump", postgres.new_database(), postgres_programs()
    with pytest.raises(InvalidInput, match="pg_dump"):
        backup.back_up(database, file)
    for command in (
        [programs / "pg_dump", "--format=custom", f"--file={file}", database_url],
        [programs / "pg_restore", "--no-owner", "--single-transaction", f"--dbname={url}", file],
    ):
        subprocess.run(command, check=True)
    with closing(Database(url)) as restored:
        assert_works_like(restored, database)


def test_a_device_keeps_its_name_and_its_jobs_in_a_restored_folder(cpu_stack, tmp_path):
    (device,) = cpu_stack.client.devices()
    file, restored = tmp_path / "backup.db", Embedded(tmp_path / "restored", "cpu")
    cpu_stack.client.drain_device(device.name)
    try:
        job = cpu_stack.client.submit({"cases": [CASE], "target": {"device": device.name}})
        cpu_stack.cli("backup", file, check=True)
        cpu_stack.client.cancel(job.id)
    finally:
        cpu_stack.client.resume_device(device.name)
    cli("restore", file, env=environment(**restored.settings), check=True)
    with restored:
        assert [(d.name, d.state) for d in restored.client.devices()] == [(device.name, "drained")]
        restored.client.resume_device(device.name)
        assert restored.client.wait(job.id, timeout=120).state == "succeeded"
