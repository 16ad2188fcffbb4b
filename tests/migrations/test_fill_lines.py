"""The migration that puts results in lines gives the rows that storing them today would."""

import random
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import MetaData, insert, select

import ttbench_migrations
from tests.support.results import CHIP, config, measurement, store
from ttbench.errors import Conflict
from ttbench_migrations import alembic_config, require_current, upgrade
from ttbench_store.database import Database
from ttbench_store.tables import metadata

TIMES = ["2024-01-02T03:04:05+02:00", "2024-01-02 03:04:05 -0500", "1704164645", "2024-01-02"]
TIMES += ["2024", "soon", "", "0001-01-01T00:00:00+05:00"]
BRANCHES = [{}, {"branch": "main"}, {"branch": ""}, {"ref": "a/b/refs/heads/main"}]
BRANCHES += [{"branch": "é", "ref": "x"}, {"ref": "refs/pull/7/merge"}]
OPTIONS = [{}, {"cores": 8, "layout": "packed"}, {"odd": "\x1b", "long": "x" * 400, "l": [1, None]}]
OUTCOMES = [{}, {"time_s": None, "verified": False}]
OUTCOMES += [{"time_s": None, "fidelity": "simulated", "device_cycles": n} for n in (None, 7)]


def varied(count):
    pick = random.Random(0).choice
    for at in range(count):
        commit = pick([{}, {"commit": ""}, {"commit": f"c{at % 9}", "commit_time": pick(TIMES)}])
        yield measurement(
            pick(range(50)) / 7,
            config=config(count=pick([1, 2])),
            options=pick(OPTIONS),
            labels=pick(BRANCHES) | commit,
            software=pick([{}, {"runtime": "default"}, {"runtime": "nightly"}]),
            user=pick(["ada", "bob"]),
            imported=pick([False, True]),
            device=CHIP | {"name": pick("ab")},
            **pick(OUTCOMES),
        )


def rows(database, name):
    with database.read() as session:
        return {tuple(row) for row in session.execute(select(metadata.tables[name]))}


def copy_as_released(source, target):
    """Make the first schema, with as much of each row as it has room for."""
    with source.read() as new, target.write() as old:
        command.upgrade(alembic_config(old.connection()), "0001")
        (released := MetaData()).reflect(old.connection())
        for name in ("documents", "series", "results", "result_labels"):
            columns = released.tables[name].c.keys()
            found = [
                {key: row.get(key, 0) for key in columns}
                for row in new.execute(select(metadata.tables[name])).mappings()
                if not row.get("label", "").startswith("=")
            ]
            old.execute(insert(released.tables[name]), found)


def test_an_upgrade_that_is_stopped_at_every_batch_ends_as_a_fresh_store(
    database_url, tmp_path, monkeypatch
):
    (script,) = [each for each in ttbench_migrations._scripts() if each.revision == "0003"]
    monkeypatch.setattr(script.module, "BATCH", 70)
    totals = []

    def stop_after_a_batch(done, total):
        if done:
            totals.append(total)
            raise KeyboardInterrupt

    with (
        closing(Database(f"sqlite:///{tmp_path / 'fresh.db'}")) as fresh,
        closing(Database(database_url)) as old,
    ):
        upgrade(fresh)
        store(fresh, varied(300))
        copy_as_released(fresh, old)
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                upgrade(old, stop_after_a_batch)
            with pytest.raises(Conflict, match="run `ttbench db upgrade`"):
                require_current(old)
        upgrade(old, stop_after_a_batch)
        assert totals == [300, 230, 160, 90, 20]
        for name in ("metrics", "lines", "result_labels", "series"):
            assert rows(old, name) == rows(fresh, name), name
