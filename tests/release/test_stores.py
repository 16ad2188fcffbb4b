"""What a release stored opens whole."""

import json
import subprocess
from contextlib import closing, contextmanager
from datetime import datetime, timezone

import pytest

from tests.release import breaks
from tests.release.lab import CHIP, LONG_PATTERN, Lab, gather
from tests.support.servers import postgres_programs, until
from tests.support.service import Service
from ttbench import Client
from ttbench.errors import Unauthorized
from ttbench_migrations import upgrade
from ttbench_store.database import Database

DIALECTS = ["sqlite", "postgresql"]


class Stored:
    """One of a release's databases, with what the release said of it."""

    def __init__(self, release, dialect):
        self.release, self.dialect = release, dialect
        self.notes = release.load(f"{dialect}/notes.json")
        self.answers = release.load(f"{dialect}/answers.json.gz")
        self.export = release.read(f"{dialect}/export.jsonl.gz")

    def listed(self, name):
        return self.answers[f"/v1/{name}?limit=1000"]

    def change(self, name):
        """The one change of the series with this name."""
        (found,) = [change for change in self.listed("changes") if change["name"] == name]
        return found

    def restore(self, request, folder):
        """Returns the copy's URL."""
        if self.dialect == "sqlite":
            (folder / "ttbench.db").write_bytes(self.release.read("sqlite/ttbench.db.gz"))
            return f"sqlite:///{folder / 'ttbench.db'}"
        url = request.getfixturevalue("postgres").new_database()
        psql = [postgres_programs() / "psql", "-X", "-v", "ON_ERROR_STOP=1", url]
        dump = self.release.read("postgresql/dump.sql.gz")
        subprocess.run(psql, input=dump, stdout=subprocess.DEVNULL, check=True)
        return url


class Upgraded(Service):
    """Today's API on a released database. It adds no admin, and uses the one that is there."""

    def __init__(self, database, url, folder, stored):
        self._tokens = stored.notes["tokens"]
        super().__init__(database, url, folder, log_retention_days=36_500)

    def add_user(self, name, **_):
        return self._tokens[name]

    def client_of(self, name):
        return Client(self.url, self._tokens[name])

    def ask(self, path):
        """A list's answer is its items, once no series waits to be analysed."""

        def settled():
            reply = self.http.get(path).raise_for_status()
            answer = reply.json() if "json" in reply.headers["content-type"] else reply.text
            if not (isinstance(answer, dict) and "items" in answer):
                return [answer]
            return not answer.get("pending") and [answer["items"]]

        return until(settled, path)[0]


@contextmanager
def serving(stored, request, folder):
    url = stored.restore(request, folder)
    with closing(Database(url)) as database:
        upgrade(database)
        with Upgraded(database, url, folder, stored) as service:
            yield service


@pytest.fixture(scope="module", params=DIALECTS)
def stored(request, release):
    return Stored(release, request.param)


@pytest.fixture(scope="module")
def upgraded(stored, request, tmp_path_factory):
    """Shared, so for tests that leave the store as it is."""
    with serving(stored, request, tmp_path_factory.mktemp("upgraded")) as service:
        yield service


def assert_kept(old, new):
    assert old, "the release gave nothing to compare with"
    assert list(breaks.in_data(old, new)) == []


def without(item, *keys):
    return {key: value for key, value in item.items() if key not in keys}


def by_id(items):
    return {item["id"]: item for item in items}


def lines_of(export):
    return [json.loads(line) for line in export.splitlines()]


@pytest.mark.parametrize("name", ["results", "jobs", "audit", "queue", "devices", "series"])
def test_each_list_is_answered_as_it_was(stored, upgraded, name):
    assert_kept(stored.listed(name), upgraded.ask(f"/v1/{name}?limit=1000"))


@pytest.mark.parametrize("start", ["/v1/jobs/", "/v1/users/", "/v1/devices/", "/v1/topology"])
def test_logs_tokens_devices_and_topology_are_answered_as_they_were(stored, upgraded, start):
    old = {path: answer for path, answer in stored.answers.items() if path.startswith(start)}
    assert_kept(old, {path: upgraded.ask(path) for path in old})


def test_users_keep_their_settings_and_their_use(stored, upgraded):
    old, new = stored.listed("users"), upgraded.ask("/v1/users")
    assert_kept([without(user, "used_s") for user in old], new)
    recorded = datetime.fromisoformat(old[0]["created_at"].replace("Z", "+00:00"))
    weeks = max((datetime.now(timezone.utc) - recorded).total_seconds(), 0) / (7 * 86_400)
    halved_weekly = [user["used_s"] / 2**weeks for user in old]
    assert [user["used_s"] for user in new] == pytest.approx(halved_weekly, rel=0.01, abs=1e-300)


def test_tokens_work_unless_they_were_revoked(stored, upgraded):
    for name in stored.notes["tokens"]:
        with upgraded.client_of(name) as client:
            assert client.me().name == name
    with Client(upgraded.url, stored.notes["revoked_token"]) as client, pytest.raises(Unauthorized):
        client.me()


