import json
import subprocess

import yaml

from tests.support.deployment import PATH_WITH_TTBENCH, ROOT, checker, run
from tests.support.queue import CASE
from tests.support.stack import environment
from ttbench.history.lines import commit_time

WORKFLOW = ROOT / "deploy/github/benchmark.yml"


def test_the_workflow_passes_actionlint():
    checker("shellcheck")  # with it, actionlint checks the scripts too
    run(checker("actionlint"), WORKFLOW)


def test_a_pull_request_fails_against_a_faster_main(cpu_stack, tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["benchmark"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "run" in step}
    (tmp_path / "suite.json").write_text(json.dumps([CASE | {"count": 77, "nruns": 10}]))
    env = environment(url=cpu_stack.url, token=cpu_stack.token) | {
        "PATH": PATH_WITH_TTBENCH,
        "SUITE": "suite.json",
        "GITHUB_REPOSITORY": "lab/kernels",
        "GITHUB_REF": "refs/pull/1/merge",
        "GITHUB_SHA": "3f2a9c1",
        "GITHUB_ENV": "variables",
        "GITHUB_STEP_SUMMARY": "summary",
    }

    git = ["git", "-C", tmp_path, "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    run(*git, "init")
    run(*git, "commit", "--allow-empty", "--message", "Start")

    def step(name):
        command = ["bash", "-eo", "pipefail", "-c", scripts[name]]
        return subprocess.run(command, cwd=tmp_path, env=env).returncode

    assert step("Run the suite") == 0
    env["JOB"] = (tmp_path / "variables").read_text().strip().removeprefix("JOB=")
    assert step("Compare with main") == 2  # main has no results yet

    head = json.loads(b"".join(cpu_stack.client.export(job_id=int(env["JOB"]))))
    assert commit_time(head["labels"]) is not None
    main = {key: head[key] for key in head.keys() - {"time_s", "bandwidth_mb_s"}} | {
        "labels": {"ref": "lab/kernels/refs/heads/main"},
        "samples_s": [head["time_s"] / 10**4] * 10,
    }
    days = [main | {"created_at": f"2024-01-{day}T00:00:00Z"} for day in range(10, 30)]
    cpu_stack.client.import_results([f"{json.dumps(each)}\n".encode() for each in days])
    assert step("Compare with main") == 1
    assert "slower" in (tmp_path / "summary").read_text()
