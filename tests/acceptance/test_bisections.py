"""Bisections through the whole service, with commands that report a figure from a file."""

import pytest

from tests.support.commands import command, need_sandbox, write_files
from ttbench import Client
from ttbench.errors import Forbidden

REPORT = """echo '{"metric": "cost", "unit": "s", "value": '$(cat cost)'}' > ttbench-out/m.jsonl"""


@pytest.fixture(scope="module")
def ann(cpu_stack):
    need_sandbox()
    return Client(cpu_stack.url, cpu_stack.client.add_user("bisecting", commands=True).token)


def commit(number):
    return f"{number:x}" * 40


def sides(client, folder, costs):
    """A side with no cost does not build, and one that costs nothing fails."""
    jobs = []
    for number, cost in enumerate(costs):
        files = client.upload(write_files(folder, {"cost": str(cost or "")}))
        source = {"files": files, "setup": ["false"] * (cost is None)}
        labels = {"commit": commit(number)}
        jobs.append(command(f"test -s cost && {REPORT}", source=source, labels=labels))
    return jobs


def test_the_slower_commit_is_named_past_one_that_does_not_build(ann, cpu_stack, tmp_path):
    jobs = sides(ann, tmp_path, [100, 100, None, 100, 105, 105])
    found = ann.bisection(ann.submit_bisection(jobs).id, wait=200)
    assert (found.state, found.culprit, found.skipped) == ("succeeded", commit(4), [commit(2)])
    assert found.summary == "444444444444 made cost worse (+5.0%)." and not found.suspects
    asked = [(step.purpose, step.base, step.head) for step in found.steps]
    middles = [("middle", 0, side) for side in (2, 3, 4)]
    assert asked == [("ends", 0, 5), *middles, ("confirm", 3, 4)]
    assert [each.bisection_id for each in found.experiments] == [found.id] * 5
    assert ann.me().used_s > 0 and found.spent_s >= sum(each.spent_s for each in found.experiments)
    with Client(cpu_stack.url, cpu_stack.client.add_user("onlooker").token) as other:
        assert "test -s cost" not in other.bisection(found.id).model_dump_json()
        with pytest.raises(Forbidden):
            other.spec(found.experiments[1].id)


def test_the_commit_that_began_to_fail_is_named(ann, tmp_path):
    jobs = sides(ann, tmp_path, [100, 100, None, 100, 0, 0])
    found = ann.bisection(ann.submit_bisection(jobs, max_rounds=2).id, wait=200)
    assert (found.verdict, found.culprit, found.skipped) == ("broken", commit(4), [commit(2)])