def test_real_changes_keep_their_ids_and_their_points(stored, upgraded):
    old = by_id(map(stored.change, stored.notes["real_steps"]))
    new = by_id(upgraded.ask("/v1/changes"))
    assert set(old) <= set(new)
    for number, was in old.items():
        now = new[number]
        levels = ("before", "after", "ratio")  # estimates, which a better method may move
        assert_kept(without(was, *levels, "differences"), now)
        assert [now[key] for key in levels] == pytest.approx([was[key] for key in levels], rel=0.01)
        causes = [{d["field"]: d for d in each["differences"]} for each in (was, now)]
        assert list(breaks.in_data(*causes)) == []
        # These series have one branch, and one run of each commit.
        path = f"/v1/series/{was['series']}"
        history = upgraded.ask(path)
        assert_kept(without(stored.answers[path], "changes"), history)
        assert [change["id"] for change in history["changes"]] == [number]


def test_only_the_real_steps_are_still_changes(stored, upgraded):
    names = [change["name"] for change in upgraded.ask("/v1/changes")]
    assert sorted(names) == sorted(stored.notes["real_steps"])


def test_every_mark_is_listed_once_and_says_whether_its_step_vanished(stored, upgraded):
    marked = upgraded.ask("/v1/changes?expected=true")
    found = [(c["name"], m["user"], m["note"], c["vanished"]) for c in marked for m in c["marks"]]
    made = [(m["name"], m["user"], m["note"], m["step"] != "real") for m in stored.notes["marks"]]
    assert sorted(found) == sorted(made)


def test_a_marked_change_keeps_its_id_and_its_mark_even_if_it_was_false(stored, upgraded):
    old = {change["id"]: change for change in stored.listed("changes") if change["expected"]}
    assert_kept(
        {number: {key: was[key] for key in ("series", "expected")} for number, was in old.items()},
        by_id(upgraded.ask("/v1/changes?expected=true")),
    )


def test_the_export_holds_all_that_it_did(stored, upgraded):
    assert_kept(lines_of(stored.export), lines_of(b"".join(upgraded.client.export())))


def test_importing_again_what_the_store_holds_adds_nothing(stored, upgraded):
    for export in (stored.export, b"".join(upgraded.client.export())):
        report = upgraded.client.import_results(export)
        assert (report.added, report.duplicates) == (0, len(stored.listed("results")))
    table = stored.notes["table"]
    with upgraded.client_of(table["user"]) as client:
        lines, suite = table["text"].splitlines(), table["suite"].encode()
        report = client.import_table(lines, suite, **table["origin"])
    assert (report.added, report.duplicates) == (0, 2)


def test_the_export_fills_an_empty_store_once(release, service):
    export = release.read("sqlite/export.jsonl.gz")
    old = lines_of(export)
    reports = [service.client.import_results(export) for _ in range(2)]
    assert [(each.added, each.duplicates) for each in reports] == [(len(old), 0), (0, len(old))]
    new = lines_of(b"".join(service.client.export()))
    assert_kept([without(line, "id", "job_id", "imported") for line in old], new)


def test_work_goes_on_where_the_release_left_it(stored, request, tmp_path):
    queued = stored.notes["queued"]
    with serving(stored, request, tmp_path) as service, service.client_of(queued["user"]) as client:
        repeated = client.submit(queued["body"].encode(), idempotency_key=queued["key"])
        assert (repeated.id, repeated.state) == (queued["id"], "queued")

        lab = Lab(service.database, tmp_path)
        lab.serve(CHIP)
        assert client.job(queued["id"]).state == "succeeded"
        (line,) = lines_of(b"".join(client.export(job_id=queued["id"])))
        assert line["config"]["pattern"] == LONG_PATTERN

        # One more run of an old history joins its series, and leaves its change and mark alone.
        was = stored.change("marked")
        (job_id,) = lab.commits(client, [gather("marked", 3)], [1.3], "main", first=100)
        assert job_id > max(by_id(stored.listed("jobs")))
        assert [result.series for result in client.results(job_id=job_id)] == [was["series"]]
        now = service.ask(f"/v1/changes?series={was['series']}")
        assert_kept([{"id": was["id"], "expected": was["expected"]}], now)


def test_each_mark_can_be_withdrawn_by_its_author(stored, request, tmp_path):
    with serving(stored, request, tmp_path) as service:
        marked = service.ask("/v1/changes?expected=true")
        assert len(marked) == len(stored.notes["marks"])
        for change in marked:
            mark = change["expected"]
            with service.client_of(mark["user"]) as author:
                if mark["job_id"]:
                    author.unmark_job(mark["job_id"])
                else:
                    author.unmark_change(change["id"])
        assert service.ask("/v1/changes?expected=true") == []
        assert len(service.ask("/v1/changes")) == len(stored.notes["real_steps"])
