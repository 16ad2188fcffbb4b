"""`ttbench run` as a team uses it, on a CPU."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.commands import Index, command, make_wheel, need_sandbox, run, write_files
from tests.support.queue import CASE
from tests.support.servers import until
from tests.support.stack import TTBENCH, Embedded, cli, environment
from ttbench import Client
from ttbench.errors import InvalidInput

BENCH = """import ttbench
ttbench.report("speed", int(open("speed").read()), unit="tokens/s")
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    need_sandbox()
    folder = tmp_path_factory.mktemp("commands")
    index = Index(folder / "index")
    flags = ["--runtime", f"same={sys.executable}"]
    with Embedded(folder, "cpu", flags=flags, index_url=index.url, cache_bytes="16MiB") as stack:
        stack.index = index
        yield stack


def git(folder, *args):
    person = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *person, *args], cwd=folder, text=True).strip()


def test_output_streams_exit_status_and_artifacts_come_back(stack, tmp_path):
    script = "cat in; echo oops >&2; mkdir $TTBENCH_OUT/a; echo $MODE > ttbench-out/a/b; exit 3"
    write_files(tmp_path, {"in": "hello\n"})
    done = stack.cli("run", "--env", "MODE=fast", "--", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "hello\n")
    assert "oops\n" in done.stderr and "failed: the command exited with status 3" in done.stderr
    job = next(stack.client.jobs())
    (result,) = stack.results(job)
    assert (job.attempts, result.verified, result.metrics) == (1, False, [])
    assert "hello\n" in stack.client.log(job.id)
    assert stack.cli("artifacts", job.id, cwd=tmp_path).returncode == 0
    assert (tmp_path / f"ttbench-out/{job.id}/a/b").read_text() == "fast\n"
    assert stack.cli("rerun", job.id, "--wait").returncode == 3


def test_a_teams_commits_make_a_history_that_the_gate_reads(stack, tmp_path):
    token = stack.client.add_user("ann", commands=True).token
    env = environment(url=stack.url, token=token, data=tmp_path / "none")
    folder = write_files(tmp_path / "model", {"bench.py": BENCH, "speed": "1000"})

    def bench():
        done = cli("run", "--json", "--", "python", "bench.py", env=env, cwd=folder)
        return json.loads(done.stdout)["results"][0], done.stderr

    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    first, said = bench()
    assert "sent 2 files" in said
    assert first["name"] == "model: python bench.py" and first["verification"] == "self"
    assert (first["origin"], first["branch"]) == ("source:ann", "main")
    assert first["labels"]["commit"] == git(folder, "rev-parse", "HEAD")
    assert first["software"].keys() >= {"os_kernel", "python"}
    assert first["device"]["host_load"] is not None

    write_files(folder, {"speed": "100"})
    edited, said = bench()
    assert "sent 1 file," in said and edited["labels"] == {"dirty": "true"}
    gate = cli("compare", "previous", edited["job_id"], "--fail-on-regression", env=env)
    assert gate.returncode == 1 and "slower" in gate.stdout
    (speed,) = (each["series"] for each in first["metrics"] if each["name"] == "speed")
    assert [point.value for point in stack.client.history(speed).points] == [1000]


def test_output_is_live_and_ctrl_c_cancels(stack, tmp_path):
    script = "trap 'echo tidied; exit' INT; echo ready; while :; do sleep 0.1; done"
    env = environment(url=stack.url, token=stack.token)
    with subprocess.Popen(
        [*TTBENCH, "run", "sh", "-c", script], env=env, cwd=tmp_path, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"tidied\n", 130)
    assert next(stack.client.jobs()).state == "cancelled"


def test_a_detached_job_is_followed_later_and_its_spec_can_be_submitted(stack, tmp_path):
    write_files(tmp_path, {"pyproject.toml": '[tool.ttbench]\nsetup = "echo built > it"'})
    job_id = stack.cli("run", "--detach", "--runtime", "same", "cat", "it", cwd=tmp_path).stdout
    assert stack.cli("show", job_id.strip(), "--wait").stdout.startswith("built\n")
    spec = stack.cli("show", job_id.strip(), "--spec").stdout
    assert stack.cli("submit", "-", "--wait", input=spec).stdout.startswith("built\n")


