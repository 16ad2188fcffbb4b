"""Experiments on real workers: taking turns, giving way, and losing a worker."""

import sys

import pytest

from tests.support.commands import command, make_wheel, need_sandbox, write_files
from tests.support.queue import CASE
from tests.support.servers import until
from tests.support.stack import Cluster
from ttbench import Client
from ttbench.errors import Forbidden, InvalidInput

REPORT = """echo '{"metric": "cost", "unit": "s", "value": '$(%s)'}' > ttbench-out/m.jsonl"""
NOISY = command(REPORT % "shuf -i 100-900 -n 1")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, redis_server):
    need_sandbox()
    folder = tmp_path_factory.mktemp("experiments")
    with Cluster(folder, postgres.new_database(), redis_server.url, time_slice_s=0) as cluster:
        runtime = f"other={sys.executable}"
        cluster.worker = cluster.start_worker("cpu", "--commands", "--runtime", runtime, host="a")
        yield cluster


def finished(client, base, head, **settings):
    return client.experiment(client.submit_experiment(base, head, **settings).id, wait=200)


def user(cluster, name):
    return Client(cluster.url, cluster.client.add_user(name, commands=True).token)


def test_each_side_is_built_once_and_they_take_turns_in_the_recorded_order(cluster, tmp_path):
    def side(name, cost):
        files = ann.upload(write_files(tmp_path, {"cost": cost, "name": name}))
        script = f"echo said; cat name >> $TTBENCH_CACHE/order; {REPORT % 'cat cost'}"
        source = {"files": files, "setup": ["printf + >> $TTBENCH_CACHE/order"]}
        return command(script, source=source, labels={"side": name})

    ann = user(cluster, "ann")
    found = finished(ann, side("b", "100"), side("h", "105"))
    assert (found.state, found.verdict, found.rounds) == ("succeeded", "slower", 10)
    assert (found.base.name, found.head.name, found.job.kind) == ("b", "h", "experiment")
    (cost,) = (metric for metric in found.metrics if metric.gates)
    assert (cost.name, cost.ratio, cost.low) == ("cost", pytest.approx(1.05), pytest.approx(1.05))
    rounds = ann.rounds(found.id, "cost")
    assert [each.pairs for each in rounds] == [{"cost": (100, 105)}] * 10
    turns = "".join("hb" if each.head_first else "bh" for each in rounds)
    reader = ann.submit(command("cat $TTBENCH_CACHE/order"))
    assert "".join(piece.text for piece in ann.output(reader.id) if piece.stream) == f"++bh{turns}"
    assert ann.log(found.id).count("said") == 2 and not list(ann.results(job_id=found.id))
    assert ann.me().used_s >= found.spent_s
    with pytest.raises(Forbidden):
        user(cluster, "eve").spec(found.id)
    assert ann.experiment(ann.rerun(found.id).id, wait=200).verdict == "slower"


def test_a_run_finds_no_process_or_output_of_the_one_before(cluster):
    side = command("! pgrep sleep && ! ls ttbench-out/* && touch ttbench-out/a && (sleep 99 &)")
    assert finished(cluster.client, side, side, max_rounds=3).verdict == "too_noisy"


def test_an_output_folder_that_a_run_replaces_is_not_opened(cluster):
    side = command("rm -r ttbench-out; mkfifo ttbench-out")
    assert finished(cluster.client, side, side, max_rounds=2).rounds == 2


def test_a_side_that_does_not_build_or_fails_later_is_broken_and_its_output_is_kept(cluster):
    unbuilt = finished(
        cluster.client, command("true"), command("true", source={"setup": ["false"]})
    )
    assert (unbuilt.verdict, unbuilt.metrics[0].unbuilt) == ("broken", True)
    tiring = command("echo >> runs; echo run $(wc -l < runs); test $(wc -l < runs) -lt 4")
    found = finished(cluster.client, command("true"), tiring)
    assert (found.verdict, found.rounds, found.metrics[0].unbuilt) == ("broken", 3, False)
    lines = [line for line in cluster.client.log(found.id).splitlines() if line.startswith("run")]
    assert lines == ["run 1", "run 4"]


