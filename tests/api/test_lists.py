"""What every list does with its parameters, and the filters of the list of jobs."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.queue import CARD, Queue
from ttbench.errors import InvalidInput

OP = {"op": "clone", "inputs": [{"shape": [32, 32], "dtype": "bfloat16"}]}
ODD = {'a."b"[0]$\\ \N{SNOWMAN}\N{ROCKET}': "x=%_'\"\\\n\N{ROCKET}", "0": "1", "empty": ""}


def lists(document):
    """The path and the parameters of each GET that gives a page or takes a filter."""
    for path, methods in document["paths"].items():
        if get := methods.get("get"):
            names = {each["name"] for each in get.get("parameters", []) if each["in"] == "query"}
            if names - {"wait"} or "Page" in json.dumps(get["responses"]["200"]):
                yield path, names


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_every_list_refuses_a_parameter_that_it_does_not_know(service):
    walked = dict(lists(service.app.openapi()))
    assert {"/v1/jobs", "/v1/ops", "/v1/topology", "/v1/audit", "/v1/results"} <= set(walked)
    for path, names in walked.items():
        reply = service.http.get(path.replace("{name}", "admin"), params={"zzz": "1"})
        assert (reply.status_code, reply.json()["field"]) == (422, "zzz"), path
        assert set(reply.json()["detail"].partition("this takes ")[2].split(", ")) == names, path
    assert "perhaps label;" in service.http.get("/v1/jobs?lable=a=b").json()["detail"]
    assert len(service.http.get("/v1/ops?limit=2").json()["items"]) == 2


def test_jobs_are_found_by_label_kind_and_device(service):
    queue = Queue(service.database)
    cpu, card = queue.add_device(), queue.add_device("host/card", CARD)
    ran = queue.submit("admin", labels={"branch": "main", **ODD}, target={"backend": "cpu"})
    queue.finish(cpu, queue.claim(cpu))
    pinned = queue.submit("admin", labels={"branch": "main"}, target={"device": card.device})
    op = queue.submit("admin", cases=[OP], kind="op", labels={"branch": "main2", "main": "branch"})

    def found(**wanted):
        return [job.id for job in service.client.jobs(**wanted)]

    assert found(labels={}) == [op, pinned, ran]
    assert found(labels={"branch": "main"}) == [pinned, ran]
    assert found(labels={"branch": "main", **ODD}) == [ran]
    assert found(labels={"branch": "main", "main": "branch"}) == []
    assert found(kind="op") == [op]
    assert (found(device=cpu.device), found(device=card.device)) == ([ran], [pinned])
    with pytest.raises(InvalidInput, match="KEY=VALUE"):
        found(labels={"": "main"})

    flags = ["--label", "branch=main", "--kind", "spatter", "--device", cpu.device, "--json"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "ttbench_cli", "jobs", *flags],
        env=os.environ | {"TTBENCH_URL": service.url, "TTBENCH_TOKEN": service.token},
    )
    assert [job["id"] for job in json.loads(printed)] == [ran]
