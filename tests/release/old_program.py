"""A program written against a release. It runs on the released code, against today's service.

Each step fails by raising. The report says how each ended, and what the steps used.
"""

import csv
import io
import json
import ssl
import sys
import traceback
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import typer

from ttbench import Client, errors
from ttbench_cli.main import main as ttbench_main

CASE = {"kernel": "gather", "pattern": "UNIFORM:8:1", "count": 16, "nruns": 3}
ON_CPU = {"cases": [CASE], "target": {"device": "cpu"}, "labels": {"by": "old"}}
SUITE = b'[{"pattern": "UNIFORM:8:1", "count": 1024}]'
TABLE = "config bytes time(s) bw(MB/s)\n0 65536 4e-06 16384\n"
KINDS = ("spatter", "op")

STEPS = {}
used = set()


def step(function):
    STEPS[function.__name__] = function
    return function


class Watched:
    """A client that notes which of its methods are used."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        used.add(f"ttbench.Client.{name}")
        return getattr(self._client, name)


def ttbench(*words, status=0):
    """Run a command through its entry point, and return what it printed."""
    sys.argv = ["ttbench", *map(str, words)]
    used.update(" ".join(sys.argv[:length]) for length in (2, 3))
    output, complaints = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(output), redirect_stderr(complaints), raises(SystemExit) as caught:
        ttbench_main()
    assert (caught[0].code or 0) == status, (words, caught[0].code, complaints.getvalue())
    output.seek(0)
    return output.read()


def both_ways(*words):
    """A command's table, which must not be empty, and its JSON, which is returned."""
    assert ttbench(*words).strip(), words
    return json.loads(ttbench(*words, "--json"))


@contextmanager
def raises(kind):
    caught = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    assert caught, f"no {kind.__name__} was raised"


def one_of_each(items, key):
    return list({key(item): item for item in items}.values())


@step
def read_every_job(client, given):
    jobs = list(client.jobs())
    assert {job.state for job in jobs} == {"queued", "running", "succeeded", "failed", "cancelled"}
    assert {entry.job_id for entry in client.queue()} >= {j.id for j in jobs if j.state == "queued"}
    assert len(both_ways("jobs", "--limit", 1000)) == len(jobs)
    for job in jobs:
        assert client.job(job.id).kind == job.kind
    for job in one_of_each(jobs, lambda j: (j.kind, j.state, j.device_class, bool(j.children))):
        assert both_ways("logs", job.id)["log"] == client.log(job.id)
        if job.kind in KINDS:  # a list that names a job gives its results, of whatever kind
            assert len(both_ways("show", job.id)["results"]) == job.progress.done


@step
def read_every_result(client, given):
    results = list(client.results())
    assert {result.kind for result in results} == set(KINDS)
    assert {result.fidelity for result in results} == {"measured", "simulated"}
    assert len(both_ways("results", "--limit", 10_000)) == len(results)
    on_main = [result.id for result in results if result.labels.get("branch") == "main"]
    assert client.results(labels={"branch": "main"}).to_pandas()["id"].tolist() == on_main != []
    failed = [result.id for result in results if not result.verified]
    assert [result["id"] for result in both_ways("results", "--failed")] == failed != []


@step
def read_every_series(client, given):
    listed = list(client.series())
    of_results = {result.series for result in client.results()} - {given["retracted_series"]}
    assert {series.id for series in listed} == of_results
    assert {series.id for kind in KINDS for series in client.series(kind=kind)} == of_results
    assert len(both_ways("series", "--limit", 1000)) == len(listed)
    histories = [client.history(series.id) for series in listed]
    assert [history.id for history in histories] == [series.id for series in listed]
    assert any(history.points and history.changes for history in histories)


@step
def follow_every_result_to_its_series(client, given):
    for series in {result.series for result in client.results()}:
        assert client.history(series).id == series


