"""From a schedule that CI updates to a signed notification that names the commit to blame."""

import json
import os
from datetime import timedelta

from sqlalchemy import update
from typer.testing import CliRunner

from tests.support.commands import need_sandbox, processes_with
from tests.support.git import commit, git, reporting
from tests.support.results import hour
from tests.support.servers import free_port, until
from tests.support.stack import Cluster
from tests.support.webhooks import Receiver
from ttbench_cli.main import app
from ttbench_store.database import Database, now
from ttbench_store.tables.schedules import ScheduleRow

MARK = f"605.{os.getpid()}"
FIRED, CULPRIT = [0, 1, 2, 3, 7, 8, 9], 5
# The culprit is never fired, so only the bisection can stop here, and only the first time.
PAUSE = f"if mkdir $TTBENCH_CACHE/paused 2>/dev/null; then sleep {MARK}; fi\n"


def test_a_slower_commit_is_named_once_with_two_apis_and_a_killed_worker(
    tmp_path, postgres, redis_server, monkeypatch
):
    need_sandbox()
    project, commits, url = tmp_path / "project", [], postgres.new_database()
    for number in range(10):
        monkeypatch.setenv("GIT_COMMITTER_DATE", hour(number).isoformat())
        script = PAUSE * (number == CULPRIT) + reporting(1100 if number >= CULPRIT else 1000)
        commits.append(commit(project, {"bench.sh": script, "notes": str(number)}))
    monkeypatch.chdir(project)
    database = Database(url)

    with (
        Receiver() as receiver,
        Cluster(tmp_path / "stack", url, redis_server.url, webhook_hosts=receiver.host) as cluster,
    ):
        worker = cluster.start_worker("cpu", "--commands", host="lab", wait=False)
        _, other = cluster.start_api(free_port())
        cluster.await_worker(worker, "lab")
        client = cluster.client
        webhook = client.add_webhook(receiver.url, events=["change.found", "bisection.ended"])

        def ttbench(*args):
            """In this process, as starting a dozen others would double the test's time."""
            env = {"TTBENCH_URL": cluster.url, "TTBENCH_TOKEN": cluster.token}
            done = CliRunner().invoke(app, args, env=env, catch_exceptions=False)
            assert done.exit_code == 0, done.output
            return done

        def fire():
            """Bring the next time forward, and leave it to whichever API sees it first."""
            with database.write() as session:
                due = now(session) - timedelta(seconds=1)
                session.execute(update(ScheduleRow).values(next_at=due))
            fired = until(lambda: [f for f in other.firings("nightly") if f.due_at == due], "it")
            assert client.wait(fired[0].job_id, timeout=120).state == "succeeded"

        git(project, "reset", "--hard", commits[0])
        ttbench(
            "schedule",
            "add",
            "nightly",
            "--cron",
            "@yearly",
            "--env",
            "A=b",
            "--",
            "sh",
            "bench.sh",
        )
        fire()
        for number in [1, 2, 3, 4, 6, CULPRIT, 7, 8, 9]:
            git(project, "checkout", "--detach", commits[number])
            assert ("older" in ttbench("schedule", "update", "nightly").stderr) == (
                number == CULPRIT
            )
            if number in FIRED:
                fire()

        until(lambda: processes_with(MARK), "the bisection to reach the culprit", 120)
        assert next(other.changes(include_all=True)).explanation.state == "running"
        worker.kill()
        until(lambda: not processes_with(MARK), "the sandbox to end with its worker")
        cluster.start_worker("cpu", "--commands", host="lab", wait=False)

        message = receiver.take(timeout=180).verified(webhook.secret)
        assert message["type"] == "change.found"
        assert f"Confirmed: {commits[CULPRIT][:12]} made work worse (+10.0%)" in message["text"]
        assert message["data"]["explanation"]["culprit"] == commits[CULPRIT]
        assert f"confirmed, by bisection 1. {commits[CULPRIT][:12]}" in ttbench("changes").stdout
        assert max(each.job.attempts for each in other.bisection(1).experiments) == 2

        shown = json.loads(ttbench("schedule", "show", "nightly", "--json").stdout)
        assert (shown["sides"], len(shown["firings"])) == (10, len(FIRED))
        assert shown["job"]["cases"][0]["env"] == {"A": "b"}
        assert len(list(client.jobs(kind="command"))) == len(FIRED)
        assert [each.event for each in other.deliveries(webhook.id)] == ["change.found"]
        assert receiver.received.empty()
    database.close()
