"""`ttbench ab` and `ttbench bisect`, as a user types them."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.commands import make_wheel, need_sandbox, write_files
from tests.support.git import commit, git, reporting
from tests.support.queue import CASE
from tests.support.stack import TTBENCH, environment
from ttbench.errors import InvalidInput
from ttbench_cli.sides import read_side, read_sides

BENCH = ["--device", "cpu", "--", "sh", "bench.sh"]


@pytest.fixture
def repo(tmp_path):
    need_sandbox()
    commit(tmp_path / "repo", {"bench.sh": reporting(100, "@a|b")})
    return tmp_path / "repo"


def test_a_slower_working_tree_fails_the_gate_and_the_experiment_is_a_job(cpu_stack, repo):
    write_files(repo, {"bench.sh": reporting(110, "@a|b")})
    gate = ["--fail-on-regression", "--format", "markdown", "--label", "test=gate"]
    done = cpu_stack.cli("ab", "--base", "main", *gate, *BENCH, cwd=repo)
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("**working tree is slower than main: ")
    assert r"| \@<!---->a\|b | 100 cycles | 110 cycles | \+10.0% |" in done.stdout
    (job,) = cpu_stack.client.jobs(labels={"test": "gate"})
    assert cpu_stack.client.experiment(job.id).base.commit == git(repo, "rev-parse", "main")
    spec = json.dumps(cpu_stack.client.spec(job.id))
    again = cpu_stack.cli("submit", "-", "--device", "cpu", "--wait", input=spec)
    assert "is slower than main: @a|b +10.0% (+10.0% to +10.0%)" in again.stdout, again.stderr


def test_untracked_files_go_with_both_sides_and_noise_passes_the_gate(cpu_stack, repo):
    write_files(repo, {"new.sh": reporting(1)})
    flags = ["--base", "HEAD", "--max-rounds", 2, "--fail-on-regression", "--device", "cpu"]
    done = cpu_stack.cli("ab", *flags, "--", "sh", "new.sh", cwd=repo)
    assert done.returncode == 0 and "Raise --max-rounds" in done.stdout, done.stderr
    assert "every side gets them: new.sh" in done.stderr and "identical" in done.stderr


def test_a_script_that_base_lacks_is_pointed_out_and_can_be_shared(cpu_stack, repo):
    commit(repo, {"new.sh": reporting(1)})
    words = [
        "--base",
        "HEAD~",
        "--max-rounds",
        1,
        "--json",
        "--device",
        "cpu",
        "--",
        "sh",
        "new.sh",
    ]
    done = cpu_stack.cli("ab", *words, cwd=repo)
    assert json.loads(done.stdout)["verdict"] == "fixed"
    assert "`--shared new.sh`" in done.stderr and "No such file" in done.stderr
    done = cpu_stack.cli("ab", "--shared", "new.sh", *words, cwd=repo)
    assert json.loads(done.stdout)["verdict"] == "too_noisy"


def test_what_compares_nothing_never_passes_the_gate(cpu_stack, repo):
    gate = ["ab", "--fail-on-regression", "--device", "cpu", "--base"]
    for words in (["main", "--", "false"], ["main", "--metric", "no", "--", "true"], ["mian", "x"]):
        assert cpu_stack.cli(*gate, *words, cwd=repo).returncode == 2


def test_flags_follow_a_file_whose_sides_are_a_wheel_and_a_revision(cpu_stack, repo, tmp_path):
    commit(repo, {"suite.json": json.dumps([CASE | {"count": 11}])})
    write_files(repo, {"suite.json": json.dumps([CASE | {"count": 22}])})
    sides = ["--base", "main", "--head", make_wheel(tmp_path, "extra"), "--max-rounds", 1]
    done = cpu_stack.cli("ab", "suite.json", *sides, "--detach", cwd=repo)
    cpu_stack.client.cancel(job_id := int(done.stdout))
    base, head = (cpu_stack.client.spec(job_id)[side] for side in ("base", "head"))
    assert (base["cases"][0]["count"], head["cases"][0]["count"]) == (11, 22)
    assert "source" not in base and head["source"]["requirements"][0].startswith("wheel:")


def test_a_terminal_shows_the_interval_live_and_ctrl_c_cancels(cpu_stack, repo):
    commit(repo, {"bench.sh": reporting("'$(od -An -N2 -tu2 /dev/urandom)'1")})
    flags = ["--base", "HEAD~", "--shared", "bench.sh", "--threshold", "0", "--max-rounds", "2000"]
    env = environment(url=cpu_stack.url, token=cpu_stack.token) | {"TERM": "xterm"}
    ours, theirs = pty.openpty()
    command = [*TTBENCH, "ab", "--json", *flags, *BENCH]
    with subprocess.Popen(command, cwd=repo, env=env, stdout=subprocess.PIPE, stderr=theirs) as ab:
        os.close(theirs)
        shown = b""
        while b"undecided" not in shown:
            shown += os.read(ours, 4096)
        ab.send_signal(signal.SIGINT)
        with suppress(OSError):  # which is how a terminal ends
            while os.read(ours, 4096):
                pass
        os.close(ours)
        assert json.load(ab.stdout)["state"] == "cancelled" and ab.wait() == 130


def test_bisect_names_the_commit_and_its_author_and_can_be_left(cpu_stack, repo):
    ids = [
        commit(repo, {"bench.sh": reporting(cycles), "step": str(n)}, f"Step {n}")
        for n, cycles in enumerate([100, 100, 110, 110])
    ]
    queued = cpu_stack.cli("bisect", ids[0], "main", "--detach", *BENCH, cwd=repo)
    done = cpu_stack.cli("bisections", int(queued.stdout), "--wait", cwd=repo)
    assert f"Culprit: {ids[2]} Step 2 (Ada)" in done.stdout, done.stderr
    assert "the ends: " in done.stderr and done.returncode == 0
    assert ids[2][:7] in cpu_stack.cli("bisections").stdout


def test_a_word_is_one_kind_of_side(repo, monkeypatch):
    monkeypatch.chdir(repo)
    git(repo, "branch", "ttnn==1")
    sides = read_sides("main,ttnn>=1,<2,with:ttnn,runtime:next,ttnn==1^0,.")
    assert [each.requirement for each in sides[:3]] == [None, "ttnn>=1,<2", "ttnn"]
    assert sides[3].runtime == "next" and sides[4].commit == sides[0].commit
    for word, complaint in [("ttnn==1", "could be either"), ("ttnn", "with:PACKAGE")]:
        with pytest.raises(InvalidInput, match=complaint):
            read_side(word, "--base")