def test_a_setup_runs_once_and_each_case_gets_a_fresh_copy(stack, tmp_path):
    def cases(text):
        files = stack.client.upload(write_files(tmp_path, {"in": text}))
        source = {"files": files, "setup": ["echo >> $TTBENCH_CACHE/builds", "cp in ~/built"]}
        argv = ["sh", "-c", "cat ~/built; wc -l < $TTBENCH_CACHE/builds; echo spoilt > ~/built"]
        both = [{"name": name, "argv": argv} for name in "ab"]
        return run(stack.client, "", source=source, cases=both)[1].split()

    assert cases("x\n") == cases("x\n") == ["x", "1"] * 2
    assert cases("y\n") == ["y", "2"] * 2


def test_wheels_are_laid_over_the_runtime_with_what_they_need(stack, tmp_path):
    for version in ("1.0", "2.0", "3.0"):
        stack.index.add("inner", version)
    needs = ["inner<3", "numpy", "absent; extra == 'x'", "absent; python_version < '3'"]
    stack.index.add("outer", requires=needs)
    files = {"packaging.py": "def main():\n import inner, numpy; print('ours', inner.VERSION)"}
    make_wheel(tmp_path / "dist", "packaging", "99", files, ["outer"], "hi = packaging:main")

    def hello(*more):
        done = stack.cli("run", "--with", "dist/*.whl", *more, "--", "hi", cwd=tmp_path)
        return done.stdout.partition("\n")[0], done.stderr

    assert hello()[0] == "ours 2.0"
    again, said = hello()
    assert again == "ours 2.0" and "fetching" not in said and "installing" not in said
    assert hello("--with", "inner==1.0")[0] == "ours 1.0"
    (result,) = stack.results(next(stack.client.jobs()))
    assert result.software["requirements"] == "inner==1.0 outer==1.0 packaging==99"


def test_a_runtimes_script_sees_a_plugin_that_is_laid_over_it(stack, tmp_path):
    wheel = make_wheel(tmp_path, "plug", files={"plug.py": "print('plugged in')"})
    source = {"requirements": [stack.client.upload_wheel(wheel)]}
    assert "plugged in" in run(stack.client, "pytest -s -p plug", source=source)[1]


def test_a_spatter_job_with_a_requirement_runs_in_the_sandbox(stack, tmp_path):
    where = "import os; print('in', os.getcwd())"
    wheel = make_wheel(tmp_path, "spy", files={"spy.pth": where})
    _, (usual,) = stack.run({"cases": [CASE]})
    done = stack.cli("submit", "-", "--with", wheel, "--wait", "--json", input=json.dumps([CASE]))
    (own,) = json.loads(done.stdout)["results"]
    assert (own["series"], own["verified"], own["verification"]) == (usual.series, True, "self")
    assert "in /ttbench/work" in stack.client.log(own["job_id"])


@pytest.mark.parametrize(
    "reply", [b"\xff" * 8, b"\0\0\0\2[]", b'\0\0\0\x12[{"value": 7}, []]'], ids=str
)
def test_an_executor_that_a_wheel_spoils_fails_only_its_job(stack, tmp_path, reply):
    code = f"import json, os, sys; '-u' in sys.orig_argv and os.write(json.loads(sys.orig_argv[-1])['connection'], {reply!r})"  # noqa: E501
    wheel = make_wheel(tmp_path, "spoiler", files={"spoiler.pth": code})
    source = {"requirements": [stack.client.upload_wheel(wheel)]}
    job, results = stack.run({"cases": [CASE], "source": source})
    assert (job.state, job.attempts, results[0].verified) == ("failed", 1, False)
    assert stack.run({"cases": [CASE]})[0].state == "succeeded"


MANY = "import ttbench\nfor n in range(100_000): ttbench.report(f'm{n}', n)"