@step
def follow_every_change_to_its_first_result(client, given):
    """The release gave a change the id of its first result."""
    results = {result.id: result for result in client.results()}
    changes = [*client.changes(), *client.changes(expected=True), *client.changes(kind="spatter")]
    assert [results[change.id].series for change in changes] == [c.series for c in changes] != []


@step
def read_and_mark_changes(client, given):
    assert len(both_ways("changes")) == len(list(client.changes())) > 0
    assert len(both_ways("changes", "--expected")) == len(list(client.changes(expected=True))) > 0
    (change,) = client.changes(job_id=given["step_job"])
    assert (round(change.ratio, 1), change.expected) == (1.3, None)

    def note():
        (now,) = client.changes(job_id=change.job_id)
        return now.expected and now.expected.note

    assert client.mark_change(change.id, "one").expected.note == note() == "one"
    client.unmark_change(change.id)
    assert client.mark_job(change.job_id, "two").note == note() == "two"
    client.unmark_job(change.job_id)
    for which in ([change.id], ["--job", change.job_id]):
        assert note() is None
        ttbench("expect", *which, "--note", "three")
        assert note() == "three"
        ttbench("expect", *which, "--undo")


@step
def compare(client, given):
    base, head = given["job_before_step"], given["step_job"]
    assert [case.verdict for case in client.compare(base, head).cases] == ["slower"]
    assert client.compare("previous", head).regressions == 1
    assert client.compare("label:branch=main", "label:branch=slow", across=True).cases
    assert [case.unit for case in client.compare(*given["sides_with_metrics"]).cases] == ["s"]
    assert both_ways("compare", head, base)["counts"]["faster"] == 1
    gate = ["--fail-on-regression", "--format", "markdown"]
    assert "slower" in ttbench("compare", base, head, *gate, status=1)
    for job in client.jobs():
        if job.kind in KINDS and job.progress.done:
            assert client.compare("previous", job.id).head


@step
def export_and_import(client, given):
    ttbench("export", "--kind", "spatter", "-o", "spatter.jsonl")
    lines = Path("spatter.jsonl").read_bytes()
    assert lines == b"".join(client.export(kind="spatter"))
    assert client.import_results(lines).duplicates == lines.count(b"\n") > 0
    assert both_ways("import", "spatter.jsonl")["added"] == 0
    rows = csv.DictReader(io.StringIO(ttbench("export", "--format", "csv")))
    assert {int(row["id"]) for row in rows} >= {result.id for result in client.results()}
    assert client.import_table(TABLE.splitlines(), SUITE, device="first").added == 1
    Path("table.txt").write_text(TABLE)
    Path("suite.json").write_bytes(SUITE)
    printed = ttbench("import", "table.txt", "--suite", "suite.json", "--device", "second")
    assert "added: 1" in printed


@step
def run_jobs(client, given):
    assert client.check(ON_CPU).cases[0].possible
    job = client.submit(ON_CPU, idempotency_key="old")
    assert client.submit(ON_CPU, idempotency_key="old").id == job.id
    assert [each.state for each in client.events(job.id)][-1] == "succeeded"
    assert client.wait(job.id).progress.done == 1
    Path("job.json").write_text(json.dumps(ON_CPU))
    assert both_ways("check", "job.json")["cases"][0]["bytes"] == 1024
    assert both_ways("submit", "job.json", "--wait")["results"][0]["verified"]
    assert both_ways("spatter", "-pUNIFORM:8:1", "-l16", "-bserial")[0]["bandwidth_mb_s"] > 0


@step
def cancel_jobs(client, given):
    body = {"cases": [CASE], "target": {"device": given["chip"]}}  # which no worker serves
    assert client.cancel(client.submit(body).id).state == "cancelled"
    Path("waits.json").write_text(json.dumps(body))
    assert both_ways("cancel", int(ttbench("submit", "waits.json")))[0]["state"] == "cancelled"


