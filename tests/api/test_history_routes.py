import csv
import io

import pytest

from tests.support.results import (
    CHIP,
    SPATTER_SUITE,
    SPATTER_TABLE,
    config,
    hour,
    measurement,
    store,
    store_job,
)
from ttbench import Client
from ttbench.errors import Forbidden

HOSTILE = ["<script>", "=1+1", "'; --", "+A1", "-2", "@SUM(A1)", "\t=1", 'a";=1', "\x1b[2J"]


def test_the_client_pages_by_itself_and_gives_a_frame(service):
    store(service.database, [measurement(n, labels={"odd": str(n % 2)}) for n in range(520)])
    times = [result.created_at for result in service.client.results()]
    assert times == [hour(n) for n in reversed(range(520))]
    frame = service.client.results(labels={"odd": "1"}, since=hour(510)).to_pandas()
    assert (list(frame["label.odd"]), list(frame.stride)) == (["1"] * 5, [1] * 5)
    assert frame.created_at.max() == hour(519)
    assert service.client.results(user="nobody").to_pandas().time_s.empty


def test_users_text_stays_text_in_sql_and_in_csv(service):
    hostile = [
        measurement(n, name=text, user=text, labels={"k": text}, device=CHIP | {"name": text})
        for n, text in enumerate(HOSTILE)
    ]
    store(service.database, hostile)
    for text in HOSTILE:
        (found,) = service.client.results(user=text, device=text, labels={"k": text})
        assert found.name == text
    exported = b"".join(service.client.export(format="csv")).decode()
    rows = list(csv.DictReader(io.StringIO(exported)))
    shown = ["<script>", "'=1+1", "'; --", "'+A1", "'-2", "'@SUM(A1)", "'\t=1", 'a";=1', r"\x1b[2J"]
    for column in ("name", "user", "device"):
        assert [row[column] for row in rows] == shown
    assert float(rows[0]["median_s"]) == pytest.approx(1.002e-3)
    assert float(rows[0]["spread"]) == pytest.approx(0.006 / 1.002)


def test_a_user_imports_under_their_own_name_and_an_admin_under_any(service):
    line = measurement(user="ada").model_dump_json().encode()
    with Client(service.url, service.add_user("bob")) as bob:
        with pytest.raises(Forbidden, match="line 1: only an admin"):
            bob.import_results(line)
        assert bob.import_results(line, as_me=True).added == 1
    assert service.client.import_results(io.BytesIO(line)).added == 1
    assert [result.user for result in service.client.results()] == ["ada", "bob"]


def test_a_spatter_table_adds_nothing_the_second_time_however_it_was_saved(service):
    def load(text, **origin):
        lines = text.splitlines(keepends=True)
        return service.client.import_table(lines, SPATTER_SUITE.encode(), **origin).added

    assert load(SPATTER_TABLE) == 2
    assert load("\ufeffsrun: job 12 queued\r\n" + SPATTER_TABLE.replace("\n", "\r\n\r\n")) == 0
    assert service.client.import_results(b"".join(service.client.export())).added == 0
    assert load(SPATTER_TABLE, created_at=hour(0)) == 2
    assert all(result.imported for result in service.client.results())


def test_series_changes_and_marks_over_http(service):
    client = service.client
    store(service.database, [measurement(n) for n in range(15)])
    job = store_job(service.database, [measurement(15, 2e-3)])
    store(service.database, [measurement(n, 2e-3) for n in range(16, 30)])
    store(service.database, [measurement(0, config=config(kernel="scatter"))])
    (series,) = client.series(job_id=job)
    (change,) = client.changes()
    assert (change.series, change.job_id, change.ratio) == (series.id, job, 2)
    assert client.history(series.id).changes == [change]
    assert client.compare("previous", job).regressions == 1
    assert client.mark_change(change.id, "known").expected.user == "admin"
    client.unmark_change(change.id)
    assert list(client.changes(expected=True)) == []
    assert service.http.post(f"/v1/jobs/{job}/expected").json()["note"] == ""
    assert list(client.changes(expected=False)) == []
    client.unmark_job(job)
    assert list(client.changes(expected=False)) == [change]


def test_a_bad_request_names_its_field(service):
    requests = {
        "/results?kernal=gather": "kernal",
        "/results?label=commit": "label[0]",
        "/results?user=%00": "user",
        "/results?since=2026": "since",
        "/results?until=0001-01-01T00:00:00%2B05:00": "until",
        f"/results?job_id={2**63}": "job_id",
        "/results?limit=0": "limit",
        "/results?cursor=abc": "cursor",
        "/series?cursor=WyIyMDI0LTAxLTAxIiwiXHUwMDAwIl0": "cursor",
        "/series/%00": "series_id",
        "/changes?cursor=%C3%A9": "cursor",
        "/compare?base=latest&head=1": "base",
        "/compare?base=1&head=label:%00=1": "head",
        "/compare?base=1&head=2&threshold=nan": "threshold",
        "/export?format=xlsx": "format",
    }
    for path, field in requests.items():
        response = service.http.get(f"/v1{path}")
        assert (response.status_code, response.json()["field"]) == (422, field), path
    assert "no results" in service.http.post("/v1/import", content=b"\n").json()["detail"]
    assert service.http.post("/v1/jobs/5/expected").status_code == 404


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_client_imports_a_path(service, tmp_path):
    (path := tmp_path / "results.jsonl").write_text(measurement().model_dump_json())
    assert service.client.import_results(path).added == 1
