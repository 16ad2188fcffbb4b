import json

import pytest
from typer.testing import CliRunner

from tests.support import clusters
from tests.support.git import commit
from tests.support.queue import CASE, Queue
from ttbench.errors import InvalidInput, NotFound
from ttbench_cli.main import app


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_schedules_life(service, tmp_path, monkeypatch):
    def ttbench(*args):
        env = {"TTBENCH_URL": service.url, "TTBENCH_TOKEN": service.token}
        done = CliRunner().invoke(app, ["schedule", *args], env=env, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    Queue(service.database).add_device(commands=True)
    client, project = service.client, tmp_path / "project"
    commit(project, {"bench.sh": "true", "suite.json": json.dumps([CASE])})
    monkeypatch.chdir(project)
    timing = "--cron", "0 2 1 1 *", "--timezone", "America/Toronto"
    assert "01-01 02:00 EST" in ttbench("add", "own", *timing, "--env", "A=1", "--", "./bench.sh")
    ttbench("add", "suite", *timing, "suite.json", "--label", "team=x", "--no-explain")
    assert [(s.kind, s.explain) for s in client.schedules()] == [
        ("spatter", False),
        ("command", True),
    ]

    # Settings alone leave the job, and flags add to those that are stored.
    newer = commit(project, {"bench.sh": "true again"})
    ttbench("update", "own", "--budget", "20m")
    ttbench("update", "suite")
    assert [(s.sides, s.budget_s) for s in client.schedules()] == [(1, 3600), (1, 1200)]
    ttbench("update", "own", "--env", "B=2", "--with", "numpy", "--priority", "0")
    job = client.schedule_spec("own")
    assert (job["labels"]["commit"], job["cases"][0]["env"]) == (newer, {"A": "1", "B": "2"})
    assert job["source"]["requirements"] == ["numpy"]

    (project / "bench.sh").write_text("edited")
    assert "uncommitted changes" in ttbench("update", "own")
    assert "commit" not in client.schedule_spec("own")["labels"]
    with pytest.raises(InvalidInput, match="--env: only a command"):
        ttbench("update", "suite", "--env", "A=1")
    for job in ('{"cases": ["\\ud800"]}', '{"cases": [NaN]}', "[" * 900 + "]" * 900):
        headers = {"Content-Type": "application/json"}
        reply = service.http.patch(
            "/v1/schedules/own", content=f'{{"job": {job}}}', headers=headers
        )
        assert reply.status_code == 422

    assert "paused" in ttbench("pause", "suite")
    fired = json.loads(ttbench("run", "suite", "--json"))
    assert fired["labels"] == {"team": "x", "schedule": "suite"}
    assert f"job {fired['id']}, queued" in ttbench("list")
    assert "Changes are not explained" in ttbench("show", "suite")
    assert "next due" in ttbench("resume", "suite")
    ttbench("remove", "suite")
    with pytest.raises(NotFound):
        ttbench("show", "suite")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_schedule_moves_from_each_chip_to_a_mesh_that_its_user_may_have(
    service, ttbench, tmp_path
):
    Queue(service.database).add_machine(clusters.p150(tmp_path, 2))
    service.client.add_schedule("nightly", "@daily", {"cases": [CASE], "target": {"each": True}})
    assert ttbench("user", "set", "admin", "--max-devices", 1)[0] == 0
    status, said = ttbench("schedule", "update", "nightly", "--chips", 2)
    assert status and "may have only 1 at once" in said
    assert ttbench("user", "set", "admin", "--max-devices", 2)[0] == 0
    assert ttbench("schedule", "update", "nightly", "--chips", 2)[0] == 0
    assert service.client.schedule_spec("nightly")["target"] == {"chips": 2}