def test_an_experiment_ends_with_its_time_or_with_nothing_to_judge(cluster):
    found = finished(cluster.client, NOISY, NOISY, max_time_s=1e-6)
    assert (found.verdict, found.rounds, found.metrics[0].high) == ("too_noisy", 1, None)
    found = finished(cluster.client, NOISY, NOISY, metrics=["coast"])
    assert (found.state, found.verdict) == ("failed", None) and "wall_time, cost" in found.job.error


def test_spatter_gets_a_new_executor_for_each_run_and_both_sides_are_confined_alike(
    cluster, tmp_path
):
    once = "'-u' in sys.orig_argv and not hasattr(sys, 'seen')"
    spy = {"spy.pth": f"import sys; {once} and print('new executor'); sys.seen = True"}
    source = {"requirements": [cluster.client.upload_wheel(make_wheel(tmp_path, "spy", files=spy))]}
    suite = [CASE, CASE | {"name": "second"}]
    base = {"cases": suite, "target": {"runtime": "other"}}
    found = finished(cluster.client, base, {"cases": suite, "source": source}, max_rounds=1)
    assert [metric.rounds for metric in found.metrics] == [1, 1]
    assert found.metrics[1].name == "second: time" and found.base.name == "runtime:other"
    assert "runtime: other -> default" in found.notes[0] and "sandbox" not in found.notes[0]
    assert cluster.client.log(found.id).count("new executor") == 1  # only a warm-up's is kept


@pytest.mark.parametrize(
    ("base", "head", "field"),
    [
        (command("true"), [CASE], "head.kind"),
        ([CASE], [CASE, CASE], "head.cases"),
        ([CASE], [CASE | {"count": -1}], r"head.cases\[0\].count"),
        ([CASE], {"cases": [CASE], "target": {"arch": "blackhole"}}, "head.target"),
        ({"cases": [CASE], "target": {"each": True}}, [CASE], "base.target.each"),
        ({"kind": "experiment", "cases": [CASE]}, [CASE], "base.kind"),
        (command("true", source={"files": "0" * 64}), command("true"), "source.files"),
    ],
)
def test_sides_that_cannot_be_paired_are_refused(cluster, base, head, field):
    with pytest.raises(InvalidInput, match=field):
        cluster.client.submit_experiment(base, head)


def test_it_gives_way_between_rounds_survives_its_worker_and_starts_again_elsewhere(cluster):
    def rounds():
        return client.experiment(job_id).rounds

    client = cluster.client
    cluster.start_worker("cpu", "--commands", host="b")
    client.drain_device("b/cpu")
    # Its figures differ from run to run, but in turns so even that a verdict takes long to come.
    cost = "sleep 0.02; echo >> runs; echo $(( {} + $(wc -l < runs) % 2 * {} ))"
    base, head = (command(REPORT % cost.format(*values)) for values in ((100, 900), (1000, -900)))
    job_id = client.submit_experiment(base, head, threshold=0, max_rounds=2000).id
    until(rounds, "a round")
    bob = user(cluster, "bob")
    assert bob.wait(bob.submit(command("true")).id, timeout=100).state == "succeeded"
    until(lambda: "resumed on a/cpu" in client.log(job_id), "it to resume")
    kept = client.rounds(job_id, "wall_time")

    cluster.worker.kill()
    cluster.worker = cluster.start_worker("cpu", "--commands", host="a", wait=False)
    until(lambda: "attempt 2 started" in client.log(job_id), "the next worker")
    at_restart = rounds()
    until(lambda: rounds() > at_restart, "another round")
    after = client.rounds(job_id, "wall_time")
    assert after[: len(kept)] == kept and [r.number for r in after] == list(range(len(after)))

    client.drain_device("a/cpu")
    client.resume_device("b/cpu")
    until(lambda: "starts again, as its rounds ran on a/cpu" in client.log(job_id), "the move")
    until(rounds, "a round there")
    client.cancel(job_id)
    found = client.experiment(job_id, wait=100)
    assert (found.state, found.verdict) == ("cancelled", None)
    assert client.rounds(job_id, "wall_time")[0] != kept[0]
