import json
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from tempfile import mkdtemp
from types import SimpleNamespace

import pytest

from tests.support.results import CHIP, config, measurement, store, store_job
from ttbench.errors import InvalidInput, Unavailable
from ttbench.kinds import get_kind
from ttbench.models.filters import ExportFilter, ImportQuery
from ttbench_migrations import upgrade
from ttbench_store.database import Database
from ttbench_store.jobs import storage
from ttbench_store.results import exporting, importing

ADMIN = SimpleNamespace(name="admin", admin=True)


@pytest.fixture
def load(tmp_path):
    def load(database, data):
        upload = tmp_path / mkdtemp(dir=tmp_path) / "upload"
        upload.write_bytes(data)
        report = importing.import_file(database, upload, ADMIN, ImportQuery())
        return report.added, report.duplicates

    return load


def export(database):
    return b"".join(exporting.export(database, ExportFilter()))


def content(data):
    ignored = dict.fromkeys(("id", "job_id", "imported", "origin", "verification"))
    return [json.loads(line) | ignored for line in data.splitlines()]


def lines(count, varied=False):
    """If varied, new documents keep coming up, and come back later."""
    found = []
    for at in range(count):
        kind = 1 + at // 300 % 7 if varied else 1
        fields = {"labels": {"a": str(kind)}, "software": {"b": str(kind)}, "peak_share": 0.5}
        result = measurement(at / 100, config=config(count=kind), **fields)
        found.append(result.model_dump_json().encode() + b"\n")
    return found


def in_parts_of(count, monkeypatch):
    """Lines differ in length by a few bytes only."""
    monkeypatch.setattr(importing, "BATCH_BYTES", (count - 0.5) * len(lines(1)[0]))


def fill(database):
    long = get_kind("spatter").resolve([{"pattern": "UNIFORM:2000:3"}], {"scale": "1/2"})
    (op,) = get_kind("op").resolve([{"op": "clone", "inputs": [{"shape": [32, 32]}]}], {}).cases
    with database.write() as session:
        storage.hold(session, "ada", 0, long.blobs)
    store_job(
        database,
        [
            measurement(0, config=long.cases[0].config, labels={"é": "<b>"}, peak_share=0.25),
            measurement(0, config=config("0,9,3"), device=CHIP | {"clock_mhz": 1350}),
            measurement(1, kind="op", config=op.config, pcc=0.9999, max_abs_error=-0.0),
            measurement(2, None, fidelity="simulated", device_cycles=77, cores=2, cache="cold"),
            measurement(3, None, verified=False, error="wrong\noutput", pcc=float("nan")),
        ],
    )
    store(database, [measurement(4 + at // 3, 1e-3 / (at + 3)) for at in range(600)])


def test_an_export_imported_elsewhere_exports_the_same(database, load, tmp_path):
    other = Database(f"sqlite:///{tmp_path / 'other.db'}")
    upgrade(other)
    fill(other)
    exported = export(other)
    other.close()
    assert content(exported)[0]["config"]["pattern"] == list(range(0, 6000, 3))
    assert load(database, exported) == (605, 0)
    again = export(database)
    assert content(again) == content(exported)
    marks = map(
        itemgetter("imported", "job_id", "verification"), map(json.loads, again.splitlines())
    )
    assert set(marks) == {(True, None, "imported")}


def test_an_export_made_while_the_clock_was_ahead_is_taken_with_a_warning(database, tmp_path):
    other = Database(f"sqlite:///{tmp_path / 'other.db'}")
    upgrade(other)
    store(other, [measurement(0), measurement(24 * 365 * 50)])
    (upload := tmp_path / "upload").write_bytes(export(other))
    other.close()
    report = importing.import_file(database, upload, ADMIN, ImportQuery())
    (warning,) = report.warnings
    assert (report.added, warning[:7], "is in the future" in warning) == (2, "line 2:", True)


def test_duplicates_are_found_by_content(database, load):
    fill(database)
    exported = export(database)
    assert load(database, exported) == (0, 605)
    reordered = [json.dumps(each, sort_keys=True) for each in content(exported)[:5]]
    assert load(database, "\n".join(reordered).replace('"imported": null, ', "").encode()) == (0, 5)
    first = json.loads(exported.splitlines()[1])
    changes = [{"created_at": "2020-01-01T00:00:00Z"}, {"name": "x"}, {"labels": {"a": "b"}}]
    changed = "\n".join(json.dumps(first | change) for change in changes * 2)
    assert load(database, changed.encode()) == (3, 3)


def test_two_imports_of_one_file_at_once_add_it_once(database, load):
    data = b"".join(lines(300))
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(load, [database] * 2, [data] * 2)) == [(0, 300), (300, 0)]


def test_a_bad_last_line_keeps_every_batch_out(database, load, monkeypatch):
    in_parts_of(10, monkeypatch)
    with pytest.raises(InvalidInput, match="line 36: not one whole JSON object"):
        load(database, b"".join(lines(36))[:-20])
    assert export(database) == b""
    assert load(database, b"".join(lines(36))) == (36, 0)


def test_an_import_that_the_database_cut_short_is_finished_by_the_next(database, load, monkeypatch):
    def fail_after_one(session, batch):
        if export(database):
            raise Unavailable("the database is unavailable")
        return real(session, batch)

    real, data = importing.store, b"".join(lines(25))
    in_parts_of(10, monkeypatch)
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="10 of 25 results were"):
        patch.setattr(importing, "store", fail_after_one)
        load(database, data)
    assert load(database, data) == (15, 10)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_large_file_is_read_in_parts_that_keep_its_line_numbers(database, load, monkeypatch):
    in_parts_of(500, monkeypatch)
    many = lines(3000, varied=True)
    with pytest.raises(InvalidInput, match="line 2901: ") as refusal:
        load(database, b"".join([*many[:2900], b"{}\n", *many[2900:]]))
    assert refusal.value.field == "line 2901"
    assert export(database) == b""
    assert load(database, b"".join([*many[:900], b"\n" * 1200, *many[900:]])) == (3000, 0)
    stored = [json.loads(line) for line in export(database).splitlines()]
    assert [each["id"] for each in stored] == list(range(1, 3001))
    for found, given in zip(stored, map(json.loads, many), strict=True):
        assert all(found[key] == given[key] for key in ("labels", "software", "config"))
