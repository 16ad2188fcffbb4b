"""The commands and examples that the manual shows, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import ROOT, blocks, follow_the_tutorial, session
from tests.support.needs import need_program
from tests.support.stack import Embedded, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("manual"), "cpu") as stack:
        yield stack


def shell(script, **settings):
    env = environment(**settings)
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    script = script.replace(". .venv/bin/activate", "")
    run = subprocess.run(["sh", "-ec", script], cwd=ROOT, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_tutorial(stack):
    """This needs a stack that has had no job, since the tutorial names jobs by their ids."""
    follow_the_tutorial(lambda command: shell(command, data=stack.settings["data"]))


def test_the_tutorial_begins_with_the_jobs_of_the_readme_and_has_its_other_commands():
    (block,) = [block for block in blocks("README.md", "sh") if "ttbench submit" in block]
    readme = re.findall(r"^(ttbench .*?)(?: +#.*)?$", block, re.M)
    tutorial = [command for command, _ in session("docs/tutorial.md")]
    assert readme[:3] == tutorial[:3] and set(readme) <= set(tutorial)


def test_the_commands_and_the_python_of_the_jobs_page(stack):
    ((submit, _),) = session("docs/jobs.md")
    script = "\n".join([submit, *blocks("docs/jobs.md", "sh")])
    assert "succeeded" in shell(script, data=stack.settings["data"])
    command = [sys.executable, "-c", *blocks("docs/jobs.md", "python")]
    env = environment(url=stack.url, token=stack.token)
    assert subprocess.check_output(command, env=env, text=True).startswith("True ")
    assert stack.client.check(json.loads(*blocks("docs/jobs.md", "json"))).cases[0].bytes == 65_536


def test_the_python_of_the_page_on_leases(stack):
    command = [sys.executable, "-c", *blocks("docs/shell.md", "python")]
    env = environment(url=stack.url, token=stack.token)
    assert subprocess.check_output(command, env=env, text=True) == "succeeded\n"


def test_the_requests_of_the_api_page(stack):
    need_program("curl")
    submit, *reads = (command for command, _ in session("docs/api.md"))
    job = json.loads(shell(submit, url=stack.url, token=stack.token))["id"]
    script = re.sub(r"(jobs/|job_id=)\d+", rf"\g<1>{job}", "\n".join(reads))
    output = shell(script, url=stack.url, token=stack.token)
    assert '"verified":true' in output and '"status":' not in output


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.json")), ids=lambda p: p.name
)
def test_each_example_is_a_valid_job(stack, example):
    assert stack.client.check(example.read_bytes()).cases


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
