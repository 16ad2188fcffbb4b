"""Profiles in the service: import, history, export, quota and backup."""

import json

import pytest

from tests.support.profiles import MODEL, MODEL_NS, matmul, op, text_of, write
from tests.support.queue import CARD, SIMULATOR, Queue
from tests.support.service import Service
from ttbench import Client
from ttbench.errors import InvalidInput, LimitReached, NotFound
from ttbench.models.profiles import ProfileQuery
from ttbench_store import backup
from ttbench_store.database import Database
from ttbench_store.jobs import storage
from ttbench_store.results import profiles

SQLITE = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def add(client, folder, rows, name="model", **origin):
    report = client.import_profiles([write(folder, rows)], name=name, **{"card": "n300"} | origin)
    return report.result_ids[0]


def test_a_csv_becomes_one_result_that_survives_an_export(service, tmp_path):
    client, query = service.client, {"name": "model", "card": "n300", "label": "a=b"}
    reply = service.http.post("/v1/profiles", params=query, content=text_of(MODEL)).json()
    assert reply == {"added": 1, "duplicates": 0, "warnings": [], "result_ids": [1]}
    assert add(client, tmp_path, MODEL, labels={"a": "b"}) == 1
    assert list(client.results()) == list(client.series()) == []
    (result,) = client.results(include_all=True)
    assert (result.kind, result.device.arch, result.device.mesh) == ("profile", "wormhole", (1, 2))
    assert {each.name: each.value for each in result.metrics} == {
        "device_time": MODEL_NS / 1e9,
        "op.MatmulDeviceOperation": 32e-6,
        "op.AllGatherAsyncDeviceOperation": 24e-6,
        "op.UnaryDeviceOperation": 8e-6,
    }
    assert all(each.series.startswith("m1-") for each in result.metrics)

    found = client.profile(1)
    first = found.ops[0]
    assert first.flops == pytest.approx(2 * 32 * 1024**2 / 32e-6)
    assert first.flops_share == pytest.approx(first.flops / (32 * 148e12 / 72))
    assert first.peak_share == pytest.approx(2 * (1024**2 + 64 * 1024) / 32e-6 / 288e9)
    assert [each.time_s for each in found.replays] == [14e-6, 18e-6]
    assert client.profile(1, signpost="start", replay=2).device_time_s == 18e-6
    assert [each.number for each in client.profile(1, sort="time", limit=2).ops] == [1, 5]

    exported = b"".join(client.export())
    assert client.import_results(exported).duplicates == 1
    with Client(service.url, service.add_user("ann")) as ann:
        assert ann.import_results(exported, as_me=True).added == 1
    with service.database.write() as session:
        storage.free_blobs(session)
    copy, _ = client.profiles()
    assert client.profile(copy.id).model_copy(update={"result": found.result}) == found
    assert [each.series for each in copy.metrics] == [each.series for each in result.metrics]
    for changes in [{"profile": result.profile}, {"profile": None}, {"fidelity": "simulated"}]:
        with pytest.raises(InvalidInput, match="line 1: profile"):
            client.import_results(json.dumps(json.loads(exported) | changes).encode())


@SQLITE
def test_history_changes_comparisons_and_retraction(service, tmp_path):
    client, ids = service.client, []
    for at in range(16):
        rows = [matmul(10_000 + at + at // 8 * 5000), op("Unary", 1000)]
        ids.append(add(client, tmp_path, rows, labels={"version": str(at // 8)}))
    changes = list(client.changes(include_all=True))
    assert {(each.metric, each.result_id, each.advisory) for each in changes} == {
        ("device_time", ids[8], False),
        ("op.MatmulDeviceOperation", ids[8], False),
    }
    assert list(client.changes()) == []
    ratios = {c.metric: c.ratio for c in client.compare("label:version=0", "label:version=1").cases}
    assert (ratios["device_time"], ratios["op.Unary"]) == pytest.approx((16 / 11, 1), rel=1e-3)
    old = service.http.get("/v1/compare", params={"base": "previous", "head": "label:version=1"})
    assert old.json()["cases"] == []
    found = client.compare_profiles(ids[0], ids[9])
    assert (found.difference_s, found.causes[0].head[0].number) == (5.009e-6, 1)
    client.retract([ids[-1]])
    assert len(client.history(changes[0].series).points) == 15
    assert client.profile(ids[-1]).result.retracted

    backup.back_up(service.database, tmp_path / "copy.db")
    copy = Database(f"sqlite:///{tmp_path}/copy.db")
    assert profiles.read(copy, ids[1], ProfileQuery()).device_ops == 2
    copy.close()


@SQLITE
def test_refusals_and_the_quota(database, database_url, tmp_path):
    queue = Queue(database)
    queue.add_device("lab/sim", SIMULATOR)
    queue.add_device("lab/card", CARD)
    with (
        Service(database, database_url, tmp_path, quota_bytes=20_000) as service,
        Client(service.url, service.add_user("ann")) as ann,
    ):
        with pytest.raises(InvalidInput, match="is no card"):
            add(ann, tmp_path, MODEL, device="lab/sim", card=None)
        report = ann.import_profiles([write(tmp_path, MODEL)], name="m", device="lab/card")
        assert "from a wormhole chip, not blackhole" in report.warnings[0]
        with pytest.raises(LimitReached):
            add(ann, tmp_path, [op("A", at**3, gap=at**2) for at in range(5000)])
        with pytest.raises(InvalidInput, match="use warm-up, start"):
            ann.profile(1, signpost="end")
        with pytest.raises(NotFound, match="no op 7"):
            ann.profile_op(1, 7)
        with pytest.raises(NotFound, match="no result 2"):
            ann.profile(2)
        old = [op("A", 1) | {"DEVICE ARCH": "", "METAL TRACE REPLAY SESSION ID": 1}]
        found = ann.profile(add(ann, tmp_path, old, card="galaxy", arch="Wormhole_B0"))
        assert (found.peaks.cores, found.replays[0].name) == (64, "replay 1")
        with pytest.raises(InvalidInput, match="a profile is no job"):
            ann.submit({"kind": "profile", "cases": [{}]})