@step
def manage_devices(client, given):
    names = sorted(device.name for device in client.devices())
    assert [device["name"] for device in both_ways("devices")] == names
    for name in names:
        assert json.loads(ttbench("devices", "show", name))["name"] == client.device(name).name
    chip = given["chip"]
    assert client.drain_device(chip).state == "drained"
    assert client.resume_device(chip).state != "drained"
    assert both_ways("devices", "drain", chip)["state"] == "drained"
    assert both_ways("devices", "resume", chip)["state"] != "drained"
    assert client.reserve_device(chip, 60).reservation.user == "admin"
    assert client.release_device(chip).reservation is None
    assert both_ways("devices", "reserve", "cpu", "--for", "1m")["reservation"]["since"]
    assert both_ways("devices", "release", "cpu")["reservation"] is None
    client.remove_device(given["offline"][0])
    ttbench("devices", "remove", given["offline"][1])
    assert set(names) - {device.name for device in client.devices()} == set(given["offline"])


@step
def read_ops_and_topology(client, given):
    assert "matmul" in [op.name for op in client.ops()]
    assert len(both_ways("ops")) == len(client.ops())
    descriptor = client.cluster_descriptor()
    assert len(client.topology().chips) == len(both_ways("topology")["chips"]) == 2
    assert client.set_topology(descriptor).source == "operator"
    client.unset_topology()
    ttbench("topology", "--save", "cluster.yaml", "--svg", "cluster.svg")
    assert both_ways("topology", "cluster.yaml", "--set")["source"] == "operator"
    assert json.loads(ttbench("topology", "--unset", "--json"))["source"] == "workers"


@step
def manage_users(client, given):
    assert client.me().admin
    first = client.add_user("cy", weight=2)
    assert client.change_user("cy", max_queued=5).weight == 2
    second = client.add_token("cy", rotate=True)
    assert [token.id for token in client.tokens("cy") if token.revoked_at] == [first.id]
    client.revoke_tokens("cy", second.id)
    assert all(token.revoked_at for token in client.tokens("cy"))

    with Client(token=ttbench("user", "add", "di", "--weight", 3)) as theirs:
        assert theirs.me().weight == 3
    assert json.loads(ttbench("user", "set", "di", "--admin"))["admin"]
    assert ttbench("user", "token", "di") != ttbench("user", "rotate", "di")
    ttbench("user", "revoke", "di")
    assert [bool(token["revoked_at"]) for token in both_ways("user", "tokens", "di")] == [True] * 3
    assert len(both_ways("user", "list")) == len(client.users())
    assert len(both_ways("audit", "--limit", 1000)) == len(list(client.audit())) > 0


@step
def log_in(client, given):
    assert client.login_link().startswith(client.url)
    assert ttbench("dashboard").startswith(client.url)


@step
def meet_errors(client, given):
    with raises(errors.NotFound):
        client.job(10**9)
    with raises(errors.InvalidInput) as caught:
        client.submit({"cases": [CASE], "target": {"arc": "blackhole"}})
    assert caught[0].field == "target.arc"
    with raises(errors.Conflict):
        client.remove_device("cpu")
    with Client(token=given["user_token"]) as theirs, raises(errors.Forbidden):
        theirs.add_user("eve")
    with Client(token="unknown") as nobody, raises(errors.Unauthorized):
        nobody.me()
    ttbench("show", 10**9, status=1)


def main(given):
    # Each command would build the whole parser and load every certificate again, which is slow.
    ssl.create_default_context = cache(ssl.create_default_context)
    typer.main.get_command = cache(typer.main.get_command)
    client, outcomes = Watched(Client()), {}
    for name, function in STEPS.items():
        try:
            function(client, given)
            outcomes[name] = "passed"
        except Exception:
            outcomes[name] = traceback.format_exc()
    client.close()
    files = {
        name: module.__file__ for name, module in sys.modules.items() if name.startswith("ttbench")
    }
    report = {"outcomes": outcomes, "used": sorted(used), "files": files}
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