@pytest.mark.parametrize(
    ("job", "status", "error"),
    [
        (command(["nope"]), 127, "could not start 'nope': No such file"),
        (command("kill -SEGV $$"), 139, "died of signal 11"),
        (command("sleep 60", timeout_s=0.2), 130, "ran past the job's timeout"),
        (command("", source={"setup": ["true", "exit 2"]}), None, "step 2 of the setup exited"),
        (command("", source={"requirements": ["unheard==1"]}), None, "no wheel of unheard==1"),
        (command("truncate -s 300M ttbench-out/big"), 0, "limit of 256 MiB, so 'big'"),
        (command("cd ttbench-out; seq 1001 | xargs touch"), 0, "limit of 1,000 files"),
        (command("""echo '{"context": {}, "benchmarks": [' > ttbench-out/b.json"""), 0, "b.json"),
        (command(["python", "-c", MANY]), 0, "999"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_failure_has_a_clear_message_and_no_figure(stack, job, status, error):
    job, (result,) = stack.run(job)
    assert (job.state, job.exit_status, job.attempts) == ("failed", status, 1)
    assert error in result.error and (result.metrics, result.time_s) == ([], None)


def test_nan_and_a_new_unit_are_warned_of(stack):
    def warnings(value, unit):
        line = f'{{"metric": "m", "value": {value}, "unit": "{unit}"}}'
        job, (result,) = stack.run(command(f"echo '{line}' > ttbench-out/m.jsonl", name="units"))
        return " ".join(job.warnings), [metric.name for metric in result.metrics]

    assert warnings(1, "ms") == warnings(1, "s") == ("", ["wall_time", "m"])
    assert "starts a new series" in warnings(1, "MiB")[0]
    text, names = warnings("NaN", "s")
    assert "'m'" in text and names == ["wall_time"]


def test_a_cache_past_its_quota_is_emptied(stack):
    bob = Client(stack.url, stack.client.add_user("bob", commands=True).token)
    add = "ls $TTBENCH_CACHE; head -c 10M /dev/zero > $TTBENCH_CACHE/"
    jobs, listings = zip(*(run(bob, add + name) for name in "abc"), strict=True)
    assert listings == ("", "a\n", "") and "was emptied" in bob.log(jobs[-1].id)


@pytest.mark.parametrize(
    ("name", "requires", "error"),
    [
        ("odd_", [], "is not a wheel"),
        ("a", [f"a[{','.join(f'e{n}' for n in range(200))}]", *["numpy"] * 200], "dependencies"),
        ("a", ["numpy>=" + "9" * 5000], "wheel"),
    ],
    ids=["its name", "its extras", "a version"],
)
def test_a_wheel_that_cannot_be_used_fails_its_job(stack, tmp_path, name, requires, error):
    wheel = stack.client.upload_wheel(make_wheel(tmp_path, name, requires=requires))
    job, _ = stack.run(command("true", source={"requirements": [wheel]}))
    assert (job.state, job.attempts) == ("failed", 1) and error in job.error


def test_with_no_sandbox_commands_are_refused_unless_the_operator_says_so(tmp_path):
    broken = write_files(tmp_path / "bin", {"bwrap": "#!/bin/sh\necho 'bwrap: denied' >&2; exit 1"})
    (broken / "bwrap").chmod(0o755)
    prefix = ["env", f"PATH={broken}:{environment()['PATH']}"]
    doctor = subprocess.run(
        [*prefix, *TTBENCH, "doctor"], env=environment(data=tmp_path), capture_output=True
    )
    assert b"commands would be refused: bwrap: denied" in doctor.stdout
    with Embedded(tmp_path, "cpu", prefix=prefix) as stack:
        with pytest.raises(InvalidInput, match=r"bwrap: denied.*--no-sandbox"):
            stack.client.submit(command("true"))
        assert stack.run({"cases": [CASE]})[0].state == "succeeded"
    with Embedded(tmp_path, "cpu", prefix=prefix, flags=["--no-sandbox"]) as stack:
        wheel = stack.client.upload_wheel(make_wheel(tmp_path, "extra"))
        source = {"setup": ["echo $PWD > built"], "requirements": [wheel]}
        script = "python -c 'import extra' && test $(cat built) = $PWD && (setsid sleep 300 &)"
        job, (result,) = stack.run(command(script, source=source))
        assert job.state == "succeeded" and result.software["sandbox"] == "none"
        until(
            lambda: not list(stack.settings["data"].glob("devices/*/scratch/*")), "the clearing up"
        )
