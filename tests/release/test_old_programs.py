"""A release's own client and commands work against today's service."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.release import old_program
from tests.release.lab import CHIP, LONG_PATTERN, MATMUL, SECOND_CHIP, SIMULATED_CHIP, Lab, gather
from tests.release.releases import environment_of, extract, git
from tests.support import command_results, own_code, profiles
from tests.support import results as past
from tests.support.needs import need
from tests.support.queue import CARD
from tests.support.stack import Embedded
from tests.support.webhooks import store_webhook
from ttbench import Client
from ttbench.models.results import Metric
from ttbench.settings import Settings
from ttbench_store.database import Database

OWN_CHIP = "lab4/0000:01:00.0"  # its worker runs users' own code
# These talk to no service but one that they start, and the last two only hold other commands.
LOCAL_COMMANDS = {
    "api", "backup", "db upgrade", "demo", "doctor", "restore", "suites", "up", "worker", "db",
    "user",
}  # fmt: skip


def fill_with_everything(stack, lab, database):
    """Give today's service one of every kind of thing that it can store.

    Whatever it learns to store belongs here too: the old program reads all that it finds.
    Returns what the old program has to be told.
    """
    admin = stack.client
    tokens = {name: admin.add_user(name).token for name in ("ann", "ben")}
    with Client(stack.url, tokens["ann"]) as ann, Client(stack.url, tokens["ben"]) as ben:
        # Results of each kind, on each sort of device.
        for kind, cases in [("spatter", [{"pattern": LONG_PATTERN, "count": 4}]), ("op", [MATMUL])]:
            job, _ = stack.run({"kind": kind, "cases": cases, "target": {"backend": "cpu"}})
            assert job.state == "succeeded", job.error
            lab.run(ann, cases, kind=kind)
            lab.run(ann, cases, kind=kind, on=SIMULATED_CHIP)
            lab.run(ben, cases, None, kind=kind)
        ann.submit({"cases": [gather("everywhere", 2)], "target": {"each": True}})
        lab.serve(CHIP)
        lab.serve(SECOND_CHIP)

        # A series with a step on main, another branch, another runtime and a repeated commit.
        stepping = [gather("stepping", 3)]
        main = lab.commits(ann, stepping, [1] * 10 + [1.3] * 10, "main")
        lab.commits(ben, stepping, [1.3] * 2, "slow")
        lab.commits(ann, stepping, [1.3], "main", first=19, runtime="nightly")
        lab.commits(ann, stepping, [1.3], "main", first=19, on=SECOND_CHIP)

        # Imports, with a mark on a step that stays, and one on a step that older runs explain.
        kept = {"name": "kept", "user": "ann", "config": past.config("UNIFORM:8:4")}
        ann.import_results(lab.past([1] * 12 + [1.4] * 12, 0, **kept))
        lost = {"name": "lost", "user": "ben", "config": past.config("UNIFORM:8:5")}
        ben.import_results(lab.past([1] * 8 + [1.1] * 6, 100, **lost))
        imported = [change for change in ann.changes() if change.job_id is None]
        assert sorted(change.name for change in imported) == ["kept", "lost"]
        for change in imported:
            ann.mark_change(change.id, "known")
        ben.import_results(lab.past([1.2, 0.9, 1.1, 0.8] * 4, 99.5, **lost))
        ben.import_table(past.SPATTER_TABLE.splitlines(), past.SPATTER_SUITE.encode())
        on_gpu = past.SPATTER_TABLE.replace("OpenMP", "CUDA").splitlines()
        ben.import_table(on_gpu, past.SPATTER_SUITE.encode(), card="A100")
        ann.mark_job(main[0], "the first")
        (stays,) = ann.changes(name="kept")
        ben.mark_change(stays.id, "a second note")

        # A step on one chip alone.
        chips = {"name": "one chip", "user": "ann", "config": past.config("UNIFORM:8:6")}
        other = past.CHIP | {"name": "lab/0000:02:00.0"}
        stepped = lab.past([1] * 10 + [1.3] * 10, 0.5, device=other, **chips)
        ann.import_results(lab.past([1] * 20, 0, **chips) + stepped)

        # Named metrics that step, in a unit that the release knew and in others. One is marked.
        model = {"name": "model", "user": "ann", "config": past.config("UNIFORM:8:7")}
        for hour, version, value in [(0, "a", 100), (12, "b", 150)]:
            units = {"warm-up": "ms", "rate": "tokens/s", "memory": "MB", "loss": "nats"}
            metrics = [{"name": name, "value": value, "unit": unit} for name, unit in units.items()]
            labels = {"version": version}
            ann.import_results(lab.past([1] * 12, hour, metrics=metrics, labels=labels, **model))
        for change in ann.changes(name="model", include_all=True):
            if change.metric == "loss":
                ann.mark_change(change.id, "a new loss")

        # Users' own code, with the labels that the old program compares by. One run is dirty.
        own = {"user": "ann", "labels": {"branch": "main", "version": "b"}}
        rates = [{"rate": (100 if at < 12 else 50, "tokens/s")} for at in range(24)]
        commands = [command_results.command(at, rate, **own) for at, rate in enumerate(rates)]
        commands += [
            command_results.failed(24, **own),
            command_results.simulated(25, {"cycles": (9, "cycles")}, **own),
            command_results.command(26, rates[0], user="ann", labels={"dirty": "true"}),
        ]
        other_ttnn = {"name": "other ttnn", "user": "ann", "software": {"source": "abc"}}
        spatter = past.measurement(config=past.config("UNIFORM:8:9"), **other_ttnn)
        past.store(database, [*commands, spatter])

        # The jobs of such code: commands with files, output and artifacts, and another ttnn.
        admin.change_user("ann", commands=True)
        lab.add(OWN_CHIP, CARD, commands=True)
        source = {"files": ann.upload({"bench.py": Path(__file__)}), "setup": ["make"]}
        rate = [Metric(name="rate", value=70, unit="tokens/s", better="higher")]
        for labels, status in [({"branch": "main"}, 0), ({"dirty": "true"}, 0), ({}, 3)]:
            body = own_code.command(source, env={"MODE": "fast"}, labels=labels)
            lab.command(ann, body, OWN_CHIP, left={"out.json": b"{}"}, metrics=rate, status=status)
        newer = {"requirements": ["ttnn==0.81.1"]}
        ann.rerun(lab.run(ann, [gather("newer ttnn", 10)], on=OWN_CHIP, source=newer))

        # Profiles that step, with the labels that the old program compares by.
        with TemporaryDirectory() as folder:
            for at in range(8):
                file = profiles.write(Path(folder), [profiles.matmul(1000 + at + at // 4 * 500)])
                ann.import_profiles([file], name="profiled", card="n150", labels=own["labels"])

        # Retracted results: the newest of a series, and all of another.
        ann.retract(job_id=lab.commits(ann, stepping, [5], "main", first=20)[0], note="too hot")
        (only,) = ann.results(job_id=lab.run(ann, [gather("all retracted", 8)]))
        ann.retract([only.id])

        # A lease that was withdrawn.
        ann.end_lease(ann.request_lease(60, host=CHIP.partition("/")[0]).job.id)

        # A webhook, with its log. The service lists no host, so nothing is sent.
        ann.test_webhook(store_webhook(database, "ann", stack.url).id, wait=0)

        # A schedule with two sides and a firing.
        nightly = {"cases": [gather("nightly", 11)], "target": {"device": CHIP}}
        ann.add_schedule("nightly", "@yearly", nightly, timezone="Asia/Tokyo")
        ann.update_schedule("nightly", nightly | {"priority": 1})
        ann.cancel(ann.run_schedule("nightly").id)
        ann.pause_schedule("nightly")

        # Jobs and devices in each state.
        on_second = {"cases": [gather("waiting")], "target": {"device": SECOND_CHIP}}
        jobs = [ben.submit(on_second) for _ in range(3)]
        lab.start(SECOND_CHIP)
        ben.cancel(jobs[-1].id)
        ben.cancel_bisection(ben.submit_bisection([on_second] * 3).id)
        ben.submit_bisection([on_second] * 3)
        spare = [f"lab3/0000:0{number}:00.0" for number in range(1, 8)]
        for name in spare:
            lab.add(name, CARD)
        for name, condition in zip(spare, ["suspect", "busy", "quarantined"], strict=False):
            lab.set_condition(name, condition, "a test says so")
        admin.drain_device(spare[3])
        ann.reserve_device(spare[4], 3600)
        with Client(stack.url, admin.add_user("gone").token) as gone:
            gone.submit(on_second)
            gone.reserve_device(spare[0], 86_400)
        admin.disable_user("gone")
        admin.add_token("admin", expires_in_s=3600)
        admin.invite_user("ann", email="ann@lab.example")
        lab.switch_off(*spare[5:])
    return {
        "step_job": main[10],
        "job_before_step": main[9],
        "chip": CHIP,
        "retracted_series": only.series,
        "sides_with_metrics": ["label:version=a", "label:version=b"],
        "offline": spare[5:],
        "user_token": tokens["ben"],
    }


@pytest.fixture(scope="module")
def tree(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    need(extract(release.commit, folder), f"fetch the git history, for commit {release.commit}")
    return folder


def assert_holds_what_is_new(client, given):
    """The old program proves nothing about a thing that the service turned out not to hold."""
    changes = [*client.changes(include_all=True), *client.changes(include_all=True, expected=True)]
    assert {change.unit for change in changes} == {"s", "tokens/s", "MB", "nats"}
    assert {change.verdict for change in changes} == {"slower", "faster", "changed"}
    assert {change.scope for change in changes} == {"line", "chip"}
    assert {change.series[:3] for change in changes} == {"s1-", "m1-"}
    assert {len(change.marks) for change in changes} == {0, 1, 2}
    assert any(change.vanished for change in changes)
    assert len(list(client.results(retracted=True))) == 2
    own = [job for job in client.jobs() if job.own_code]
    assert {job.state for job in own} == {"queued", "succeeded", "failed"}
    assert sum(len(client.artifacts(job.id)) for job in own) == 3
    assert any(change.origin == "source:ann" for change in changes)
    assert any(result.verification == "self" for result in client.results())
    assert client.compare(*given["sides_with_metrics"]).counts["changed"] == 1


@pytest.fixture(scope="module")
def report(tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("today")
    with Embedded(folder, "cpu") as stack:
        with closing(Database(Settings(data=stack.settings["data"]).database)) as database:
            given = fill_with_everything(stack, Lab(database, folder), database)
        assert_holds_what_is_new(stack.client, given)
        env = environment_of(tree) | {"TTBENCH_URL": stack.url, "TTBENCH_TOKEN": stack.token}
        command = [sys.executable, old_program.__file__, json.dumps(given)]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=240)
    return json.loads((folder / "report.json").read_text())


def test_the_old_program_runs_on_the_released_code(release, tree, report):
    assert {"ttbench.client.http", "ttbench.models.results", "ttbench_cli.main"} <= {
        *report["files"]
    }
    assert [file for file in report["files"].values() if not Path(file).is_relative_to(tree)] == []
    models = Path(report["files"]["ttbench.models.results"])
    assert models.read_bytes() == git("show", f"{release.commit}:{models.relative_to(tree)}")


@pytest.mark.parametrize("step", old_program.STEPS)
def test_the_old_program_can(report, step):
    assert report["outcomes"][step] == "passed", report["outcomes"][step]


def test_the_old_program_uses_every_method_and_command(release, report):
    names = release.load("python.json.gz")
    methods = {name for name in names if name.rpartition(".")[0] == "ttbench.Client"}
    methods -= {"ttbench.Client.__enter__", "ttbench.Client.__exit__"}  # `with` uses them unseen
    local = {"ttbench", *(f"ttbench {words}" for words in LOCAL_COMMANDS)}
    commands = set(release.load("commands.json.gz")) - local
    assert {"ttbench.Client.submit", "ttbench devices drain"} <= methods | commands
    assert (methods | commands) - set(report["used"]) == set()
