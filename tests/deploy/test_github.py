"""The example workflow's own scripts, against a real service and a stand-in for `gh`."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support.commands import command, need_sandbox
from tests.support.deployment import PATH_WITH_TTBENCH, ROOT, checker, run
from tests.support.git import commit, git, reporting
from tests.support.needs import need_program
from tests.support.stack import environment

WORKFLOW = ROOT / "deploy/github/benchmark.yml"
COMPARE, COMMENT = "Compare with the merge base", "Keep one comment up to date"
GH = """
import argparse, json, pathlib, subprocess
parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["api"])
parser.add_argument("route")
for flag in ("--paginate", "--silent"):
    parser.add_argument(flag, action="store_true")
for flag in ("--method", "--field", "--jq"):
    parser.add_argument(flag)
args, file = parser.parse_args(), pathlib.Path(__file__).with_name("comments.json")
route, comments = args.route.removeprefix("repos/lab/kernels/issues/"), json.loads(file.read_text())
body = args.field and pathlib.Path(args.field.removeprefix("body=@")).read_text()
if (args.method, route) == (None, "7/comments"):
    subprocess.run(["jq", "-r", args.jq, file], check=True)
elif (args.method, route) == ("POST", "7/comments"):
    comments.append({"id": len(comments), "user": {"login": "github-actions[bot]"}, "body": body})
else:
    assert args.method == "PATCH"
    comments[int(route.removeprefix("comments/"))]["body"] = body
file.write_text(json.dumps(comments))
"""


@pytest.fixture
def step(cpu_stack, tmp_path):
    """Runs a step in tmp_path/clone, and returns its exit status."""
    need_sandbox()
    need_program("jq")
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["benchmark"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "run" in step}
    (tmp_path / "gh").write_text(f"#!{sys.executable}{GH}")
    (tmp_path / "gh").chmod(0o755)
    commit(tmp_path / "origin", {"bench.sh": reporting(100)})
    git(tmp_path, "clone", "origin", "clone")
    env = environment(url=cpu_stack.url, token=cpu_stack.token) | {
        "PATH": f"{tmp_path}:{PATH_WITH_TTBENCH}",
        "BENCHMARK": "sh bench.sh",
        "SCHEDULE": "github",
        "PULL_REQUEST": "7",
        "GITHUB_REPOSITORY": "lab/kernels",
        "GITHUB_BASE_REF": "main",
        "GITHUB_RUN_ID": tmp_path.name,
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "RUNNER_TEMP": str(tmp_path),
    }

    def run_step(name):
        shell = ["bash", "-eo", "pipefail", "-c", scripts[name]]
        return subprocess.run(shell, cwd=tmp_path / "clone", env=env).returncode

    return run_step


def test_the_workflow_passes_actionlint():
    checker("shellcheck")  # with it, actionlint checks the scripts too
    run(checker("actionlint"), WORKFLOW)


def test_a_pull_request_fails_until_it_is_mended_and_has_one_comment(step, tmp_path):
    def comments_after_a_push(cycles, status):
        commit(tmp_path / "clone", {"bench.sh": reporting(cycles)})
        assert (step(COMPARE), step(COMMENT)) == (status, 0)
        return json.loads((tmp_path / "comments.json").read_text())

    quote = {"id": 0, "user": {"login": "ann"}, "body": "<!-- ttbench --> said so"}
    (tmp_path / "comments.json").write_text(json.dumps([quote]))
    commit(tmp_path / "origin", {"bench.sh": reporting(200)})  # main has moved on, for the worse
    git(tmp_path / "clone", "fetch")
    _, ours = comments_after_a_push(110, status=1)
    assert "is slower than" in ours["body"] and "+10.0%" in (tmp_path / "summary").read_text()
    theirs, ours = comments_after_a_push(90, status=0)
    assert "is faster than" in ours["body"] and theirs == quote


def test_a_push_to_main_updates_the_schedule(step, cpu_stack, tmp_path):
    client = cpu_stack.client
    client.add_schedule("github", "0 0 29 2 *", command(["sh", "bench.sh"]))
    try:
        pushed = commit(tmp_path / "clone", {"bench.sh": reporting(90)})
        assert step("Update the schedule") == 0
        assert client.schedule("github").side.commit == pushed
    finally:
        client.remove_schedule("github")


def test_a_cancelled_run_frees_the_device(step, cpu_stack, tmp_path):
    job = command("sleep 60")
    queued = cpu_stack.client.submit_experiment(job, job, labels={"ci_run": tmp_path.name})
    assert step("Free the device") == 0
    assert cpu_stack.client.wait(queued.id).state == "cancelled"
